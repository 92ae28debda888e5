"""GJK: the normal and the gap between any two convex shapes, from their support functions alone.

The shapes overlap if their Minkowski difference D = first - second holds the origin. Along a unit vector n, their gap
is minus D's support function h(n). GJK (Gilbert, Johnson and Keerthi, 1988) finds the point of D nearest to a target.

For separated shapes the target is the origin. For overlapping ones it is kept just outside D, which takes the place of
the expanding polytope algorithm. At first it is where the ray from D's centre through the origin leaves D, which finds
the right side of a thin shape. Then it is above the foot of the best support plane, and slides to the least depth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.simplex import nearest_feature
from steel_jax.compiler.tile_min import tile_any
from steel_jax.math.indexing import choose, counter, first_true, pick
from steel_jax.math.vectors import dot, norm, safe_divide, unit

# Fractions of the smaller shape's size.
STAND_OFF = 0.02
"""How far outside the Minkowski difference the target is kept while the shapes overlap."""
APART = 1e-4
"""Shapes with a wider gap are separated."""
TOLERANCE_32, TOLERANCE_64 = 1e-5, 1e-8
"""The duality gap at which GJK has converged, in float32 and in float64."""
RAY_TOLERANCE = 1e-3
"""The same for the phase on the ray, which only has to find the right side."""

MOST_ITERATIONS_32, MOST_ITERATIONS_64 = 24, 64
"""At most half of them are spent on the ray."""
ROUNDING_ULPS = 8
"""The tolerance grows by this many rounding errors of the distance between the shapes' centres."""
LEAST_COSINE = 1e-3
"""A support plane whose normal has a smaller cosine with the ray does not cut it."""


class Closest(NamedTuple):
    """The closest features of two convex shapes, in the world frame."""

    normal: Array
    """[3], from the first shape to the second."""
    gap: Array
    """[m] between the surfaces, negative in penetration."""
    ids: FeatureIds
    """[side, 3]: the final simplex, as pairs of support points."""
    points: Array
    """[side, 3, 3]: where those are."""


class _Plane(NamedTuple):
    """A support plane of D."""

    normal: Array
    offset: Array


class Search(NamedTuple):
    """GJK between two iterations."""

    direction: Array
    points: Array
    ids: FeatureIds
    corners: Array
    """[3]: those of the `points` that span the nearest feature."""
    best: _Plane
    exit: _Plane
    """The plane that cuts the ray soonest. Its `offset` is the distance along the ray."""
    on_ray: Array
    iterations: Array


def closest(
    first: Convex,
    second: Convex,
    size: Array,
    within: Array,
    guess: tuple[Closest, Array] | None = None,
    *,
    strict: bool = False,
) -> Closest:
    """The closest features of two shapes. GJK stops early once the gap is known to exceed `within` [m].

    `size` [m] is that of the smaller shape. A `guess` is a warm start: features with their true gap along its normal,
    and the direction to try next. It is not used if it penetrates deeply. Unless `strict`, the tolerance grows with
    the gap, since a distant contact needs only its normal.
    """
    start = started(first, second, size, within, guess)
    return result(first, second, advanced(first, second, size, within, start, strict=strict))


def _most_iterations(size: Array) -> int:
    return MOST_ITERATIONS_64 if size.dtype == np.float64 else MOST_ITERATIONS_32


def _ray(first: Convex, second: Convex, size: Array) -> tuple[Array, Array]:
    """The direction from D's centre to the origin, and the tolerance."""
    dtype, middle = size.dtype, first.middle() - second.middle()
    tolerance = (TOLERANCE_64 if dtype == np.float64 else TOLERANCE_32) * size
    return unit(-middle, jnp.array([0, 0, 1], dtype)), tolerance + ROUNDING_ULPS * np.finfo(dtype).eps * norm(middle)


