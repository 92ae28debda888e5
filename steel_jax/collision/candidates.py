"""Candidate contacts: every point at which shapes might touch in this step.

`collide` runs the broad and narrow phases, and `given` takes the user's contacts instead.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import broad_phase, convex_pairs, materials, pairs, seams, turning
from steel_jax.collision.convex_manifold import SearchLimits
from steel_jax.collision.geom import Manifold
from steel_jax.collision.ordering import compacted
from steel_jax.collision.pieces import as_convex, pieces_of, placed
from steel_jax.collision.points import ContactPoints, Sides, oriented, shape_bodies, sides_among
from steel_jax.compiler.padding import inert
from steel_jax.compiler.tile_min import tile_any
from steel_jax.data.extensions import MOST_POINTS, ShapePair
from steel_jax.data.model import Model
from steel_jax.data.state import Contacts
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames
from steel_jax.math.indexing import Index, choose, counter, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import dot, norm, reject, vector

FEW_COSTLY_PAIRS, FEW_CHEAP_PAIRS = 6, 144
"""Up to this many pairs of one formula skip the broad phase."""
COSTLY_EXCESS, CHEAP_EXCESS = 1.5, 6
"""A formula's pairs are cut to the budget only if there are more than this many times as many."""
LEAST_GJK_BUDGET, LEAST_FORMULA_BUDGET = 32, 24
"""The budget of pairs grows with the contact capacity, from these."""


class Candidates(NamedTuple):
    """The padded contact points from which `selection.select` fills the contact slots."""

    parts: list[ContactPoints]
    """[point] where the shapes are the same in every world, and [pair, point] after a broad phase."""
    sides: Sides
    orders: int
    """Each `ContactPoints.order` is below this."""
    crowded: Array | bool = False
    """Whether the broad phase had no room for a pair that may touch, or a shape none for a contact with a terrain."""
    capacity: Array | float = 0.0
    """If a pair was left out, a contact capacity with room for it."""
    finish: Callable[[ContactPoints, Array], ContactPoints] = lambda points, places: points
    """Gives the points from these `places` the derivatives that GJK's lack, drops ghosts, and allows for rotation."""
    horizon: Array | None = None
    """[m]: if given, how far a contact at rest is looked for. `select` adds what motion can close."""

    @property
    def points(self) -> ContactPoints:
        """[point]: all the parts, concatenated."""
        return _joined([_flat([part]) if part.gap.ndim == 2 else part for part in self.parts])

    def within(self, gap: float) -> "Candidates":
        """These candidates, of which only those with at most this `gap` [m] stay valid."""
        return self._replace(parts=[part._replace(valid=part.valid & (part.gap <= gap)) for part in self.parts])

    def speeds(self, motion: Motion) -> tuple[Array, Array]:
        """[point] in m/s: how fast each gap opens, and the magnitude of the relative velocity."""

        def of(part: ContactPoints) -> tuple[Array, Array]:
            velocity = self.sides.relative(motion, part)
            return dot(part.normal, velocity), norm(velocity)

        return _joined([_flat([jax.vmap(of)(part)]) if part.gap.ndim == 2 else of(part) for part in self.parts])


def _slots_per_pair(group: pairs.Group) -> float:
    return 0.75 if isinstance(group.method, pairs.ConvexAgainst) else 2 if group.method.points > 2 else 1


def pair_budget(topology: Topology, group: pairs.Group) -> int | None:
    """How many of a group's pairs reach the narrow phase, or None for all without a broad phase."""
    share = int(topology.contact_capacity / _slots_per_pair(group))
    if isinstance(group.method, pairs.ConvexAgainst):
        return min(max(share, LEAST_GJK_BUDGET), len(group.pairs))
    if group.on_plane:
        return None
    # A formula of one or two points costs less than a test of boxes.
    costly, count = group.method.points > 2, len(group.pairs)
    budget = max(share, LEAST_FORMULA_BUDGET)
    if count <= (FEW_COSTLY_PAIRS if costly else FEW_CHEAP_PAIRS):
        return None
    return budget if count > (COSTLY_EXCESS if costly else CHEAP_EXCESS) * budget else count


def _joined(parts: list[Any]) -> Any:
    def join(*leaves: Any) -> Any:
        return (np if all(isinstance(x, np.ndarray) for x in leaves) else jnp).concatenate(leaves)

    return jax.tree.map(join, *parts)


def _flat(groups: list[Any]) -> Any:
    """Groups of [pair, point, ...] as [point, ...]."""
    return _joined(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), groups))


def _among(groups: list[convex_pairs.Found], places: Array) -> convex_pairs.Features:
    """The features of the points at `places`, which count through the groups. Places beyond read the last."""
    first, *others = groups
    found = first.features(jnp.minimum(places, first.manifold.gap.size - 1))
    later = places - first.manifold.gap.size
    return choose(later < 0, found, _among(others, jnp.maximum(later, 0))) if others else found


