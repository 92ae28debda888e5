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

from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.geom import Geom, Manifold
from steel_jax.collision.gjk import Closest
from steel_jax.collision.overlap import Corners, feature_table, overlap
from steel_jax.collision.reduction import reduce_planar
from steel_jax.collision.simplex import barycentric
from steel_jax.math.indexing import choose, counter, pick, take
from steel_jax.math.vectors import clamp, cross, dot, matvec, matvec_transposed, norm, reject, safe_divide, unit

POLYGON_CORNERS = 6
TILT, WIDE_TILT, OUTLINE_TILT = 0.15, 1.5, 30.0
"""The slopes up to which a face counts as one: at rest, in motion, and where a step is longer than the shape."""
FACE_ON = 2e-3
"""[rad]: a disc this level touches with its face, not its rim."""


class Scope(NamedTuple):
    """The lengths that bear on a pair's search."""

    size: Array
    """Of the smaller shape. Tolerances are parts of it."""
    within: Array
    """The widest gap that is of interest."""
    travel: Array
    """How far the shapes may come towards each other in the step, or 0 if contacts are not swept."""


class FeatureManifold(NamedTuple):
    manifold: Manifold
    ridge: Array
    """[point, side, 3]: the features that the normal is square to, as packed `FeatureIds`."""
    spot: Array
    """[point, side, 3]: the features between which the point lies."""


def support_polygon(shape: Convex, normal: Array, basis: Array, travel: Array) -> tuple[Array, FeatureIds]:
    """The polygon that a shape shows along its outward `normal`, with the corners that `travel` can bring down."""
    half = shape.half_widths()
    tilt = jnp.where(travel > 2 * half.max(), OUTLINE_TILT, clamp(safe_divide(travel, 2 * half.min()), TILT, WIDE_TILT))
    angle = (2 * np.pi / POLYGON_CORNERS * np.arange(POLYGON_CORNERS) + 0.05)[:, None]
    tilts = sum(tilt * wave(angle).astype(normal.dtype) * axis for wave, axis in zip((np.cos, np.sin), basis))
    vertex, rim = shape.support(normal + tilts)[1]
    # Rounding makes the points of a cap stay on the same material as it moves.
    cap = shape.shows_cap(normal, 0.9 * tilt / jnp.sqrt(1 + tilt * tilt))
    ids = FeatureIds(vertex, choose(cap, unit(jnp.round(4 * rim)), 0.0))
    return shape.at(take(shape.vertices, vertex), ids, normal), ids


def tangent_basis(shape: Convex, normal: Array, towards: Array) -> Array:
    """[2, 3]: unit vectors across the normal. The first is along `towards`, or turns with the shape if that is 0."""
    own = choose(jnp.abs(dot(shape.axes[0], normal)) < 0.8, shape.axes[0], shape.axes[1])
    first = unit(reject(towards, normal), unit(reject(own, normal)))
    return jnp.stack([first, cross(normal, first)])


def ridge_of(first: Convex, second: Convex, found: Closest) -> Array:
    """The closest features. Points that the search left near each other on a curve become one."""
    flat = jnp.stack([shape.shows_cap(found.normal, FACE_ON) for shape in (first, second)])
    return found.ids._replace(rim=choose(flat, found.ids.rim, 0.0)).packed()


def between(first: Convex, second: Convex, found: Closest, size: Array, travel: Array) -> FeatureManifold:
    # A small shape near the edge of a wide cap needs a corner of the cap's polygon beyond it.
    aside = reject(second.middle() - first.middle(), found.normal)
    basis = tangent_basis(second, found.normal, choose(norm(aside) > 0.5 * size, aside, 0.0))
    shown = support_polygon(first, found.normal, basis, travel)
    return on_polygon(first, shown, second, found, ridge_of(first, second, found), basis, size, travel)


def of_ball(ball: Convex, shape: Convex, found: Closest) -> FeatureManifold:
    """A sphere has one contact with any convex shape."""
    center, ridge = ball.position + (ball.radius + 0.5 * found.gap) * found.normal, ridge_of(ball, shape, found)
    return _touches(center[None], found.normal, found.gap[None], jnp.ones(1, bool), ridge, ridge[None])


