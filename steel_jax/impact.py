"""Bounces at their time within a step.

Steel bounces a contact at the start of the step in which it would land, so results jump with the starting
state and their slopes are wrong. Here a step that holds a bounce is taken in passes: move up to the impact,
solve the impact alone with the pose and velocity of that moment, then move on for the time that is left.
Each moving pass solves a whole step and takes a part of it, which keeps the result continuous.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.dynamics.kinematics import body_motion
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import dot, positive, ratio
from steel_jax.rows.contacts import END_GAP_SLOP, ContactSet, restitution
from steel_jax.rows.setting import Setting

MOST_PASSES = 9
"""Four bounces in a step. Any further ones follow Steel's rule."""
SIMULTANEOUS = 0.02
"""Contacts that land within this part of a step are one impact."""


class Clock(NamedTuple):
    """Where a world is within its step. Floats, like all that a kernel carries."""

    left: Array
    """The part of the step still to go."""
    striking: Array
    """1 if the next pass is an impact."""
    passes: Array

    @classmethod
    def start(cls, like: Array) -> "Clock":
        return cls(jnp.ones_like(like), jnp.zeros_like(like), jnp.zeros_like(like))

    def unfinished(self) -> Array:
        return self.left > 0

    def after(self, part: Array) -> "Clock":
        left = self.left - part
        return Clock(left, ((self.striking == 0) & (left > 0)).astype(left.dtype), self.passes + 1)


def withhold(setting: Setting, contacts: ContactSet, clock: Clock) -> tuple[ContactSet, Array]:
    """The contacts that act in this pass, and the mask of the bounces that wait for their time."""
    points, striking = contacts.points, clock.striking > 0
    incoming = dot(
        points.normal, contacts.sides.relative(body_motion(setting.model, setting.frames, setting.qd), points)
    )
    elasticity = restitution(setting.model, points)
    bounces = points.valid & (elasticity > 0) & (incoming < -setting.options.restitution_velocity_threshold)
    waiting = bounces & ~striking & (clock.passes < MOST_PASSES - 2)

    fastest = lax.stop_gradient(jnp.max(jnp.where(bounces, -incoming, 0)))
    touching = points.gap <= SIMULTANEOUS * setting.dt * fastest + END_GAP_SLOP
    return contacts._replace(
        acts=contacts.acts & jnp.where(striking, touching, ~waiting),
        rebound=jnp.where(striking, jnp.where(bounces, -elasticity * incoming, 0), contacts.rebound),
        start=jnp.where(striking | waiting[:, None], 0, contacts.start),
    ), waiting


def part_before_impact(setting: Setting, contacts: ContactSet, waiting: Array, moving: Motion, clock: Clock) -> Array:
    """The part of a step that this pass may take."""
    points = contacts.points
    travel = -setting.dt * dot(points.normal, contacts.sides.relative(moving, points))
    lands = waiting & (positive(points.gap) < clock.left * travel)
    earliest = jnp.min(jnp.where(lands, ratio(positive(points.gap), travel), jnp.inf))
    return jnp.where(clock.striking > 0, 0, jnp.where(jnp.any(lands), earliest, clock.left))
