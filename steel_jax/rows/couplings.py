"""Equalities between two coordinates: mimic joints, and tendons that follow other tendons."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.record import present
from steel_jax.dynamics.lengths import Lengths, dof_selector
from steel_jax.math.indexing import choose, take
from steel_jax.rows.context import StepContext
from steel_jax.rows.equalities import Equalities
from steel_jax.rows.impedance import Softness, spring
from steel_jax.rows.scalar import tree_jacobians
from steel_jax.solve.records import Rows


class Coupled(NamedTuple):
    """m rows, each between a follower and a leader."""

    equalities: Equalities
    slope: Array
    """[m]: how fast the follower must move, over the leader's speed."""


def _coupled(
    context: StepContext, ends: Lengths, coeffs: Array, enabled: Array, soft: Softness, weights: Array | None
) -> Coupled:
    """follower = polynomial(leader), for `ends` [row, 2] and `coeffs` [row, term] with the constant first."""
    follower, leader = jnp.unstack(ends.length, axis=1)
    constant, *others, value = jnp.unstack(coeffs, axis=-1)
    slope = value
    for coefficient in others[::-1]:
        value = value * leader + coefficient
        slope = slope * leader + value
    rows = ends.jacobian[:, 0] - slope[:, None] * ends.jacobian[:, 1], follower - value * leader - constant
    jacobian, error = choose(enabled > 0, rows, (0.0, 0.0))
    jacobians = tree_jacobians(context, jacobian)
    own = None if weights is None else spring(context, soft, error, present(jacobians.start), weights)
    return Coupled(Equalities(jacobians, error, spring=own), slope)


def _weights(solref: Array | None, weights: Array | None, ends: np.ndarray) -> Array | None:
    """[row]: the sum of the two ends' inverse `weights`. A follower that leads itself follows a constant."""
    if solref is None:
        return None
    follower, leader = jnp.unstack(take(present(weights), ends), axis=1)
    return follower + jnp.where(ends[:, 0] == ends[:, 1], 0, leader)


def mimics(context: StepContext) -> Equalities | None:
    """A row for each mimic joint or joint equality."""
    model, topology = context.model, context.model.topology
    if not topology.mimic_count:
        return None
    selects = jnp.asarray(dof_selector(topology, topology.mimic_dofs), context.q.dtype)
    ends = Lengths(context.q[topology.dof_coord[topology.mimic_dofs]], selects)
    coeffs = model.mimic_coeffs if model.mimic_curve is None else jnp.hstack([model.mimic_coeffs, model.mimic_curve])
    soft, weights = Softness(model.mimic_solref, model.mimic_solimp), model.joint_invweight
    weights = _weights(soft.solref, weights, topology.mimic_dofs)
    return _coupled(context, ends, coeffs, model.mimic_enabled, soft, weights).equalities


def coupled_tendons(context: StepContext) -> Coupled:
    """The tendon equalities of a model that has some."""
    model, tendons = context.model, context.model.topology.tendon_equalities
    length, jacobian = take(present(context.loads.tendons), tendons)
    ends = Lengths(length - present(model.tendon_equality_ref), jacobian)
    soft = Softness(model.tendon_equality_solref, model.tendon_equality_solimp)
    coeffs, enabled = present(model.tendon_equality_coeffs), present(model.tendon_equality_enabled)
    return _coupled(context, ends, coeffs, enabled, soft, _weights(soft.solref, model.tendon_invweight, tendons))


def tendon_equalities(context: StepContext) -> Equalities | None:
    """A row for each tendon equality."""
    return coupled_tendons(context).equalities if context.model.topology.tendon_equality_count else None


def _rows(context: StepContext, found: Equalities | None) -> Rows | None:
    return found and found.rows(context, eliminated=context.options.bilateral_preelimination_include_mimics)


def mimic_rows(context: StepContext) -> Rows | None:
    """`mimics`, for the sweep."""
    return _rows(context, mimics(context))


def tendon_equality_rows(context: StepContext) -> Rows | None:
    """`tendon_equalities`, for the sweep."""
    return _rows(context, tendon_equalities(context))
