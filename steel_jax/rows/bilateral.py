"""Equalities between coordinates (mimic joints, tendons) and between bodies (loop closures)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.record import present
from steel_jax.data.topology import JointType, Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.dynamics.mass_factor import tree_jacobian
from steel_jax.dynamics.transmissions import Lengths, dof_selector
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.rotations import Pose
from steel_jax.math.vectors import cross, dot, matvec, norm, safe_divide, sign, unit
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians, effective_mass_of, speed_rows, tree_jacobians
from steel_jax.solve.records import Rows

CLOSURE_ROWS = {JointType.BALL: 3, JointType.REVOLUTE: 5, JointType.FIXED: 6}


class Equalities(NamedTuple):
    """m rows that drive `error` to zero. A released row is all zeros."""

    axes: RowJacobians
    error: Array

    def target(self, context: StepContext) -> Array:
        return -context.options.baumgarte * self.error / context.dt

    def rows(self, context: StepContext, *, eliminated: bool) -> Rows:
        """Rows that were pre-eliminated stay in the sweep, where they mend what regularisation left."""
        axes = self.axes if eliminated else self.axes.eliminated(context)
        bound = jnp.where(dot(axes.scaled, axes.scaled) > 0, UNBOUNDED, 0).astype(self.error.dtype)
        target = self.target(context)
        return speed_rows(axes, effective_mass_of(context, axes), target, target, bound)


def _equalities(context: StepContext, jacobian: Array, error: Array) -> Equalities:
    return Equalities(tree_jacobians(context, jacobian), error)


def _coupled(context: StepContext, ends: Lengths, coeffs: Array, enabled: Array) -> Equalities:
    """follower = polynomial(leader), for `ends` [row, 2] and `coeffs` [row, term] with the constant first."""
    follower, leader = jnp.unstack(ends.length, axis=1)
    constant, *others, value = jnp.unstack(coeffs, axis=-1)
    slope = value
    for coefficient in others[::-1]:
        value = value * leader + coefficient
        slope = slope * leader + value
    rows = ends.jacobian[:, 0] - slope[:, None] * ends.jacobian[:, 1], follower - value * leader - constant
    return _equalities(context, *choose(enabled > 0, rows, (0.0, 0.0)))


def mimics(context: StepContext) -> Equalities | None:
    model, topology = context.model, context.model.topology
    if not topology.mimic_count:
        return None
    selects = jnp.asarray(dof_selector(topology, topology.mimic_dofs), context.q.dtype)
    ends = Lengths(take(context.q, topology.dof_coord[topology.mimic_dofs]), selects)
    coeffs = model.mimic_coeffs if model.mimic_curve is None else jnp.hstack([model.mimic_coeffs, model.mimic_curve])
    return _coupled(context, ends, coeffs, model.mimic_enabled)


def tendon_equalities(context: StepContext) -> Equalities | None:
    model = context.model
    if not model.topology.tendon_equality_count:
        return None
    length, jacobian = take(present(context.loads.tendons), model.topology.tendon_equalities)
    ends = Lengths(length - present(model.tendon_equality_ref), jacobian)
    return _coupled(context, ends, present(model.tendon_equality_coeffs), present(model.tendon_equality_enabled))


def closure_rows(topology: Topology) -> tuple[np.ndarray, np.ndarray]:
    """The loop-closing joints, and which of six rows [joint, 6] each has: three points, then turns."""
    joints = np.flatnonzero(topology.joint_closes_loop)
    counts = np.array([CLOSURE_ROWS[kind] for kind in topology.joint_type[joints]], int)
    return joints, np.arange(6) < counts[:, None]


class ClosureWrenches(NamedTuple):
    """[joint, 6, ...]: what a unit impulse on each row does to a closure's parent; the child gets minus it."""

    bodies: np.ndarray
    """[joint, 2]"""
    points: tuple[Array, Array]
    force: Array
    torque: Array
    error: Array


def closure_wrenches(context: StepContext) -> ClosureWrenches:
    model, topology = context.model, context.model.topology
    joints, _ = closure_rows(topology)
    bodies = np.stack([topology.joint_parent[joints], topology.joint_child[joints]], 1) % (topology.body_count + 1)
    parent, child = (
        take(context.frames.body, bodies[:, side]).compose(Pose.unpack(take(frame, joints)))
        for side, frame in enumerate((model.joint_X_p, model.joint_X_c))
    )
    # Where both sides move, they are pushed at one point, so that an open closure is no couple.
    both_move = np.all(tree_of(topology).body_yields[bodies], 1)
    middle = 0.5 * (parent.position + child.position)
    points = choose(both_move, (middle, middle), (parent.position, child.position))

    world_axes = jnp.broadcast_to(jnp.eye(3, dtype=middle.dtype), (len(joints), 3, 3))
    welded = rotations.to_rotation_vector(rotations.multiply(parent.rotation, rotations.conjugate(child.rotation)))
    axis = unit(take(model.joint_axis, np.minimum(topology.joint_qd_start[joints], topology.dof_count - 1)))
    first = unit(cross(axis, choose(jnp.abs(axis[:, 2]) > 0.9, world_axes[:, 0], world_axes[:, 2])))
    held = rotations.rotate(parent.rotation[:, None], jnp.stack([first, cross(axis, first), axis], 1))
    own = rotations.rotate(child.rotation, axis)
    tilt = sign(dot(own, held[:, 2]))[:, None] * cross(own, held[:, 2])
    turns, turned = choose(
        topology.joint_type[joints] == JointType.REVOLUTE, (held, matvec(held, tilt)), (world_axes, welded)
    )
    none = jnp.zeros_like(turns)
    return ClosureWrenches(
        bodies,
        points,
        jnp.concatenate([world_axes, none], 1),
        jnp.concatenate([none, turns], 1),
        jnp.concatenate([parent.position - child.position, turned], 1),
    )


def closures(context: StepContext) -> tuple[Equalities, Array] | None:
    """The rows, each with a Jacobian of unit length, and the factor [row] that made it so."""
    model = context.model
    joints, exists = closure_rows(model.topology)
    if not len(joints):
        return None
    unit_rows = closure_wrenches(context)
    parent, child = (
        tree_jacobian(
            model,
            context.frames,
            unit_rows.bodies[:, side],
            point[:, None],
            unit_rows.force,
            unit_rows.torque,
        )
        for side, point in enumerate(unit_rows.points)
    )
    rows = np.flatnonzero(exists)
    jacobian, error = take(((parent - child).reshape(exists.size, -1), unit_rows.error.ravel()), rows)
    # A row that the tree already holds, such as the third of a planar linkage, stays idle.
    factor = jnp.where(take(model.joint_enabled, joints[rows // 6]) > 0, safe_divide(1.0, norm(jacobian), 1e-4), 0)
    return _equalities(context, factor[:, None] * jacobian, factor * error), factor
