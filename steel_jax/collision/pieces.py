"""What collides: each primitive, plane and terrain is one piece, and so is each hull of a mesh."""

import itertools

import jax.numpy as jnp
import numpy as np

from steel_jax.collision.convex import Convex
from steel_jax.collision.geom import Geom
from steel_jax.data.model import Model
from steel_jax.data.tables import derived, narrowed
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames, shape_poses
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import transpose

_ENDS = [(0, 0, -1), (0, 0, 1)]
_CORES = {
    Kind.PLANE: [(0, 0, 0), (1, 0, 0), (0, 1, 0)],
    Kind.CAPSULE: _ENDS,
    Kind.CYLINDER: _ENDS,
    Kind.CONE: _ENDS,
    Kind.BOX: list(itertools.product((-1, 1), repeat=3)),
    Kind.HFIELD: [(-1, -1, -1e4), (1, 1, 1e4)],
}
"""The vertices of each kind of `Convex` at scale 1. Those of a terrain only bound it."""


CLUSTERED = 8
"""The free bodies in one cluster of the broad phase."""


class Pieces:
    """NumPy tables, built once per topology. Hulls come last."""

    def __init__(self, topology: Topology) -> None:
        colliding = np.unique(topology.shape_pairs)
        whole = np.setdiff1d(colliding, topology.hull_shape)
        self.hulls = np.flatnonzero(np.isin(topology.hull_shape, colliding))
        self.shape = np.concatenate([whole, topology.hull_shape[self.hulls]]).astype(np.int32)
        self.kind = np.concatenate([topology.shape_type[whole], np.full(len(self.hulls), Kind.CONVEX_MESH)])
        tree, body = tree_of(topology), topology.shape_body[self.shape]
        self.yields = tree.body_yields[body]
        outside_trees = np.where(
            body < 0, -1 - np.arange(len(body)), topology.body_count + tree.free_body_index[body] // CLUSTERED
        )
        owner = np.where(np.isin(body, tree.bodies), tree.body_root[body], outside_trees)
        self.cluster = np.unique(owner, return_inverse=True)[1]
        """[piece]: pieces that likely stay together share a number: those of a tree, or of a few free bodies."""
        allowed = np.zeros((topology.shape_count,) * 2, bool)
        allowed[tuple(np.sort(topology.shape_pairs, 1).T)] = True
        pairs = np.argwhere(allowed[self.shape][:, self.shape])
        self.pairs = pairs[np.lexsort(self.shape[pairs].T[::-1])].astype(np.int32)
        """[pair, 2], in the order of their shapes, which is that of Steel's sweep."""

        cores = [_core(topology, shape) for shape in whole]
        self.vertex_count = np.array([*map(len, cores), *[topology.hull_vertex_count] * len(self.hulls)], int)
        self.cores = np.zeros((len(whole), self.vertex_count.max(initial=1), 3))
        for padded, core in zip(self.cores, cores):
            padded[: len(core)] = core

        vars(self).update(narrowed(vars(self)))

    def are(self, *kinds: Kind) -> np.ndarray:
        """[piece]: whether each is of one of `kinds`."""
        return np.isin(self.kind, kinds)


def _core(topology: Topology, shape: int) -> np.ndarray:
    kind, terrain = topology.shape_type[shape], topology.shape_terrain[shape]
    if kind == Kind.MESH and terrain >= 0:
        corners = topology.mesh_vertices[topology.mesh_triangles[slice(*topology.mesh_start[terrain : terrain + 2])]]
        return np.stack([corners.min((0, 1)), corners.max((0, 1))])
    core = np.array(_CORES.get(kind, [(0, 0, 0)]), float)
    return core * [*topology.shape_mesh_extent[shape, :2], 1] if kind == Kind.HFIELD else core


@derived
def pieces_of(topology: Topology) -> Pieces:
    """The `Pieces` of a topology, cached."""
    return Pieces(topology)


def placed(model: Model, frames: Frames) -> Geom:
    """[piece]: each one's pose in the world, and its scale."""
    poses, scale = take((shape_poses(model, frames), model.shape_scale), pieces_of(model.topology).shape)
    return Geom(poses.position, transpose(rotations.to_matrix(poses.rotation)), scale)


def as_convex(model: Model, geoms: Geom) -> Convex:
    """[piece]: the pieces, placed as `geoms`, in the form that GJK takes."""
    pieces, scale = pieces_of(model.topology), geoms.scale
    hulls = model.hull_vertices[pieces.hulls]
    spare = pieces.cores.shape[1] - hulls.shape[1]
    if len(hulls):
        hulls = jnp.concatenate([hulls, jnp.repeat(hulls[:, :1], spare, 1)], 1)
    cores = jnp.concatenate([pieces.cores.astype(scale.dtype), hulls.reshape(len(hulls), *pieces.cores.shape[1:])])
    stretch = choose(pieces.are(Kind.CAPSULE, Kind.CYLINDER, Kind.CONE), scale[:, 1:2], scale)
    disc = scale[:, :1] * np.array([1, 1, 0], scale.dtype)
    return Convex(
        position=geoms.position,
        axes=geoms.axes,
        vertices=cores * choose(pieces.are(Kind.PLANE), 1.0, stretch)[:, None],
        semi_axes=choose(pieces.are(Kind.CYLINDER, Kind.CONE), disc, scale * pieces.are(Kind.ELLIPSOID)[:, None]),
        radius=scale[:, 0] * pieces.are(Kind.SPHERE, Kind.CAPSULE),
        is_cone=jnp.asarray(pieces.are(Kind.CONE)),
    )
