"""Fill the contact slots with the candidates that are closest to acting."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.broad import NEAR_SPEED
from steel_jax.collision.candidates import Candidates
from steel_jax.collision.points import Points
from steel_jax.compiler.padding import inert
from steel_jax.math.indexing import Index, choose, take
from steel_jax.math.ordering import argsort, lowest
from steel_jax.math.spatial import Motion

FAR = 1e6
DEFLECTION = 0.5
"""The part of a point's path that the solve may turn towards a contact, as when a joint meets its limit."""


class Selection(NamedTuple):
    points: Points
    """One per slot, as far as there are candidates. Empty slots are finite and not valid."""
    dropped: Array | None
    """[candidate]: those that found no slot. None if all fit."""


def select(found: Candidates, predicted: Motion, dt: Array, capacity: int) -> Selection:
    """The empty slots come first. The others keep the candidates' order, or without a horizon take Steel's."""
    candidates = found.points
    fixed, dt = lax.stop_gradient((candidates, dt))
    travel, path = (dt * x for x in lax.stop_gradient(found.speeds(predicted)))
    ahead = fixed.gap + jnp.minimum(travel, 0)
    wanted = fixed.valid
    if found.horizon is not None:
        # A blow moves what it strikes by as much as the two would have overlapped.
        wanted &= ahead < found.horizon + DEFLECTION * path + jnp.max(jnp.where(wanted, -ahead, 0), initial=0)
    places, valid, dropped = lowest(ahead, wanted, min(capacity, len(ahead)))
    if found.horizon is None:
        stir = jnp.max(jnp.where(fixed.valid, jnp.maximum(jnp.abs(travel), -fixed.gap), 0))
        near = 2 * stir + dt * NEAR_SPEED
        places = jnp.where(valid, take(places, _steel_order(*take((ahead, fixed.order), places), valid, near)), 0)

    points = found.finish(inert(valid, take(candidates, places))._replace(valid=valid), places)
    up = np.array([0, 0, 1], points.normal.dtype)
    points = points._replace(gap=choose(valid, points.gap, 1.0), normal=choose(valid, points.normal, up))
    return Selection(points, dropped if len(ahead) > capacity else None)


def _steel_order(ahead: Array, order: Index, valid: Array, near: Array) -> Array:
    """Distant contacts lead, since they almost never act and the sweep can then skip them."""
    return argsort(jnp.where(valid, jnp.where(ahead < near, order.astype(ahead.dtype), -ahead), -FAR))