def _with_margins(model: Model, shapes: Index, manifold: Manifold, reach: Array) -> Manifold:
    margin, reach = take((model.shape_margin, reach), shapes)
    center, normal, gap, valid = manifold
    gap = gap - materials.margin(model, shapes)
    return Manifold(center + 0.5 * (margin[:, :1] - margin[:, 1:]) * normal, normal, gap, valid & (gap <= reach.sum(1)))


def collide(
    model: Model,
    frames: Frames,
    motion: Motion,
    dt: Array,
    farther: Array | float = 0.0,
    *,
    runs: Array | bool = True,
    swept: bool = False,
    is_speculative: Callable[[Index], Index] = lambda shapes: np.ones(len(shapes), bool),
    custom: Sequence[ShapePair] = (),
) -> Candidates | None:
    """The contacts that may act within `dt` of the bodies' `motion`, or `farther` [m]. None if there is no pair.

    A shape looks as far as its `shape_gap`. If `swept`, it looks as far as its own motion or an impact can take it.
    A pair of shapes for which `is_speculative` is false looks only `farther`. Nothing is found unless it `runs`.
    """
    topology, pieces = model.topology, pieces_of(model.topology)
    if not len(pieces.pairs):
        return None
    geoms = placed(model, frames)
    shapes = as_convex(model, geoms)
    fixed_model, fixed_geoms, fixed_shapes, fixed_motion, fixed_dt = lax.stop_gradient(
        (model, geoms, shapes, motion, dt)
    )
    margin = materials.widest_margin(fixed_model)[pieces.shape]
    bounds = broad_phase.bounds_of(
        fixed_shapes, margin, take(fixed_motion, shape_bodies(topology)[pieces.shape]), fixed_dt
    )
    allowance, reach = broad_phase.allowance_of(bounds, fixed_dt) + farther, fixed_model.shape_gap
    if swept:
        reach = jnp.maximum(reach, bounds.farthest_travel())
    gap = reach[pieces.shape]

    def limited(pairs: Index, ahead: Any, near: Any) -> Any:
        return choose(~is_speculative(take(pieces.shape, pairs)), near, ahead)

    groups: list[tuple[Index, Manifold, Index]] = []
    features, crowded, capacity = [], jnp.array(False), jnp.zeros_like(fixed_dt)
    for group in pairs.grouped(topology, pairs.formulas(custom)):
        chosen, ranks = group.pairs, group.ranks
        filled: Index = np.ones(len(chosen), bool)
        if budget := pair_budget(topology, group):
            widest = 2 * jnp.max(gap) if isinstance(group.method, pairs.Formula) and not swept else allowance
            widest, near = (jnp.where(runs, x, -jnp.inf) for x in (widest, farther))
            places, filled, left_out = broad_phase.nearby(
                bounds,
                group.pairs,
                pieces.cluster,
                budget,
                widest,
                functools.partial(limited, ahead=widest, near=near),
                on_plane=group.on_plane,
            )
            (chosen, ranks), crowded = take((chosen, ranks), places), crowded | (left_out > 0)
            capacity = jnp.maximum(capacity, jnp.where(left_out > 0, (budget + left_out) * _slots_per_pair(group), 0))
        size, shift, swing, most = take((bounds.size, bounds.shift, bounds.swing + margin, margin + gap), chosen)
        within = jnp.minimum(norm(shift[:, 1] - shift[:, 0]) + swing.sum(1) + allowance, most.sum(1))
        closed = take(margin, chosen).sum(1) + farther
        travel, within, most_gap = limited(
            chosen, (within, within, jnp.full_like(within, jnp.inf)), (0.0, closed, closed)
        )
        if isinstance(group.method, pairs.Formula):
            extra = (travel,) if group.method.sweeps and swept else ()
            found = jax.vmap(group.method.function)(take(geoms, chosen[:, 0]), take(geoms, chosen[:, 1]), *extra)
            chex.assert_tree_shape_prefix(found, (len(chosen), group.method.points))
        else:
            limits = SearchLimits(convex_pairs.tolerance_size(group, size), within, travel * swept)
            kept = convex_pairs.find(fixed_model, fixed_geoms, fixed_shapes, group, chosen, filled, limits)
            features.append(kept)
            (chosen, ranks, most_gap), filled = take((chosen, ranks, most_gap), kept.places), kept.filled
            found = choose(filled, kept.manifold, jax.tree.map(jnp.zeros_like, kept.manifold))
            crowded |= kept.crowded
        found = inert(jnp.asarray(filled), found) if budget else found
        count = found.gap.shape[1]
        owner = take(pieces.shape, chosen)[:, None] + np.zeros((count, 1), np.int32)
        place = MOST_POINTS * ranks[:, None] + np.arange(count, dtype=np.int32)
        is_near = runs & filled[:, None] & (found.gap <= most_gap[:, None])
        groups.append((owner, found._replace(valid=found.valid & is_near), place))

    def as_points(shapes: Index, manifold: Manifold, place: Index, **vectors: Any) -> ContactPoints:
        manifold = _with_margins(model, shapes, manifold, reach)
        return oriented(topology, shapes, manifold, place, MOST_POINTS * len(pieces.pairs), **vectors)

    def exact(places: Array, filled: Array) -> tuple[Array, Array, Array, Array | None]:
        kept = _among(features, places)
        kept = choose(filled, kept, jax.tree.map(jnp.zeros_like, kept))
        manifold, carried = convex_pairs.exact(model, geoms, shapes, kept)
        owner, unordered = take(pieces.shape, kept.pieces), np.zeros(len(kept.size), np.int32)
        new = as_points(owner, manifold, unordered, drift=None if carried is None else -carried)
        return new.center, new.normal, new.gap, new.drift

    def with_derivatives(points: ContactPoints, places: Array) -> ContactPoints:
        if not features:
            return points
        count, drift = (
            sum(x.manifold.gap.size for x in features),
            0 * points.center if topology.mesh_velocity_count else None,
        )
        is_convex_pair, old = points.valid & (places < count), (points.center, points.normal, points.gap, drift)

        def refined() -> Any:
            if len(features) == len(groups):
                return choose(is_convex_pair, exact(places, points.valid), old)
            slots, filled, rows = compacted(is_convex_pair, min(count, len(places)))
            return choose(is_convex_pair, take(inert(filled, exact(take(places, slots), filled)), rows), old)

        new = jax.checkpoint(lambda: lax.cond(tile_any(is_convex_pair), refined, lambda: old))()
        center, normal, gap, drift = choose(points.valid, new, old)
        return points._replace(center=center, normal=normal, gap=gap, drift=drift)

    def finish(points: ContactPoints, places: Array) -> ContactPoints:
        points = with_derivatives(points, places)
        if not swept:
            return points
        return turning.with_arcs(topology, frames, motion, dt, seams.without_ghosts(fixed_model, bounds, points))

    parts = []
    for is_constant, alike in itertools.groupby(groups, lambda group: isinstance(group[0], np.ndarray)):
        run = list(alike)
        parts += [as_points(*_flat(run))] if is_constant else [jax.vmap(as_points)(*group) for group in run]
    ends = np.sort(topology.shape_body[topology.shape_pairs], 1)
    horizon = broad_phase.NEAR_SPEED * fixed_dt + farther if swept else None
    return Candidates(
        parts, sides_among(topology, *ends.T), 2 * MOST_POINTS * len(pieces.pairs), crowded, capacity, finish, horizon
    )


