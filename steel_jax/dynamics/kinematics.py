"""Forward kinematics: the poses and velocities of bodies, from joint coordinates."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.tree import Tree, tree_of
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, row, set_row, take, with_zero
from steel_jax.math.rotations import Pose, with_identity
from steel_jax.math.spatial import Motion, spatial
from steel_jax.math.vectors import cross, matmul, transpose, unit


class Frames(NamedTuple):
    """One configuration, in world axes. Per-body arrays end with an entry for the world."""

    body: Pose
    """[body + 1]: the pose of each body's frame."""
    com: Array
    """[body + 1, 3] in m: the centres of mass."""
    origin: Array
    """[body + 1, 3] in m: the root's centre of mass. A tree's spatial vectors refer to it, so levers are short."""
    motion_subspace: Array
    """[dof, 6]: the twist of a unit velocity of each DOF."""


def frames(model: Model, joint_q: Array) -> Frames:
    """Forward kinematics at `joint_q` [coord], with the joints' motion subspaces."""
    topology = model.topology
    tree = tree_of(topology)
    links = tree.links
    coords = jnp.concatenate([joint_q, jnp.array([0, 1], joint_q.dtype)])
    axis = with_zero(model.joint_axis)[links.dof]
    direct = Pose.unpack(coords[links.pose])
    hinged = rotations.from_axis_angle(axis, coords[links.hinge])
    motion = Pose(
        direct.position + axis * coords[links.slide][:, None],
        unit(choose(links.hinge < topology.coord_count, hinged, direct.rotation)),
    )
    before = take(with_identity(Pose.unpack(model.joint_X_p)), links.before)
    after = take(with_identity(Pose.unpack(model.joint_X_c).inverse()), links.after)
    poses = _in_world(tree, before.compose(motion).compose(after))

    body = take(poses, tree.body_link)
    com = body.point(with_zero(model.body_com))
    origin = com[tree.body_root]
    anchor = take(poses, links.parent[tree.dof_link]).compose(take(before, tree.dof_link))
    local = choose(topology.dof_is_scalar, model.joint_axis, tree.dof_fixed_axis.astype(joint_q.dtype))
    direction = rotations.rotate(anchor.rotation, local)
    # A free joint turns about the centre of mass, which is the origin.
    moment = choose(tree.dof_is_free, 0.0, cross(anchor.position - origin[tree.dof_body], direction))
    linear = tree.dof_is_linear
    return Frames(body, com, origin, spatial(choose(linear, direction, moment), choose(linear, 0.0, direction)))


def _in_world(tree: Tree, poses: Pose) -> Pose:
    """The links' poses from those in their parents, in one pass down the tree."""

    def outward(poses: Pose, link: Array) -> tuple[Pose, None]:
        return set_row(poses, link[0], row(poses, link[1]).compose(row(poses, link[0]))), None

    links = np.c_[tree.carried_links, tree.links.parent[tree.carried_links]].astype(np.int32)
    return lax.scan(outward, poses, links)[0] if len(links) else poses


def sum_over_ancestors(tree: Tree, per_dof: Array) -> Array:
    """[dof + 1, ...]: the sum over each DOF and all between it and the world, by pointer jumping."""
    total = with_zero(per_dof)
    for jump in tree.dof_jumps:
        total = total + total[jump]
    return total


def sum_over_subtree(tree: Tree, per_body: Array) -> Array:
    """[body, ...]: the sum over each body and all that it carries."""
    total = with_zero(per_body)
    for jump in tree.body_jumps:
        total = total.at[jump].add(total)
    return total[:-1]


def body_motion(model: Model, frames: Frames, joint_qd: Array) -> Motion:
    """[body + 1]: each body's velocity in world axes, at `joint_qd` [dof]."""
    tree = tree_of(model.topology)
    twist = sum_over_ancestors(tree, frames.motion_subspace * joint_qd[:, None])[tree.body_dof]
    return Motion(frames.origin, twist[:, :3], twist[:, 3:])


def shape_poses(model: Model, frames: Frames) -> Pose:
    """[shape]: each shape's pose in the world."""
    bodies = model.topology.shape_body % (model.topology.body_count + 1)
    return take(frames.body, bodies).compose(Pose.unpack(model.shape_transform))


def world_inertia(inertia: Array, rotation: Array) -> Array:
    """[..., 3, 3]: `R @ inertia @ R.T`, where R is the matrix of the quaternion `rotation`."""
    basis = rotations.to_matrix(rotation)
    return matmul(matmul(basis, 0.5 * (inertia + transpose(inertia))), transpose(basis))
