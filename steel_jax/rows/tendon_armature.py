"""The inertia of tendons, as soft rows: a tendon's speed changes by its impulse over its armature."""

import jax.numpy as jnp

from steel_jax.data.record import present
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.dynamics.tendons import bias_acceleration
from steel_jax.math.vectors import positive
from steel_jax.rows.context import StepContext
from steel_jax.rows.equalities import Equalities
from steel_jax.rows.impedance import Spring
from steel_jax.rows.scalar import tree_jacobians
from steel_jax.solve.records import Rows


def inertias(context: StepContext) -> Equalities | None:
    """A row for each tendon, if any has armature. It acts in an impact too."""
    model, qd = context.model, context.qd
    if model.tendon_armature is None:
        return None
    jacobians = tree_jacobians(context, present(context.loads.tendons).jacobian)
    bias = bias_acceleration(model, context.q, qd)
    target, compliance = (
        present(jacobians.start) - context.force_dt * bias,
        1 / (positive(model.tendon_armature) + 1 / UNBOUNDED),
    )
    spring = Spring(jnp.ones(len(target), bool), target, compliance, jnp.ones_like(target))
    return Equalities(jacobians, jnp.zeros_like(target), spring=spring)


def inertia_rows(context: StepContext) -> Rows | None:
    """`inertias`, for the sweep."""
    found = inertias(context)
    return found and found.rows(context, eliminated=True)
