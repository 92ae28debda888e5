"""PD drives as rows, whose effort limit then bounds the whole reaction."""

import jax.numpy as jnp

from steel_jax.dynamics.effort import Effort, upper_bound
from steel_jax.math.indexing import take
from steel_jax.math.slopes import matters
from steel_jax.rows.context import StepContext
from steel_jax.rows.forces import implicit_rows
from steel_jax.rows.scalar import dof_jacobians, scalar_dofs
from steel_jax.solve.records import Rows


def drives(context: StepContext) -> Rows | None:
    model, dofs, (force, resistance) = context.model, scalar_dofs(context), context.loads.drives
    if context.options.drive_mode != "rows" or not len(dofs):
        return None
    acts = (resistance > 0) | ((force == 0) & (matters(model.joint_target_ke) | matters(model.joint_target_kd)))
    limit = jnp.where(acts, upper_bound(model.joint_effort_limit), 0)
    start, effort, limit = take((context.qd, Effort(force, resistance), limit), dofs)
    return implicit_rows(context, dof_jacobians(context, dofs), start, effort, -limit, limit)
