"""The nearest points of two sets of shapes, whether or not those collide."""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import candidates, selection
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel, jit_current
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.data.topology import ShapeType
from steel_jax.dynamics import kinematics
from steel_jax.math.indexing import choose

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Nearest(NamedTuple):
    """In the world. Shapes that are too far apart have the `distance` that was searched, and zeros."""

    distance: Array
    """A scalar in m, negative in penetration."""
    normal: Array
    """[3]: the way from the first shape to the second, once they are apart."""
    points: Array
    """[2, 3]: on the two surfaces."""


def _colliding(model: Model, pairs: np.ndarray, within: Array) -> Model:
    """A model in which only `pairs` collide, from `within` and with no margin.

    Boxes become hulls, since the formula for two boxes gives no distance between corners.
    """
    topology, hulls = model.topology, model.hull_vertices
    boxes = np.unique(pairs[np.all(topology.shape_type[pairs] == ShapeType.BOX, 1)])
    if len(boxes):
        count = max(topology.hull_vertex_count, len(_CORNERS))
        hulls = hulls[:, np.arange(count) % hulls.shape[1]] if len(hulls) else jnp.zeros((0, count, 3), hulls.dtype)
        hulls = jnp.concatenate(
            [hulls, np.tile(np.resize(_CORNERS, (count, 3)), (len(boxes), 1, 1)).astype(hulls.dtype)]
        )
    topology = topology.replace(
        shape_type=np.where(
            np.isin(np.arange(topology.shape_count), boxes), ShapeType.CONVEX_MESH, topology.shape_type
        ),
        hull_shape=np.r_[topology.hull_shape, boxes],
        hull_vertex_count=hulls.shape[1],
        shape_pairs=pairs,
        pair_shapes=pairs[:0],
        contact_capacity=2 * len(pairs) + topology.hull_count,
    )
    none = jnp.zeros_like(model.shape_gap)
    return model.replace(
        topology=topology, hull_vertices=hulls, shape_margin=none, pair_margin=None, shape_gap=none + within
    )


def _search(model: Model, q: Array, within: Array, *, first: tuple[int, ...], second: tuple[int, ...]) -> Nearest:
    pairs = np.unique(np.sort([x for x in itertools.product(first, second) if x[0] != x[1]], 1), axis=0)
    reach, frames = lax.stop_gradient(within), kinematics.frames(model, q)
    still, dt = kinematics.body_motion(model, frames, jnp.zeros_like(model.joint_qd)), jnp.zeros_like(within) + 1e-3
    found = candidates.collide(_colliding(model, pairs, reach), frames, still, dt, reach)
    assert found is not None
    points = selection.select(found, still, dt, 1).points
    way = jnp.where(jnp.any(points.shapes[0, 0] == np.array(first)), 1, -1).astype(q.dtype)
    gap, normal = points.gap[0], way * points.normal[0]
    nearest = Nearest(gap, normal, points.center + jnp.array([[-0.5], [0.5]], q.dtype) * gap * normal)
    return choose(points.valid[0] & (gap < within), nearest, Nearest(within, 0 * normal, 0 * nearest.points))


@functools.partial(jit_current, static_argnums=[3, 4])
def nearest(model: Model, state: State, within: Array, first: tuple[int, ...], second: tuple[int, ...]) -> Nearest:
    """Of the shapes `first` and `second`, as far as `within` [m]."""
    arguments = validate.in_precision(model, state, (model.posed(state.mocap_q), state.joint_q, within))
    return call_kernel(
        "nearest", lambda x: _search(*x, first=first, second=second), arguments, Backend(), drops_nonfinite=True
    )
