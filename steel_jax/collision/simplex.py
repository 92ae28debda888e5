"""The point of a few points' span or hull that is nearest to the origin."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.math.indexing import argmin, choose, pick, take
from steel_jax.math.vectors import apply_transpose, clamp, cross, dot, ratio, sign, unit, vector

_FACES = np.array(list(itertools.combinations(range(4), 3)), np.int32)
_EDGES = np.array([(i, j, j) for i, j in itertools.combinations(range(4), 2)], np.int32)


def has_area(first: Array, second: Array, least: float = 1e-5) -> Array:
    """Whether two edges span a triangle whose height is `least` of its length."""
    area, longest = cross(first, second), jnp.maximum(dot(first, first), dot(second, second))
    return dot(area, area) > (least * longest) ** 2 + 1e-24


def nearest_weights(points: Array) -> Array:
    """[..., 3]: the weights of `points` [..., 3, 3] that come nearest, in the plane or line that they span."""
    base, first, second = jnp.unstack(points, axis=-2)
    first, second = first - base, second - base
    area, flat = cross(first, second), has_area(first, second)
    longer = dot(first, first) >= dot(second, second)
    line = choose(longer, first, second)
    along = ratio(-dot(base, line), dot(line, line), 1e-16)
    per_area = area / jnp.where(flat, dot(area, area), 1)[..., None]
    s = jnp.where(flat, dot(cross(second, base), per_area), jnp.where(longer, along, 0))
    t = jnp.where(flat, dot(cross(base, first), per_area), jnp.where(longer, 0, along))
    return vector(1 - s - t, s, t)


def nearest_feature(points: Array) -> tuple[Array, Array, Array]:
    """Of the hull of four points: three that span its nearest feature, the way from there, and its distance."""
    faces, edges = take(points, _FACES), take(points, _EDGES[:, :2])
    weights, line = nearest_weights(faces), edges[:, 1] - edges[:, 0]
    along = clamp(ratio(-dot(edges[:, 0], line), dot(line, line), 1e-24), 0, 1)
    nearest = jnp.concatenate([apply_transpose(faces, weights), edges[:, 0] + along[:, None] * line])
    square = dot(nearest, nearest)

    sides = faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0]
    inside = has_area(*sides) & (jnp.min(weights, 1) > 0)
    best = argmin(jnp.concatenate([jnp.where(inside, 0.99999 * square[:4], jnp.inf), square[4:]]))
    # Close to a face, its normal has less rounding in it than the nearest point has.
    normals = cross(*sides)
    ways = jnp.concatenate([-sign(dot(normals, nearest[:4]))[:, None] * normals, -nearest[4:]])
    ends = jnp.where((along >= 1)[:, None], _EDGES[:, 1:2], jnp.where((along <= 0)[:, None], _EDGES[:, :1], _EDGES))
    corners, way, square = pick((jnp.concatenate([_FACES, ends]), ways, square), best)
    return corners, unit(1e6 * way), jnp.sqrt(square)
