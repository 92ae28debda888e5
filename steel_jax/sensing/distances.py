"""Signed distances and nearest points between shapes."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.nearest import Nearest, Sides, nearest
from steel_jax.data.model import Model, Shapes
from steel_jax.data.state import State
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.effort import finite
from steel_jax.sensing.query import query


@query
def _distances(model: Model, q: Array, _: Array, within: Array, *, wanted: tuple[Sides, ...]) -> Nearest:
    return nearest(model, kinematics.frames(model, q), wanted, finite(within))


def distances(
    model: Model, state: State, pairs: Sequence[tuple[Shapes, Shapes]] | None = None, max_distance: float | Array = 10.0
) -> Nearest:
    """The signed distances between shapes, with their nearest points. Margins do not count.

    Args:
        model: The world's model.
        state: Its state.
        pairs: Each has two sides, which `Model.shape_ids` reads: a shape, a body, a pattern, or a list of those. Of
            several shapes, the nearest counts. They need not collide. By default `Topology.shape_pairs`.
        max_distance: How far to search [m]. A short search is quicker, above all on a terrain.

    Returns:
        One entry for each pair. All of it is differentiable.
    """
    listed = model.topology.shape_pairs.tolist() if pairs is None else pairs
    if not len(listed) or any(isinstance(pair, str | int) or len(pair) != 2 for pair in listed):
        raise ValueError('distances needs a list of pairs, such as [("hand", "cube")], or a model whose shapes collide')
    if jnp.ndim(max_distance):
        raise ValueError(f"max_distance must be a scalar, not of shape {jnp.shape(max_distance)}")
    wanted = tuple(tuple(tuple(model.shape_ids(side).tolist()) for side in pair) for pair in listed)
    for pair, (first, second) in zip(listed, wanted):
        if not (first and second) or len({*first, *second}) < 2:
            raise ValueError(f"a distance needs two different shapes, and {pair} does not name two")
    return _distances(model, state, max_distance, wanted=wanted)
