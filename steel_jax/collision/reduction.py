"""Manifold reduction: a few contacts that stand for many. The choice has no derivative."""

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
IGNORED_TURN = 0.1
"""[rad]: taken off the turn that a shape's travel could give it, so that a slow one gets `LEAST_TURN`."""
TIE_BREAK = (8e-4, 6e-4)
"""A small slope along x and y, so that rounding does not shuffle the points of a level or square overlap."""
DEPTH_WEIGHT = 0.1
"""How much depth counts against distance in the choice of the later points."""
LEAST_SPACING = 1e-2
"""A fraction of the smaller shape's size: a point that widens the manifold by less is dropped."""
START_SKEW = 0.1
"""[rad]: the sort by angle starts this far off an axis, on which a corner often lies."""


def reduce_planar(points: Array, gaps: Array, usable: Array, size: Array) -> tuple[Array, Array]:
    """Four of `points` [n, 2] in a tangent plane: their indices [4], and which are valid.

    They are the deepest, the farthest from it, and the farthest on each side of the line through those two. See
    Gregorius, "Robust Contact Creation for Physics Simulations", 2015.
    """

    def best(score: Array) -> Array:
        return argmin(jnp.where(usable, score, jnp.inf))

    tie_break = dot(points - points[0], jnp.array(TIE_BREAK, points.dtype))
    deepest = best(gaps - tie_break)
    offsets = points - pick(points, deepest)
    # Of two points above each other, the deeper is the true one.
    farthest = best(DEPTH_WEIGHT * size * gaps - dot(offsets, offsets))
    diagonal = pick(offsets, farthest)
    across = unit(left(diagonal))
    sides = jnp.stack([best(DEPTH_WEIGHT * gaps - tie_break + way * dot(offsets, across)) for way in (-1, 1)])
    side_offsets, least = pick(offsets, sides), LEAST_SPACING * size
    chosen = jnp.concatenate([jnp.stack([deepest, farthest]), sides])
    valid = jnp.stack([jnp.any(usable), dot(diagonal, diagonal) > least * least])
    valid = jnp.concatenate([valid, dot(side_offsets, across) * np.array([1, -1], side_offsets.dtype) > least])
    # Sorting by angle from a fixed direction gives an order that lasts from step to step.
    u, v = jnp.unstack(jnp.concatenate([jnp.stack([0 * diagonal, diagonal]), side_offsets]) - 0.5 * diagonal, axis=1)
    x, y = v - START_SKEW * u, -(u + START_SKEW * v)
    return pick((chosen, valid), argsort(jnp.where(valid, sign(y) * (1 - safe_divide(x, jnp.abs(x) + jnp.abs(y))), 3)))


def _hull_distance(coordinates: Array, gaps: Array, ends: Array, turn: Array) -> Array:
    """[point]: how far each is from the segment between the contacts `ends`, counting depth as well."""
    (start, end), (start_gap, end_gap) = take((coordinates, gaps), ends)
    along = clamp(safe_divide(dot(coordinates - start, end - start), dot(end - start, end - start)), 0, 1)
    below = start_gap + along * (end_gap - start_gap) - gaps
    aside = norm(coordinates - start - along[:, None] * (end - start))
    return aside + below * jnp.where(below > 0, 1 / turn, 1)


class _Choice(NamedTuple):
    number: Array
    distance: Array
    firsts: Array
    places: Array


def reduce_spatial(
    manifold: Manifold, count: int, lever: Array, travel: Array, least: Array
) -> tuple[Array, Array, Array]:
    """Up to `count` points with any normals, chosen greedily from the deepest on.

    Each next point is the farthest, in depth, position and direction, from the convex hull of those chosen, as
    measured by the segments to the first two. Depth counts for most, unless the shape's `travel` can turn it far over
    its `lever`. A point must be `least` aside, or deeper by a fraction of that. All three are in m.

    Returns their indices, which of those are filled, and for every point how far it could sink for being left out.
    """
    coordinates = jnp.concatenate([manifold.center, lever * manifold.normal], 1)
    turn = clamp(safe_divide(travel, lever) - IGNORED_TURN, LEAST_TURN, MOST_TURN)
    least *= LEAST_TURN / turn

    def has_more(now: _Choice) -> Array:
        return (now.number < count) & tile_any(now.distance > least)

    def choose_next(now: _Choice) -> _Choice:
        number, distance, firsts, places = now
        best = argmin(jnp.where(distance > least, jnp.where(number > 0, -distance, manifold.gap), jnp.inf))
        firsts, found = jnp.where(number <= counter(2), best, firsts), jnp.any(distance > least)
        added = (_hull_distance(coordinates, manifold.gap, jnp.stack([first, best]), turn) for first in firsts)
        distance = jnp.where(found, functools.reduce(jnp.minimum, added, distance), distance)
        return _Choice(number + 1, distance, firsts, set_row(places, number, jnp.where(found, best, -1)))

    unknown = jnp.where(manifold.valid, jnp.inf, 0).astype(coordinates.dtype)
    start = _Choice(jnp.int32(0), unknown, jnp.zeros(2, jnp.int32), jnp.full(count, -1, jnp.int32))
    _, distance, _, places = lax.while_loop(has_more, choose_next, start)
    return jnp.maximum(places, 0), places >= 0, distance * turn
