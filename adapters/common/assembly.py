"""A start that meets limits, couplings and loop closures together, by bounded least squares in NumPy."""

from collections.abc import Collection

import jax
import numpy as np
from numpy.polynomial.polynomial import polyval

from steel_jax.adapters.common import poses
from steel_jax.data.model import Model
from steel_jax.data.topology import JointType
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED

ASSEMBLED = 1e-5
"""[m or rad]: a start with no larger error stays as it is."""
PULL = 1e-3
"""The weight that keeps a coordinate near where it was, against 1 for a constraint."""


def _mimic_coeffs(model: Model) -> np.ndarray:
    return np.hstack([x for x in (model.mimic_coeffs, model.mimic_curve) if x is not None])


def _errors(model: Model, q: np.ndarray) -> np.ndarray:
    """Of closures, mimic joints, and the equalities and limits of fixed tendons. `model` has NumPy's arrays."""
    topology = model.topology
    ties = np.flatnonzero((topology.joint_closes_loop != 0) & (model.joint_enabled > 0))
    bodies = poses.body_poses(topology, model.joint_X_p, model.joint_X_c, model.joint_axis, q)
    parent = poses.compose(bodies[topology.joint_parent[ties]], np.asarray(model.joint_X_p[ties]))
    apart = poses.compose(
        poses.inverse(parent), poses.compose(bodies[topology.joint_child[ties]], np.asarray(model.joint_X_c[ties]))
    )
    welds, hinges = (topology.joint_type[ties] == kind for kind in (JointType.FIXED, JointType.REVOLUTE))
    axes = model.joint_axis[topology.joint_qd_start[ties[hinges]]]
    errors = [apart[:, :3], 2 * apart[welds, 3:6], poses.rotate(apart[hinges], axes) - axes]

    def coupled(ends: np.ndarray, coeffs: np.ndarray, enabled: np.ndarray) -> np.ndarray:
        return (ends[:, 0] - polyval(ends[:, 1], coeffs.T, tensor=False))[enabled > 0]

    errors.append(
        coupled(q[topology.dof_coord[topology.mimic_dofs]], _mimic_coeffs(model), np.asarray(model.mimic_enabled))
    )
    if topology.term_count:
        (tendon, dof), count = topology.tendon_terms.T, topology.tendon_count
        terms = np.asarray(model.tendon_term_weight) * (q[topology.dof_coord[dof]] + np.asarray(model.tendon_term_ref))
        length, pairs = np.bincount(tendon, terms, count), topology.tendon_equalities
        errors.append((length - np.clip(length, *np.asarray(model.tendon_range).T))[np.unique(tendon)])
        if len(pairs):
            enabled = np.asarray(model.tendon_equality_enabled) * np.isin(pairs, tendon).all(1)
            ends = length[pairs] - np.asarray(model.tendon_equality_ref)
            errors.append(coupled(ends, np.asarray(model.tendon_equality_coeffs), enabled))
    return np.concatenate([x.ravel() for x in errors])


def assembled(model: Model, fixed: Collection[str]) -> Model:
    """`model` with the nearest start that meets its constraints, or nearly. The joints named in `fixed` stay.

    A mimic joint first goes where its leader puts it.
    """
    topology, numbers = model.topology, jax.tree.map(lambda x: np.asarray(x, float), model.replace(extras=None))
    q, scalar = np.array(numbers.joint_q), topology.dof_is_scalar
    bounds = np.tile([[-np.inf], [np.inf]], len(q))
    bounds[:, topology.dof_coord[scalar]] = numbers.joint_limit_lower[scalar], numbers.joint_limit_upper[scalar]
    bounds = np.where(np.abs(bounds) < UNBOUNDED, bounds, np.copysign(np.inf, bounds))
    moves = np.repeat(topology.joint_closes_loop == 0, np.diff(topology.joint_q_start)) & (bounds[0] < bounds[1])
    for name in fixed:
        moves[model.coords(name)] = False
    follower, leader = topology.dof_coord[topology.mimic_dofs].T
    follows = moves[follower] & (numbers.mimic_enabled > 0)
    for _ in follower:  # a leader may follow in turn
        placed = np.clip(polyval(q[leader], _mimic_coeffs(numbers).T, tensor=False), *bounds[:, follower])
        q[follower[follows]] = placed[follows]
    if moves.any() and np.abs(_errors(numbers, q)).max(initial=0) > ASSEMBLED:
        q = _nearest(numbers, q, moves, bounds)
    return model.replace(joint_q=jax.device_put(q.astype(model.joint_q.dtype)))


def _nearest(model: Model, q: np.ndarray, moves: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    from scipy.optimize import least_squares  # slow to import, and seldom needed

    topology, tree, q = model.topology, tree_of(model.topology), q.copy()
    start = q[moves]

    def residual(x: np.ndarray) -> np.ndarray:
        q[moves] = x
        return np.r_[_errors(model, q), PULL * (x - start)]

    q[moves] = least_squares(residual, start, bounds=bounds[:, moves], max_nfev=100).x
    turns = topology.joint_q_start[np.r_[tree.ball_joints, tree.free_joints].astype(int) + 1, None] + np.arange(-4, 0)
    q[turns] /= np.linalg.norm(q[turns], axis=1, keepdims=True)
    return q
