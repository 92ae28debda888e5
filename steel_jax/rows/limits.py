"""Limits on hinges, slides, ball joints and tendons: one row each, for both ends."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.dynamics.effort import UNBOUNDED, ends, finite
from steel_jax.dynamics.transmissions import joint_jacobian, joint_rotation
from steel_jax.math import rotations
from steel_jax.math.indexing import take
from steel_jax.math.vectors import dot, unit
from steel_jax.record import present
from steel_jax.rows.scalar import Axes, dof_axes, rigid_gain, scalar_dofs, speed_rows, tree_axes
from steel_jax.rows.setting import Setting
from steel_jax.solve.records import Rows


def approach(setting: Setting, gap: Array) -> Array:
    """How fast a gap to a limit may close: all of it within the step. Past one, a Baumgarte fraction returns."""
    return jnp.where(gap < 0, setting.options.baumgarte * gap, gap) / setting.dt


def _limit_rows(setting: Setting, axes: Axes, position: Array, lower: Array, upper: Array) -> Rows:
    """An end at `UNBOUNDED` is none. A row with neither end does nothing at any speed, as if it were pruned."""
    down, up = (
        jnp.where(gap <= setting.options.joint_limit_activation_gap, approach(setting, gap), UNBOUNDED)
        for gap in (position - lower, upper - position)
    )
    acts = (lower > -UNBOUNDED) | (upper < UNBOUNDED)
    return speed_rows(axes, jnp.where(acts, rigid_gain(setting, axes), 0), -down, up, acts=acts)


def position_limits(setting: Setting) -> Rows | None:
    model, dofs = setting.model, scalar_dofs(setting)
    if not setting.options.enable_joint_limits or not len(dofs):
        return None
    q = take(setting.q, model.topology.dof_coord[dofs])
    lower, upper = map(finite, take((model.joint_limit_lower, model.joint_limit_upper), dofs))
    return _limit_rows(setting, dof_axes(setting, dofs), q, lower, upper)


def ball_limits(setting: Setting) -> Rows | None:
    """On the angle of the turn. The row is along the axis that the step would end with, which 0 also has."""
    model, topology, joints = setting.model, setting.model.topology, setting.model.topology.limited_balls
    if not setting.options.enable_joint_limits or not len(joints):
        return None
    turn = rotations.to_rotation_vector(joint_rotation(topology, setting.q, joints))
    spin = take(setting.predicted, topology.joint_qd_start[joints, None] + np.arange(3))
    axis = unit(turn + setting.kick * spin)
    axes = tree_axes(setting, joint_jacobian(model, setting.q, joints, jnp.zeros_like(axis), axis))
    limit = finite(present(model.ball_limit))
    return _limit_rows(setting, axes.eliminated(setting), dot(axis, turn), -limit, limit)


def tendon_limits(setting: Setting) -> Rows | None:
    if not setting.options.enable_joint_limits or (tendons := setting.loads.tendons) is None:
        return None
    axes = tree_axes(setting, tendons.jacobian).eliminated(setting)
    return _limit_rows(setting, axes, tendons.length, *ends(present(setting.model.tendon_range)))
