"""The convex narrow phase, for pairs that have no closed formula.

`find` runs GJK and builds manifolds, without derivatives. `exact` then refines the points that were selected.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import convex_manifold, gjk
from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.convex_manifold import FeatureManifold, SearchLimits
from steel_jax.collision.geom import Geom, Manifold
from steel_jax.collision.ordering import compacted
from steel_jax.collision.pairs import ConvexAgainst, Group, grouped
from steel_jax.collision.pieces import pieces_of
from steel_jax.collision.refine import refine, refine_on_plane
from steel_jax.collision.terrain import hfield, mesh
from steel_jax.collision.terrain.contacts import FEW_POINTS, MANY_POINTS, on_terrain
from steel_jax.compiler.busy import map_filled, when_busy
from steel_jax.compiler.sharing import Fetch, share
from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import Index, choose, pick, take
from steel_jax.math.vectors import matvec_transposed, norm

_SURFACES = {ConvexAgainst.HFIELD: hfield, ConvexAgainst.MESH: mesh}
FIRST_ITERATIONS = 3
"""GJK has shown most pairs to be apart after so many. The others go on together, so that no lane waits for them."""
MOST_GAP_CHANGE, MOST_SHIFT = 5e-3, 0.2
"""Fractions of the smaller shape's size: a refinement that changes a gap or moves a point by more is discarded."""


class Features(NamedTuple):
    """Per contact point: all that `exact` needs."""

    pieces: Index
    """[point, 2]"""
    size: Array
    """[point]: see `SearchLimits.size`."""
    contacts: FeatureManifold


class Found(NamedTuple):
    """The pairs that may have contacts, after any padding."""

    places: Index
    """[pair]: among those that were given."""
    filled: Index
    manifold: Manifold
    """[pair, point]. The padding may hold anything."""
    features: Callable[[Array], Features]
    """Of the points with these numbers, which count through the pairs."""
    crowded: Array
    """Whether a contact lacked room."""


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
) -> Found:
    """The contacts of the `filled` pairs. Inputs have no derivative.

    With `nearest`, two convex shapes get only their closest point.
    """
    limits = limits._replace(within=jnp.where(filled, limits.within, -jnp.inf))
    search = _Search(model, geoms, shapes, group, nearest)
    # Where all worlds have the same pairs, sharing gains nothing. A terrain shares its triangles.
    if group.method is ConvexAgainst.CONVEX and not isinstance(filled, np.ndarray):
        return search.shared(pairs, filled, limits)
    return search.in_turn(pairs, filled, limits)


class _Search(NamedTuple):
    """The arguments of `find` that all pairs have in common."""

    model: Model
    geoms: Geom
    shapes: Convex
    group: Group
    nearest: bool

    def in_turn(self, pairs: Index, filled: Index, limits: SearchLimits) -> Found:
        """Each world goes through its own pairs."""
        found, crowded = map_filled(lambda item: self._one_pair(*item), (pairs, limits), jnp.asarray(filled))
        rows, points = found.manifold.gap.shape
        flat = jax.tree.map(lambda x: x.reshape(rows * points, *x.shape[2:]), found)

        def features(place: Array) -> Features:
            item = lax.div(place, np.int32(points))
            return Features(take(pairs, item), take(limits.size, item), take(flat, place))

        return Found(np.arange(rows), filled, found.manifold, features, jnp.any(crowded & filled))

    def shared(self, pairs: Index, filled: Array, limits: SearchLimits) -> Found:
        """A tile shares its pairs, and then those that the first iterations leave."""

        def first_look(fetch: Fetch, item: Array) -> tuple[gjk.Search, Array]:
            pair, (size, within, _) = fetch((pairs, limits), item)
            both = self._centred(fetch, pair)[:2]
            search = gjk.advanced(*both, size, within, gjk.started(*both, size, within), FIRST_ITERATIONS)
            return search, gjk.result(*both, search).gap < within

        looked = share(first_look, filled)
        places, near, _ = compacted(filled & looked.whole()[1], len(filled))

        def close_look(fetch: Fetch, item: Array) -> FeatureManifold:
            place = fetch(places, item)
            pair, own = fetch((pairs, limits), place)
            first, second, origin = self._centred(fetch, pair)
            search = gjk.advanced(first, second, own.size, own.within, looked.at(place, fetch)[0])
            return _in_world(self._manifold(first, second, gjk.result(first, second, search), own), origin, own.within)

        found = share(close_look, near)
        manifold = found.whole().manifold

        def features(place: Array) -> Features:
            item, point = (x(place, np.int32(manifold.gap.shape[1])) for x in (lax.div, lax.rem))
            pair, size = take((pairs, limits.size), take(places, item))
            return Features(pair, size, jax.vmap(pick)(found.at(item), point))

        return Found(places, near, manifold, features, jnp.array(False))

    def _centred(self, fetch: Fetch, pair: Array) -> tuple[Convex, Convex, Array]:
        """Rounding grows with the distance from the origin, so the second piece is moved there. Its place is last."""
        shapes, counts = self.shapes, pieces_of(self.model.topology).vertex_count[self.group.pairs].max(0)
        first, second = (fetch(shapes._replace(vertices=shapes.vertices[:, : counts[x]]), pair[x]) for x in (0, 1))
        origin = second.position
        return first._replace(position=first.position - origin), second._replace(position=origin - origin), origin

    def _manifold(self, first: Convex, second: Convex, closest: gjk.Closest, limits: SearchLimits) -> FeatureManifold:
        if pieces_of(self.model.topology).are(Kind.SPHERE)[self.group.pairs[:, 0]].all():
            return convex_manifold.of_sphere(first, second, closest)
        if self.nearest:
            return convex_manifold.at_closest(first, second, closest)
        size, within, travel = limits
        return when_busy(closest.gap < within, lambda: convex_manifold.between(first, second, closest, size, travel))

    def _one_pair(self, pair: Array, limits: SearchLimits) -> tuple[FeatureManifold, Array]:
        model, group, crowded = self.model, self.group, jnp.array(False)
        first, second, origin = self._centred(take, pair)
        ground = take(self.geoms, pair[0])._replace(position=first.position)
        if group.method is ConvexAgainst.PLANE:
            found = convex_manifold.on_plane(ground, second, limits.size, limits.travel)
        elif group.method is ConvexAgainst.CONVEX:
            found = self._manifold(first, second, gjk.closest(first, second, *limits[:2], strict=self.nearest), limits)
        else:
            surface = _SURFACES[group.method]  # type: ignore[index]
            number = take(jnp.asarray(pieces_of(model.topology).shape), pair[0])
            found, crowded = on_terrain(
                surface, model, number, ground, second, limits, terrain_points(model.topology, group)
            )
        return _in_world(found, origin, limits.within), crowded


def _in_world(found: FeatureManifold, origin: Array, within: Array) -> FeatureManifold:
    center, normal, gap, valid = found.manifold
    return found._replace(manifold=Manifold(center + origin, normal, gap, valid & (gap < within)))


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
