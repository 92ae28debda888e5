"""Implicit forces with bounds, along any row of a Jacobian: servos and tendon dampers."""

import jax.numpy as jnp
from jax import Array

from steel_jax.data.record import present
from steel_jax.dynamics.effort import BoundedForces, Effort
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.math.vectors import matvec_transposed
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