def on_polygon(
    first: Convex,
    shown: tuple[Array, FeatureIds],
    second: Convex,
    found: Closest,
    ridge: Array,
    basis: Array,
    size: Array,
    travel: Array,
    with_closest: Array | bool = True,
    with_outline: Array | bool = True,
) -> FeatureManifold:
    """The contacts of `second` with the polygon that `first` has `shown`, and perhaps with its edges and corners."""
    normal, (high, high_ids) = found.normal, support_polygon(second, -found.normal, basis, travel)
    frame, radii = jnp.concatenate([basis, normal[None]]), first.radius + second.radius
    # A line on a curved side stands for a narrow strip of it.
    curved = radii + first.semi_axes[0] + second.semi_axes[0] > 0
    others = overlap(matvec(frame, shown[0]), matvec(frame, high), jnp.where(curved, 2e-2, 2e-3) * size)
    is_own = np.isin(np.arange(len(others.rise)), len(shown[0]) + np.arange(POLYGON_CORNERS))

    apart = found.points[1] - found.points[0]
    weights = jnp.maximum(barycentric(reject(apart, normal)), 0)
    point, apart = (matvec_transposed(x, weights / weights.sum()) for x in (found.points[1], apart))
    # On a level face the closest point is arbitrary, so it is taken only where it stands out.
    handicap = 1e-3 * size
    closest = Corners(matvec(frame, point), dot(apart, normal) + handicap, jnp.asarray(with_closest), jnp.int32(-1))
    others = others._replace(exists=others.exists & (with_outline | is_own))
    points, rise, exists, features = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), closest, others)
    chosen, valid = reduce_planar(points[:, :2], rise, exists, size)

    points, rise, features = take((points, rise, features), chosen)
    gap = rise - radii - jnp.where(features < 0, handicap, 0)
    center = matvec_transposed(frame, points) - (second.radius + 0.5 * gap)[:, None] * normal
    places = take(feature_table(len(shown[0]), POLYGON_CORNERS), jnp.maximum(features, 0))
    spot = jnp.stack([pick(ids.packed(), places[:, side]) for side, ids in enumerate((shown[1], high_ids))], 1)
    return _touches(center, normal, gap, valid, ridge, choose(features < 0, ridge[None], spot))


def on_plane(plane: Geom, shape: Convex, size: Array, travel: Array) -> FeatureManifold:
    """The plane's marks are the three vertices of its piece."""
    normal = plane.axes[2]
    basis = tangent_basis(shape, normal, jnp.zeros_like(normal))
    lowest, (vertex, rim) = shape.support(-normal[None])
    level = shape.shows_cap(normal, FACE_ON)
    points, ids = jax.tree.map(
        lambda a, b: jnp.concatenate([a, b]),
        (lowest, FeatureIds(vertex, choose(level, rim, 0.0))),
        support_polygon(shape, -normal, basis, travel),
    )
    local = plane.local(points)
    gaps = local[:, 2] - shape.radius
    usable = plane.covers(local, 0.0) & ((np.arange(POLYGON_CORNERS + 1) > 0) | ~level)
    chosen, valid = reduce_planar(matvec(basis, points), gaps, usable, size)
    points, gap, ids = take((points, gaps, ids.packed()), chosen)
    spot = jnp.stack(jnp.broadcast_arrays(counter(3), ids[:, None]), 1)
    center = points - (shape.radius + 0.5 * gap)[:, None] * normal
    return FeatureManifold(Manifold(center, jnp.broadcast_to(normal, center.shape), gap, valid), spot, spot)


def _touches(center: Array, normal: Array, gap: Array, valid: Array, ridge: Array, spot: Array) -> FeatureManifold:
    normal, ridge = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(gap), *x.shape)), (normal, ridge))
    return FeatureManifold(Manifold(center, normal, gap, valid), ridge, spot)
