"""A few contacts that stand for many. The choice has no derivative."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.geom import Manifold
from steel_jax.collision.ordering import argsort
from steel_jax.compiler.tile_min import tile_any
from steel_jax.math.indexing import argmin, counter, pick, set_row, take
from steel_jax.math.vectors import clamp, dot, left, norm, safe_divide, sign, unit

LEAST_TURN, MOST_TURN = 0.01, 0.2
"""[rad]: how far a shape is taken to turn in a step."""


def reduce_planar(points: Array, gaps: Array, usable: Array, size: Array) -> tuple[Array, Array]:
    """Of `points` [n, 2] across a normal: the deepest, the farthest from it, and the farthest on each side of those."""

    def best(score: Array) -> Array:
        return argmin(jnp.where(usable, score, jnp.inf))

    # Small slants settle ties, so that rounding does not shuffle the points of a level or square overlap.
    slant = dot(points - points[0], jnp.array([8e-4, 6e-4], points.dtype))
    deepest = best(gaps - slant)
    offsets = points - pick(points, deepest)
    # Of two points above each other, the deeper is the true one.
    farthest = best(0.1 * size * gaps - dot(offsets, offsets))
    diagonal = pick(offsets, farthest)
    across = unit(left(diagonal))
    sides = jnp.stack([best(0.1 * gaps - slant + way * dot(offsets, across)) for way in (-1, 1)])
    wings, least = pick(offsets, sides), 1e-2 * size
    chosen = jnp.concatenate([jnp.stack([deepest, farthest]), sides])
    valid = jnp.stack([jnp.any(usable), dot(diagonal, diagonal) > least * least])
    valid = jnp.concatenate([valid, dot(wings, across) * np.array([1, -1], wings.dtype) > least])
    # Going round the overlap from a fixed bearing gives an order that lasts from step to step.
    u, v = jnp.unstack(jnp.concatenate([jnp.stack([0 * diagonal, diagonal]), wings]) - 0.5 * diagonal, axis=1)
    x, y = v - 0.1 * u, -(u + 0.1 * v)
    return pick((chosen, valid), argsort(jnp.where(valid, sign(y) * (1 - safe_divide(x, jnp.abs(x) + jnp.abs(y))), 3)))


def _novelty(features: Array, gaps: Array, ends: Array, turn: Array) -> Array:
    """[point]: what each adds to the two contacts `ends`, which already hold all that lies between them."""
    (start, end), (start_gap, end_gap) = take((features, gaps), ends)
    along = clamp(safe_divide(dot(features - start, end - start), dot(end - start, end - start)), 0, 1)
    below = start_gap + along * (end_gap - start_gap) - gaps
    aside = norm(features - start - along[:, None] * (end - start))
    return aside + below * jnp.where(below > 0, 1 / turn, 1)


class _Choice(NamedTuple):
    number: Array
    novelty: Array
    firsts: Array
    places: Array


def reduce_spatial(
    manifold: Manifold, count: int, lever: Array, travel: Array, least: Array
) -> tuple[Array, Array, Array]:
    """Of points with any normals: the deepest, then in turn the one that adds most in depth, place or direction.

    This grows their convex hull, measured by the segments to the first two. Depth counts for most, unless the shape
    has a `travel` that can turn it far over its `lever`. A point must be `least` aside, or deeper by a part of that.

    Returns their places, which of those are filled, and for every point how far it could sink for being left out.
    """
    features = jnp.concatenate([manifold.center, lever * manifold.normal], 1)
    turn = clamp(safe_divide(travel, lever) - 0.1, LEAST_TURN, MOST_TURN)
    least *= LEAST_TURN / turn

    def has_more(now: _Choice) -> Array:
        return (now.number < count) & tile_any(now.novelty > least)

    def choose_next(now: _Choice) -> _Choice:
        number, novelty, firsts, places = now
        best = argmin(jnp.where(novelty > least, jnp.where(number > 0, -novelty, manifold.gap), jnp.inf))
        firsts, found = jnp.where(number <= counter(2), best, firsts), jnp.any(novelty > least)
        added = (_novelty(features, manifold.gap, jnp.stack([first, best]), turn) for first in firsts)
        novelty = jnp.where(found, functools.reduce(jnp.minimum, added, novelty), novelty)
        return _Choice(number + 1, novelty, firsts, set_row(places, number, jnp.where(found, best, -1)))

    unknown = jnp.where(manifold.valid, jnp.inf, 0).astype(features.dtype)
    start = _Choice(jnp.int32(0), unknown, jnp.zeros(2, jnp.int32), jnp.full(count, -1, jnp.int32))
    _, novelty, _, places = lax.while_loop(has_more, choose_next, start)
    return jnp.maximum(places, 0), places >= 0, novelty * turn
