"""An inertial measurement unit. Each reading is [3]."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from steel_jax.math.indexing import with_zero
from steel_jax.math.vectors import cross, unit
from steel_jax.sensing.sensors.frames import Frame, FrameState, locate
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


def gyro(frame: Frame | str) -> Sensor:
    """[3] in rad/s and the frame's axes: its angular velocity."""
    return _in_own_axes(frame, lambda at, _: at.spin)


def velocimeter(frame: Frame | str) -> Sensor:
    """[3] in m/s and the frame's axes: its linear velocity."""
    return _in_own_axes(frame, lambda at, _: at.velocity)


def gravity_direction(frame: Frame | str) -> Sensor:
    """[3] in the frame's axes: the unit vector along gravity, or "projected gravity"."""
    return _in_own_axes(frame, lambda _, now: unit(now.model.gravity))


def accelerometer(frame: Frame | str) -> Sensor:
    """[3] in m/s² and the frame's axes: its acceleration in the next step, less gravity. At rest it points up."""
    return _in_own_axes(frame, _proper_acceleration)


def magnetometer(frame: Frame | str, field: ArrayLike) -> Sensor:
    """[3] in the frame's axes: a uniform magnetic `field` [3], which is given in the world's."""
    return _in_own_axes(frame, lambda at, _: jnp.asarray(field, at.spin.dtype))


def linear_acceleration(frame: Frame | str) -> Sensor:
    """[3] in m/s² and world axes: what an `accelerometer` reads."""
    return Sensor(lambda now: _proper_acceleration(locate(frame, now), now))


def angular_acceleration(frame: Frame | str) -> Sensor:
    """[3] in rad/s² and world axes: that of the frame in the next step."""
    return Sensor(lambda now: with_zero(now.observation.body_qdd)[locate(frame, now).body, 3:])


def _proper_acceleration(at: FrameState, now: Snapshot) -> Array:
    rate = with_zero(now.observation.body_qdd)[at.body]
    return rate[:3] + cross(rate[3:], at.lever) + cross(at.spin, cross(at.spin, at.lever)) - now.model.gravity


def _in_own_axes(frame: Frame | str, in_world: Callable[[FrameState, Snapshot], Array]) -> Sensor:
    def measure(now: Snapshot) -> Array:
        at = locate(frame, now)
        return at.local(in_world(at, now))

    return Sensor(measure)