def started(
    first: Convex, second: Convex, size: Array, within: Array, guess: tuple[Closest, Array] | None = None
) -> Search:
    """Before the first iteration; see `closest`."""
    dtype, (ray, tolerance) = size.dtype, _ray(first, second, size)
    unknown = _Plane(ray, jnp.full((), np.finfo(dtype).max, dtype))
    blank = FeatureIds(jnp.zeros((3, 2), jnp.int32), jnp.zeros((3, 2, 2), dtype))
    start = Search(
        ray, jnp.zeros((3, 2, 3), dtype), blank, counter(3), unknown, unknown, jnp.array(True), jnp.zeros((), dtype)
    )
    if guess is not None:
        known, direction = guess
        ids, points = _swapped((known.ids, known.points))
        plane = _Plane(known.normal, -known.gap - first.radius - second.radius)
        warm = Search(direction, points, ids, counter(3), plane, unknown, jnp.array(False), jnp.ones((), dtype))
        start = choose(plane.offset < STAND_OFF * size, warm, start)
    # A world that is not finite has no work, so it cannot hold up its neighbours.
    has_work = jnp.isfinite(tolerance) & (within > -jnp.inf)
    return start._replace(iterations=jnp.where(has_work, start.iterations, _most_iterations(size)))


def result(first: Convex, second: Convex, end: Search) -> Closest:
    """Its gap is a lower bound, if the search has not ended."""
    gap = -end.best.offset - (first.radius + second.radius)
    return Closest(end.best.normal, gap, *_swapped(pick((end.ids, end.points), end.corners)))


def advanced(
    first: Convex,
    second: Convex,
    size: Array,
    within: Array,
    start: Search,
    until: int | None = None,
    *,
    strict: bool = False,
) -> Search:
    """The search at its end, or after `until` iterations in all; see `closest`."""
    radii, most, (ray, tolerance) = first.radius + second.radius, _most_iterations(size), _ray(first, second, size)

    def iterate(now: Search) -> Search:
        direction = now.direction
        point, ids = jax.tree.map(
            lambda a, b: jnp.stack([a[0], b[0]]), first.support(direction[None]), second.support(-direction[None])
        )
        # The first point fills the whole simplex.
        apex, is_first = point[0] - point[1], now.iterations == 0
        simplex = jnp.concatenate([jnp.where(is_first, apex, now.points[:, 0] - now.points[:, 1]), apex[None]])
        offset, slope = dot(direction, apex), dot(direction, ray)
        best = choose(offset < now.best.offset, _Plane(direction, offset), now.best)
        leaves = safe_divide(offset, slope, LEAST_COSINE)
        exit = choose((slope > LEAST_COSINE) & (leaves < now.exit.offset), _Plane(direction, leaves), now.exit)

        apart = best.offset < -APART * size
        on_ray = now.on_ray & ~apart
        foot, up = choose(on_ray, (exit.offset * ray, exit.normal), (best.offset * best.normal, best.normal))
        target = choose(apart, 0.0, foot + STAND_OFF * size * up)
        corners, direction, distance = nearest_feature(simplex - target)
        duality_gap = distance - jnp.where(apart, -best.offset, STAND_OFF * size)
        # The normal's error goes with the duality gap over the distance.
        converged = duality_gap < tolerance * (1 if strict else jnp.maximum(distance / (STAND_OFF * size), 1))
        done = (converged & ~on_ray) | (-best.offset - radii > within)
        on_ray &= (duality_gap > RAY_TOLERANCE * size) & (now.iterations < most // 2)
        direction = choose(dot(direction, direction) > 0.5, direction, best.normal)
        # The new point takes the place of one that the nearest feature does without.
        spare, is_busy = first_true(jnp.all(corners != counter(3)[:, None], 1), 3), busy(now)
        points, ids = choose(is_busy & (is_first | (counter(3) == spare)), (point, ids), (now.points, now.ids))
        corners, count = jnp.where(corners < 3, corners, spare), jnp.where(done, most, now.iterations + 1)
        after = Search(direction, now.points, now.ids, corners, best, exit, on_ray, count)
        return choose(is_busy, after, now)._replace(points=points, ids=ids)

    def busy(now: Search) -> Array:
        return now.iterations < (until or most)

    return lax.while_loop(lambda now: tile_any(busy(now)), iterate, start)


def _swapped(features: tuple[FeatureIds, Array]) -> tuple[FeatureIds, Array]:
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), features)
