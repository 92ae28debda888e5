"""The nearest points of chosen shapes, by the narrow phase, whether or not those shapes collide."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import broad_phase, convex_pairs
from steel_jax.collision.convex_manifold import SearchLimits
from steel_jax.collision.geom import Manifold
from steel_jax.collision.pairs import Formula, grouped
from steel_jax.collision.pieces import as_convex, pieces_of, placed
from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.dynamics.kinematics import Frames
from steel_jax.math.indexing import argmin, choose, counter, pick, take
from steel_jax.math.spatial import Motion

Sides = tuple[tuple[int, ...], tuple[int, ...]]
"""Two sets of shapes."""
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Nearest(NamedTuple):
    """Where shapes are nearest, in the world. Those that are too far apart have the distance searched, and zeros.

    Attributes:
        distance: [pair] in m. It is negative in penetration.
        normal: [pair, 3]. The way from the first shape to the second, once they are apart.
        points: [pair, 2, 3] in m. On the first surface and on the second.
    """

    distance: Array
    normal: Array
    points: Array


def _colliding(model: Model, pairs: np.ndarray) -> Model:
    """A model in which only `pairs` collide.

    Boxes become hulls, since the formula for two boxes gives no distance between corners.
    """
    topology, hulls = model.topology, model.hull_vertices
    boxes = np.unique(pairs[np.all(topology.shape_type[pairs] == ShapeType.BOX, 1)])
    if len(boxes):
        count = max(topology.hull_vertex_count, len(_CORNERS))
        hulls = hulls[:, np.arange(count) % hulls.shape[1]] if len(hulls) else jnp.zeros((0, count, 3), hulls.dtype)
        corners = np.tile(np.resize(_CORNERS, (count, 3)), (len(boxes), 1, 1))
        hulls = jnp.concatenate([hulls, corners.astype(hulls.dtype)])
    is_hull = np.isin(np.arange(topology.shape_count), boxes)
    topology = topology.replace(
        shape_type=np.where(is_hull, ShapeType.CONVEX_MESH, topology.shape_type),
        hull_shape=np.r_[topology.hull_shape, boxes],
        hull_vertex_count=hulls.shape[1],
        shape_pairs=pairs,
    )
    return model.replace(topology=topology, hull_vertices=hulls)


def _closest(manifold: Manifold) -> Array:
    return argmin(jnp.where(manifold.valid, manifold.gap, UNBOUNDED))


def _of_pieces(model: Model, frames: Frames, within: Array) -> tuple[np.ndarray, Manifold]:
    """The shapes [pair, 2] and the nearest point [pair] of each pair of pieces."""
    geoms, groups = placed(model, frames), grouped(model.topology)
    shapes = as_convex(model, geoms)
    fixed, none = lax.stop_gradient((model, geoms, shapes)), jnp.zeros_like(geoms.position)
    size = broad_phase.bounds_of(fixed[2], none[:, 0], Motion(none, none, none), none[0, 0]).size
    features, found = [], []
    for group in groups:
        first, second = group.pairs.T
        if isinstance(group.method, Formula):
            points = jax.vmap(group.method.function)(take(geoms, first), take(geoms, second))
            found.append(jax.vmap(lambda x: pick(x, _closest(x)))(points))
        else:
            least = convex_pairs.tolerance_size(group, take(size, group.pairs))
            limits = SearchLimits(least, jnp.zeros_like(least) + lax.stop_gradient(within), jnp.zeros_like(least))
            every = convex_pairs.find(*fixed, group, group.pairs, np.ones(len(first), bool), limits, nearest=True)
            starts = counter(len(first)) * every.manifold.gap.shape[1]
            features.append(every.features(starts + _closest(every.manifold)))
    if features:
        joined = jax.tree.map(lambda *x: jnp.concatenate(x), *features)
        found.insert(0, convex_pairs.exact(model, geoms, shapes, joined)[0])
    owners = pieces_of(model.topology).shape[np.concatenate([group.pairs for group in groups])]
    return owners, jax.tree.map(lambda *x: jnp.concatenate(x), *found)


def nearest(model: Model, frames: Frames, wanted: tuple[Sides, ...], within: Array) -> Nearest:
    """For each of `wanted`, the nearest points of any two different shapes of its sides, as far as `within` [m]."""
    members = [[x for x in itertools.product(*sides) if x[0] != x[1]] for sides in wanted]
    pairs = np.unique(np.sort(np.concatenate(members), 1), axis=0)
    owners, found = _of_pieces(_colliding(model, pairs), frames, within)
    rows: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for index, (first, second) in enumerate(owners.tolist()):
        rows.setdefault((first, second), []).append((index, 1))
        rows.setdefault((second, first), []).append((index, -1))
    choices = [[x for pair in own for x in rows[pair]] for own in members]
    table = np.array([np.resize(own, (max(map(len, choices)), 2)) for own in choices], np.int32)
    among = take(found, table[..., 0]), jnp.asarray(table[..., 1], within.dtype)
    (center, normal, gap, valid), way = jax.vmap(lambda x: pick(x, _closest(x[0])))(among)
    normal = way[:, None] * normal
    points = center[:, None] + jnp.array([[-0.5], [0.5]], gap.dtype) * (gap[:, None] * normal)[:, None]
    return Nearest(*choose(valid & (gap < within), (gap, normal, points), (within, 0.0, 0.0)))
