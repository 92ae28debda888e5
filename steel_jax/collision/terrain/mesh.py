"""A static triangle mesh, with a bounding volume hierarchy (BVH) of axis-aligned boxes."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.terrain.surface import CHUNK, Chunk, Listing
from steel_jax.compiler.busy import while_busy
from steel_jax.data.model import Model
from steel_jax.data.tables import derived
from steel_jax.data.topology import ShapeType, Topology
from steel_jax.math.indexing import take
from steel_jax.math.vectors import sign

SOLID_BELOW = False
"""A mesh is only a surface: there may be open space behind it."""
RAY_PADDING = 1e-6
"""Boxes grow by this fraction of their coordinates, so that rounding does not make a ray miss one."""


class BVH:
    """One complete binary tree per mesh. Its root is node 1, and node n has the children 2n and 2n + 1."""

    def __init__(self, topology: Topology) -> None:
        vertices = topology.mesh_vertices
        welded = np.unique(vertices, axis=0, return_inverse=True)[1].ravel()
        boxes, leaves = [], []
        for triangles in np.split(topology.mesh_triangles, topology.mesh_start[1:-1]):
            order, is_copy = _balanced_order(vertices[triangles].mean(1))
            listed = np.concatenate([triangles, _far_corners(triangles, welded)], 1)[order]
            corners = vertices[listed[..., :3]]
            levels = [np.stack([corners.min((1, 2)), -corners.max((1, 2))], 1)]
            while len(levels[0]) > 1:
                levels.insert(0, levels[0].reshape(-1, 2, 2, 3).min(1))
            boxes.append(np.concatenate([levels[0], *levels]) * np.array([[1], [-1]], np.float32))
            leaves.append(np.where(is_copy[..., None], -1, listed))
        self.boxes, self.leaves = np.concatenate(boxes), np.concatenate(leaves).astype(np.int32)
        counts = np.array([len(leaf) for leaf in leaves])
        per_mesh = np.stack([np.cumsum(counts) - counts, counts], 1).astype(np.int32)
        self.of_shape = per_mesh[np.where(topology.shape_type == ShapeType.MESH, topology.shape_terrain, 0)]
        """[shape, 2]: the first leaf and the number of leaves. A tree has twice as many boxes."""


def _balanced_order(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[leaf, CHUNK]: the triangles after median splits across the longest side, and which are padding."""
    leaves = 1 << (-(-len(centers) // CHUNK) - 1).bit_length()
    spread = np.arange(leaves * CHUNK) * len(centers) // (leaves * CHUNK)
    slots = np.arange(len(spread))[None]
    while len(slots) < leaves:
        places = centers[spread[slots]]
        along = np.take_along_axis(places, np.ptp(places, axis=1).argmax(1)[:, None, None], 2)[..., 0]
        slots = np.take_along_axis(slots, np.argpartition(along, along.shape[1] // 2, 1), 1).reshape(2 * len(slots), -1)
    return spread[slots], (np.diff(spread, prepend=-1) == 0)[slots]


def _far_corners(triangles: np.ndarray, welded: np.ndarray) -> np.ndarray:
    """[triangle, edge]: the third vertex of the triangle that has the same edge the other way round, or -1."""
    start, end = welded[triangles].astype(np.int64), welded[np.roll(triangles, -1, 1)].astype(np.int64)
    own, wanted = (start * len(welded) + end).ravel(), end * len(welded) + start
    order = np.argsort(own)
    found = order[np.minimum(np.searchsorted(own[order], wanted), len(own) - 1)]
    return np.where(own[found] == wanted, np.roll(triangles, 1, 1).ravel()[found], -1)


@derived
def _bvh_of(topology: Topology) -> BVH:
    return BVH(topology)


def points(model: Model, shape: Array, vertices: Array) -> Array:
    """[..., 3]: the positions of the numbered `vertices`, in the shape's frame at scale 1."""
    table = model.topology.mesh_vertices
    return jnp.asarray(take(table, jnp.clip(vertices, 0, len(table) - 1)), model.gravity.dtype)


def _listing(model: Model, shape: Array, meets: Callable[[Array, Array], Array]) -> Listing:
    """The leaves whose boxes the query `meets`, by stackless traversal: a node's number says where to go next."""
    bvh = _bvh_of(model.topology)
    first, count = take(bvh.of_shape, shape)

    def past(node: Array) -> Array:
        following = lax.div(node + 1, (node + 1) & -(node + 1))
        return jnp.where(following == 1, -1, following)

    def descend(walk: tuple[Array, Array]) -> tuple[Array, Array]:
        node = walk[0]
        hit = meets(*take(bvh.boxes, 2 * first + jnp.maximum(node, 0))[0].astype(model.gravity.dtype))
        return jnp.where(hit, jnp.where(node < count, 2 * node, node), past(node)), hit & (node[0] >= count)

    def next_leaf(node: Array) -> Array:
        return while_busy(lambda walk: (walk[0][0] > 0) & ~walk[1], descend, (node, jnp.array(False)))[0]

    def advance(node: Array) -> tuple[Array, Chunk]:
        leaf = next_leaf(node)
        vertices = take(bvh.leaves, first + jnp.maximum(leaf - count, 0))[0]
        return jnp.where(leaf > 0, past(leaf), -1), Chunk(vertices, (leaf > 0) & (vertices[:, 0] >= 0))

    return Listing(jnp.ones(1, jnp.int32), advance)


def in_box(model: Model, shape: Array, low: Array, high: Array) -> Listing:
    """The triangles of the leaves that meet the box from `low` to `high` [3], in the shape's frame at scale 1."""
    return _listing(model, shape, lambda least, most: jnp.all((least <= high) & (most >= low)))


def on_ray(model: Model, shape: Array, origin: Array, direction: Array, length: Array) -> tuple[Listing, bool]:
    """The triangles of the leaves that a ray meets (the slab test), and False since they come in no order."""
    per_length = sign(direction) / jnp.maximum(jnp.abs(direction), 1e-12)

    def meets(least: Array, most: Array) -> Array:
        pad = RAY_PADDING * (jnp.abs(least) + jnp.abs(most) + 1)
        ends = jnp.stack([least - pad - origin, most + pad - origin]) * per_length
        return jnp.max(ends.min(0), initial=0) <= jnp.minimum(ends.max(0).min(), length)

    return _listing(model, shape, meets), False
