"""GJK's distance subalgorithm: the point of a simplex that is nearest to the origin."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.math.indexing import argmin, choose, pick
from steel_jax.math.vectors import cross, dot, safe_divide, sign, unit, vector

_FACES = np.array(list(itertools.combinations(range(4), 3)), np.int32)
_EDGES = np.array([(i, j, j) for i, j in itertools.combinations(range(4), 2)], np.int32)
_FACE_EDGES = np.array([(0, 1, 3), (0, 2, 4), (1, 2, 5), (3, 4, 5)], np.int32)

LEAST_ASPECT = 1e-5
"""A triangle whose height is a smaller fraction of its length is degenerate."""
FACE_PREFERENCE = 0.99999
"""A face wins a tie with an edge: close to a face, its normal has less rounding in it than the nearest point has."""
MAGNIFY = 1e6
"""It keeps a tiny direction above the length that `unit` takes for zero."""


def has_area(first: Array, second: Array, least: float = LEAST_ASPECT) -> Array:
    """Whether two edges span a triangle whose height is `least` of its length."""
    area, longest = cross(first, second), jnp.maximum(dot(first, first), dot(second, second))
    return dot(area, area) > (least * longest) ** 2 + 1e-24


def barycentric(points: Array) -> Array:
    """[..., 3]: the barycentric coordinates of the origin's projection on the span of `points` [..., 3, 3]."""
    base, first, second = jnp.unstack(points, axis=-2)
    first, second = first - base, second - base
    area, flat = cross(first, second), has_area(first, second)
    longer = dot(first, first) >= dot(second, second)
    line = choose(longer, first, second)
    along = safe_divide(-dot(base, line), dot(line, line), 1e-16)
    per_area = area / jnp.where(flat, dot(area, area), 1)[..., None]
    s = jnp.where(flat, dot(cross(second, base), per_area), jnp.where(longer, along, 0))
    t = jnp.where(flat, dot(cross(base, first), per_area), jnp.where(longer, 0, along))
    return vector(1 - s - t, s, t)


def nearest_feature(points: Array) -> tuple[Array, Array, Array]:
    """The face, edge or vertex of the tetrahedron `points` [4, 3] that is nearest to the origin.

    Returns three indices that span it, the unit direction from it to the origin, and its distance.
    """
    start = points[_EDGES[:, 0]]
    lines = points[_EDGES[:, 1]] - start
    along = jnp.clip(safe_divide(-dot(start, lines), dot(lines, lines), 1e-24), 0, 1)
    on_edges = start + along[:, None] * lines
    edge = argmin(dot(on_edges, on_edges))
    ends, along, nearest = pick((jnp.asarray(_EDGES), along, on_edges), edge)
    ends = jnp.where(along >= 1, ends[1], jnp.where(along <= 0, ends[0], ends))

    first, second, _ = jnp.unstack(lines[_FACE_EDGES], axis=1)
    normals = cross(first, second)
    # The origin is over a face if it is on the inner side of each edge.
    sides = dot(cross(start, lines)[_FACE_EDGES], normals[:, None])
    inside = has_area(first, second) & (jnp.minimum(jnp.minimum(sides[:, 0], -sides[:, 1]), sides[:, 2]) > 0)
    heights = dot(points[_FACES[:, 0]], normals)
    squares = jnp.where(inside, heights * (heights / jnp.where(inside, dot(normals, normals), 1)), jnp.inf)
    corners, normal, height, square = pick((jnp.asarray(_FACES), normals, heights, squares), argmin(squares))
    corners, direction, square = choose(
        FACE_PREFERENCE * square <= dot(nearest, nearest),
        (corners, sign(height) * normal, square),
        (ends, nearest, dot(nearest, nearest)),
    )
    return corners, unit(-MAGNIFY * direction), jnp.sqrt(square)
