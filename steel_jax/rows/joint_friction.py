"""Dry friction in joints: a row per DOF that holds it still with a bounded impulse."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any
from steel_jax.dynamics.reaction import joint_wrenches
from steel_jax.dynamics.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import norm
from steel_jax.rows.scalar import dof_axes, rigid_gain, speed_rows
from steel_jax.rows.setting import Setting
from steel_jax.solve.records import Rows


def joint_friction(setting: Setting) -> Rows | None:
    """The bound is `joint_friction`, plus the load coefficient times the joint's |force| + |torque|."""
    model, tree = setting.model, tree_of(setting.model.topology)
    dofs = np.flatnonzero(tree.dof_is_damped)
    if not setting.options.enable_joint_friction or not len(dofs):
        return None
    friction, coefficient = take((model.joint_friction, model.joint_friction_load_coefficient), dofs)

    def load() -> Array:
        wrenches = joint_wrenches(
            model, setting.frames, setting.qd, setting.predicted, setting.control.body_f, setting.dt
        )
        wrench = take(wrenches, tree.dof_body[dofs])
        return norm(wrench[:, :3]) + norm(wrench[:, 3:])

    # Few models have a load coefficient, and the others skip the inverse dynamics.
    loaded = jax.checkpoint(lambda: lax.cond(tile_any(coefficient > 0), load, lambda: jnp.zeros_like(friction)))()
    bound = setting.kick * (jnp.where(friction > 0, friction, 0) + jnp.where(coefficient > 0, coefficient * loaded, 0))
    axes = dof_axes(setting, dofs)
    return speed_rows(axes, rigid_gain(setting, axes), 0.0, 0.0, bound)
