"""Vectors and small matrices on the last axes, with finite derivatives at zero."""

import jax.numpy as jnp
from jax import Array, lax

TINY = 1e-20
"""Squared lengths below this count as zero. Its inverse cubed root is still finite in float32."""
NEARLY_PARALLEL = 0.9
"""Above this cosine, a coordinate axis is too close to a vector for their cross product to give a tangent."""


def vector(*components: Array | float) -> Array:
    """[..., n]: the n `components`, broadcast and stacked."""
    return jnp.stack(jnp.broadcast_arrays(*components), -1)


def dot(a: Array, b: Array) -> Array:
    """The dot product on the last axis."""
    return jnp.sum(a * b, -1)


def cross(a: Array, b: Array) -> Array:
    """The cross product on the last axis."""
    (ax, ay, az), (bx, by, bz) = jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1)
    return vector(ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)


def left(v: Array) -> Array:
    """The first two entries of `v`, turned anticlockwise by a right angle."""
    return vector(-v[..., 1], v[..., 0])


def safe_sqrt(x: Array) -> Array:
    """The square root, with value and slope 0 at and below zero."""
    return jnp.where(x > TINY, jnp.sqrt(jnp.where(x > TINY, x, 1)), 0)


def norm(v: Array) -> Array:
    """The Euclidean length, with slope 0 at the zero vector."""
    return safe_sqrt(dot(v, v))


def unit(v: Array, fallback: Array | float = 0.0) -> Array:
    """`v` at length 1, or `fallback` where it has no direction."""
    square = dot(v, v)[..., None]
    return jnp.where(square > TINY, v * lax.rsqrt(jnp.where(square > TINY, square, 1)), fallback)


def safe_divide(a: Array | float, b: Array, least: Array | float = 1e-12) -> Array:
    """`a / b`, or 0 where `|b|` is no more than `least`.

    A tiny literal that a caller passes as `least`, or adds to a divisor, only guards the division.
    """
    usable = jnp.abs(b) > least
    return jnp.where(usable, a / jnp.where(usable, b, 1), 0)


def sign(x: Array) -> Array:
    """1 or -1, never 0."""
    return jnp.where(x < 0, -1, 1).astype(x.dtype)


def positive(x: Array) -> Array:
    """`max(x, 0)` with slope 1 at 0, so that a parameter which starts at 0 can be learnt."""
    return jnp.where(x < 0, 0, x)


def clamp(x: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip`, with slope 1 on the bounds themselves where that has one half."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def within(x: Array, bound: Array | float) -> Array:
    """`clamp` to [-bound, bound]. A bound of 0 passes on no slope of `x`, and has its own one-sided slope."""
    return jnp.where(x < -bound, -bound, jnp.where(x > bound, bound, jnp.where(bound == 0, 0, x)))


def reject(v: Array, normal: Array) -> Array:
    """The part of `v` that is perpendicular to the unit vector `normal`."""
    return v - dot(v, normal)[..., None] * normal


def tangents(normal: Array) -> tuple[Array, Array]:
    """Two unit vectors that complete `normal` to a right-handed frame."""
    x, y, z = jnp.unstack(normal, axis=-1)
    along_x = jnp.abs(x) > NEARLY_PARALLEL
    first = unit(vector(jnp.where(along_x, -z, 0), jnp.where(along_x, 0, z), jnp.where(along_x, x, -y)))
    return first, cross(normal, first)


def transpose(m: Array) -> Array:
    """`m.T` on the last two axes."""
    return jnp.swapaxes(m, -1, -2)


def matvec(m: Array, v: Array) -> Array:
    """`m @ v`."""
    return jnp.sum(m * v[..., None, :], -1)


def matvec_transposed(m: Array, v: Array) -> Array:
    """`m.T @ v`."""
    return jnp.sum(m * v[..., :, None], -2)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`."""
    return jnp.sum(a[..., :, :, None] * b[..., None, :, :], -2)


def outer(a: Array, b: Array) -> Array:
    """[..., m, n]: the outer product of `a` [..., m] and `b` [..., n]."""
    return a[..., :, None] * b[..., None, :]


def diagonal(v: Array) -> Array:
    """[..., n, n]: the diagonal matrix of `v` [..., n]."""
    return jnp.where(jnp.eye(v.shape[-1], dtype=bool), v[..., None], 0)


def matrix(*rows: tuple[Array | float, ...]) -> Array:
    """[..., row, column]: a matrix from the entries of its `rows`."""
    return jnp.stack([vector(*row) for row in rows], -2)


def skew(v: Array) -> Array:
    """The matrix of `cross(v, .)`."""
    x, y, z = jnp.unstack(v, axis=-1)
    return matrix((0.0, -z, y), (z, 0.0, -x), (-y, x, 0.0))
