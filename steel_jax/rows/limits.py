"""Limits on hinges, slides, ball joints and tendons: one row each, for both ends."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.dynamics.effort import UNBOUNDED, ends, finite
from steel_jax.dynamics.lengths import joint_jacobian, joint_rotation
from steel_jax.math import rotations
from steel_jax.math.indexing import take
from steel_jax.math.vectors import clamp, dot, unit
from steel_jax.rows.context import StepContext
from steel_jax.rows.impedance import Softness, softness_of, spring
from steel_jax.rows.scalar import (
    RowJacobians,
    dof_jacobians,
    effective_mass_of,
    scalar_dofs,
    speed_rows,
    tree_jacobians,
)
from steel_jax.solve.records import Rows


def approach(options: Options, gap: Array, dt: Array) -> Array:
    """The greatest speed at which a `gap` to a limit may close: speculative if open, Baumgarte's if violated."""
    return jnp.where(gap < 0, options.baumgarte * gap, gap) / dt


def are_rigid(model: Model) -> Array | np.ndarray:
    """[dof]"""
    soft = softness_of(model, "joint", "limit")
    return np.ones(model.topology.dof_count, bool) if soft is None else ~soft[0].is_soft(model.topology)


def _limit_rows(
    context: StepContext,
    jacobians: RowJacobians,
    position: Array,
    lower: Array,
    upper: Array,
    soft: tuple[Softness, Array] | None,
) -> Rows:
    """An end at `UNBOUNDED` is none. A row with neither end does nothing at any speed, as if it were pruned."""
    gaps, compliance = (position - lower, upper - position), None
    down, up = (
        jnp.where(
            gap <= context.options.joint_limit_activation_gap, approach(context.options, gap, context.dt), UNBOUNDED
        )
        for gap in gaps
    )
    if soft is not None:
        error = clamp(position, lower, upper) - position
        is_soft, target, compliance, _ = spring(context, soft[0], -error, present(jacobians.start), soft[1])
        down = jnp.where(is_soft, jnp.where(error > 0, -target, UNBOUNDED), down)
        up = jnp.where(is_soft, jnp.where(error < 0, target, UNBOUNDED), up)
    acts = (lower > -UNBOUNDED) | (upper < UNBOUNDED)
    mass = jnp.where(acts, effective_mass_of(context, jacobians, compliance), 0)
    return speed_rows(jacobians, mass, -down, up, acts=acts, compliance=compliance)


def position_limits(context: StepContext) -> Rows | None:
    """A row for each hinge and slide."""
    model, dofs = context.model, scalar_dofs(context)
    if not context.options.enable_joint_limits or not len(dofs):
        return None
    q = context.q[model.topology.dof_coord[dofs]]
    lower, upper = map(finite, take((model.joint_limit_lower, model.joint_limit_upper), dofs))
    if context.open_limits is not None:
        lower, upper = (
            jnp.where(context.open_limits[0], -UNBOUNDED, lower),
            jnp.where(context.open_limits[1], UNBOUNDED, upper),
        )
    return _limit_rows(
        context, dof_jacobians(context, dofs), q, lower, upper, take(softness_of(model, "joint", "limit"), dofs)
    )


def ball_limits(context: StepContext) -> Rows | None:
    """A row on the rotation angle of each limited ball joint.

    It is along the rotation axis that the step would end with, which is defined at a zero angle too.
    """
    model, topology, joints = context.model, context.model.topology, context.model.topology.limited_balls
    if not context.options.enable_joint_limits or not len(joints):
        return None
    turn = rotations.to_rotation_vector(joint_rotation(topology, context.q, joints))
    spin = context.predicted[topology.joint_qd_start[joints, None] + np.arange(3)]
    axis = unit(turn + context.force_dt * spin)
    jacobians = tree_jacobians(context, joint_jacobian(model, context.q, joints, jnp.zeros_like(axis), axis))
    limit = finite(present(model.ball_limit))
    soft = take(softness_of(model, "joint", "limit"), topology.joint_qd_start[joints])
    return _limit_rows(context, jacobians.eliminated(context), dot(axis, turn), -limit, limit, soft)


def tendon_limits(context: StepContext) -> Rows | None:
    """A row on each tendon's length."""
    if not context.options.enable_joint_limits or (tendons := context.loads.tendons) is None:
        return None
    model, jacobians = context.model, tree_jacobians(context, tendons.jacobian).eliminated(context)
    soft = softness_of(model, "tendon", "limit")
    return _limit_rows(context, jacobians, tendons.length, *ends(present(model.tendon_range)), soft)
