"""The face that a box or cylinder turns towards a direction, and the contacts where two faces overlap."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.solid import Manifold, Solid
from steel_jax.math.indexing import argmin, argsort, choose, counter, pick
from steel_jax.math.vectors import apply, clamp, cross, dot, ratio, reject, sign, unit


class Face(NamedTuple):
    """A flat convex polygon, anticlockwise about its outward `normal`. It may have no width."""

    vertices: Array
    edges: Array
    """The unit direction from each vertex to the next."""
    normal: Array


def box_face(box: Solid, towards: Array) -> Face:
    local = apply(box.axes, towards)
    order = (argmin(-jnp.abs(local)) + counter(3)) % 3
    (normal, u, v), (depth, half_u, half_v), side = pick((box.axes, box.scale, sign(local)), order)
    normal, v = side[0] * normal, side[0] * v
    x, y = (jnp.array(signs, u.dtype)[:, None] for signs in ((1, -1, -1, 1), (1, 1, -1, -1)))
    return Face(box.position + depth * normal + x * half_u * u + y * half_v * v, jnp.stack([-u, -v, u, v]), normal)


def rim(towards: Array, normal: Array, count: int, level: Array) -> tuple[Array, Array]:
    """`count` unit radii anticlockwise about a cap's `normal`, and the directions between their ends.

    The first points `towards`. A cap that all but faces it has no steady lowest point, so there it
    is `level`.
    """
    lean = reject(towards, normal)
    u = choose(dot(lean, lean) > 1e-4, unit(lean), level)
    angle = 2 * np.pi / count * np.arange(count)[:, None]

    def at(angle: np.ndarray) -> Array:
        return np.cos(angle).astype(u.dtype) * u + np.sin(angle).astype(u.dtype) * cross(normal, u)

    return at(angle), at(angle + np.pi / count + np.pi / 2)


def cylinder_face(cylinder: Solid, towards: Array, other: Array) -> Face:
    """An octagon in a cap, or a line along the side. A level cap has a corner towards the point `other`."""
    radius, half = cylinder.scale[0], cylinder.scale[1]
    upright = dot(towards, cylinder.axes[2])
    axis = sign(upright) * cylinder.axes[2]
    aside = reject(other - cylinder.position, axis)
    level = choose(dot(aside, aside) > 0.25 * radius * radius, unit(aside), cylinder.axes[0])
    radii, edges = rim(towards, axis, 8, level)
    cap = Face(cylinder.position + half * axis + radius * radii, edges, axis)
    axis = cylinder.axes[2]
    out, end = radii[0], jnp.array([1, 1, 1, 1, -1, -1, -1, -1], axis.dtype)[:, None]
    edges = -end * jnp.where((counter(8) % 4 == 3)[:, None], axis, cross(axis, out))
    return choose(jnp.abs(upright) > 0.7, cap, Face(cylinder.position + radius * out + end * half * axis, edges, out))


def overlap(first: Face, second: Face, normal: Array, gap: Array, size: Array) -> Manifold:
    """Up to four corners of the faces' overlap, seen along `normal`, on which the shapes are `gap` apart."""
    tolerance = 1e-4 * size

    def outside(face: Face, side: int, points: Array) -> Array:
        """[point, edge]: how far each point is beyond each edge."""
        return dot(points[:, None] - face.vertices, side * unit(cross(face.edges, normal)))

    # The corners are the first face's edges cut to the second, and the second's vertices within the first.
    following = jnp.roll(first.vertices, -1, 0)
    start = outside(second, -1, first.vertices)
    end = jnp.roll(start, -1, 0)
    crossing = clamp(ratio(start, start - end, 1e-3 * tolerance), 0, 1)
    enter = jnp.max(jnp.where(start > tolerance, crossing, 0), 1)
    leave = jnp.min(jnp.where(end > tolerance, crossing, 1), 1)
    cut = first.vertices[:, None] + jnp.stack([enter, leave], 1)[..., None] * (following - first.vertices)[:, None]
    cut = cut.reshape(-1, 3)
    points = jnp.concatenate([cut, second.vertices])
    miss = jnp.concatenate([jnp.max(outside(second, -1, cut), 1), jnp.max(outside(first, 1, second.vertices), 1)])

    def height(face: Face) -> Array:
        return dot(face.vertices[0] - points, face.normal) / dot(normal, face.normal)

    low, high = height(first), height(second)
    gaps = jnp.where((miss > tolerance) & (high - low < gap), gap, high - low)
    centers = points + 0.5 * (low + high)[:, None] * normal
    # A curved rim can touch just outside its polygon; then the point that comes nearest stands in.
    fault = jnp.maximum(miss, 0) + jnp.maximum(gaps - gap, 0)
    nearest = (counter(len(fault)) == argmin(fault)) & (miss <= 0.1 * size)
    usable = (miss <= tolerance) | nearest
    gaps = jnp.where(nearest, jnp.minimum(gaps, gap + 10 * tolerance), gaps)
    bearings = jnp.stack([first.edges[0], cross(first.normal, first.edges[0])])
    chosen, valid = _spread(*lax.stop_gradient((centers, gaps, usable, bearings, normal, size)))
    center, gaps = pick((centers, gaps), chosen)
    return Manifold(center, jnp.broadcast_to(normal, center.shape), gaps, valid)


def _spread(
    points: Array, gaps: Array, usable: Array, bearings: Array, normal: Array, size: Array
) -> tuple[Array, Array]:
    """The deepest point, the farthest from it, and the farthest on each side of those two."""

    def best(score: Array) -> tuple[Array, Array]:
        score = jnp.where(usable, score, -jnp.inf)
        return argmin(-score), jnp.max(score)

    # Small slants settle ties, so that rounding does not shuffle the points of a level or square overlap.
    slant = dot(points - points[0], 0.8 * bearings[0] + 0.6 * bearings[1])
    deepest, _ = best(1e-3 * slant - gaps)
    offset = points - pick(points, deepest)
    farthest, square = best(dot(offset, offset))
    side = dot(offset, unit(cross(normal, pick(offset, farthest))))
    left, right = best(1e-3 * slant + side)[0], best(1e-3 * slant - side)[0]
    least = 1e-2 * size
    chosen = jnp.stack([deepest, farthest, left, right])
    valid = jnp.stack([jnp.any(usable), square > least * least, pick(side, left) > least, pick(side, right) < -least])
    # Going round the overlap from a fixed bearing gives an order that lasts from step to step.
    offset = pick(points, chosen) - 0.5 * (pick(points, deepest) + pick(points, farthest))
    x, y = dot(offset, bearings[1] - 0.1 * bearings[0]), -dot(offset, bearings[0] + 0.1 * bearings[1])
    return pick((chosen, valid), argsort(jnp.where(valid, sign(y) * (1 - ratio(x, jnp.abs(x) + jnp.abs(y))), 3)))
