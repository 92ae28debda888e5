"""The contact manifold of two convex shapes: up to four points, given the normal from GJK.

Each shape has a support polygon: its support points for directions tilted all round the normal. A contact is a vertex
of one polygon over the other, a crossing of two edges, or the closest point itself. Nothing here has a
derivative; `refine` rebuilds the chosen contacts from their feature ids.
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
"""The vertices of a support polygon. A cylinder's cap therefore rests on a hexagon."""
TILT, WIDE_TILT, OUTLINE_TILT = 0.15, 1.5, 30.0
"""The slopes up to which a face counts as one: at rest, in motion, and where a step is longer than the shape."""
FACE_ON = 2e-3
"""[rad]: a disc this level touches with its face, not its rim."""
FIRST_ANGLE = 0.05
"""[rad]: the tilts start a little off the tangent basis, so that none lies along an axis of the shape."""
CAP_TILT = 0.9
"""A disc counts as a face if it is level to within this fraction of the polygon's tilt."""
RIM_GRID = 4
"""A point on a cap's rim is snapped to a grid of this many steps per radius."""
MOST_AXIS_COSINE = 0.8
"""A shape's x axis gives a tangent only if its cosine with the normal is below this."""

# Fractions of the smaller shape's size.
OFF_CENTRE = 0.5
"""Beyond this sideways offset between the shapes, the tangent basis points along it."""
FLAT_TOLERANCE, CURVED_TOLERANCE = 2e-3, 2e-2
"""How far outside the other polygon a vertex may be, if both shapes are polyhedra and if not."""
CLOSEST_BIAS = 1e-3
"""How much deeper than the polygons' points the closest point must be to be chosen first."""


class SearchLimits(NamedTuple):
    """The lengths, in m, that bound the narrow phase of one pair."""

    size: Array
    """That of the smaller shape. Tolerances are fractions of it."""
    within: Array
    """The widest gap that is of interest."""
    travel: Array
    """How far the shapes may come towards each other in the step, or 0 if contacts are not swept."""


class FeatureManifold(NamedTuple):
    """A manifold with the feature ids from which `refine` rebuilds it."""

    manifold: Manifold
    normal_ids: Array
    """[point, side, 3]: the features that the normal is perpendicular to, as packed `FeatureIds`."""
    point_ids: Array
    """[point, side, 3]: the features between which the point lies."""


def support_polygon(shape: Convex, normal: Array, basis: Array, travel: Array) -> tuple[Array, FeatureIds]:
    """A shape's support polygon [corner, 3] along its outward `normal`, in the world, and its feature ids.

    `basis` is a `tangent_basis`. The tilt grows with `travel` [m], to take in the corners that could touch in the step.
    """
    half = shape.half_widths()
    tilt = jnp.where(travel > 2 * half.max(), OUTLINE_TILT, clamp(safe_divide(travel, 2 * half.min()), TILT, WIDE_TILT))
    angle = (2 * np.pi / POLYGON_CORNERS * np.arange(POLYGON_CORNERS) + FIRST_ANGLE)[:, None]
    tilts = sum(tilt * wave(angle).astype(normal.dtype) * axis for wave, axis in zip((np.cos, np.sin), basis))
    vertex, rim = shape.support(normal + tilts)[1]
    # Snapped to a grid, the points of a cap stay fixed in the shape as it moves.
    cap = shape.shows_cap(normal, CAP_TILT * tilt / jnp.sqrt(1 + tilt * tilt))
    ids = FeatureIds(vertex, choose(cap, unit(jnp.round(RIM_GRID * rim)), 0.0))
    return shape.at(take(shape.vertices, vertex), ids, normal), ids


def tangent_basis(shape: Convex, normal: Array, towards: Array) -> Array:
    """[2, 3]: unit vectors across the normal. The first is along `towards`, or turns with the shape if that is 0."""
    own = choose(jnp.abs(dot(shape.axes[0], normal)) < MOST_AXIS_COSINE, shape.axes[0], shape.axes[1])
    first = unit(reject(towards, normal), unit(reject(own, normal)))
    return jnp.stack([first, cross(normal, first)])


def closest_feature_ids(first: Convex, second: Convex, found: Closest) -> Array:
    """[side, 3]: the closest features, packed. Points that GJK left close together on a curve merge."""
    flat = jnp.stack([shape.shows_cap(found.normal, FACE_ON) for shape in (first, second)])
    return found.ids._replace(rim=choose(flat, found.ids.rim, 0.0)).packed()


