"""Implicit forces with bounds, along any row of a Jacobian: servos, and the dampers and inertia of tendons."""

import jax.numpy as jnp
from jax import Array

from steel_jax.data.record import present
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED, BoundedForces, Effort
from steel_jax.dynamics.integration import rate_of
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.dynamics.tendons import tendon_lengths
from steel_jax.math.slopes import matters
from steel_jax.math.vectors import matvec, matvec_transposed
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians, tree_jacobians
from steel_jax.solve.laws import BoundedForce
from steel_jax.solve.records import Rows


def actuator_rows(context: StepContext) -> Rows | None:
    """A row for each of `Topology.actuator_rows`."""
    return _force_rows(context, context.loads.actuators)


def actuator_impulse(context: StepContext, impulse: Array) -> Array:
    """[dof], from the `impulse` [row] of `actuator_rows`."""
    return on_tree_dofs(context.model, matvec_transposed(present(context.loads.actuators).jacobian, impulse))


def tendon_damper_rows(context: StepContext) -> Rows | None:
    """A row for the spring-damper of each tendon."""
    return _force_rows(context, context.loads.tendon_dampers)


def tendon_armature_rows(context: StepContext) -> Rows | None:
    """A row for each tendon's inertia, whose impulse opposes the change of its speed. It acts in an impact too."""
    model, qd = context.model, context.qd
    if (armature := model.tendon_armature) is None:
        return None

    def speed(q: Array, frames: Frames) -> Array:
        return matvec(present(tendon_lengths(model, q, frames)).jacobian, qd[tree_of(model.topology).dofs])

    bias = rate_of(speed, model, context.q, qd) if model.topology.segment_count else 0
    force, most = -armature * bias * context.force_dt / context.dt, jnp.where(matters(armature), UNBOUNDED, 0)
    forces = BoundedForces(present(context.loads.tendons).jacobian, force, armature / context.dt, -most, most)
    return _force_rows(context._replace(force_dt=context.dt), forces)


def _force_rows(context: StepContext, forces: BoundedForces | None) -> Rows | None:
    if forces is None:
        return None
    jacobians = tree_jacobians(context, forces.jacobian).eliminated(context)
    return implicit_rows(
        context, jacobians, present(jacobians.start), Effort(forces.force, forces.resistance), forces.low, forces.high
    )


def implicit_rows(
    context: StepContext, jacobians: RowJacobians, start: Array, effort: Effort, low: Array, high: Array
) -> Rows:
    """Soft rows with `impulse = dt * (force - resistance * (speed - start))`, for a force within [low, high].

    `start` [m] has the rows' speeds before the step. This is Catto's soft constraint ("Soft Constraints", 2011).
    """
    dt, (force, resistance) = context.force_dt, effort
    softness = 1 / (1 + dt * resistance * jacobians.delassus)
    offset = softness * dt * (force - resistance * (jacobians.speed - start))
    law = BoundedForce(1 - softness, softness * dt * resistance, offset, dt * low, dt * high)
    return jacobians.rows(law, jnp.where((low == 0) & (high == 0), jnp.inf, -1).astype(offset.dtype))
