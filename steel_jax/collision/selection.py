"""Contact selection: fill the contact slots with the candidates that are closest to acting."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.broad_phase import NEAR_SPEED
from steel_jax.collision.candidates import Candidates
from steel_jax.collision.ordering import lowest, radix_argsort
from steel_jax.collision.points import ContactPoints
from steel_jax.compiler.padding import inert
from steel_jax.math.indexing import choose, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import clamp

DISTANCE_STEP, DISTANCE_STEPS = 1e-4, 1 << 14
"""[m]: distant contacts are sorted by their gap in so many steps of this."""
DEFLECTION = 0.5
"""The fraction of a point's path that the solve may turn towards a contact, as when a joint meets its limit."""


class Selection(NamedTuple):
    """The candidates that have a contact slot."""

    candidates: Candidates
    points: ContactPoints
    """One per slot, as far as there are candidates. Empty slots are finite and not valid."""
    dropped: Array | None
    """[candidate]: those that found no slot. None if all fit."""


def select(found: Candidates, predicted: Motion, dt: Array, capacity: int) -> Selection:
    """Up to `capacity` candidates, by their gap after `dt` of the `predicted` motion.

    The empty slots come first, and the others follow in the order of Steel's sweep.
    """
    candidates = found.points
    fixed, dt = lax.stop_gradient((candidates, dt))
    travel, path = (dt * x for x in lax.stop_gradient(found.speeds(predicted)))
    ahead = fixed.gap + jnp.minimum(travel, 0)
    wanted = fixed.valid
    if found.horizon is not None:
        # An impact moves what it strikes by as much as the two would have overlapped.
        wanted &= ahead < found.horizon + DEFLECTION * path + jnp.max(jnp.where(wanted, -ahead, 0), initial=0)
    count, order = min(capacity, len(ahead)), candidates.order
    if found.horizon is not None and isinstance(order, np.ndarray):
        listed = np.argsort(order).astype(np.int32)
        places, valid, dropped = lowest(*take((ahead, wanted), listed), count)
        places, dropped = take(jnp.asarray(listed), places), dropped[np.argsort(listed)]
    else:
        places, valid, dropped = lowest(ahead, wanted, count)
        key = jnp.asarray(order) + (DISTANCE_STEPS + 1)
        if found.horizon is None:
            # Distant contacts lead, since they almost never act and the sweep can then skip them.
            largest_motion = jnp.max(jnp.where(fixed.valid, jnp.maximum(jnp.abs(travel), -fixed.gap), 0))
            distance = clamp(ahead / DISTANCE_STEP, 0, DISTANCE_STEPS - 1).astype(jnp.int32)
            key = jnp.where(ahead >= 2 * largest_motion + dt * NEAR_SPEED, DISTANCE_STEPS - distance, key)
        places = take(places, radix_argsort(jnp.where(valid, take(key, places), 0), found.orders + DISTANCE_STEPS + 1))
    places = jnp.where(valid, places, 0)

    points = found.finish(inert(valid, take(candidates, places))._replace(valid=valid), places)
    up = np.array([0, 0, 1], points.normal.dtype)
    points = points._replace(gap=choose(points.valid, points.gap, 1.0), normal=choose(points.valid, points.normal, up))
    return Selection(found, points, dropped if len(ahead) > capacity else None)
