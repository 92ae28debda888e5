"""The tests for trouble that a step makes, which set the flags of `Status`."""

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.collision import extent
from steel_jax.collision.selection import Selection
from steel_jax.data.model import Model
from steel_jax.data.state import Contacts, Memory, State, Status
from steel_jax.math.indexing import take
from steel_jax.pipeline.retries import Verdict
from steel_jax.pipeline.stages import Moved
from steel_jax.rows.contact_set import ContactSet
from steel_jax.rows.context import StepContext

MOST_DRIFT = 10
"""In `Options.contact_tolerance`: the error that may build up over steps."""
BLOWN_UP = 1e15
"""A larger number counts as infinite: its square would overflow in the user's code."""

BURIED_DEPTH = 5e-3
"""[m], at a scale of 1: a thinner overlap is pushed out gently, however small the shape."""
BURIED_FRACTION = 0.5
"""A buried shape also penetrates by this fraction of its inner radius."""


@jax.named_scope("flags")
def raised_flags(
    context: StepContext,
    given: Contacts | None,
    found: Selection | None,
    verdict: Verdict,
    moved: Moved,
    memory: Memory,
    is_impact: Array,
) -> Status:
    """The flags of this pass, as booleans. `memory` is what it leaves."""
    crowded = False if found is None else found.candidates.crowded
    return Status(
        overflow=(crowded | verdict.misses) & ~verdict.again,
        nonfinite=_is_nonfinite(moved.q, moved.qd, moved.act),
        buried=_is_buried(context.model, context.state, context.contacts),
        invalid=_is_invalid(context.model, context.dt, given),
        unheld=_is_unheld(context, memory, verdict, moved) & ~is_impact,
    )


def _is_nonfinite(*values: Array | None) -> Array:
    return ~jnp.all(jnp.abs(jnp.concatenate(jax.tree.leaves(values))) < BLOWN_UP)


def _is_buried(model: Model, state: State, contacts: ContactSet | None) -> Array:
    """Whether a state that has not stepped yet has a shape deep inside another."""
    if contacts is None:
        return jnp.array(False)
    points = contacts.points
    thickness = jnp.min(take(extent.inner_radius(model), points.shapes), 1)
    depth = jnp.maximum(BURIED_FRACTION * thickness, BURIED_DEPTH * contacts.scale)
    return (state.memory.dt == 0) & jnp.any(points.valid & (points.gap < -depth))


def _is_unheld(context: StepContext, now: Memory, verdict: Verdict, moved: Moved) -> Array:
    """Whether the solve failed, or a step went wrong in a way that its solve did not see."""
    options, before = context.options, context.state.memory
    if not options.converges:
        return jnp.array(False)
    # An initial error is being corrected, so only one that grows counts.
    grown = now.error > jnp.maximum(before.error, MOST_DRIFT * options.contact_tolerance)
    return verdict.is_violated | (grown & (before.dt > 0)) | moved.excess_momentum


def _is_invalid(model: Model, dt: Array, given: Contacts | None) -> Array:
    disabled = (model.topology.joint_closes_loop == 0) & (model.joint_enabled <= 0)
    unknown = given is not None and jnp.any(jnp.maximum(given.shape0, given.shape1) >= model.topology.shape_count)
    return ~(dt > 0) | jnp.any(model.body_mass < 0) | jnp.any(disabled) | unknown
