"""Between MuJoCo's joint arrays and ours, for traced numbers. `mjcf.coordinates` does the same in NumPy."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.adapters.mjcf.parts import BALL, FREE, HINGE, SLIDE
from steel_jax.adapters.mjx.source import Source
from steel_jax.compiler.call import fused, jit_current
from steel_jax.data.state import State
from steel_jax.data.topology import Topology
from steel_jax.math import quaternions
from steel_jax.math.indexing import put, take
from steel_jax.math.vectors import cross, unit
from steel_jax.pipeline.step import backend_of


def normalised(wxyz: Array) -> Array:
    """As a unit xyzw quaternion. MuJoCo reads one of zeros as no rotation."""
    return unit(quaternions.from_wxyz(wxyz), jnp.array([0, 0, 0, 1], wxyz.dtype))


def pose(position: Array, wxyz: Array) -> Array:
    """[..., 7]"""
    return jnp.concatenate([position, normalised(wxyz)], -1)


class Coordinates:
    """The conversions at one `qpos`."""

    def __init__(self, m: Any, topology: Topology, qpos: Array, qpos0: Array, body_ipos: Array) -> None:
        turning = np.flatnonzero(np.isin(m.jnt_type, (FREE, BALL)))
        is_free = m.jnt_type[turning] == FREE
        self._m, self._topology, self._free = m, topology, np.flatnonzero(is_free)
        self._places = (m.jnt_qposadr[turning] + 3 * is_free)[:, None] + np.arange(4)
        self._angular = (m.jnt_dofadr[turning] + 3 * is_free)[:, None] + np.arange(3)
        self._linear = self._angular[is_free] - 3
        self._ref = jnp.where(np.isin(np.arange(m.nq), m.jnt_qposadr[np.isin(m.jnt_type, (SLIDE, HINGE))]), qpos0, 0)
        self._rotation = normalised(take(qpos, self._places))
        self._lever = quaternions.rotate(self._rotation[self._free], take(body_ipos, m.jnt_bodyid[turning[is_free]]))
        of_closures = np.resize(np.array([0, 0, 0, 1], qpos.dtype), topology.coord_count - m.nq)
        self.joint_q = jnp.concatenate([_set(qpos - self._ref, self._places, self._rotation), of_closures])

    def qpos(self, joint_q: Array) -> Array:
        """Of any `joint_q`."""
        return _set(joint_q[: self._m.nq] + self._ref, self._places, quaternions.to_wxyz(take(joint_q, self._places)))

    def ours(self, values: Array, *, forces: bool = False) -> Array:
        """`qvel` as `joint_qd`, or `qfrc_applied` as `joint_f`."""
        turned = _set(values, self._angular, quaternions.rotate(self._rotation, take(values, self._angular)))
        return jnp.pad(self._shifted(turned, 1, forces), (0, self._topology.dof_count - self._m.nv))

    def theirs(self, values: Array, *, forces: bool = False) -> Array:
        """The inverse of `ours`."""
        values = self._shifted(values[: self._m.nv], -1, forces)
        return _set(values, self._angular, quaternions.rotate_inverse(self._rotation, take(values, self._angular)))

    def acceleration(self, qvel: Array, qacc: Array) -> Array:
        """The rate of `joint_qd`. A free joint's centre of mass swings about its origin."""
        spin, rate = take(self.ours(qvel), self._linear + 3), self.ours(qacc)
        return _set(rate, self._linear, take(rate, self._linear) + cross(spin, cross(spin, self._lever)))

    def _shifted(self, values: Array, way: int, forces: bool) -> Array:
        changed, other = (self._linear + 3, self._linear) if forces else (self._linear, self._linear + 3)
        return _set(values, changed, take(values, changed) + way * cross(take(values, other), self._lever))


def to_joints(source: Source, numbers: Mapping[str, Array], inputs: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """`joint_q`, `joint_qd` and `joint_f`, from "qpos", "qvel" and "qfrc_applied"."""
    given = (inputs[name] for name in ("qpos", "qvel", "qfrc_applied"))
    return _at_once(_to_joints, source, (numbers["qpos0"], numbers["body_ipos"], *given))


def from_joints(source: Source, numbers: Mapping[str, Array], state: State) -> tuple[Array, Array]:
    """`qpos` and `qvel`."""
    return _at_once(_from_joints, source, (numbers["qpos0"], numbers["body_ipos"], state.joint_q, state.joint_qd))


def _to_joints(source: Source, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    qpos0, body_ipos, qpos, qvel, forces = arrays
    at = Coordinates(source.m, source.native.topology, qpos, qpos0, body_ipos)
    return at.joint_q, at.ours(qvel), at.ours(forces, forces=True)


def _from_joints(source: Source, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    (qpos0, body_ipos, joint_q, joint_qd), parts = arrays, (source.m, source.native.topology)
    qpos = Coordinates(*parts, qpos0, qpos0, body_ipos).qpos(joint_q)
    return qpos, Coordinates(*parts, qpos, qpos0, body_ipos).theirs(joint_qd)


@functools.partial(jit_current, static_argnums=[0, 1])
def _at_once(convert: Callable[..., Any], source: Source, arrays: tuple[Array, ...]) -> Any:
    if source.m.nq == source.m.nv:
        return convert(source, arrays)
    # XLA would take a tenth of a small robot's step to gather and turn the quaternions.
    return fused("coordinates", functools.partial(convert, source), arrays, backend_of(source.options))


def _set(table: Array, places: np.ndarray, values: Array) -> Array:
    return put(table, places.ravel(), values.ravel()) if places.size else table
