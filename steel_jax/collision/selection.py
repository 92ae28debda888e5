"""Fill the contact slots with the candidates that are closest to acting."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.broad import NEAR_SPEED
from steel_jax.collision.candidates import Candidates
from steel_jax.collision.points import Points
from steel_jax.compiler.padding import inert, padded
from steel_jax.math.indexing import choose, counter, take
from steel_jax.math.ordering import argsort, lowest
from steel_jax.math.spatial import Motion

FAR = 1e6


class Selection(NamedTuple):
    points: Points
    """One per slot, as far as there are candidates. Empty slots are finite and not valid."""
    dropped: Array | None
    """[candidate]: those that found no slot. None if all fit."""


def select(found: Candidates, predicted: Motion, dt: Array, capacity: int) -> Selection:
    """The slots run from empty through distant contacts to near ones, which keep their sweep order.

    A distant contact almost never acts, so the sweep can skip the leading slots, and the near ones meet
    each other in the same order whatever else is in range.
    """
    candidates = found.points
    fixed, travel, dt = lax.stop_gradient((candidates, dt * found.parting(predicted), dt))
    ahead = jnp.where(fixed.valid, fixed.gap + jnp.minimum(travel, 0), FAR)
    stir = jnp.max(jnp.where(fixed.valid, jnp.maximum(jnp.abs(travel), -fixed.gap), 0))

    places, filled, dropped = counter(len(ahead)), fixed.valid, None
    if len(ahead) > capacity:
        places, filled, dropped = lowest(ahead, fixed.valid, capacity)
    ahead, order = take((ahead, candidates.order), places)
    ahead = jnp.where(filled, ahead, FAR)
    near = filled & (ahead < 2 * stir + dt * NEAR_SPEED)
    places, valid = take((places, filled), argsort(jnp.where(near, order.astype(ahead.dtype), -ahead)))
    valid = padded(valid)
    places = jnp.where(valid, places, 0)

    points = found.finish(inert(valid, take(candidates, places))._replace(valid=valid), places)
    up = np.array([0, 0, 1], points.normal.dtype)
    return Selection(
        points._replace(gap=choose(valid, points.gap, 1.0), normal=choose(valid, points.normal, up)), dropped
    )
