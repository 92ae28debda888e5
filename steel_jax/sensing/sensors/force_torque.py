"""A force-torque sensor between a body and its parent."""

from jax import Array

from steel_jax.math.vectors import cross
from steel_jax.sensing.sensors.frames import Frame, locate
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


def force(frame: Frame | str) -> Sensor:
    """[3] in N and the frame's axes: what the parent applies to the frame's body in the next step."""
    return Sensor(lambda now: _wrench(frame, now)[0])


def torque(frame: Frame | str) -> Sensor:
    """[3] in N m and the frame's axes: the torque that goes with `force`, about the frame's origin."""
    return Sensor(lambda now: _wrench(frame, now)[1])


def _wrench(frame: Frame | str, now: Snapshot) -> tuple[Array, Array]:
    at = locate(frame, now)
    if at.body < 0:
        raise ValueError("a force or torque sensor measures what a body's parent applies; put it on a body")
    wrench = now.observation.body_parent_f[at.body]
    return at.local(wrench[:3]), at.local(wrench[3:] - cross(at.lever, wrench[:3]))