def given(model: Model, frames: Frames, contacts: Contacts) -> Candidates:
    """Candidates from `contacts` in Newton's layout, whose points are in their bodies' frames."""
    topology = model.topology
    named = lax.stop_gradient(jnp.stack([contacts.shape0, contacts.shape1], 1)).astype(jnp.int32)
    known = jnp.all((named >= 0) & (named < topology.shape_count), 1)
    shapes = choose(known, named, 0)
    bodies = take(shape_bodies(topology), shapes)
    # Padding may hold anything.
    normal = choose(known, contacts.normal, jnp.array([0, 0, 1], contacts.normal.dtype))
    local, margin = choose(
        known, ((contacts.point0, contacts.point1), (contacts.margin0, contacts.margin1)), ((0.0, 0.0),) * 2
    )
    drift = None if contacts.surface_velocity is None else choose(known, contacts.surface_velocity, 0.0)
    first, second = (
        take(frames.body, bodies[:, side]).point(local[side]) + (1 - 2 * side) * margin[side][:, None] * normal
        for side in (0, 1)
    )
    valid = known & jnp.any(take(tree_of(topology).body_yields, bodies), 1)
    manifold = Manifold(0.5 * (first + second), normal, dot(normal, second - first), valid)
    place = counter(len(known))
    points = oriented(topology, shapes, manifold, place, len(known), slide=reject(second - first, normal), drift=drift)
    identity = place if contacts.identity is None else lax.stop_gradient(contacts.identity)
    if contacts.stiffness is not None:
        parts = [0.0 if x is None else x for x in (contacts.stiffness, contacts.damping, contacts.friction)]
        points = points._replace(material=choose(known, vector(*parts), 0.0))
    everything = np.arange(topology.body_count)
    return Candidates(
        [points._replace(identity=identity, match=lax.stop_gradient(contacts.match))],
        sides_among(topology, everything, everything),
        2 * len(known),
    )
