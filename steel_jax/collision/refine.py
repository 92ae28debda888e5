"""Rebuilds a contact from its feature ids, by formulas that have the derivatives of the exact contact.

The ids name three pairs of points. Their differences span a plane, a line or a point, to which the normal is
perpendicular. In the directions that this leaves free, the normal makes the gap stationary. Newton's method solves
these conditions, and its last step gives the derivative of the implicit function theorem.
"""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.gjk import APART
from steel_jax.collision.simplex import barycentric, has_area
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import (
    cross,
    dot,
    matvec,
    matvec_transposed,
    norm,
    outer,
    reject,
    safe_divide,
    tangents,
    unit,
)

Pair = tuple[Convex, Convex]
DEGENERATE = 1e-4
"""A simplex edge below this fraction of the smaller shape's size, or a triangle this thin, is degenerate."""
MOST_STEP_SQUARED = 0.1
"""[rad²]: a longer Newton step on the normal has diverged, and is not taken."""


def _points(shapes: Pair, cores: Array, ids: FeatureIds, normal: Array) -> tuple[Array, Array]:
    first, second = (
        shape.at(cores[side], FeatureIds(ids.vertex[side], ids.rim[side]), (1 - 2 * side) * normal)
        for side, shape in enumerate(shapes)
    )
    return first, second


def _curvature_radii(shape: Convex, ids: FeatureIds, weights: Array, normal: Array, across: Array) -> Array:
    """[2, 2]: how far the support point moves along the directions `across` as the normal turns towards each."""
    follows = (dot(ids.rim, ids.rim) == 0) & ~(shape.is_cone & (ids.vertex > 0))
    facing, turns = (shape.semi_axes * matvec(shape.axes, x) for x in (normal, across))
    along = dot(turns, unit(facing))
    radii = dot(turns[:, None], turns) - outer(along, along)
    return radii * safe_divide(jnp.sum(jnp.where(follows, weights, 0)), norm(facing))


def _newton_step(shapes: Pair, cores: Array, normal_ids: FeatureIds, normal: Array, size: Array) -> Array:
    low, high = _points(shapes, cores, normal_ids, normal)
    apart = high - low
    lines = apart[1:] - apart[0]
    lines = choose(dot(lines[0], lines[0]) >= dot(lines[1], lines[1]), lines, lines[::-1])
    constrained = jnp.stack(
        [
            norm(lines[0]) > DEGENERATE * size,
            (norm(lines[1]) > DEGENERATE * size) & has_area(lines[0], lines[1], DEGENERATE),
        ]
    )
    along = choose(constrained[0], unit(reject(lines[0], normal)), tangents(normal)[0])
    across = lax.stop_gradient(jnp.stack([along, cross(normal, along)]))

    weights = barycentric(reject(lax.stop_gradient(apart), normal))
    offset = matvec_transposed(apart, weights)
    each_radii = [
        _curvature_radii(shape, FeatureIds(normal_ids.vertex[side], normal_ids.rim[side]), weights, normal, across)
        for side, shape in enumerate(shapes)
    ]
    radii = each_radii[0] + each_radii[1]
    least = jnp.where(
        constrained[0],
        radii[1, 1],
        safe_divide(radii[0, 0] * radii[1, 1] - radii[0, 1] ** 2, radii[0, 0] + radii[1, 1]),
    )
    # Where vertices touch, any normal in their normal cone will do, and GJK's is kept.
    gap = jnp.where(least + dot(offset, normal) > 2 * APART * size, dot(offset, normal), size)
    free = lax.stop_gradient(radii + gap * jnp.eye(2, dtype=gap.dtype)), matvec(across, offset)
    rows, right = choose(constrained, (dot(lines[:, None], across), -dot(lines, normal)), free)
    rows, right = rows / size, right / size
    (a, b), (c, d) = rows
    step = safe_divide(jnp.stack([d * right[0] - b * right[1], a * right[1] - c * right[0]]), a * d - b * c)
    return unit(normal + matvec_transposed(across, choose(dot(step, step) < MOST_STEP_SQUARED, step, 0.0)))


def refine(
    shapes: Pair, cores: Array, normal_ids: FeatureIds, point_ids: FeatureIds, normal: Array, size: Array
) -> tuple[Array, Array, Array, Array]:
    """One contact's centre [3], normal [3] and gap, and its barycentric coordinates [3] on `point_ids`.

    `cores` [2, side, 3, 3] are the vertices of `normal_ids` and of `point_ids`, in their shapes' frames. `normal` is
    the one that GJK found.
    """
    fixed = lax.stop_gradient((shapes, cores[0]))
    # From the root itself, one more step has the root's derivative.
    normal = lax.fori_loop(0, 2, lambda _, normal: _newton_step(*fixed, normal_ids, normal, size), normal, unroll=True)
    normal = _newton_step(shapes, cores[0], normal_ids, normal, size)
    low, high = _points(shapes, cores[1], point_ids, normal)
    weights = barycentric(reject(high - low, normal))
    gap = dot(weights, dot(high - low, normal)) - shapes[0].radius - shapes[1].radius
    return matvec_transposed(high, weights) - (shapes[1].radius + 0.5 * gap) * normal, normal, gap, weights


def refine_on_plane(shapes: Pair, cores: Array, point_ids: FeatureIds) -> tuple[Array, Array, Array, Array]:
    """`refine` where the first shape is a plane, whose normal is known. The contact is one point of the second."""
    (plane, shape), normal = shapes, shapes[0].axes[2]
    point = shape.at(cores[1, 1, :1], FeatureIds(point_ids.vertex[1, :1], point_ids.rim[1, :1]), -normal)[0]
    gap = dot(point - plane.position, normal) - shape.radius
    return point - (shape.radius + 0.5 * gap) * normal, normal, gap, jnp.zeros_like(normal)
