"""Equalities between two coordinates: mimic joints, and tendons that follow other tendons."""

import jax.numpy as jnp
from jax import Array

from steel_jax.data.record import present
from steel_jax.dynamics.lengths import Lengths, dof_selector
from steel_jax.math.indexing import choose, take
from steel_jax.rows.context import StepContext
from steel_jax.rows.equalities import Equalities
from steel_jax.rows.scalar import tree_jacobians
from steel_jax.solve.records import Rows


def _coupled(context: StepContext, ends: Lengths, coeffs: Array, enabled: Array) -> Equalities:
    """follower = polynomial(leader), for `ends` [row, 2] and `coeffs` [row, term] with the constant first."""
    follower, leader = jnp.unstack(ends.length, axis=1)
    constant, *others, value = jnp.unstack(coeffs, axis=-1)
    slope = value
    for coefficient in others[::-1]:
        value = value * leader + coefficient
        slope = slope * leader + value
    rows = ends.jacobian[:, 0] - slope[:, None] * ends.jacobian[:, 1], follower - value * leader - constant
    jacobian, error = choose(enabled > 0, rows, (0.0, 0.0))
    return Equalities(tree_jacobians(context, jacobian), error)


def mimics(context: StepContext) -> Equalities | None:
    """A row for each mimic joint or joint equality."""
    model, topology = context.model, context.model.topology
    if not topology.mimic_count:
        return None
    selects = jnp.asarray(dof_selector(topology, topology.mimic_dofs), context.q.dtype)
    ends = Lengths(context.q[topology.dof_coord[topology.mimic_dofs]], selects)
    coeffs = model.mimic_coeffs if model.mimic_curve is None else jnp.hstack([model.mimic_coeffs, model.mimic_curve])
    return _coupled(context, ends, coeffs, model.mimic_enabled)


def tendon_equalities(context: StepContext) -> Equalities | None:
    """A row for each tendon equality."""
    model = context.model
    if not model.topology.tendon_equality_count:
        return None
    length, jacobian = take(present(context.loads.tendons), model.topology.tendon_equalities)
    ends = Lengths(length - present(model.tendon_equality_ref), jacobian)
    return _coupled(context, ends, present(model.tendon_equality_coeffs), present(model.tendon_equality_enabled))


def _rows(context: StepContext, found: Equalities | None) -> Rows | None:
    return found and found.rows(context, eliminated=context.options.bilateral_preelimination_include_mimics)


def mimic_rows(context: StepContext) -> Rows | None:
    """`mimics`, for the sweep."""
    return _rows(context, mimics(context))


def tendon_equality_rows(context: StepContext) -> Rows | None:
    """`tendon_equalities`, for the sweep."""
    return _rows(context, tendon_equalities(context))
