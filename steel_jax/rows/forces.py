"""Implicit forces with bounds: servos, tendon dampers and limited drives."""

import jax.numpy as jnp

from steel_jax.dynamics.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import apply, vector
from steel_jax.rows.scalar import dof_axes, scalar_dofs, tree_axes
from steel_jax.rows.setting import Setting
from steel_jax.solve import laws
from steel_jax.solve.records import Block, Rows


def force_rows(setting: Setting, family: str) -> Rows | None:
    """Each visit solves `impulse = dt * (force - resistance * (speed - start speed))` for its own row."""
    if (forces := setting.loads.rows.get(family)) is None:
        return None
    if family == "bounded_drives":
        axes, start = dof_axes(setting, scalar_dofs(setting)), take(setting.qd, scalar_dofs(setting))
    else:
        axes = tree_axes(setting, forces.jacobian).eliminated(setting)
        start = apply(forces.jacobian, take(setting.qd, tree_of(setting.model.topology).dofs))
    dt = setting.kick
    yielding = 1 / (1 + dt * forces.resistance * axes.inverse_mass)
    offset = yielding * dt * (forces.force - forces.resistance * (axes.speed - start))
    return Rows(
        law=laws.bounded_force,
        jacobian=Block(axes.scaled[:, None]),
        response=None if axes.pushed is None else Block(axes.pushed[:, None]),
        coefficients=vector(1 - yielding, yielding * dt * forces.resistance, offset, dt * forces.low, dt * forces.high),
        impulse=jnp.zeros_like(offset)[:, None],
        slack=jnp.where((forces.low == 0) & (forces.high == 0), jnp.inf, -1).astype(offset.dtype),
    )
