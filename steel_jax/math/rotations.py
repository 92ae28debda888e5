"""Unit quaternions [..., 4], in the order xyzw, and rigid poses. Angles are in rad."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import cross, dot, matrix, safe_sqrt, unit, vector

SMALL_SINE_SQUARED = 1e-8
"""Below this squared sine of the half angle, the logarithm uses a Taylor series: its closed form is 0 / 0 at zero."""


def multiply(a: Array, b: Array) -> Array:
    """The Hamilton product: the rotation `b`, and then `a`."""
    (ax, ay, az, aw), (bx, by, bz, bw) = jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1)
    return vector(
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by + ay * bw + az * bx - ax * bz,
        aw * bz + az * bw + ax * by - ay * bx,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def conjugate(q: Array) -> Array:
    """The inverse of a unit quaternion."""
    return q * jnp.array([-1, -1, -1, 1], q.dtype)


def rotate(q: Array, v: Array) -> Array:
    """The vectors `v` [..., 3] rotated by `q`."""
    twice = 2 * cross(q[..., :3], v)
    return v + q[..., 3:] * twice + cross(q[..., :3], twice)


def from_axis_angle(axis: Array, angle: Array) -> Array:
    """The rotation by `angle` [...] about the unit vector `axis` [..., 3]."""
    half = 0.5 * angle[..., None]
    return jnp.concatenate([axis * jnp.sin(half), jnp.cos(half)], -1)


def to_matrix(q: Array) -> Array:
    """[..., 3, 3]: the rotation matrix, whose columns are the rotated axes."""
    x, y, z, w = jnp.unstack(q, axis=-1)
    return matrix(
        (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )


def to_rotation_vector(q: Array) -> Array:
    """[..., 3]: the logarithmic map, which is the axis times an angle of at most pi."""
    q = jnp.where(q[..., 3:] < 0, -q, q)
    square = dot(q[..., :3], q[..., :3])
    small = square < SMALL_SINE_SQUARED
    sine = safe_sqrt(jnp.where(small, 1, square))
    return 2 * q[..., :3] * jnp.where(small, 1 + square / 6, jnp.arctan2(sine, q[..., 3]) / sine)[..., None]


def turn(q: Array, rotation: Array) -> Array:
    """`q` after the small rotation vector `rotation` [..., 3], in the parent frame: one normalised Euler step."""
    half = jnp.concatenate([0.5 * rotation, jnp.zeros_like(rotation[..., :1])], -1)
    return unit(q + multiply(half, q))


class Pose(NamedTuple):
    """A rigid transform: `position` [..., 3] and `rotation` [..., 4]."""

    position: Array
    rotation: Array

    @classmethod
    def unpack(cls, transform: Array) -> "Pose":
        """From Newton's layout [..., 7]: the position, then the quaternion."""
        return cls(transform[..., :3], transform[..., 3:])

    def pack(self) -> Array:
        """Newton's layout, [..., 7]."""
        return jnp.concatenate(self, -1)

    def point(self, local: Array) -> Array:
        """The points `local` [..., 3] of this frame, in the parent frame."""
        return self.position + rotate(self.rotation, local)

    def compose(self, local: "Pose") -> "Pose":
        """The pose `local`, which is relative to this frame, in the parent frame."""
        return Pose(self.point(local.position), multiply(self.rotation, local.rotation))

    def inverse(self) -> "Pose":
        """The pose of the parent frame in this one."""
        back = conjugate(self.rotation)
        return Pose(-rotate(back, self.position), back)


def with_identity(poses: Pose) -> Pose:
    """`poses` with the identity appended, so that the world can be indexed like a body."""
    identity = jnp.array([[0, 0, 0, 0, 0, 0, 1]], poses.position.dtype)
    return Pose(*(jnp.concatenate(pair) for pair in zip(poses, Pose.unpack(identity))))
