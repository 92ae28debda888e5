"""Poses [..., 7] in NumPy, so that loading a model compiles nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from steel_jax.data.topology import Topology
from steel_jax.data.tree import jumps, tree_of

IDENTITY = np.array([0, 0, 0, 0, 0, 0, 1.0])


def pose(position: ArrayLike, wxyz: ArrayLike = (1, 0, 0, 0)) -> np.ndarray:
    """A pose [..., 7] from a position and a quaternion in MuJoCo's order."""
    rotation = np.broadcast_to(np.roll(wxyz, -1, -1), (*np.shape(position)[:-1], 4))
    return np.concatenate([position, rotation], -1, dtype=float)


def placement(position: Sequence[float], rotation: Sequence[float]) -> np.ndarray:
    """The pose [7] that `position=` and `rotation=` stand for, checked and normalised."""
    sized = np.shape(position) == (3,) and np.shape(rotation) == (4,)
    if not sized or not np.isfinite([*position, *rotation]).all() or not np.linalg.norm(rotation) > 0:
        raise ValueError("position needs three numbers, and rotation a quaternion (x, y, z, w)")
    return np.concatenate([position, np.divide(rotation, np.linalg.norm(rotation))])


def rotate(poses: np.ndarray, vectors: ArrayLike) -> np.ndarray:
    """Rotate `vectors` [..., 3] by the xyzw quaternion that each of `poses` ends with."""
    twice = 2 * np.cross(poses[..., -4:-1], np.asarray(vectors))
    return vectors + poses[..., -1:] * twice + np.cross(poses[..., -4:-1], twice)


def axes(poses: np.ndarray) -> np.ndarray:
    """[..., 3, 3]: the rotation matrices."""
    return np.swapaxes(rotate(poses[..., None, :], np.eye(3)), -1, -2)


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The transform that applies `inner`, and then `outer`."""
    (u, a), (v, b) = ((x[..., 3:6], x[..., 6:]) for x in (outer, inner))
    rotation = a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, -1, keepdims=True)
    return np.concatenate([outer[..., :3] + rotate(outer, inner[..., :3]), *rotation], -1)


def inverse(poses: np.ndarray) -> np.ndarray:
    """The inverse transforms. The quaternions must have unit length."""
    back = poses[..., 3:] * [-1, -1, -1, 1]
    return np.concatenate([-rotate(back, poses[..., :3]), back], -1)


def body_poses(
    topology: Topology, joint_X_p: ArrayLike, joint_X_c: ArrayLike, joint_axis: ArrayLike, joint_q: ArrayLike
) -> np.ndarray:
    """Forward kinematics: the world poses [body + 1, 7]. The last row is the world's own, for the index -1."""
    tree = tree_of(topology)
    links, coords = tree.links, np.append(joint_q, [0, 1])
    axis, half = np.vstack([joint_axis, np.zeros(3)])[links.dof], 0.5 * coords[links.hinge, None]
    motion, hinged = coords[links.pose], links.hinge < topology.coord_count
    motion[:, :3] += axis * coords[links.slide, None]
    motion[hinged, 3:] = np.c_[axis * np.sin(half), np.cos(half)][hinged]
    motion[:, 3:] /= np.linalg.norm(motion[:, 3:], axis=1, keepdims=True)
    before, after = np.vstack([joint_X_p, IDENTITY]), inverse(np.vstack([joint_X_c, IDENTITY]))
    poses = compose(compose(before[links.before], motion), after[links.after])
    for jump in jumps(links.parent):
        poses = compose(poses[jump], poses)
    return poses[tree.body_link]
