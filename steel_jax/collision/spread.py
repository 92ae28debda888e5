"""A few contacts that stand for many. The choice has no derivative."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.solid import Manifold
from steel_jax.math.indexing import argmin, pick
from steel_jax.math.ordering import argsort
from steel_jax.math.vectors import cross, dot, norm, ratio, reject, sign, unit

DEPTH_PER_SPAN = 0.05
"""A contact this much higher per unit of distance from the others is as useful as they are."""


def corners(
    points: Array, gaps: Array, usable: Array, bearings: Array, normal: Array, size: Array
) -> tuple[Array, Array]:
    """Of points with one normal: the deepest, the farthest from it, and the farthest on each side of those two."""

    def best(score: Array) -> Array:
        return argmin(jnp.where(usable, -score, jnp.inf))

    # Small slants settle ties, so that rounding does not shuffle the points of a level or square overlap.
    slant = dot(points - points[0], 0.8 * bearings[0] + 0.6 * bearings[1])
    deepest = best(1e-3 * slant - gaps)
    offset = points - pick(points, deepest)
    # Of two points above each other, the deeper is the true one.
    farthest = best(dot(reject(offset, normal), offset) - 0.1 * size * gaps)
    square = pick(dot(offset, offset), farthest)
    side = dot(offset, unit(cross(normal, pick(offset, farthest))))
    left, right = (best(1e-3 * slant + way * side - 0.1 * gaps) for way in (1, -1))
    least = 1e-2 * size
    chosen = jnp.stack([deepest, farthest, left, right])
    valid = jnp.stack([jnp.any(usable), square > least * least, pick(side, left) > least, pick(side, right) < -least])
    # Going round the overlap from a fixed bearing gives an order that lasts from step to step.
    offset = pick(points, chosen) - 0.5 * (pick(points, deepest) + pick(points, farthest))
    x, y = dot(offset, bearings[1] - 0.1 * bearings[0]), -dot(offset, bearings[0] + 0.1 * bearings[1])
    return pick((chosen, valid), argsort(jnp.where(valid, sign(y) * (1 - ratio(x, jnp.abs(x) + jnp.abs(y))), 3)))


def scattered(manifold: Manifold, count: int, size: Array) -> tuple[Array, Array]:
    """Of points with any normals: the deepest, then in turn the one that adds most in depth, place or direction."""

    def choose_next(room: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        usable = room > 5e-2 * size
        best = argmin(jnp.where(usable, manifold.gap - DEPTH_PER_SPAN * room, jnp.inf))
        center, normal = pick((manifold.center, manifold.normal), best)
        apart = norm(manifold.center - center) + size * norm(manifold.normal - normal)
        return jnp.minimum(room, apart), (best, jnp.any(usable))

    return lax.scan(choose_next, jnp.where(manifold.valid, 4 * size, 0), length=count)[1]
