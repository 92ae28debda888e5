"""Box against box: the separating axis test, and then face clipping for the contact points.

The 15 axes are those of Gottschalk, Lin and Manocha, "OBBTree", 1996.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.geom import Geom, Manifold
from steel_jax.collision.reduction import reduce_planar
from steel_jax.math.indexing import argmin, choose, counter, pick
from steel_jax.math.vectors import clamp, cross, dot, left, matvec, matvec_transposed, reject, safe_divide, sign, unit

PARALLEL_SQUARED = 1e-6
"""Below this squared sine, two edges are parallel and their cross product is no axis."""
# Lengths are fractions of the smaller box's size.
AXIS_BIAS = (0, 1e-4, 5e-4)
"""Against the first box's faces, the second's, and pairs of edges. Near a tie a face wins: its normal is steadier."""
CLIP_TOLERANCE = 1e-4
"""A point this far outside a face is on it."""
OVERHANG = 0.1
"""How far outside the other box's face a stand-in contact may be."""
NEAREST_SLOP = 10
"""The nearest point's gap exceeds the boxes' separation by at most this many `CLIP_TOLERANCE`."""


def box_box(first: Geom, second: Geom, travel: Array | float = 0.0) -> Manifold:
    """Up to four contacts. `travel` [m] is how far the boxes may approach each other in the step."""
    origin = first.position
    first, second = (box._replace(position=box.position - origin) for box in (first, second))
    crossed = cross(first.axes[:, None], second.axes[None]).reshape(-1, 3)
    axes = jnp.concatenate(
        [first.axes, second.axes, choose(dot(crossed, crossed) > PARALLEL_SQUARED, unit(crossed), 0.0)]
    )
    axes = sign(dot(axes, second.position))[:, None] * axes
    along = dot(axes[:, None], jnp.concatenate([first.axes, second.axes]))
    gaps = dot(axes, second.position) - dot(sign(along) * along, jnp.concatenate([first.scale, second.scale]))

    size = lax.stop_gradient(jnp.minimum(jnp.max(first.scale), jnp.max(second.scale)))
    bias = np.repeat(AXIS_BIAS, [3, 3, 9]).astype(size.dtype)
    normal, gap = pick((axes, gaps), argmin(jnp.where(dot(axes, axes) > 0.5, bias * size - gaps, jnp.inf)))
    manifold = _clip_faces(_face(first, normal), _face(second, -normal), normal, gap, size)
    manifold = _with_far_corner(manifold, first, second, jnp.where(travel > size, travel, 0))
    return manifold._replace(center=manifold.center + origin)


def _with_far_corner(manifold: Manifold, first: Geom, second: Geom, travel: Array) -> Manifold:
    """Replace the widest contact by the smaller box's corner opposite the deepest, if `travel` can reach it.

    An impact on one face would only spin a fast box. Between two opposite points, its centre is held too.
    """
    (center, normal, gap, valid), flip = manifold, jnp.max(first.scale) < jnp.max(second.scale)
    (small, large), outward = choose(flip, (first, second), (second, first)), choose(flip, -normal[0], normal[0])
    near, near_gap = pick((center, gap), argmin(jnp.where(valid, gap, jnp.inf)))
    offset = small.position - (near + 0.5 * near_gap * outward)
    corner, far_gap = small.position + offset, near_gap + 2 * dot(offset, outward)
    lands = jnp.all(jnp.abs(large.local(corner - far_gap * outward)) < large.scale + OVERHANG * small.scale.min())
    replaced = counter(len(gap)) == argmin(jnp.where(valid, -gap, -jnp.inf))
    replaced &= jnp.any(valid) & lands & (travel > 0) & (far_gap < travel)
    return choose(replaced, Manifold(corner[None] - 0.5 * far_gap * outward, normal, far_gap, replaced), manifold)


class Face(NamedTuple):
    """A face of a box, with `vertices` [4, 3] anticlockwise about its outward `normal`."""

    vertices: Array
    edges: Array
    """The unit direction from each vertex to the next."""
    normal: Array


def _face(box: Geom, towards: Array) -> Face:
    local = matvec(box.axes, towards)
    order = (argmin(-jnp.abs(local)) + counter(3)) % 3
    (normal, u, v), (depth, half_u, half_v), side = pick((box.axes, box.scale, sign(local)), order)
    normal, v = side[0] * normal, side[0] * v
    x, y = (jnp.array(signs, u.dtype)[:, None] for signs in ((1, -1, -1, 1), (1, 1, -1, -1)))
    return Face(box.position + depth * normal + x * half_u * u + y * half_v * v, jnp.stack([-u, -v, u, v]), normal)


def _clip_faces(first: Face, second: Face, normal: Array, gap: Array, size: Array) -> Manifold:
    """Up to four corners of the faces' overlap, seen along `normal`, on which the shapes are `gap` apart."""
    tolerance, along = CLIP_TOLERANCE * size, unit(reject(first.edges[0], normal))
    frame = jnp.stack([along, cross(normal, along), normal])
    first, second = jax.tree.map(lambda x: matvec(frame, x), (first, second))

    def outside(face: Face, side: int, points: Array) -> Array:
        """[point, edge]: how far each point is beyond each edge."""
        outward = -side * unit(left(face.edges[:2]))
        both = dot(points[:, None], outward)
        return jnp.concatenate([both, -both], 1) - dot(face.vertices[:, :2], jnp.concatenate([outward, -outward]))

    # The corners are the first face's edges clipped to the second, and the second's vertices within the first.
    own, others = first.vertices[:, :2], second.vertices[:, :2]
    start = outside(second, -1, own)
    end = jnp.roll(start, -1, 0)
    crossing = safe_divide(start, start - end, 1e-3 * tolerance)
    enter = jnp.max(jnp.where(start > tolerance, crossing, 0), 1)
    leave = jnp.min(jnp.where(end > tolerance, crossing, 1), 1)
    fractions = clamp(jnp.stack([enter, leave], 1), 0, 1)
    clipped = (own[:, None] + fractions[..., None] * (jnp.roll(own, -1, 0) - own)[:, None]).reshape(-1, 2)
    points = jnp.concatenate([clipped, others])
    miss = jnp.concatenate([jnp.max(outside(second, -1, clipped), 1), jnp.max(outside(first, 1, others), 1)])

    def height(face: Face) -> Array:
        slope = face.normal[:2] / face.normal[2]
        return (face.vertices[0, 2] + dot(face.vertices[0, :2], slope)) - dot(points, slope)

    low, high = height(first), height(second)
    gaps = jnp.where((miss > tolerance) & (high - low < gap), gap, high - low)
    # Boxes that are apart can be closest just outside the overlap; then the point that comes nearest stands in.
    error = jnp.maximum(miss, 0) + jnp.maximum(gaps - gap, 0)
    nearest = (counter(len(error)) == argmin(error)) & (miss <= OVERHANG * size)
    usable = (miss <= tolerance) | nearest
    gaps = jnp.where(nearest, jnp.minimum(gaps, gap + NEAREST_SLOP * tolerance), gaps)
    chosen, valid = reduce_planar(*lax.stop_gradient((points, gaps, usable, size)))
    center, gaps = pick((jnp.concatenate([points, 0.5 * (low + high)[:, None]], 1), gaps), chosen)
    return Manifold(matvec_transposed(frame, center), jnp.broadcast_to(normal, center.shape), gaps, valid)
