"""The broad phase: which pairs of pieces may touch within this step, by their boxes. It has no derivative."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.convex import Convex
from steel_jax.math.indexing import Index, take
from steel_jax.math.ordering import lowest
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import apply, apply_transpose, cross, dot, norm

NEAR_SPEED = 0.5
"""[m/s]: the least change of speed for which a contact counts as near."""
SHORTLIST = 3
"""How many pairs per place in the budget the cheaper test passes on."""
MANY_PAIRS = 64
"""More get that test first. The number does not follow the budget, so that spare room changes no result."""


class Bounds(NamedTuple):
    """Per piece: the box about it in its own axes, and how far it goes in a step."""

    center: Array
    axes: Array
    half: Array
    size: Array
    """The radius of a ball about it."""
    shift: Array
    """[piece, 3]: the centre's travel."""
    swing: Array
    """How much farther turning takes any point."""
    reach: Array
    """How far the surface may be outside the box: its radius, margin and swing."""

    def farthest_travel(self) -> Array:
        return jnp.max(norm(self.shift) + self.swing)


class Nearby(NamedTuple):
    places: Index
    filled: Index
    crowded: Array | bool
    """Whether a pair found no place though its boxes meet."""


def bounds_of(pieces: Convex, margin: Array, motion: Motion, dt: Array) -> Bounds:
    low, high = pieces.vertices.min(1), pieces.vertices.max(1)
    center = pieces.position + apply_transpose(pieces.axes, 0.5 * (low + high))
    half = 0.5 * (high - low) + pieces.semi_axes
    # The second bound is the closer one for a rod that spins about its length.
    swing = dt * jnp.minimum(
        norm(motion.angular) * norm(half), dot(half, norm(cross(motion.angular[:, None], pieces.axes)))
    )
    size, shift = norm(half) + pieces.radius, dt * motion.at(center)
    return Bounds(center, pieces.axes, half, size, shift, swing, pieces.radius + margin + swing)


def slack_of(bounds: Bounds, dt: Array) -> Array:
    """How much nearer than its own motion says a pair may come, when a third body strikes one of them."""
    return bounds.farthest_travel() + dt * NEAR_SPEED


def _aligned_clearance(bounds: Bounds, pairs: np.ndarray) -> Array:
    """[pair]: a lower bound on the gap throughout the step, from the world's axes."""
    extent = apply_transpose(jnp.abs(bounds.axes), bounds.half) + bounds.reach[:, None]
    (center, extent, shift), (other, other_extent, other_shift) = (
        take((bounds.center, extent, bounds.shift), pairs[:, side]) for side in (0, 1)
    )
    return jnp.max(jnp.abs(other - center) - extent - other_extent - jnp.abs(other_shift - shift), 1)


def _clearance(bounds: Bounds, pairs: Index, on_plane: bool) -> Array:
    """A closer bound, from the axes of the two boxes."""
    first, second = (take(bounds, pairs[:, side]) for side in (0, 1))
    offset, closing = second.center - first.center, second.shift - first.shift
    cosines = jnp.abs(dot(first.axes[:, :, None], second.axes[:, None]))

    def beyond(box: Bounds, width: Array, signed: bool = False) -> Array:
        along = apply(box.axes, offset)
        return (along if signed else jnp.abs(along)) - jnp.abs(apply(box.axes, closing)) - box.half - width

    gaps = beyond(first, apply(cosines, second.half), on_plane)
    gap = gaps[:, 2] if on_plane else jnp.maximum(gaps, beyond(second, apply_transpose(cosines, first.half))).max(1)
    return gap - first.reach - second.reach


def nearby(bounds: Bounds, pairs: np.ndarray, budget: int, slack: Array, *, on_plane: bool) -> Nearby:
    """The nearest `budget` of `pairs` that come within `slack`, in their own order, after any padding."""

    def nearest(clearance: Array, among: Nearby, count: int) -> Nearby:
        places, filled, left_out = lowest(clearance, among.filled & (clearance < slack), count)
        return Nearby(take(among.places, places), filled, among.crowded | jnp.any(left_out & (clearance < 0)))

    found = Nearby(np.arange(len(pairs), dtype=np.int32), np.ones(len(pairs), bool), False)
    if not on_plane and len(pairs) > MANY_PAIRS:
        room = SHORTLIST * budget if len(pairs) > 2 * SHORTLIST * budget else len(pairs)
        found = nearest(_aligned_clearance(bounds, pairs), found, room)
    return nearest(_clearance(bounds, take(pairs, found.places), on_plane), found, budget)
