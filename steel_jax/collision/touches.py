"""Up to four contacts on which two convex shapes rest, given the normal between them.

Each shape shows a polygon: its support points for directions tilted all round the normal. A contact is a vertex
of one polygon over the other, a crossing of two edges, or the closest point itself. Nothing here has a
derivative; `refine` rebuilds the chosen contacts from their marks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.convex import Convex, Marks
from steel_jax.collision.search import Closest
from steel_jax.collision.simplex import has_area, nearest_weights
from steel_jax.collision.solid import Manifold, Solid
from steel_jax.collision.spread import corners
from steel_jax.math.indexing import choose, counter, take
from steel_jax.math.vectors import apply_transpose, clamp, cross, dot, norm, ratio, reject, unit

RING = 6
TILT, WIDE_TILT, OUTLINE_TILT = 0.15, 1.5, 30.0
"""The slopes up to which a face counts as one: at rest, in motion, and where a step is longer than the shape."""
FACE_ON = 2e-3
"""[rad]: a disc this level touches with its face, not its rim."""


def _spots(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Between a polygon of `count` points and a ring: each candidate's places, and whether it is a crossing.

    The places [candidate, side, 3] are in each side's polygon, which its three closest points follow.
    """
    counts = count, RING
    fans = [[(0, i, i + 1) for i in range(1, n - 1)] for n in counts]
    edges = [[(i, (i + 1) % n) for i in range(n)] for n in counts]
    spots = [
        tuple((n, n + 1, n + 2) for n in counts),
        *(((i, i, i), fan) for i in range(count) for fan in fans[1]),
        *((fan, (i, i, i)) for i in range(RING) for fan in fans[0]),
    ]
    crossings = [((a, b, a), (c, c, d)) for a, b in edges[0] for c, d in edges[1]]
    return np.array(spots + crossings, np.int32), np.arange(len(spots + crossings)) >= len(spots)


class Scope(NamedTuple):
    """The lengths that bear on a pair's search."""

    size: Array
    """Of the smaller shape. Tolerances are parts of it."""
    within: Array
    """The widest gap that is of interest."""
    travel: Array
    """How far the shapes may come towards each other in the step, or 0 if contacts are not swept."""


class Touches(NamedTuple):
    manifold: Manifold
    ridge: Marks
    """[point, side, 3]: the features that the normal is square to."""
    spot: Marks
    """[point, side, 3]: the features between which the point lies."""


def ring(shape: Convex, normal: Array, bearings: Array, travel: Array) -> tuple[Array, Marks]:
    """The polygon that a shape shows along its outward `normal`, with the corners that `travel` can bring down."""
    half = shape.half_widths()
    tilt = jnp.where(travel > 2 * half.max(), OUTLINE_TILT, clamp(ratio(travel, 2 * half.min()), TILT, WIDE_TILT))
    angle = (2 * np.pi / RING * np.arange(RING) + 0.05)[:, None]
    tilts = sum(tilt * wave(angle).astype(normal.dtype) * axis for wave, axis in zip((np.cos, np.sin), bearings))
    vertex, rim = shape.support(normal + tilts)[1]
    # Rounding makes the points of a cap stay on the same material as it moves.
    cap = shape.shows_cap(normal, 0.9 * tilt / jnp.sqrt(1 + tilt * tilt))
    marks = Marks(vertex, choose(cap, unit(jnp.round(4 * rim)), 0.0))
    return shape.at(take(shape.vertices, vertex), marks, normal), marks


def bearings_of(shape: Convex, normal: Array, towards: Array) -> Array:
    """[2, 3]: unit vectors across the normal. The first is along `towards`, or turns with the shape if that is 0."""
    own = choose(jnp.abs(dot(shape.axes[0], normal)) < 0.8, shape.axes[0], shape.axes[1])
    first = unit(reject(towards, normal), unit(reject(own, normal)))
    return jnp.stack([first, cross(normal, first)])


def ridge_of(first: Convex, second: Convex, found: Closest) -> Marks:
    """The closest features. Points that the search left near each other on a curve become one."""
    flat = jnp.stack([shape.shows_cap(found.normal, FACE_ON) for shape in (first, second)])
    return found.marks._replace(rim=choose(flat, found.marks.rim, 0.0))


def between(first: Convex, second: Convex, found: Closest, size: Array, travel: Array) -> Touches:
    # A small shape near the edge of a wide cap needs a corner of the cap's polygon beyond it.
    aside = reject(second.middle() - first.middle(), found.normal)
    bearings = bearings_of(second, found.normal, choose(norm(aside) > 0.5 * size, aside, 0.0))
    shown = ring(first, found.normal, bearings, travel)
    return on_polygon(first, shown, second, found, ridge_of(first, second, found), bearings, size, travel)


