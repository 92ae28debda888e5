"""Whether a solve stands, or is taken again in a pass of its own, in which no time goes by.

It is taken again if its sweeps ran out while they still made headway, or if its active set was wrong or must grow.
If it missed a contact, the contacts are chosen again by the motion that it found.
If it was too coarse, it is taken again in substeps.
Most steps need neither, so they factor the mass matrix once and keep a short tape.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.selection import Selection
from steel_jax.compiler.busy import when_busy
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.math.spatial import Motion
from steel_jax.pipeline import substeps
from steel_jax.pipeline.clock import Clock
from steel_jax.pipeline.schedule import Solved, plan_of, speed_tolerance
from steel_jax.rows import active_set, scale, softness
from steel_jax.rows.contact_set import gap_bias
from steel_jax.rows.context import StepContext

MOST_VIOLATION = 15
"""In `speed_tolerance`: the error that a solve may leave."""
MISSED_SPEED = 2e-3
"""[m/s], at a scale of 1: a dropped contact would have acted if the step ends with it closing this much too fast."""
HEADWAY = 0.5
"""Sweeps that leave more than this fraction of their residual in their second half have stalled."""
LAGGING_SWEEPS, LAGGING_SHARE = 12, 0.25
"""The joints' rows lag if they have this share of the residual after so many sweeps."""
MOST_GUESSES = 4
"""After so many retries in a step, the active set only shrinks, and the contacts stay."""


class Verdict(NamedTuple):
    """What becomes of a solve."""

    again: Array
    parts: Array | int
    """Into how many substeps its time is cut. More than one only if it is solved `again`."""
    is_settled: Array
    """Whether its impulses are a start for the next step. Those of a solve that failed are not."""
    is_violated: Array
    """Whether it stands, though it is so far off that the result is wrong."""
    misses: Array
    """Whether a contact that had no slot would have acted."""
    active: Array
    """The next `Memory.active`."""


def most_retries(options: Options) -> int:
    """In one step."""
    if not (options.converges and options.extra_iterations):
        return 0
    return max((options.iterations + options.extra_iterations) // plan_of(options).most, 2 * MOST_GUESSES)


def judge(context: StepContext, found: Selection | None, solved: Solved, clock: Clock) -> Verdict:
    """The verdict on the solve of the pass at `clock`."""
    options, active, moves, no = context.options, context.state.memory.active, clock.is_impact == 0, jnp.array(False)
    misses = no if found is None else _misses_contact(context, found, solved.motion, moves)
    if solved.convergence is None:
        return Verdict(no, 1, ~no, no, misses, active)
    _, _, halfway, last, _, shares = solved.convergence
    has_sweeps = (clock.retries + 2) * plan_of(options).most <= options.iterations + options.extra_iterations
    again = (jnp.sum(shares) > 1) & (last < HEADWAY * halfway) & has_sweeps | (misses & (clock.retries < MOST_GUESSES))
    is_violated = last > MOST_VIOLATION**2
    if context.active:
        active, changes, error = _next_active_set(context, solved, clock)
        again, is_violated = again | changes, is_violated | (error > MOST_VIOLATION)
    again &= moves & (clock.retries < most_retries(options))
    parts = substeps.needed(context, found, solved)
    if not isinstance(parts, int):
        parts = jnp.where(moves, jnp.minimum(parts, substeps.MOST_SUBSTEPS * clock.span), 1)
        again |= parts > 1
    return Verdict(again, parts, (last <= 1) & (parts == 1), is_violated & ~again, misses, active)


def _next_active_set(context: StepContext, solved: Solved, clock: Clock) -> tuple[Array, Array, Array]:
    """`Memory.active`, whether this solve must be taken again with it, and the old one's error in `speed_tolerance`."""
    (sweeps, *_, tolerance, shares), old = present(solved.convergence), context.state.memory.active
    inside, error = active_set.review(context, solved.rows, solved.impulses, solved.moving)
    error, whole = error / speed_tolerance(context), jnp.sum(shares)
    is_wrong = error * error > tolerance * jnp.maximum(whole, 1)
    joints = sum(share for family, share in zip(solved.rows, shares) if family in active_set.KINDS)
    lags = (sweeps >= LAGGING_SWEEPS) & (joints > LAGGING_SHARE * whole) & ~is_wrong & (clock.retries < MOST_GUESSES)
    new = active_set.updated(old, inside, lags, lags & (whole > 1))
    return new, is_wrong | ((whole > 1) & jnp.any((jnp.abs(new) == 1) & (new != old))), error


def _misses_contact(context: StepContext, chosen: Selection, solved: Motion, moves: Array) -> Array:
    found, _, dropped = chosen
    if dropped is None:
        return jnp.array(False)

    def would_act() -> Array:
        size = scale.of_contacts(context.model, found.points.bodies)
        gap = softness.eased(context, found.points.gap, size)
        return jnp.any(dropped & (found.speeds(solved)[0] + gap_bias(context, gap) < -MISSED_SPEED * size))

    return when_busy(jnp.any(dropped) & moves, would_act)
