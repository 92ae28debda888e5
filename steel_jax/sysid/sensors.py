"""Sensors with their noise, delay and bias."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax import Model, State, sensors
from steel_jax.data.record import field_kinds
from steel_jax.data.topology import JointType
from steel_jax.math.rotations import to_matrix
from steel_jax.sysid.parameters import entries


class Sensor(NamedTuple):
    """A source of measurements. A sample stamped t is `read` at the time t - `delay`, plus `bias` and noise.

    Attributes:
        read: One of `steel_jax.sensors`, or any function from a model and a state to a reading [channel].
        noise: The standard deviation, for all channels or for each. It weighs the sensors against each other.
        delay: How late the samples are stamped [s].
        bias: What is added to all channels, or to each.
        encode: Turns measured samples into the channels of `read`.
        shows: Gives "joint_q" or "joint_qd", and the entries of it that the measured samples are. They are then used
            to guess where windows start.
    """

    read: Callable[[Model, State], Array]
    noise: ArrayLike
    delay: float = 0.0
    bias: ArrayLike = 0.0
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray
    shows: Callable[[Model], tuple[str, np.ndarray]] | None = None

    def measure(self, now: sensors.Snapshot) -> Array:
        """[channel], without delay or bias."""
        read = self.read
        return jnp.ravel(read.measure(now) if isinstance(read, sensors.Sensor) else read(now.model, now.state))


def _joints(field: str, joints: tuple[str, ...]) -> Callable[[Model], tuple[str, np.ndarray]]:
    def shows(model: Model) -> tuple[str, np.ndarray]:
        cells = entries(model, field_kinds(Model)[field], getattr(model, field).shape, joints)
        return field, np.concatenate(list(cells.values()))

    return shows


def _free_pose(body: str, part: range) -> Callable[[Model], tuple[str, np.ndarray]]:
    """A body's pose is in `joint_q` if a free joint ties its own frame to the world's."""

    def shows(model: Model) -> tuple[str, np.ndarray]:
        topology, frames = model.topology, np.abs(np.c_[model.joint_X_p, model.joint_X_c])
        own = (topology.joint_child == model.body_id(body)) & (topology.joint_parent < 0)
        own &= (topology.joint_type == JointType.FREE) & np.isclose(frames, np.tile(np.eye(7)[6], 2), atol=1e-6).all(1)
        return "joint_q", (topology.joint_q_start[:-1][own, None] + np.array(part)).ravel()

    return shows


def joint_positions(*joints: str, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The `joint_q` [m or rad] of the named joints, or all of it. `noise` and `delay` are those of `Sensor`."""
    return Sensor(sensors.joint_position(*joints), noise, delay, shows=_joints("joint_q", joints))


def joint_velocities(*joints: str, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The `joint_qd` [m/s or rad/s] of the named joints, or all of it. `noise` and `delay` are those of `Sensor`."""
    return Sensor(sensors.joint_velocity(*joints), noise, delay, shows=_joints("joint_qd", joints))


def body_position(body: str, *, noise: ArrayLike, delay: float = 0.0) -> Sensor:
    """The body's origin [3] in the world [m]. `noise` and `delay` are those of `Sensor`."""
    return Sensor(sensors.position(sensors.body(body)), noise, delay, shows=_free_pose(body, range(3)))


def body_orientation(body: str, *, noise: float, delay: float = 0.0) -> Sensor:
    """Measured as xyzw quaternions of either sign, with `noise` in rad. Rotation matrices are what is compared."""

    def flat(quaternion: Array) -> Array:
        matrix = to_matrix(quaternion / jnp.linalg.norm(quaternion, axis=-1, keepdims=True))
        # At this scale a small turn moves the entries as far as its angle.
        return matrix.reshape(*quaternion.shape[:-1], 9) / 2**0.5

    def encode(samples: np.ndarray) -> np.ndarray:
        if samples.shape[1] != 4:
            raise ValueError(f"the orientation of {body!r} needs xyzw quaternions, not {samples.shape[1]} numbers")
        return np.asarray(flat(jnp.asarray(samples)))

    quaternion = sensors.orientation(sensors.body(body))
    matrix = sensors.Sensor(lambda now: flat(quaternion.measure(now)))
    return Sensor(matrix, noise, delay, encode=encode, shows=_free_pose(body, range(3, 7)))