def between(first: Convex, second: Convex, found: Closest, size: Array, travel: Array) -> FeatureManifold:
    """The manifold of two convex shapes, from GJK's result. `size` and `travel` are as in `SearchLimits`."""
    # A small shape near the edge of a wide cap needs a corner of the cap's polygon beyond it.
    aside = reject(second.middle() - first.middle(), found.normal)
    basis = tangent_basis(second, found.normal, choose(norm(aside) > OFF_CENTRE * size, aside, 0.0))
    polygon = support_polygon(first, found.normal, basis, travel)
    return on_polygon(first, polygon, second, found, closest_feature_ids(first, second, found), basis, size, travel)


def of_sphere(sphere: Convex, shape: Convex, found: Closest) -> FeatureManifold:
    """A sphere has one contact with any convex shape."""
    return _one_point(sphere, shape, found, sphere.position + (sphere.radius + 0.5 * found.gap) * found.normal)


def at_closest(first: Convex, second: Convex, found: Closest) -> FeatureManifold:
    """The closest point alone."""
    return _one_point(first, second, found, _witness(found)[0] - (second.radius + 0.5 * found.gap) * found.normal)


def _one_point(first: Convex, second: Convex, found: Closest, center: Array) -> FeatureManifold:
    ids = closest_feature_ids(first, second, found)
    return _with_common_normal(center[None], found.normal, found.gap[None], jnp.ones(1, bool), ids, ids[None])


def _witness(found: Closest) -> tuple[Array, Array]:
    """The closest point of the second shape's core, and the way to it from the first's."""
    apart = found.points[1] - found.points[0]
    weights = jnp.maximum(barycentric(reject(apart, found.normal)), 0)
    point, apart = (matvec_transposed(x, weights / weights.sum()) for x in (found.points[1], apart))
    return point, apart


def on_polygon(
    first: Convex,
    polygon: tuple[Array, FeatureIds],
    second: Convex,
    found: Closest,
    normal_ids: Array,
    basis: Array,
    size: Array,
    travel: Array,
    with_closest: Array | bool = True,
    with_outline: Array | bool = True,
) -> FeatureManifold:
    """The manifold of `second` with the support `polygon` of `first`.

    The vertices of `second`'s own polygon are always candidates. `with_closest` adds the closest point, and
    `with_outline` adds the vertices of `polygon` and the crossings of its edges.
    """
    normal, (high, high_ids) = found.normal, support_polygon(second, -found.normal, basis, travel)
    frame, radii = jnp.concatenate([basis, normal[None]]), first.radius + second.radius
    # A line on a curved side stands for a narrow strip of it.
    curved = radii + first.semi_axes[0] + second.semi_axes[0] > 0
    others = overlap(
        matvec(frame, polygon[0]), matvec(frame, high), jnp.where(curved, CURVED_TOLERANCE, FLAT_TOLERANCE) * size
    )
    is_own = np.isin(np.arange(len(others.separation)), len(polygon[0]) + np.arange(POLYGON_CORNERS))

    point, apart = _witness(found)
    # On a level face the closest point is arbitrary, so it is taken only where it is clearly deepest.
    bias = CLOSEST_BIAS * size
    closest = Corners(matvec(frame, point), dot(apart, normal) + bias, jnp.asarray(with_closest), jnp.int32(-1))
    others = others._replace(exists=others.exists & (with_outline | is_own))
    points, separation, exists, features = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), closest, others)
    chosen, valid = reduce_planar(points[:, :2], separation, exists, size)

    points, separation, features = take((points, separation, features), chosen)
    gap = separation - radii - jnp.where(features < 0, bias, 0)
    center = matvec_transposed(frame, points) - (second.radius + 0.5 * gap)[:, None] * normal
    places = take(feature_table(len(polygon[0]), POLYGON_CORNERS), jnp.maximum(features, 0))
    point_ids = jnp.stack([pick(ids.packed(), places[:, side]) for side, ids in enumerate((polygon[1], high_ids))], 1)
    return _with_common_normal(
        center, normal, gap, valid, normal_ids, choose(features < 0, normal_ids[None], point_ids)
    )


def on_plane(plane: Geom, shape: Convex, size: Array, travel: Array) -> FeatureManifold:
    """The manifold of a convex shape on a plane. The plane's feature ids are the three vertices of its piece."""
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
    point_ids = jnp.stack(jnp.broadcast_arrays(counter(3), ids[:, None]), 1)
    center = points - (shape.radius + 0.5 * gap)[:, None] * normal
    return FeatureManifold(Manifold(center, jnp.broadcast_to(normal, center.shape), gap, valid), point_ids, point_ids)


def _with_common_normal(
    center: Array, normal: Array, gap: Array, valid: Array, normal_ids: Array, point_ids: Array
) -> FeatureManifold:
    normal, normal_ids = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(gap), *x.shape)), (normal, normal_ids))
    return FeatureManifold(Manifold(center, normal, gap, valid), normal_ids, point_ids)
