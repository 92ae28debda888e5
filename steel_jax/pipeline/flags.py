"""The tests for trouble that a step makes, which set the flags of `Status`."""

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.collision import extent
from steel_jax.collision.selection import Selection
from steel_jax.compiler.busy import when_busy
from steel_jax.data.model import Model
from steel_jax.data.state import Contacts, Memory, State, Status
from steel_jax.math.indexing import take
from steel_jax.math.spatial import Motion
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Moved
from steel_jax.rows.contact_set import ContactSet, gap_bias
from steel_jax.rows.context import StepContext

MISSED_SPEED = 2e-3
"""[m/s]: a dropped contact would have acted if the step ends with it closing this much too fast."""
MOST_VIOLATION, MOST_DRIFT = 3, 10
"""In `Options.contact_tolerance`: the error that a solve may leave, and that may build up over steps."""
BLOWN_UP = 1e15
"""A larger number counts as infinite: its square would overflow in the user's code."""

BURIED_DEPTH = 5e-3
"""[m]: a thinner overlap is pushed out gently, however small the shape."""
BURIED_FRACTION = 0.5
"""A buried shape also penetrates by this fraction of its inner radius."""


@jax.named_scope("flags")
def raised_flags(
    context: StepContext, given: Contacts | None, found: Selection | None, solved: Solved, moved: Moved, memory: Memory
) -> Status:
    """The flags of this step, as booleans. `memory` is what it leaves."""
    return Status(
        overflow=jnp.array(False) if found is None else _missed_contact(context, found, solved.motion),
        nonfinite=_is_nonfinite(moved.q, moved.qd, moved.act),
        buried=_is_buried(context.model, context.state, context.contacts),
        invalid=_is_invalid(context.model, context.dt, given),
        unheld=_is_unheld(context, memory, solved.violation, moved.excess_momentum),
    )


def _missed_contact(context: StepContext, chosen: Selection, solved: Motion) -> Array:
    found, _, dropped = chosen
    if dropped is None:
        return jnp.asarray(found.crowded)

    def would_act() -> Array:
        return jnp.any(dropped & (found.speeds(solved)[0] + gap_bias(context, found.points.gap) < -MISSED_SPEED))

    return found.crowded | when_busy(jnp.any(dropped), would_act)


def _is_nonfinite(*values: Array | None) -> Array:
    return ~jnp.all(jnp.abs(jnp.concatenate(jax.tree.leaves(values))) < BLOWN_UP)


def _is_buried(model: Model, state: State, contacts: ContactSet | None) -> Array:
    """Whether a state that has not stepped yet has a shape deep inside another."""
    if contacts is None:
        return jnp.array(False)
    points = contacts.points
    depth = jnp.maximum(BURIED_FRACTION * jnp.min(take(extent.inner_radius(model), points.shapes), 1), BURIED_DEPTH)
    return (state.memory.dt == 0) & jnp.any(points.valid & (points.gap < -depth))


def _is_unheld(context: StepContext, now: Memory, violation: Array, excess_momentum: Array) -> Array:
    """Whether the solve leaves a `violation`, or a step went wrong in a way that its solve did not see."""
    options, before = context.options, context.state.memory
    if not options.uses("contact_tolerance"):
        return jnp.array(False)
    errors = [(before.opening, now.opening)]
    if now.gap.size and not (options.contact_compliance or options.uses("contact_regularization")):
        errors.append((-jnp.min(before.gap), -jnp.min(now.gap)))
    # An initial error is being corrected, so only one that grows counts.
    grown = jnp.stack([new > jnp.maximum(old, MOST_DRIFT * options.contact_tolerance) for old, new in errors])
    is_violated = (violation > MOST_VIOLATION * options.contact_tolerance) | (jnp.any(grown) & (before.dt > 0))
    return is_violated | excess_momentum


def _is_invalid(model: Model, dt: Array, given: Contacts | None) -> Array:
    disabled = (model.topology.joint_closes_loop == 0) & (model.joint_enabled <= 0)
    unknown = given is not None and jnp.any(jnp.maximum(given.shape0, given.shape1) >= model.topology.shape_count)
    return ~(dt > 0) | jnp.any(model.body_mass < 0) | jnp.any(disabled) | unknown
