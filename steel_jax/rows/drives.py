"""PD drives as rows, whose effort limit then bounds the whole reaction."""

import jax.numpy as jnp

from steel_jax.dynamics.effort import Effort, upper_bound
from steel_jax.math.indexing import take
from steel_jax.math.slopes import matters
from steel_jax.rows.forces import implicit_rows
from steel_jax.rows.scalar import dof_axes, scalar_dofs
from steel_jax.rows.setting import Setting
from steel_jax.solve.records import Rows


def drives(setting: Setting) -> Rows | None:
    model, dofs, (force, resistance) = setting.model, scalar_dofs(setting), setting.loads.drives
    if setting.options.drive_mode != "rows" or not len(dofs):
        return None
    acts = (resistance > 0) | ((force == 0) & (matters(model.joint_target_ke) | matters(model.joint_target_kd)))
    limit = jnp.where(acts, upper_bound(model.joint_effort_limit), 0)
    start, effort, limit = take((setting.qd, Effort(force, resistance), limit), dofs)
    return implicit_rows(setting, dof_axes(setting, dofs), start, effort, -limit, limit)
