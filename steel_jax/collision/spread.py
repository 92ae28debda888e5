"""A few contacts that stand for many. The choice has no derivative."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.solid import Manifold
from steel_jax.math.indexing import argmin, counter, pick
from steel_jax.math.ordering import argsort
from steel_jax.math.vectors import clamp, cross, dot, norm, ratio, reject, sign, unit

LEAST_TURN, MOST_TURN = 0.01, 0.2
"""[rad]: how far a shape is taken to turn in a step."""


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


def _novelty(features: Array, gaps: Array, ends: Array, turn: Array) -> Array:
    """[point]: what each adds to the two contacts `ends`, which already hold all that lies between them."""
    (start, end), (start_gap, end_gap) = pick((features, gaps), ends)
    along = clamp(ratio(dot(features - start, end - start), dot(end - start, end - start)), 0, 1)
    below = start_gap + along * (end_gap - start_gap) - gaps
    aside = norm(features - start - along[:, None] * (end - start))
    return aside + below * jnp.where(below > 0, 1 / turn, 1)


def scattered(manifold: Manifold, count: int, lever: Array, travel: Array, least: Array) -> tuple[Array, Array, Array]:
    """Of points with any normals: the deepest, then in turn the one that adds most in depth, place or direction.

    This grows their convex hull, measured by the segments to the first two. Depth counts for most, unless the shape
    has a `travel` that can turn it far over its `lever`. A point must be `least` aside, or deeper by a part of that.

    Returns their places, which of those are filled, and for every point how far it could sink for being left out.
    """
    features = jnp.concatenate([manifold.center, lever * manifold.normal], 1)
    turn = clamp(ratio(travel, lever) - 0.1, LEAST_TURN, MOST_TURN)
    least *= LEAST_TURN / turn

    def choose_next(carry: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        novelty, firsts = carry
        best = argmin(jnp.where(novelty > least, jnp.where(number > 0, -novelty, manifold.gap), jnp.inf))
        firsts = jnp.where(number <= counter(2), best, firsts)
        added = jax.vmap(lambda first: _novelty(features, manifold.gap, jnp.stack([first, best]), turn))(firsts)
        return (jnp.minimum(novelty, added.min(0)), firsts), (best, jnp.any(novelty > least))

    start = jnp.where(manifold.valid, jnp.inf, 0).astype(features.dtype), jnp.zeros(2, jnp.int32)
    (novelty, _), (places, filled) = lax.scan(choose_next, start, counter(count))
    return places, filled, novelty * turn
