"""Implicit forces with bounds: servos, tendon dampers and limited drives."""

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.effort import Effort
from steel_jax.dynamics.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import apply, vector
from steel_jax.rows.scalar import Axes, dof_axes, scalar_dofs, tree_axes
from steel_jax.rows.setting import Setting
from steel_jax.solve import laws
from steel_jax.solve.records import Rows


def force_rows(setting: Setting, family: str) -> Rows | None:
    if (forces := setting.loads.rows.get(family)) is None:
        return None
    if forces.jacobian is None:
        axes, start = dof_axes(setting, scalar_dofs(setting)), take(setting.qd, scalar_dofs(setting))
    else:
        axes = tree_axes(setting, forces.jacobian).eliminated(setting)
        start = apply(forces.jacobian, take(setting.qd, tree_of(setting.model.topology).dofs))
    return implicit_rows(setting, axes, start, Effort(forces.force, forces.resistance), forces.low, forces.high)


def implicit_rows(setting: Setting, axes: Axes, start: Array, effort: Effort, low: Array, high: Array) -> Rows:
    """Each visit solves `impulse = dt * (force - resistance * (speed - start))` for its own row."""
    dt, (force, resistance) = setting.kick, effort
    yielding = 1 / (1 + dt * resistance * axes.inverse_mass)
    offset = yielding * dt * (force - resistance * (axes.speed - start))
    coefficients = vector(1 - yielding, yielding * dt * resistance, offset, dt * low, dt * high)
    slack = jnp.where((low == 0) & (high == 0), jnp.inf, -1).astype(offset.dtype)
    return axes.rows(laws.bounded_force, coefficients, slack)
