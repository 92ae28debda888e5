"""Sensors with their noise, delay and bias."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax import Model, State, sensors
from steel_jax.math.rotations import to_matrix


class Sensor(NamedTuple):
    """A source of measurements. A sample stamped t is `read` at the time t - `delay`, plus `bias` and noise.

    Attributes:
        read: One of `steel_jax.sensors`, or any function from a model and a state to a reading [channel].
        noise: The standard deviation, for all channels or for each. It weighs the sensors against each other.
        delay: How late the samples are stamped [s].
        bias: What is added to all channels, or to each.
        encode: Turns measured samples into the channels of `read`.
    """

    read: Callable[[Model, State], Array]
    noise: ArrayLike
    delay: float = 0.0
    bias: ArrayLike = 0.0
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray

    def measure(self, now: sensors.Snapshot) -> Array:
        """[channel], without delay or bias."""
        read = self.read
        return jnp.ravel(read.measure(now) if isinstance(read, sensors.Sensor) else read(now.model, now.state))


def joint_positions(*joints: str, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The `joint_q` [m or rad] of the named joints, or all of it. `noise` and `delay` are those of `Sensor`."""
    return Sensor(sensors.joint_position(*joints), noise, delay)


def joint_velocities(*joints: str, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The `joint_qd` [m/s or rad/s] of the named joints, or all of it. `noise` and `delay` are those of `Sensor`."""
    return Sensor(sensors.joint_velocity(*joints), noise, delay)


def body_position(body: str, *, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The body's origin [3] in the world [m]. `noise` and `delay` are those of `Sensor`."""
    return Sensor(sensors.position(sensors.body(body)), noise, delay)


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

    quaternion = sensors.orientation(sensors.body(body))
    return Sensor(sensors.Sensor(lambda now: entries(quaternion.measure(now))), noise, delay, encode=encode)
