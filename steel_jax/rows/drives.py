"""PD drives as rows, whose effort limit then bounds the whole reaction."""

import jax.numpy as jnp

from steel_jax.dynamics.effort import upper_bound
from steel_jax.math.indexing import take
from steel_jax.rows.scalar import dof_axes, scalar_dofs, speed_rows
from steel_jax.rows.setting import Setting
from steel_jax.solve.records import Rows


def drives(setting: Setting) -> Rows | None:
    """Each visit solves `impulse = dt * (force - resistance * (speed - start speed))` for its own row."""
    model, dt, dofs = setting.model, setting.dt, scalar_dofs(setting)
    if setting.options.drive_mode != "rows" or not len(dofs):
        return None
    force, resistance = take(setting.loads.drives, dofs)
    axes = dof_axes(setting, dofs)
    yielding = 1 / (1 + dt * resistance * axes.inverse_mass)
    bound = jnp.where(resistance > 0, setting.kick * upper_bound(take(model.joint_effort_limit, dofs)), 0)
    target = take(setting.qd, dofs) + force / jnp.where(resistance > 0, resistance, 1)
    return speed_rows(axes, yielding * dt * resistance, target, target, bound, keep=1 - yielding)
