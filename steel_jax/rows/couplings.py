"""Equalities between two coordinates: mimic joints, and tendons that follow other tendons."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.dynamics.lengths import Lengths, dof_selector
from steel_jax.math.indexing import choose, take
from steel_jax.rows.context import StepContext
from steel_jax.rows.equalities import Equalities
from steel_jax.rows.impedance import Softness, spring
from steel_jax.rows.scalar import tree_jacobians
from steel_jax.solve.records import Rows


def _coupled(ends: Lengths, coeffs: Array, enabled: Array) -> tuple[Lengths, Array]:
    """The errors of follower = polynomial(leader), and the polynomial's slope.

    `ends` are [row, 2], and `coeffs` [row, term] has the constant first.
    """
    follower, leader = jnp.unstack(ends.length, axis=1)
    constant, *others, value = jnp.unstack(coeffs, axis=-1)
    slope = value
    for coefficient in others[::-1]:
        value = value * leader + coefficient
        slope = slope * leader + value
    rows = follower - value * leader - constant, ends.jacobian[:, 0] - slope[:, None] * ends.jacobian[:, 1]
    return Lengths(*choose(enabled > 0, rows, (0.0, 0.0))), slope


def mimic_lengths(model: Model, q: Array) -> Lengths:
    """The errors of the mimic joints and joint equalities."""
    topology = model.topology
    selects = jnp.asarray(dof_selector(topology, topology.mimic_dofs), q.dtype)
    coeffs = model.mimic_coeffs if model.mimic_curve is None else jnp.hstack([model.mimic_coeffs, model.mimic_curve])
    return _coupled(Lengths(q[topology.dof_coord[topology.mimic_dofs]], selects), coeffs, model.mimic_enabled)[0]


def tendon_equality_lengths(model: Model, tendons: Lengths) -> tuple[Lengths, Array]:
    """The errors of the tendon equalities, and how fast each follower must move for its leader's speed."""
    length, jacobian = take(tendons, model.topology.tendon_equalities)
    ends = Lengths(length - present(model.tendon_equality_ref), jacobian)
    return _coupled(ends, present(model.tendon_equality_coeffs), present(model.tendon_equality_enabled))


def _equalities(
    context: StepContext, errors: Lengths, soft: Softness, weights: Array | None, ends: np.ndarray
) -> Equalities:
    """A soft row has the sum of its two ends' inverse `weights`. A follower that leads itself follows a constant."""
    jacobians = tree_jacobians(context, errors.jacobian)
    if soft.solref is None:
        return Equalities(jacobians, errors.length)
    follower, leader = jnp.unstack(take(present(weights), ends), axis=1)
    weight = follower + jnp.where(ends[:, 0] == ends[:, 1], 0, leader)
    return Equalities(
        jacobians, errors.length, spring=spring(context, soft, errors.length, present(jacobians.start), weight)
    )


def mimics(context: StepContext) -> Equalities | None:
    """A row for each mimic joint or joint equality."""
    model, ends = context.model, context.model.topology.mimic_dofs
    if not len(ends):
        return None
    soft = Softness(model.mimic_solref, model.mimic_solimp)
    return _equalities(context, mimic_lengths(model, context.q), soft, model.joint_invweight, ends)


def tendon_equalities(context: StepContext) -> Equalities | None:
    """A row for each tendon equality."""
    model, ends = context.model, context.model.topology.tendon_equalities
    if not len(ends):
        return None
    errors, _ = tendon_equality_lengths(model, present(context.loads.tendons))
    soft = Softness(model.tendon_equality_solref, model.tendon_equality_solimp)
    return _equalities(context, errors, soft, model.tendon_invweight, ends)


def _rows(context: StepContext, found: Equalities | None) -> Rows | None:
    return found and found.rows(context, eliminated=context.options.bilateral_preelimination_include_mimics)


def mimic_rows(context: StepContext) -> Rows | None:
    """`mimics`, for the sweep."""
    return _rows(context, mimics(context))


def tendon_equality_rows(context: StepContext) -> Rows | None:
    """`tendon_equalities`, for the sweep."""
    return _rows(context, tendon_equalities(context))
