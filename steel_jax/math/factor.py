"""Small linear solves in plain array operations: LAPACK calls do not fuse or batch well."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.math.vectors import TINY, cross, dot, matrix, outer, vector


def inverse_root(x: Array) -> Array:
    """`1 / sqrt(x)` of a pivot, kept finite for a massless body."""
    return lax.rsqrt(jnp.where(x < TINY, TINY, x))


def inverse_cholesky3(a: Array) -> Array:
    """The lower triangular `w` with `w.T @ w = inverse(a)`, for positive definite `a` [..., 3, 3]."""
    w00 = inverse_root(a[..., 0, 0])
    l10, l20 = a[..., 1, 0] * w00, a[..., 2, 0] * w00
    w11 = inverse_root(a[..., 1, 1] - l10 * l10)
    l21 = (a[..., 2, 1] - l20 * l10) * w11
    w22 = inverse_root(a[..., 2, 2] - l20 * l20 - l21 * l21)
    w10 = -l10 * w00 * w11
    return matrix((w00, 0.0, 0.0), (w10, w11, 0.0), (-(l20 * w00 + l21 * w10) * w22, -l21 * w11 * w22, w22))


def solve3(a: Array, b: Array) -> Array:
    """`inverse(a) @ b` for invertible `a` [..., 3, 3], by Cramer's rule."""
    c0, c1, c2 = jnp.unstack(a, axis=-1)
    c12, cb0 = cross(c1, c2), cross(b, c0)
    return vector(dot(b, c12), -dot(cb0, c2), dot(cb0, c1)) / dot(c0, c12)[..., None]


def solve_positive(a: Array, b: Array) -> Array:
    """`inverse(a) @ b` for positive definite `a` [m, m] and `b` [m, k], by Gauss-Jordan elimination."""
    size = len(a)

    def eliminate(i: Array, system: Array) -> Array:
        row = system[i] / system[i, i]
        return jnp.where((jnp.arange(size) == i)[:, None], row, system - outer(system[:, i], row))

    return lax.fori_loop(0, size, eliminate, jnp.concatenate([a, b], 1))[:, size:]
