"""The pose and velocity of a frame: in the world's axes, or seen from a frame `relative_to`."""

from collections.abc import Callable

from jax import Array

from steel_jax.math.rotations import to_matrix
from steel_jax.math.vectors import cross
from steel_jax.sensing.sensors.frames import Frame, FrameState, locate
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


def position(frame: Frame | str, relative_to: Frame | str | None = None) -> Sensor:
    """[3] in m: the frame's origin, in the world or in the frame `relative_to`."""
    return _of_frame(frame, relative_to, lambda x: x.pose.position)


def orientation(frame: Frame | str, relative_to: Frame | str | None = None) -> Sensor:
    """[4]: the frame's xyzw quaternion, in the world or in the frame `relative_to`."""
    return _of_frame(frame, relative_to, lambda x: x.pose.rotation)


def axis(frame: Frame | str, relative_to: Frame | str | None = None, *, index: int) -> Sensor:
    """[3]: the frame's x, y or z axis, for an `index` of 0, 1 or 2, in the world's axes or those of `relative_to`."""
    if index not in (0, 1, 2):
        raise ValueError(f"index must be 0, 1 or 2, for x, y or z, not {index!r}")
    return _of_frame(frame, relative_to, lambda x: to_matrix(x.pose.rotation)[:, index])


def linear_velocity(frame: Frame | str, relative_to: Frame | str | None = None) -> Sensor:
    """[3] in m/s: the rate of `position`."""
    return _of_frame(frame, relative_to, lambda x: x.velocity)


def angular_velocity(frame: Frame | str, relative_to: Frame | str | None = None) -> Sensor:
    """[3] in rad/s: against the world and in its axes, or against the frame `relative_to` and in that one's."""
    return _of_frame(frame, relative_to, lambda x: x.spin)


def _of_frame(frame: Frame | str, relative_to: Frame | str | None, part: Callable[[FrameState], Array]) -> Sensor:
    def measure(now: Snapshot) -> Array:
        own = locate(frame, now)
        if relative_to is None:
            return part(own)
        other = locate(relative_to, now)
        velocity = own.velocity - other.velocity - cross(other.spin, own.pose.position - other.pose.position)
        pose, spin = other.pose.inverse().compose(own.pose), other.local(own.spin - other.spin)
        return part(own._replace(pose=pose, velocity=other.local(velocity), spin=spin))

    return Sensor(measure)
