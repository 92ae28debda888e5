"""Implicit forces with bounds: servos, tendon dampers and limited drives."""

import jax.numpy as jnp
from jax import Array

from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import Effort
from steel_jax.math.indexing import take
from steel_jax.math.vectors import matvec, vector
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians, dof_jacobians, scalar_dofs, tree_jacobians
from steel_jax.solve import laws
from steel_jax.solve.records import Rows


def force_rows(context: StepContext, family: str) -> Rows | None:
    if (forces := context.loads.rows.get(family)) is None:
        return None
    if forces.jacobian is None:
        axes, start = dof_jacobians(context, scalar_dofs(context)), take(context.qd, scalar_dofs(context))
    else:
        axes = tree_jacobians(context, forces.jacobian).eliminated(context)
        start = matvec(forces.jacobian, take(context.qd, tree_of(context.model.topology).dofs))
    return implicit_rows(context, axes, start, Effort(forces.force, forces.resistance), forces.low, forces.high)


def implicit_rows(
    context: StepContext, axes: RowJacobians, start: Array, effort: Effort, low: Array, high: Array
) -> Rows:
    """Each visit solves `impulse = dt * (force - resistance * (speed - start))` for its own row."""
    dt, (force, resistance) = context.force_dt, effort
    yielding = 1 / (1 + dt * resistance * axes.delassus)
    offset = yielding * dt * (force - resistance * (axes.speed - start))
    coefficients = vector(1 - yielding, yielding * dt * resistance, offset, dt * low, dt * high)
    idle_below = jnp.where((low == 0) & (high == 0), jnp.inf, -1).astype(offset.dtype)
    return axes.rows(laws.bounded_force, coefficients, idle_below)
