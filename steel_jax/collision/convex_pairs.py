"""The convex narrow phase, for pairs that have no closed formula.

`find` runs GJK and builds manifolds, without derivatives. `exact` then refines the points that were selected.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import convex_manifold, gjk
from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.convex_manifold import FeatureManifold, SearchLimits
from steel_jax.collision.geom import Geom, Manifold
from steel_jax.collision.pairs import ConvexAgainst, Group, grouped
from steel_jax.collision.pieces import pieces_of
from steel_jax.collision.refine import refine, refine_on_plane
from steel_jax.collision.terrain import hfield, mesh
from steel_jax.collision.terrain.contacts import FEW_POINTS, MANY_POINTS, on_terrain
from steel_jax.compiler.busy import map_filled, when_busy
from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import Index, choose, take
from steel_jax.math.vectors import matvec_transposed, norm

_SURFACES = {ConvexAgainst.HFIELD: hfield, ConvexAgainst.MESH: mesh}
MOST_GAP_CHANGE, MOST_SHIFT = 5e-3, 0.2
"""Fractions of the smaller shape's size: a refinement that changes a gap or moves a point by more is discarded."""


class Features(NamedTuple):
    """Per contact point: all that `exact` needs."""

    pieces: Array
    """[point, 2]"""
    size: Array
    """[point]: see `SearchLimits.size`."""
    contacts: FeatureManifold


def terrain_points(topology: Topology, group: Group) -> int:
    """The contacts that each pair of a group may have with a terrain.

    A free body can lie on a terrain all along its length. Links hold each other up, and are many, so they get fewer.
    """
    pieces, lying = pieces_of(topology), group.pairs[:, 1]
    free = np.isin(topology.shape_body[pieces.shape[lying]], tree_of(topology).free_bodies)
    return MANY_POINTS if np.any(free & ~pieces.are(Kind.SPHERE)[lying]) else FEW_POINTS


def tolerance_size(group: Group, sizes: Array) -> Array:
    """[pair]: `SearchLimits.size`, from the `sizes` [pair, 2] of the pieces. Only convex ones count."""
    return sizes.min(1) if group.method is ConvexAgainst.CONVEX else sizes[:, 1]


def find(
    model: Model,
    geoms: Geom,
    shapes: Convex,
    group: Group,
    pairs: Index,
    filled: Index,
    limits: SearchLimits,
    *,
    nearest: bool = False,
) -> tuple[Features, Array]:
    """[pair, point]: the contacts of the `filled` pairs, and whether any lacked room.

    Inputs have no derivative. The rows of the other pairs may hold anything. With `nearest`, two convex shapes get only
    their closest point.
    """
    pieces = pieces_of(model.topology)

    def one_pair(item: tuple[Array, SearchLimits]) -> tuple[FeatureManifold, Array]:
        pair, limits = item
        (size, within, travel), crowded = limits, jnp.array(False)
        first, second = (
            take(
                shapes._replace(vertices=shapes.vertices[:, : pieces.vertex_count[group.pairs[:, side]].max()]),
                pair[side],
            )
            for side in (0, 1)
        )
        # Rounding grows with the distance from the origin, so the second piece is moved there.
        origin = second.position
        first, second = (shape._replace(position=shape.position - origin) for shape in (first, second))
        ground = take(geoms, pair[0])._replace(position=first.position)
        if group.method is ConvexAgainst.PLANE:
            found = convex_manifold.on_plane(ground, second, size, travel)
        elif group.method is ConvexAgainst.CONVEX:
            closest = gjk.closest(first, second, size, within, strict=nearest)
            if pieces.are(Kind.SPHERE)[group.pairs[:, 0]].all():
                found = convex_manifold.of_sphere(first, second, closest)
            elif nearest:
                found = convex_manifold.at_closest(first, second, closest)
            else:
                found = when_busy(
                    closest.gap < within, lambda: convex_manifold.between(first, second, closest, size, travel)
                )
        else:
            surface = _SURFACES[group.method]  # type: ignore[index]
            number = take(jnp.asarray(pieces.shape), pair[0])
            found, crowded = on_terrain(
                surface, model, number, ground, second, limits, terrain_points(model.topology, group)
            )
        center, normal, gap, valid = found.manifold
        return found._replace(manifold=Manifold(center + origin, normal, gap, valid & (gap < within))), crowded

    limits = limits._replace(within=jnp.where(filled, limits.within, -jnp.inf))
    found, crowded = map_filled(one_pair, (pairs, limits), jnp.asarray(filled))
    count = found.manifold.gap.shape[1]
    features = Features(jnp.repeat(pairs[:, None], count, 1), jnp.repeat(limits.size[:, None], count, 1), found)
    return features, jnp.any(crowded & filled)


def exact(model: Model, geoms: Geom, shapes: Convex, features: Features) -> tuple[Manifold, Array | None]:
    """The points of `features` with their derivatives, and the first piece's surface velocity [point, 3].

    The velocity is in world axes. It is None unless a mesh has moving vertices.
    """
    topology, pieces = model.topology, pieces_of(model.topology)
    (rough, *ids), pair = features.contacts, features.pieces
    normal_ids, point_ids = (FeatureIds.unpacked(x, features.size.dtype) for x in ids)
    vertices = jnp.stack([normal_ids.vertex, point_ids.vertex], 1)
    count = shapes.vertices.shape[1]
    cores = take(shapes.vertices.reshape(-1, 3), pair[:, None, :, None] * count + jnp.clip(vertices, 0, count - 1))
    on_first, kind = cores[:, :, 0], take(pieces.kind.astype(np.int32), pair[:, 0])
    ground, number = take((geoms, pieces.shape), pair[:, 0])
    for group in grouped(topology):
        if surface := _SURFACES.get(group.method):  # type: ignore[arg-type]
            points = surface.points(model, number[:, None, None], vertices[:, :, 0]) * ground.scale[:, None, None]
            on_first = choose(kind == group.method.value, points, on_first)  # type: ignore[union-attr]
    cores = jnp.stack([on_first, cores[:, :, 1]], 2)

    first, second = (take(shapes._replace(vertices=shapes.radius), pair[:, side]) for side in (0, 1))
    origin = lax.stop_gradient(second.position)
    sides = first._replace(position=first.position - origin), second._replace(position=second.position - origin)
    size = jnp.where(rough.valid, features.size, 1)
    normal = choose(rough.valid, rough.normal, np.array([0, 0, 1], size.dtype))
    if all(
        group.method is ConvexAgainst.PLANE for group in grouped(topology) if isinstance(group.method, ConvexAgainst)
    ):
        center, normal, gap, weights = jax.vmap(refine_on_plane)(sides, cores, point_ids)
    else:
        center, normal, gap, weights = jax.vmap(refine)(sides, cores, normal_ids, point_ids, normal, size)
    # Where features nearly coincide the refinement is ill-conditioned, and GJK's own result is kept.
    trusted = (jnp.abs(gap - rough.gap) < MOST_GAP_CHANGE * size) & (
        norm(center + origin - rough.center) < MOST_SHIFT * size
    )
    manifold = choose(trusted & rough.valid, Manifold(center + origin, normal, gap, rough.valid), rough)
    if not topology.mesh_velocity_count:
        return manifold, None
    corners = point_ids.vertex[:, 0]
    moves = (kind == Kind.MESH) & (corners[:, 0] < topology.mesh_velocity_count)
    local = matvec_transposed(
        take(model.mesh_velocity, jnp.clip(corners, 0, topology.mesh_velocity_count - 1)), weights
    )
    return manifold, choose(moves & rough.valid, matvec_transposed(ground.axes, local * ground.scale), 0.0)
