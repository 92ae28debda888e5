"""The broad phase: which pairs of pieces may touch within this step. It has no derivative.

Swept axis-aligned bounding boxes (AABBs) make a shortlist, and oriented ones (OBBs) choose from it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.convex import Convex
from steel_jax.collision.ordering import lowest
from steel_jax.compiler.busy import updated_if
from steel_jax.compiler.padding import padded
from steel_jax.compiler.tile_min import tile_any
from steel_jax.math.indexing import Index, counter, min_at, row, set_row, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import cross, dot, matvec, matvec_transposed, norm

NEAR_SPEED = 0.5
"""[m/s]: collision detection allows for a change of speed of this much during the solve."""
SHORTLIST = 3
"""How many pairs per place in the budget the AABB test passes on."""
MANY_PAIRS = 64
"""More pairs get the AABB test first. It does not follow the budget, so spare room changes no result."""
CLUSTERED_PAIRS = 1024
"""More pairs are tested cluster by cluster."""


class Bounds(NamedTuple):
    """Per piece: its oriented bounding box in the world, and how far it moves in a step. Lengths are in m."""

    center: Array
    axes: Array
    half: Array
    size: Array
    """The radius of its bounding sphere."""
    shift: Array
    """[piece, 3]: the centre's travel."""
    swing: Array
    """How much farther rotation takes any point."""
    reach: Array
    """How far the surface may be outside the box: its radius, margin and swing."""

    def farthest_travel(self) -> Array:
        """The farthest that any point of any piece moves in the step."""
        return jnp.max(norm(self.shift) + self.swing)


class Nearby(NamedTuple):
    """The pairs that pass the broad phase."""

    places: Index
    """[budget]: their indices among the pairs tested."""
    filled: Index
    """[budget]: False for padding."""
    crowded: Array | float
    """How many pairs found no place though their boxes meet."""


def bounds_of(pieces: Convex, margin: Array, motion: Motion, dt: Array) -> Bounds:
    """The `Bounds` of `pieces` with the collision `margin` [piece], at the velocity `motion` [piece]."""
    low, high = pieces.vertices.min(1), pieces.vertices.max(1)
    center = pieces.position + matvec_transposed(pieces.axes, 0.5 * (low + high))
    half = 0.5 * (high - low) + pieces.semi_axes
    # The second bound is the tighter one for a rod that spins about its length.
    swing = dt * jnp.minimum(
        norm(motion.angular) * norm(half), dot(half, norm(cross(motion.angular[:, None], pieces.axes)))
    )
    size, shift = norm(half) + pieces.radius, dt * motion.at(center)
    return Bounds(center, pieces.axes, half, size, shift, swing, pieces.radius + margin + swing)


def allowance_of(bounds: Bounds, dt: Array) -> Array:
    """[m]: how much nearer than its own motion says a pair may come, when a third body strikes one of them."""
    return bounds.farthest_travel() + dt * NEAR_SPEED


class _AlignedBoxes(NamedTuple):
    """Axis-aligned bounding boxes, with half extents and their travel in a step."""

    center: Array
    extent: Array
    shift: Array

    def clearance(self, other: "_AlignedBoxes") -> Array:
        """A lower bound on the gap throughout the step."""
        apart = jnp.abs(other.center - self.center) - self.extent - other.extent
        return jnp.max(apart - jnp.abs(other.shift - self.shift), -1)

    def around(self, cluster: np.ndarray) -> "_AlignedBoxes":
        """[cluster]: boxes at rest that hold their members throughout the step."""
        reach, none = self.extent + jnp.abs(self.shift), jnp.full((cluster.max() + 1, 3), jnp.inf, self.center.dtype)
        low, high = min_at(none, cluster, self.center - reach), -min_at(none, cluster, -self.center - reach)
        return _AlignedBoxes(0.5 * (low + high), 0.5 * (high - low), jnp.zeros_like(low))

    def between(self, pairs: Index) -> Array:
        return take(self, pairs[:, 0]).clearance(take(self, pairs[:, 1]))


