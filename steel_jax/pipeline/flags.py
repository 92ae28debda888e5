"""The tests for trouble that a step makes, which set the flags of `Status`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.selection import Selection
from steel_jax.compiler.busy import when_busy
from steel_jax.data.model import Model
from steel_jax.data.state import Contacts, Memory, Status
from steel_jax.pipeline.retries import Verdict
from steel_jax.pipeline.stages import Moved
from steel_jax.rows.context import StepContext

MOST_DRIFT = 10
"""In `Options.contact_tolerance`: the error that may build up over steps."""
BLOWN_UP = 1e15
"""A larger number counts as infinite: its square would overflow in the user's code."""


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
    # A solve that fails on the start's own overlap has another cause and mend than any other.
    is_buried = verdict.is_violated & (memory.start_error > context.options.contact_tolerance)
    return Status(
        overflow=(crowded | verdict.misses) & ~verdict.again,
        nonfinite=_is_nonfinite(moved.q, moved.qd, moved.act),
        buried=is_buried & ~is_impact,
        invalid=_is_invalid(context.model, context.dt, given),
        unheld=_is_unheld(context, memory, verdict, moved) & ~is_impact & ~is_buried,
    )


def _is_nonfinite(*values: Array | None) -> Array:
    return ~jnp.all(jnp.abs(jnp.concatenate(jax.tree.leaves(values))) < BLOWN_UP)


def capacity_wanted(context: StepContext, found: Selection | None, overflows: Array) -> Array:
    """`Memory.capacity` after a pass that `overflows` or not. It has a slot for every contact that was looked for."""
    before = context.state.memory.capacity
    if found is None:
        return before

    def wanted() -> Array:
        dropped = 0 if found.dropped is None else jnp.sum(found.dropped, dtype=before.dtype)
        return jnp.maximum(context.model.topology.contact_capacity + dropped, jnp.ceil(found.candidates.capacity))

    return lax.stop_gradient(jnp.maximum(before, when_busy(overflows, wanted)))


def _is_unheld(context: StepContext, now: Memory, verdict: Verdict, moved: Moved) -> Array:
    """Whether the solve failed, or a step went wrong in a way that its solve did not see."""
    options, before = context.options, context.state.memory
    if not options.converges:
        return jnp.array(False)
    # An initial error is being corrected, so only one that grows counts.
    grown = now.error > jnp.maximum(before.error, before.start_error + MOST_DRIFT * options.contact_tolerance)
    return verdict.is_violated | grown | moved.excess_momentum


def _is_invalid(model: Model, dt: Array, given: Contacts | None) -> Array:
    disabled = (model.topology.joint_closes_loop == 0) & (model.joint_enabled <= 0)
    unknown = given is not None and jnp.any(jnp.maximum(given.shape0, given.shape1) >= model.topology.shape_count)
    return ~(dt > 0) | jnp.any(model.body_mass < 0) | jnp.any(disabled) | unknown
