"""The normal between any two convex shapes, from their support functions alone.

The shapes overlap where their difference D = first - second holds the origin, and along a unit vector n the
gap is minus D's reach, h(n). The search is Gilbert, Johnson and Keerthi's for the point of D nearest to a
target. For shapes that are apart the target is the origin. Otherwise it is kept just outside D: first where the
ray from D's middle through the origin leaves it, which finds the right side of a thin shape, and then at the
foot of the best plane so far, which slides to the least depth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.simplex import nearest_feature
from steel_jax.compiler.busy import while_busy
from steel_jax.math.indexing import choose, pick
from steel_jax.math.vectors import dot, norm, safe_divide, unit

STAND_OFF = 0.02
APART = 1e-4
"""Both are parts of the smaller shape's size."""


class Closest(NamedTuple):
    normal: Array
    """From the first shape to the second."""
    gap: Array
    """Between the surfaces."""
    ids: FeatureIds
    """[side, 3]: pairs of points whose differences span the closest features."""
    points: Array
    """[side, 3, 3]: where those are."""


class _Plane(NamedTuple):
    normal: Array
    reach: Array


class _Progress(NamedTuple):
    direction: Array
    points: Array
    ids: FeatureIds
    best: _Plane
    exit: _Plane
    """The plane that cuts the ray soonest, with the part of the way to the origin in place of its reach."""
    on_ray: Array
    turns: Array


def closest(
    first: Convex, second: Convex, size: Array, within: Array, guess: tuple[Closest, Array] | None = None
) -> Closest:
    """The closest features of two shapes. The search stops early once the gap is known to exceed `within`.

    A `guess` has features with their true gap along its normal, and the direction to try next. A deep one is not used.
    """
    dtype, radii = size.dtype, first.radius + second.radius
    precise, middle = dtype == np.float64, first.middle() - second.middle()
    most = 64 if precise else 24
    tolerance = (1e-8 if precise else 1e-5) * size + 8 * np.finfo(dtype).eps * norm(middle)
    ray = unit(-middle, jnp.array([0, 0, 1], dtype))

    def turn(now: _Progress) -> _Progress:
        direction = now.direction
        point, ids = jax.tree.map(
            lambda a, b: jnp.stack([a[0], b[0]]), first.support(direction[None]), second.support(-direction[None])
        )
        # The first point fills the whole simplex.
        points, ids = jax.tree.map(
            lambda old, new: jnp.concatenate([jnp.where(now.turns > 0, old, new), new[None]]),
            (now.points, now.ids),
            (point, ids),
        )
        reach, slope = dot(direction, point[0] - point[1]), dot(direction, ray)
        best = choose(reach < now.best.reach, _Plane(direction, reach), now.best)
        leaves = safe_divide(reach, slope, 1e-3)
        exit = choose((slope > 1e-3) & (leaves < now.exit.reach), _Plane(direction, leaves), now.exit)

        apart = best.reach < -APART * size
        on_ray = now.on_ray & ~apart
        foot, up = choose(on_ray, (exit.reach * ray, exit.normal), (best.reach * best.normal, best.normal))
        target = choose(apart, 0.0, foot + STAND_OFF * size * up)
        corners, direction, distance = nearest_feature(points[:, 0] - points[:, 1] - target)
        duality_gap = distance - jnp.where(apart, -best.reach, STAND_OFF * size)
        # The normal's error goes with the slack over the distance.
        converged = duality_gap < tolerance * jnp.maximum(distance / (STAND_OFF * size), 1)
        done = (converged & ~on_ray) | (-best.reach - radii > within)
        on_ray &= (duality_gap > 1e-3 * size) & (now.turns < most // 2)
        direction = choose(dot(direction, direction) > 0.5, direction, best.normal)
        return _Progress(
            direction, *pick((points, ids), corners), best, exit, on_ray, jnp.where(done, most, now.turns + 1)
        )

    unknown = _Plane(ray, jnp.full((), np.finfo(dtype).max, dtype))
    blank = FeatureIds(jnp.zeros((3, 2), jnp.int32), jnp.zeros((3, 2, 2), dtype))
    start = _Progress(ray, jnp.zeros((3, 2, 3), dtype), blank, unknown, unknown, jnp.array(True), jnp.zeros((), dtype))
    if guess is not None:
        known, direction = guess
        ids, points = _swapped((known.ids, known.points))
        plane = _Plane(known.normal, -known.gap - radii)
        warm = _Progress(direction, points, ids, plane, unknown, jnp.array(False), jnp.ones((), dtype))
        start = choose(plane.reach < STAND_OFF * size, warm, start)
    # A world that is not finite has no work, so it cannot hold up its neighbours.
    start = start._replace(turns=jnp.where(jnp.isfinite(tolerance) & (within > -jnp.inf), start.turns, most))
    end = while_busy(lambda now: now.turns < most, turn, start)
    return Closest(end.best.normal, -end.best.reach - radii, *_swapped((end.ids, end.points)))


def _swapped(features: tuple[FeatureIds, Array]) -> tuple[FeatureIds, Array]:
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), features)