def of_ball(ball: Convex, shape: Convex, found: Closest) -> Touches:
    """A sphere has one contact with any convex shape."""
    center, ridge = ball.position + (ball.radius + 0.5 * found.gap) * found.normal, ridge_of(ball, shape, found)
    spot = jax.tree.map(lambda x: x[None], ridge)
    return _touches(center[None], found.normal, found.gap[None], jnp.ones(1, bool), ridge, spot)


def on_polygon(
    first: Convex,
    shown: tuple[Array, Marks],
    second: Convex,
    found: Closest,
    ridge: Marks,
    bearings: Array,
    size: Array,
    travel: Array,
    with_closest: Array | bool = True,
    with_outline: Array | bool = True,
) -> Touches:
    """The contacts of `second` with the polygon that `first` has `shown`, and perhaps with its edges and corners."""
    normal = found.normal
    spots, crosses = _spots(len(shown[0]))
    (low, low_marks), (high, high_marks) = (
        jax.tree.map(lambda a, b, side=side: jnp.concatenate([a, b[side]]), polygon, (found.points, ridge))
        for side, polygon in enumerate((shown, ring(second, -normal, bearings, travel)))
    )
    low, high = take(low, spots[:, 0]), take(high, spots[:, 1])
    across = reject(high - low, normal)
    weights = nearest_weights(across)
    along = clamp(weights[:, 1:], 0, 1)
    within = jnp.maximum(weights, 0)
    weights = choose(
        crosses,
        jnp.concatenate([1 - along.sum(1, keepdims=True), along], 1),
        within / within.sum(1, keepdims=True),
    )
    miss = norm(apply_transpose(across, weights))
    gaps = dot(weights, dot(high - low, normal)) - first.radius - second.radius
    centers = apply_transpose(high, weights) - (second.radius + 0.5 * gaps)[:, None] * normal

    # A line on a curved side stands for a narrow strip of it.
    curved = first.radius + first.semi_axes[0] + second.radius + second.semi_axes[0] > 0
    usable = miss <= jnp.where(curved, 2e-2, 2e-3) * size
    usable &= ~crosses | has_area(unit(across[:, 1] - across[:, 0]), unit(across[:, 2] - across[:, 0]), 0.02)
    usable &= with_outline | np.all(spots[:, 1] == spots[:, 1, :1], 1)
    # On a level face the closest point is arbitrary, so it is taken only where it stands out.
    is_closest = np.arange(len(spots)) == 0
    handicap = jnp.where(is_closest, 1e-3 * size, 0)
    chosen, valid = corners(
        centers, gaps + handicap, jnp.where(is_closest, with_closest, usable), bearings, normal, size
    )
    center, gap, spots = take((centers, gaps, spots), chosen)
    spot = jax.tree.map(lambda a, b: jnp.stack([a, b], 1), take(low_marks, spots[:, 0]), take(high_marks, spots[:, 1]))
    return _touches(center, normal, gap, valid, ridge, spot)


def on_plane(plane: Solid, shape: Convex, size: Array, travel: Array) -> Touches:
    """The plane's marks are the three vertices of its piece."""
    normal = plane.axes[2]
    bearings = bearings_of(shape, normal, jnp.zeros_like(normal))
    lowest, (vertex, rim) = shape.support(-normal[None])
    level = shape.shows_cap(normal, FACE_ON)
    points, marks = jax.tree.map(
        lambda a, b: jnp.concatenate([a, b]),
        (lowest, Marks(vertex, choose(level, rim, 0.0))),
        ring(shape, -normal, bearings, travel),
    )
    local = plane.local(points)
    gaps = local[:, 2] - shape.radius
    usable = plane.covers(local, 0.0) & ((np.arange(RING + 1) > 0) | ~level)
    chosen, valid = corners(points, gaps, usable, bearings, normal, size)
    points, gap, marks = take((points, gaps, marks), chosen)
    own = jax.tree.map(lambda x: jnp.repeat(x[:, None], 3, 1), marks)
    flat = Marks(jnp.broadcast_to(counter(3), own.vertex.shape), jnp.zeros_like(own.rim))
    spot = jax.tree.map(lambda a, b: jnp.stack([a, b], 1), flat, own)
    center = points - (shape.radius + 0.5 * gap)[:, None] * normal
    return Touches(Manifold(center, jnp.broadcast_to(normal, center.shape), gap, valid), spot, spot)


def _touches(center: Array, normal: Array, gap: Array, valid: Array, ridge: Marks, spot: Marks) -> Touches:
    normal, ridge = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(gap), *x.shape)), (normal, ridge))
    return Touches(Manifold(center, normal, gap, valid), ridge, spot)
