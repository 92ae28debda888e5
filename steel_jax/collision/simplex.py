"""The point of a few points' span or hull that is nearest to the origin."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.math.indexing import argmin, choose, pick
from steel_jax.math.vectors import cross, dot, safe_divide, sign, unit, vector

_FACES = np.array(list(itertools.combinations(range(4), 3)), np.int32)
_EDGES = np.array([(i, j, j) for i, j in itertools.combinations(range(4), 2)], np.int32)
_FACE_EDGES = np.array([(0, 1, 3), (0, 2, 4), (1, 2, 5), (3, 4, 5)], np.int32)


def has_area(first: Array, second: Array, least: float = 1e-5) -> Array:
    """Whether two edges span a triangle whose height is `least` of its length."""
    area, longest = cross(first, second), jnp.maximum(dot(first, first), dot(second, second))
    return dot(area, area) > (least * longest) ** 2 + 1e-24


def barycentric(points: Array) -> Array:
    """[..., 3]: the weights of `points` [..., 3, 3] that come nearest, in the plane or line that they span."""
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
    """Of the hull of four points: three that span its nearest feature, the way from there, and its distance."""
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
    # Close to a face, its normal has less rounding in it than the nearest point has.
    corners, way, square = choose(
        0.99999 * square <= dot(nearest, nearest),
        (corners, sign(height) * normal, square),
        (ends, nearest, dot(nearest, nearest)),
    )
    return corners, unit(-1e6 * way), jnp.sqrt(square)
