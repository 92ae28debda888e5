"""A capsule against a capsule or a box, by the closest points of its axis.

Any sphere on the capsule's axis is part of it, so each gives a true contact. Three are enough: the nearest,
and the two ends of the stretch that lies along the other shape, on which a capsule rests.
"""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.distance import from_aligned_box, from_box, from_capsule
from steel_jax.collision.geom import Geom, Manifold, of_spheres
from steel_jax.math.indexing import argmin, counter
from steel_jax.math.vectors import clamp, cross, dot, matvec, safe_divide, sign, unit

# Lengths are fractions of a capsule's radius.
LEVEL = 1e-4
"""An end whose gap is within this of the nearest point's is level with it."""
LEAST_SPAN, LEAST_SPACING = 1e-3, 1e-2
"""Two contacts that are nearer count as one: on a box, and on a capsule."""
INTERSECTING = 1e-6
"""Axes that pass nearer than this intersect."""

ALIGNED = 0.99
"""Above this cosine between their axes, two capsules get a second contact."""
PARALLEL_SQUARED = 1e-8
"""Below this squared sine, two axes are parallel and have no single nearest point."""
LEAST_SLOPE, PARALLEL_TO_SLAB = 1e-4, 1e-6
"""Smaller components of a unit direction count as 0, since `_nearest` and `_slab_interval` divide by them."""


def _axis_point(capsule: Geom, along: Array) -> Array:
    return capsule.position + along[..., None] * capsule.axes[2]


def _three_spheres(
    box: Geom, capsule: Geom, nearest: Array, low: Array, high: Array, travel: Array | float
) -> Manifold:
    radius, half = capsule.scale[0], capsule.scale[1]
    along = clamp(jnp.stack([low, nearest, high]), -half, half)
    centers = _axis_point(capsule, along)
    gap, normal = from_box(box, centers)
    rise = jnp.stack([gap[0], gap[2]]) - gap[1]
    # On a level stretch the nearest sphere is arbitrary, and the two ends are enough.
    level = (low < high) & (jnp.min(rise) < LEVEL * radius)
    ends = (low < high) & (rise < radius + travel)
    distinct = ~ends[0] | (along[2] - along[0] > LEAST_SPAN * radius)
    return of_spheres(centers, radius, gap, normal, jnp.stack([ends[0], ~level, ends[1] & distinct]))


def capsule_capsule(first: Geom, capsule: Geom) -> Manifold:
    """The closest points of two segments, and a second contact if the axes are nearly parallel."""
    axis, other, half = capsule.axes[2], first.axes[2], capsule.scale[1]
    offset, cosine = first.position - capsule.position, dot(axis, other)
    across = cross(axis, other)
    crossing = clamp(safe_divide(dot(cross(offset, other), across), dot(across, across), PARALLEL_SQUARED), -half, half)
    on_first = clamp(crossing * cosine - dot(offset, other), -first.scale[1], first.scale[1])
    nearest = clamp(dot(offset, axis) + on_first * cosine, -half, half)
    # Near parallel, the far end of the common stretch stops the two from rocking about the nearest point.
    reach = first.scale[1] * sign(cosine) * cosine
    low, high = (clamp(dot(offset, axis) + side * reach, -half, half) for side in (-1, 1))
    parallel = dot(across, across) <= PARALLEL_SQUARED
    nearest = jnp.where(parallel, low, nearest)
    far = jnp.where(nearest - low > high - nearest, low, high)
    centers = _axis_point(capsule, jnp.stack([nearest, far]))
    distance, normal = from_capsule(first, centers)
    # Axes that pass through each other leave no direction but their common normal.
    normal = jnp.where(
        (distance + first.scale[0] < INTERSECTING * first.scale[0])[:, None], unit(across, first.axes[0]), normal
    )
    supports = (jnp.abs(cosine) > ALIGNED) & (jnp.abs(far - nearest) > LEAST_SPACING * capsule.scale[0])
    return of_spheres(centers, capsule.scale[0], distance, normal, jnp.stack([True, supports]))


def _nearest(box: Array, start: Array, direction: Array, half: Array) -> Array:
    """Where within `half` of its `start` a line is nearest to a box of those half sizes, in whose frame it is given."""
    # Mirrored, every coordinate grows along the line.
    start, direction = sign(direction) * start, sign(direction) * direction
    enters, leaves = (lax.stop_gradient((side * box - start) / jnp.maximum(direction, 1e-12)) for side in (-1, 1))

    # Outside, the squared distance is a parabola between the places where the line crosses the faces' planes.
    points = start + jnp.stack([enters, leaves])[..., None] * direction
    slopes = dot(points - jnp.clip(points, -box, box), direction)
    is_before, is_after = slopes[0] > 0, slopes[1] < 0
    weights = jnp.where(is_before | is_after, direction, 0)
    outside = clamp(
        safe_divide(dot(weights, jnp.where(is_before, -box, box) - start), dot(weights, direction)),
        jnp.max(jnp.where(is_after, leaves, jnp.where(is_before, -jnp.inf, enters))),
        jnp.min(jnp.where(is_before, enters, jnp.where(is_after, jnp.inf, leaves))),
    )

    # Inside, it is deepest where a face that it moves away from is as near as one that it comes to.
    behind, ahead, speed = -box - start, start - box, direction[:, None] + direction
    levels = safe_divide(behind[:, None] * direction + ahead * direction[:, None], speed, LEAST_SLOPE)
    level = jnp.max(jnp.where(speed > LEAST_SLOPE, levels, -jnp.inf))
    ends = jnp.where(
        direction > LEAST_SLOPE, safe_divide(jnp.stack([behind, ahead]) - level, direction, LEAST_SLOPE), -jnp.inf
    ).max(1)
    return clamp(jnp.where(jnp.max(enters) <= jnp.min(leaves), 0.5 * (ends[0] - ends[1]), outside), -half, half)


def _slab_interval(start: Array, direction: Array, half: Array, half_length: Array) -> tuple[Array, Array]:
    """Per entry, the stretch of the line `start + t * direction` that is within `half` of zero."""
    moves = jnp.abs(direction) > PARALLEL_TO_SLAB
    stays = jnp.where(jnp.abs(start) <= half, half_length, -half_length)
    middle, reach = (
        safe_divide(-start, direction, PARALLEL_TO_SLAB),
        safe_divide(half, sign(direction) * direction, PARALLEL_TO_SLAB),
    )
    return jnp.where(moves, middle - reach, -stays), jnp.where(moves, middle + reach, stays)


def box_capsule(box: Geom, capsule: Geom, travel: Array | float = 0.0) -> Manifold:
    """Up to three contacts. `travel` [m] is how far the shapes may approach each other in the step."""
    start, direction, half = box.local(capsule.position), matvec(box.axes, capsule.axes[2]), capsule.scale[1]
    nearest = _nearest(box.scale, start, direction, half)
    facing = counter(3) == argmin(-jnp.abs(from_aligned_box(box.scale, start + nearest * direction)[1]))
    low, high = _slab_interval(start, direction, box.scale, half)
    low, high = jnp.max(jnp.where(facing, -half, low)), jnp.min(jnp.where(facing, half, high))
    return _three_spheres(box, capsule, nearest, low, high, travel)
