"""Joint position limits: one row per DOF, for both ends."""

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.actuation import UNBOUNDED, finite
from steel_jax.math.indexing import take
from steel_jax.rows.scalar import dof_axes, rigid_gain, scalar_dofs, speed_rows
from steel_jax.rows.setting import Setting
from steel_jax.solve.records import Rows


def position_limits(setting: Setting) -> Rows | None:
    """A DOF may close the gap to a limit within the step. Past one, it returns a Baumgarte fraction."""
    model, options, dofs = setting.model, setting.options, scalar_dofs(setting)
    if not options.enable_joint_limits or not len(dofs):
        return None

    def approach(gap: Array) -> Array:
        speed = jnp.where(gap < 0, options.baumgarte * gap, gap) / setting.dt
        return jnp.where(gap <= options.joint_limit_activation_gap, speed, UNBOUNDED)

    q = take(setting.q, model.topology.dof_coord[dofs])
    lower, upper = map(finite, take((model.joint_limit_lower, model.joint_limit_upper), dofs))
    axes = dof_axes(setting, dofs)
    return speed_rows(axes, rigid_gain(setting, axes), -approach(q - lower), approach(upper - q))