def _by_clusters(boxes: _AlignedBoxes, pairs: np.ndarray, cluster: np.ndarray, room: int, allowance: Array) -> Nearby:
    """The pairs within `allowance`, by a hierarchy of two levels: a run of pairs between distant clusters is skipped.

    It is `crowded` if they do not fit in `room`.
    """
    firsts = np.flatnonzero(np.diff(cluster[pairs], axis=0, prepend=-1).any(1))
    couples, of_run = np.unique(cluster[pairs[firsts]], axis=0, return_inverse=True)
    # The factor 2 covers rounding.
    is_near = ~(boxes.around(cluster).between(couples) > 2 * allowance)
    runs = np.c_[firsts, np.append(firsts[1:], len(pairs)), of_run.ravel()].astype(np.int32)

    def test(place: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        (places, free), (first, second) = found, jnp.unstack(row(jnp.asarray(pairs), place))
        hit = row(boxes, first).clearance(row(boxes, second)) < allowance
        return set_row(places, jnp.maximum(free[0], 0), place), free - hit

    def visit(found: tuple[Array, Array], run: Array) -> tuple[tuple[Array, Array], None]:
        count = jnp.where(tile_any(row(is_near, run[2])), run[1] - run[0], 0)
        return lax.fori_loop(jnp.int32(0), count, lambda i, found: test(run[1] - 1 - i, found), found), None

    # The list fills from its end. Entry 0 is a spare.
    empty = jnp.zeros(room + 1, jnp.int32), jnp.full(1, room, jnp.int32)
    (places, free), _ = lax.scan(visit, empty, runs, reverse=True)
    return Nearby(places[1:], counter(room) >= free, free[0] < 0)


def _clearance(bounds: Bounds, pairs: Index, on_plane: bool) -> Array:
    """A tighter lower bound on the gap, by the separating axis test on the face normals of the two OBBs."""
    first, second = (take(bounds, pairs[:, side]) for side in (0, 1))
    offset, closing = second.center - first.center, second.shift - first.shift
    cosines = jnp.abs(dot(first.axes[:, :, None], second.axes[:, None]))

    def beyond(box: Bounds, width: Array, signed: bool = False) -> Array:
        along = matvec(box.axes, offset)
        return (along if signed else jnp.abs(along)) - jnp.abs(matvec(box.axes, closing)) - box.half - width

    gaps = beyond(first, matvec(cosines, second.half), on_plane)
    gap = gaps[:, 2] if on_plane else jnp.maximum(gaps, beyond(second, matvec_transposed(cosines, first.half))).max(1)
    return gap - first.reach - second.reach


def nearby(
    bounds: Bounds,
    pairs: np.ndarray,
    cluster: np.ndarray,
    budget: int,
    allowance: Array,
    own: Callable[[Index], Array],
    *,
    on_plane: bool,
) -> Nearby:
    """The nearest `budget` of `pairs` that come near enough, in their own order, after any padding.

    `own` says how near that is for some pairs. It is at most the `allowance`.
    """

    def nearest(clearance: Array, within: Array, among: Nearby, count: int) -> Nearby:
        places, filled, left_out = lowest(clearance, among.filled & (clearance < within), count)
        lost = jnp.sum(jnp.where(left_out & (clearance < 0), 1, jnp.zeros_like(clearance)))
        return Nearby(take(among.places, places), filled, among.crowded + lost)

    found = Nearby(np.arange(len(pairs), dtype=np.int32), np.ones(len(pairs), bool), 0.0)
    if not on_plane and len(pairs) > MANY_PAIRS:
        room = SHORTLIST * budget if len(pairs) > 2 * SHORTLIST * budget else len(pairs)
        extent = matvec_transposed(jnp.abs(bounds.axes), bounds.half) + bounds.reach[:, None]
        boxes, everything = _AlignedBoxes(bounds.center, extent, bounds.shift), found

        def among_all() -> Nearby:
            return nearest(boxes.between(pairs), allowance, everything, room)

        if len(pairs) > CLUSTERED_PAIRS and np.any(cluster[pairs[:, 0]] != cluster[pairs[:, 1]]):
            found = _by_clusters(boxes, pairs, cluster, room, allowance)
            places, filled, crowded = updated_if(
                jnp.asarray(found.crowded), among_all, found._replace(crowded=jnp.zeros_like(bounds.size[0]))
            )
            filled = padded(jnp.asarray(filled))
            found = Nearby(jnp.where(filled, places, 0), filled, crowded)
        else:
            found = among_all()
    listed = take(pairs, found.places)
    return nearest(_clearance(bounds, listed, on_plane), own(listed), found, budget)
