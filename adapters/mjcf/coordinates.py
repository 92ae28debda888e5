"""Between MuJoCo's joint arrays and ours. Leading axes, such as that of keyframes, are kept.

MuJoCo puts w first, counts a hinge or slide from 0 and not from its `ref`, gives spin in the child's axes, and gives
a free body's velocity at its origin and not at its centre of mass.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf.parts import BALL, FREE, HINGE, SLIDE
from steel_jax.data.topology import Topology


def _refs(m: Any) -> np.ndarray:
    refs, coords = np.zeros(m.nq), m.jnt_qposadr[np.isin(m.jnt_type, (SLIDE, HINGE))]
    refs[coords] = m.qpos0[coords]
    return refs


def _quaternions(m: Any) -> np.ndarray:
    """[joint, 4]: their places."""
    return (m.jnt_qposadr + 3 * (m.jnt_type == FREE))[np.isin(m.jnt_type, (FREE, BALL)), None] + np.arange(4)


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([values, np.zeros((*values.shape[:-1], size - values.shape[-1]))], -1)


def from_qpos(m: Any, topology: Topology, qpos: np.ndarray) -> np.ndarray:
    """`qpos` as `joint_q`. The ball joints of loop closures get the identity rotation."""
    q, places = _padded(qpos - _refs(m), topology.coord_count), _quaternions(m)
    length = np.linalg.norm(qpos[..., places], axis=-1, keepdims=True)
    # MuJoCo reads a quaternion of zeros as no rotation.
    turns = np.roll(qpos[..., places], -1, -1) / np.where(length > 0, length, 1)
    q[..., places] = np.where(length > 0, turns, poses.IDENTITY[3:])
    q[..., m.nq + 3 :: 4] = 1
    return q


def to_qpos(m: Any, joint_q: Any) -> np.ndarray:
    """`joint_q` as `qpos`, without the coordinates of loop closures."""
    qpos, places = np.array(joint_q, float)[..., : m.nq] + _refs(m), _quaternions(m)
    qpos[..., places] = np.roll(qpos[..., places], 1, -1)
    return qpos


def _turning(m: Any, body_com: Any, joint_q: Any) -> Iterator[tuple[slice | None, slice, np.ndarray, np.ndarray]]:
    """Of each ball and free joint: the linear DOFs, the angular ones, the rotation, and the turned centre of mass."""
    for joint, places in zip(np.flatnonzero(np.isin(m.jnt_type, (FREE, BALL))), _quaternions(m)):
        first, free = m.jnt_dofadr[joint], m.jnt_type[joint] == FREE
        rotation = np.asarray(joint_q, float)[..., places]
        rotation = rotation / np.linalg.norm(rotation, axis=-1, keepdims=True)
        lever = poses.rotate(rotation, np.asarray(body_com, float)[..., m.jnt_bodyid[joint] - 1, :])
        yield slice(first, first + 3) if free else None, slice(first + 3 * free, first + 3 * free + 3), rotation, lever


def from_dofs(m: Any, topology: Topology, body_com: Any, joint_q: Any, values: Any, *, forces: bool) -> np.ndarray:
    """`qvel` as `joint_qd`, or `qfrc_applied` as `joint_f`."""
    ours = _padded(np.asarray(values), topology.dof_count)
    for linear, angular, rotation, lever in _turning(m, body_com, joint_q):
        ours[..., angular] = poses.rotate(rotation, ours[..., angular])
        if linear:
            changed, other = (angular, linear) if forces else (linear, angular)
            ours[..., changed] += np.cross(ours[..., other], lever)
    return ours


def to_dofs(m: Any, body_com: Any, joint_q: Any, values: Any, *, forces: bool) -> np.ndarray:
    """The inverse of `from_dofs`."""
    theirs = np.array(values, float)[..., : m.nv]
    for linear, angular, rotation, lever in _turning(m, body_com, joint_q):
        if linear:
            changed, other = (angular, linear) if forces else (linear, angular)
            theirs[..., changed] -= np.cross(theirs[..., other], lever)
        theirs[..., angular] = poses.rotate(rotation * [-1, -1, -1, 1], theirs[..., angular])
    return theirs
