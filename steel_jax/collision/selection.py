"""Fill the contact slots with the candidates that are closest to acting."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.candidates import Points, Sides
from steel_jax.math.indexing import argmin, argsort, choose, counter, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import dot

FAR = 1e6
NEAR_SPEED = 0.5
"""[m/s]: the least change of speed for which a contact counts as near."""


class Selection(NamedTuple):
    points: Points
    """One per slot, as far as there are candidates. Empty slots are finite and not valid."""
    dropped: Array | None
    """[candidate]: those that found no slot. None if all fit."""


def _smallest(score: Array, count: int) -> tuple[Array, Array]:
    """The places of the `count` lowest scores, and the mask of the others."""

    def next_one(left: Array, _: None) -> tuple[Array, Array]:
        place = argmin(left)
        return jnp.where(counter(len(left)) == place, jnp.inf, left), place

    left, places = lax.scan(next_one, score, length=count)
    return places, left < jnp.inf


def select(candidates: Points, sides: Sides, predicted: Motion, dt: Array, capacity: int) -> Selection:
    """The slots run from empty through distant contacts to near ones, which keep their sweep order.

    A distant contact almost never acts, so the sweep can skip the leading slots, and the near ones meet
    each other in the same order whatever else is in range.
    """
    fixed, predicted, dt = lax.stop_gradient((candidates, predicted, dt))
    fixed = fixed._replace(bodies=candidates.bodies)
    travel = dt * dot(fixed.normal, sides.relative(predicted, fixed))
    ahead = jnp.where(fixed.valid, fixed.gap + jnp.minimum(travel, 0), FAR)
    stir = jnp.max(jnp.where(fixed.valid, jnp.maximum(jnp.abs(travel), -fixed.gap), 0))

    places, dropped = counter(len(ahead)), None
    if len(ahead) > capacity:
        places, left = _smallest(ahead, capacity)
        dropped = left & fixed.valid
    ahead, order = take((ahead, candidates.order), places)
    near = ahead < 2 * stir + dt * NEAR_SPEED
    places = take(places, argsort(jnp.where(near, order.astype(ahead.dtype), -ahead)))

    points = take(candidates, places)
    up = np.array([0, 0, 1], points.normal.dtype)
    return Selection(
        points._replace(gap=choose(points.valid, points.gap, 1.0), normal=choose(points.valid, points.normal, up)),
        dropped,
    )
