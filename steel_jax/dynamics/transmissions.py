"""Lengths and Jacobians of what actuators pull on, other than a single hinge or slide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import Topology, Transmission
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.integration import centres_of_mass
from steel_jax.dynamics.kinematics import Frames, shape_poses
from steel_jax.dynamics.mass_factor import tree_jacobian
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import cross, dot, matvec_transposed, unit


class Lengths(NamedTuple):
    """m scalar coordinates of a world."""

    length: Array
    jacobian: Array
    """[m, tree DOF]"""


def dof_selector(topology: Topology, dofs: np.ndarray) -> np.ndarray:
    """[..., tree DOF]: True at each of `dofs`."""
    return dofs[..., None] == tree_of(topology).dofs


def joint_rotation(topology: Topology, q: Array, joints: np.ndarray) -> Array:
    """[joint, 4]: the quaternion of ball or free `joints`."""
    return unit(take(q, topology.joint_q_start[joints + 1, None] + np.arange(-4, 0)))


def joint_jacobian(model: Model, q: Array, joints: np.ndarray, force: Array, torque: Array) -> Array:
    """[joint, tree DOF]: of a wrench across ball or free `joints`, at the anchor and in the parent's axes."""
    topology, free = model.topology, model.topology.joint_is_free[joints]
    lever = -rotations.rotate(joint_rotation(topology, q, joints), centres_of_mass(model, joints))
    wrench = jnp.concatenate([force, torque + choose(free, cross(lever, force), 0.0)], -1)
    dofs = topology.joint_qd_start[joints + 1, None] + np.arange(-6, 0)
    dofs[~free, :3] = -1
    return matvec_transposed(jnp.asarray(dof_selector(topology, dofs), q.dtype), wrench)


def _at_joints(model: Model, q: Array, joints: np.ndarray, in_parent: np.ndarray, wrench: Array) -> Lengths:
    """A ball joint's length is its rotation vector along the axis, and a free joint has none."""
    free, rotation = model.topology.joint_is_free[joints], joint_rotation(model.topology, q, joints)
    axis = choose(free, wrench[:, 3:], wrench[:, :3])
    length = jnp.where(free, 0, dot(axis, rotations.to_rotation_vector(rotation)))
    torque = choose(in_parent, axis, rotations.rotate(rotation, axis))
    return Lengths(length, joint_jacobian(model, q, joints, wrench[:, :3], torque))


def _at_sites(model: Model, frames: Frames, sites: np.ndarray, references: np.ndarray, wrench: Array) -> Lengths:
    """A wrench in the site's axes. With a reference site it is in that one's axes, and acts between the two."""
    topology, tree, relative = model.topology, tree_of(model.topology), references >= 0
    ends = np.stack([sites, np.where(relative, references, sites)])
    bodies = topology.shape_body[ends] % (topology.body_count + 1)
    site, frame = (take(shape_poses(model, frames), end) for end in ends)
    force, torque = (rotations.rotate(frame.rotation, part)[:, None] for part in (wrench[:, :3], wrench[:, 3:]))
    jacobian = tree_jacobian(model, frames, bodies[0], site.position[:, None], force, torque)[:, 0]
    if not relative.any():
        return Lengths(jnp.zeros_like(wrench[:, 0]), jacobian)
    jacobian -= choose(
        relative, tree_jacobian(model, frames, bodies[1], frame.position[:, None], force, torque)[:, 0], 0.0
    )
    place = tree.body_place[bodies][..., None]
    moves_both = np.all((np.arange(len(tree.dofs)) <= place) & (place < tree.place_end), 0)
    offset = frame.inverse().compose(site)
    length = dot(wrench[:, :3], offset.position) + dot(wrench[:, 3:], rotations.to_rotation_vector(offset.rotation))
    return Lengths(jnp.where(relative, length, 0), jnp.where(relative[:, None] & moves_both, 0, jacobian))


def actuator_lines(model: Model, q: Array, frames: Frames, tendons: Lengths | None) -> Lengths | None:
    """Those of `Topology.actuator_rows`, gear included."""
    topology = model.topology
    if not len(topology.actuator_rows):
        return None
    actuator, kind, target, reference = topology.actuator_rows.T
    parts, places = [], []
    for kinds in (
        [Transmission.DOF],
        [Transmission.TENDON],
        [Transmission.SITE],
        [Transmission.JOINT, Transmission.JOINT_IN_PARENT],
    ):
        if not len(rows := np.flatnonzero(np.isin(kind, kinds))):
            continue
        if kinds[0] == Transmission.DOF:
            length = take(q, topology.dof_coord[target[rows]]) + take(model.actuator_ref, actuator[rows])
            lines = Lengths(length, jnp.asarray(dof_selector(topology, target[rows]), q.dtype))
        elif kinds[0] == Transmission.TENDON:
            lines = take(present(tendons), target[rows])
        elif kinds[0] == Transmission.SITE:
            wrench = take(present(model.actuator_wrench), actuator[rows])
            lines = _at_sites(model, frames, target[rows], reference[rows], wrench)
        else:
            wrench = take(present(model.actuator_wrench), actuator[rows])
            lines = _at_joints(model, q, target[rows], kind[rows] == Transmission.JOINT_IN_PARENT, wrench)
        parts.append(lines)
        places.append(rows)
    lines = take(jax.tree.map(lambda *x: jnp.concatenate(x), *parts), np.argsort(np.concatenate(places)))
    gear = take(model.actuator_gear, actuator)
    return Lengths(gear * lines.length, gear[:, None] * lines.jacobian)
