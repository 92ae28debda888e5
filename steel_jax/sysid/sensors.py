"""What is measured, as functions of a state."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.math.rotations import to_matrix
from steel_jax.sensing.poses import forward_kinematics


class Sensor(NamedTuple):
    """A sample stamped t is `read` at the time t - `delay`, plus `bias` and noise."""

    read: Callable[[Model, State], Array]
    """[channel]"""
    noise: ArrayLike
    """The standard deviation, for all channels or for each. It weighs the sensors against each other."""
    delay: float = 0.0
    bias: ArrayLike = 0.0
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Turns measured samples into the channels of `read`."""


def joint_positions(*joints: str, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The `joint_q` of the named joints, or all of it."""
    return Sensor(lambda model, state: _of_joints(state.joint_q, model.coords, joints), noise, delay)


def joint_velocities(*joints: str, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    return Sensor(lambda model, state: _of_joints(state.joint_qd, model.dofs, joints), noise, delay)


def _of_joints(values: Array, span: Callable[[str], slice], joints: tuple[str, ...]) -> Array:
    return jnp.concatenate([values[span(name)] for name in joints]) if joints else values


def body_position(body: str, *, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """Of the body's origin, in the world."""
    return Sensor(lambda model, state: forward_kinematics(model, state).body_q[model.body_id(body), :3], noise, delay)


def body_orientation(body: str, *, noise: float, delay: float = 0.0) -> Sensor:
    """Measured as xyzw quaternions of either sign, with `noise` in rad. Rotation matrices are what is compared."""

    def entries(quaternion: Array) -> Array:
        matrix = to_matrix(quaternion / jnp.linalg.norm(quaternion, axis=-1, keepdims=True))
        # At this scale a small turn moves the entries as far as its angle.
        return matrix.reshape(*quaternion.shape[:-1], 9) / 2**0.5

    def encode(samples: np.ndarray) -> np.ndarray:
        if samples.shape[1] != 4:
            raise ValueError(f"the orientation of {body!r} needs xyzw quaternions, not {samples.shape[1]} numbers")
        return np.asarray(entries(jnp.asarray(samples)))

    def read(model: Model, state: State) -> Array:
        return entries(forward_kinematics(model, state).body_q[model.body_id(body), 3:])

    return Sensor(read, noise, delay, encode=encode)
