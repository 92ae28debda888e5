"""Rotations for rewards and controllers: unit quaternions [..., 4] in the order xyzw, and angles in rad.

Leading axes broadcast. Derivatives are finite at zero rotation.
"""

import jax.numpy as jnp
from jax import Array

from steel_jax.math.rotations import conjugate, from_axis_angle, multiply, rotate, to_matrix, to_rotation_vector
from steel_jax.math.vectors import dot, matrix, norm, unit, vector

__all__ = [
    "angle_between",
    "conjugate",
    "from_axis_angle",
    "from_euler",
    "from_matrix",
    "from_rotation_vector",
    "from_wxyz",
    "heading",
    "multiply",
    "rotate",
    "rotate_inverse",
    "slerp",
    "to_euler",
    "to_matrix",
    "to_rotation_vector",
    "to_wxyz",
]
_SMALL_SQUARE = 1e-6


def from_wxyz(q: Array) -> Array:
    """From MuJoCo's order, which has w first."""
    return jnp.concatenate([q[..., 1:], q[..., :1]], -1)


def to_wxyz(q: Array) -> Array:
    """To MuJoCo's order."""
    return jnp.concatenate([q[..., 3:], q[..., :3]], -1)


def rotate_inverse(q: Array, v: Array) -> Array:
    """The world's vectors `v` [..., 3] in the axes of a frame whose rotation is `q`."""
    return rotate(conjugate(q), v)


def from_rotation_vector(v: Array) -> Array:
    """The exponential map: the rotation about `v` [..., 3] by its length."""
    square = dot(v, v)[..., None] / 4
    small = square < _SMALL_SQUARE
    half = jnp.sqrt(jnp.where(small, 1, square))
    sine = jnp.where(small, 1 - square / 6, jnp.sin(half) / half)
    return jnp.concatenate([0.5 * sine * v, jnp.where(small, 1 - square / 2 + square**2 / 24, jnp.cos(half))], -1)


def from_matrix(m: Array) -> Array:
    """The quaternion of a rotation matrix [..., 3, 3]."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (jnp.unstack(row, axis=-1) for row in jnp.unstack(m, axis=-2))
    # This is 4 q qᵀ. Its row with the largest diagonal is the most exact.
    products = matrix(
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    best = jnp.argmax(jnp.diagonal(products, axis1=-2, axis2=-1), -1)
    return unit(jnp.take_along_axis(products, best[..., None, None], -2)[..., 0, :])


def from_euler(angles: Array) -> Array:
    """From roll, pitch and yaw [..., 3]: turns about the fixed x, y and z axes in that order, as a URDF's `rpy`."""
    roll, pitch, yaw = jnp.unstack(from_axis_angle(jnp.eye(3, dtype=angles.dtype), angles), axis=-2)
    return multiply(yaw, multiply(pitch, roll))


def to_euler(q: Array) -> Array:
    """[..., 3]: the inverse of `from_euler`. Pitch is within ±pi/2; at those ends only roll ∓ yaw is defined."""
    x, y, z, w = jnp.unstack(q, axis=-1)
    plus, minus = vector(w - y, z + x), vector(w + y, z - x)
    total, difference = (jnp.arctan2(v[..., 1], jnp.where(norm(v) > 0, v[..., 0], 1)) for v in (plus, minus))
    roll, yaw = ((angle + jnp.pi) % (2 * jnp.pi) - jnp.pi for angle in (total - difference, total + difference))
    return vector(roll, 2 * jnp.arctan2(norm(minus), norm(plus)) - jnp.pi / 2, yaw)


def heading(q: Array) -> Array:
    """The yaw of `q` alone, as a rotation about z. In its axes, a robot's forward is x at any tilt."""
    return from_axis_angle(jnp.array([0, 0, 1], q.dtype), to_euler(q)[..., 2])


def angle_between(a: Array, b: Array) -> Array:
    """[...]: the angle, from 0 to pi, of the rotation that takes `a` to `b`."""
    return norm(to_rotation_vector(multiply(b, conjugate(a))))


def slerp(a: Array, b: Array, fraction: Array | float) -> Array:
    """The rotation that is a `fraction` [...] of the short way from `a` to `b`."""
    turn = to_rotation_vector(multiply(b, conjugate(a)))
    return multiply(from_rotation_vector(jnp.asarray(fraction)[..., None] * turn), a)
