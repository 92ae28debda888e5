"""The vertices of the intersection of two convex polygons, projected along a normal. It has no derivative.

A point is (x, y, height). A polygon may repeat its vertices, and so be a segment or a point.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.simplex import LEAST_ASPECT
from steel_jax.math.indexing import argmin, choose, pick
from steel_jax.math.vectors import dot, left, matvec, matvec_transposed, norm, safe_divide

LEAST_SINE = 0.02
"""Edges that are nearer to parallel do not cross."""


class Corners(NamedTuple):
    """Each vertex of the lower polygon, each of the upper, and the first and last crossing of each lower edge."""

    point: Array
    """[corner, 3], on the upper polygon."""
    separation: Array
    """[corner]: the height of the upper polygon over the lower."""
    exists: Array
    features: Array
    """[corner]: its row of `feature_table`."""


def _fans(count: int) -> np.ndarray:
    return np.array([(0, i, i + 1) for i in range(1, count - 1)], np.int32)


def feature_table(lower: int, upper: int) -> np.ndarray:
    """[row, side, 3]: for polygons of these sizes, the pairs of vertices between which a corner can lie."""
    edges = [[(i, (i + 1) % n) for i in range(n)] for n in (lower, upper)]
    rows = [
        *(((i, i, i), fan) for i in range(lower) for fan in _fans(upper)),
        *((fan, (i, i, i)) for i in range(upper) for fan in _fans(lower)),
        *(((a, b, a), (c, c, d)) for a, b in edges[0] for c, d in edges[1]),
    ]
    return np.array(rows, np.int32)


def _dual_basis(edges: Array) -> Array:
    """[triangle, 2, 2]: from an offset to its coordinates on two `edges`, or on the longer if they are collinear."""
    first, second = jnp.unstack(edges, axis=1)
    area, squares = dot(left(first), second), dot(edges, edges)
    has_area = jnp.abs(area) > LEAST_ASPECT * squares.max(1) + 1e-12
    longer = (squares[:, :1] >= squares[:, 1:]) == np.array([True, False])
    duals = choose(has_area, jnp.stack([-left(second), left(first)], 1), choose(longer, edges, 0.0))
    return duals * safe_divide(1.0, jnp.where(has_area, area, squares.max(1)), 1e-16)[:, None, None]


def _over(points: Array, polygon: Array, tolerance: Array) -> tuple[Array, Array, Array]:
    """The polygon's height at each point, whether that is within it, and in which triangle of its fan."""
    edges = jnp.stack([polygon[1:-1], polygon[2:]], 1) - polygon[0]
    offset = (points - polygon[0])[:, None, :2]
    weights = matvec(_dual_basis(edges[..., :2]), offset)
    inside = jnp.maximum(weights, 0)
    found = matvec_transposed(edges, inside * (1 / (inside.sum(-1) + jnp.maximum(1 - weights.sum(-1), 0)))[..., None])
    miss = dot(found[..., :2] - offset, found[..., :2] - offset)
    triangle = argmin(miss)
    return polygon[0, 2] + jax.vmap(pick)(found[..., 2], triangle), miss.min(1) <= tolerance * tolerance, triangle


def _crossings(lower: Array, upper: Array) -> list[Corners]:
    """`features` counts the upper edges."""
    edges, others = (jnp.roll(polygon, -1, 0) - polygon for polygon in (lower, upper))
    middles = lower + 0.5 * edges
    apart, own, across = upper + 0.5 * others - middles[:, None], left(edges[:, None]), left(others)
    least = LEAST_SINE * norm(own) * norm(across) + 1e-16
    per_area = safe_divide(1.0, dot(edges[:, None, :2], across), least)
    along, on_other = (dot(apart[..., :2], normal) * per_area for normal in (across, own))
    crosses = (per_area != 0) & (jnp.maximum(jnp.abs(along), jnp.abs(on_other)) <= 0.5)
    height = apart[..., 2] + on_other * others[:, 2]

    def outermost(way: int) -> Corners:
        other = argmin(jnp.where(crosses, way * along, jnp.inf))
        part, above = jax.vmap(pick)((along, height), other)
        point = middles + jnp.concatenate([part[:, None] * edges[:, :2], above[:, None]], 1)
        return Corners(point, above - part * edges[:, 2], jnp.any(crosses, 1), other)

    return [outermost(1), outermost(-1)]


def overlap(lower: Array, upper: Array, tolerance: Array) -> Corners:
    """The `Corners` of two polygons [vertex, 3]. A vertex within `tolerance` of the other counts as over it."""
    (above, *of_lower), (below, *of_upper) = _over(lower, upper, tolerance), _over(upper, lower, tolerance)
    parts = [
        Corners(jnp.concatenate([lower[:, :2], above[:, None]], 1), above - lower[:, 2], *of_lower),
        Corners(upper, upper[:, 2] - below, *of_upper),
        *_crossings(lower, upper),
    ]
    found = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    choices = np.repeat([len(upper) - 2, len(lower) - 2, len(upper)], [len(lower), len(upper), len(lower)])
    firsts = (np.cumsum(choices) - choices).astype(np.int32)
    return found._replace(features=found.features + np.append(firsts, firsts[-len(lower) :]))
