"""Symplectic (semi-implicit) Euler: positions move with the solved velocity."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames, frames
from steel_jax.math import rotations
from steel_jax.math.indexing import put, take
from steel_jax.math.rotations import Pose
from steel_jax.math.vectors import clamp, positive, unit


def centres_of_mass(model: Model, joints: np.ndarray) -> Array:
    """[joint, 3] in m: the centre of mass of each joint's child, in the joint's frame on that child."""
    child = Pose.unpack(model.joint_X_c[joints]).inverse()
    return child.point(model.body_com[model.topology.joint_child[joints]])


def advance(model: Model, q: Array, rounding: Array, qd: Array, dt: Array) -> tuple[Array, Array]:
    """`joint_q` after moving at `qd` for `dt`, and its `Memory.rounding`. A kinematic body stays where it was put.

    The sums are compensated (Kahan): far from the origin, a slow step is less than float32 can add.
    """
    topology = model.topology
    tree = tree_of(topology)

    def span(starts: np.ndarray, joints: np.ndarray, size: int) -> np.ndarray:
        return starts[joints, None] + np.arange(size)

    scalar = np.flatnonzero(topology.dof_is_scalar)
    shifted, turned = [(topology.dof_coord[scalar], dt * qd[scalar])], []
    if len(tree.ball_joints):
        coords = span(topology.joint_q_start, tree.ball_joints, 4)
        spin = qd[span(topology.joint_qd_start, tree.ball_joints, 3)]
        turned.append((coords, rotations.turn(q[coords], dt * spin)))
    if len(tree.free_joints):
        coords = span(topology.joint_q_start, tree.free_joints, 7)
        before = q[coords[:, 3:]]
        twist = qd[span(topology.joint_qd_start, tree.free_joints, 6)]
        com = centres_of_mass(model, tree.free_joints)
        rotation = rotations.turn(before, dt * twist[:, 3:])
        # The centre of mass is what moves in a straight line.
        swing = rotations.rotate(unit(before), com) - rotations.rotate(rotation, com)
        shifted.append((coords[:, :3], dt * twist[:, :3] + swing))
        turned.append((coords[:, 3:], rotation))

    moves = np.repeat(topology.body_is_kinematic[topology.joint_child] == 0, np.diff(topology.joint_q_start))

    def written(table: Array, coords: np.ndarray, values: Array) -> Array:
        chosen = np.flatnonzero(moves[coords])
        return put(table, coords.ravel()[chosen], values.ravel()[chosen])

    next_q, next_rounding = q, jnp.zeros_like(q)
    for coords, shift in shifted:
        old, left = take((q, rounding), coords)
        # The user may have moved the body since.
        most = jnp.finfo(q.dtype).eps * jnp.abs(old)
        shift += lax.stop_gradient(clamp(left, -most, most))
        next_q = written(next_q, coords, old + shift)
        next_rounding = written(next_rounding, coords, lax.stop_gradient(shift - ((old + shift) - old)))
    for coords, values in turned:
        next_q = written(next_q, coords, values)
    return next_q, next_rounding


def decay_rates(model: Model) -> Array:
    """[dof] in 1/s: the linear and angular damping of free bodies and floating bases."""
    tree = tree_of(model.topology)
    linear, angular = take((model.body_linear_damping, model.body_angular_damping), tree.dof_body)
    return jnp.where(
        tree.dof_is_free & ~model.topology.dof_is_kinematic, jnp.where(tree.dof_is_linear, linear, angular), 0
    )


def damp(model: Model, qd: Array, dt: Array) -> Array:
    """`qd` [dof] after `dt` of its `decay_rates`."""
    return qd * positive(1 - dt * decay_rates(model))


def rate_of(function: Callable[[Array, Frames], Array], model: Model, q: Array, qd: Array) -> Array:
    """How fast `function(q, frames)` changes while the world moves at `qd`. Of a speed `J @ qd`, that is its bias."""

    def after(time: Array) -> Array:
        moved = advance(model, q, jnp.zeros_like(q), qd, time)[0]
        return function(moved, frames(model, moved))

    return jax.jvp(after, (jnp.zeros((), q.dtype),), (jnp.ones((), q.dtype),))[1]
