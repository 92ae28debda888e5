"""A gradient for contacts that do not touch yet (after "contacts from distance", arXiv 2506.14186)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision import candidates, selection
from steel_jax.collision.pairs import formulas, grouped
from steel_jax.data.extensions import ShapePair
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.mass_factor import velocity_change
from steel_jax.math.vectors import positive, safe_divide
from steel_jax.rows.contact_set import ContactSet, prepare
from steel_jax.rows.context import StepContext
from steel_jax.rows.patches import pair_key


@jax.custom_jvp
def _with_slope_of(value: Array, extra: Array) -> Array:
    return value


@_with_slope_of.defjvp
def _slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return primals[0], tangents[0] + tangents[1]


def _within_reach(context: StepContext, solved: ContactSet) -> ContactSet:
    """The contacts out to the smoothing distance. A search of their own leaves the solved ones as they are."""
    model, topology = context.model, context.model.topology
    custom = context.options.extensions_of(ShapePair)
    groups = grouped(topology, formulas(custom))
    narrowed = context.options.swept_contacts or any(candidates.pair_budget(topology, x) for x in groups)
    if solved.points.identity is not None or not narrowed:
        return solved
    motion = body_motion(model, context.frames, context.predicted)
    distance = lax.stop_gradient(context.options.contact_smoothing)
    found = candidates.collide(model, context.frames, motion, context.dt, distance, custom=custom)
    assert found is not None
    return prepare(
        context, selection.select(found, motion, context.dt, topology.contact_capacity), model.state().memory
    )


def smoothed(context: StepContext, solved: ContactSet, impulse: Array, velocity: Array) -> Array:
    """`velocity` [dof] itself, differentiated as if each open contact were partly closed.

    A contact's weight falls from 1 at touching to 0 at the distance `contact_smoothing`. It acts after the sweeps,
    where static friction cannot cancel it.
    """
    contacts = _within_reach(context, solved)
    model, options, points = context.model, context.options, contacts.points
    speed = contacts.sides.normal_speed(body_motion(model, context.frames, velocity), points)
    # Bodies that already press on each other have no contact left to find.
    pressing = jnp.where(impulse[:, 0] > 0, pair_key(model, solved.points.shapes), -1)
    is_open = contacts.acts & (points.gap > 0) & jnp.all(pair_key(model, points.shapes)[:, None] != pressing, 1)
    distance = jnp.asarray(options.contact_smoothing)
    weight = jnp.where(is_open, positive(safe_divide(distance - points.gap, distance)), 0)
    # The contacts all act at once, so together they may do no more than one whole contact.
    gain = safe_divide(weight, jnp.maximum(weight.sum(), 1) * contacts.jacobian.product(contacts.jacobian)[:, 0, 0])
    push = -lax.stop_gradient(gain) * (speed + options.baumgarte * points.gap / context.dt)
    change = contacts.pushed(context.mass_factor.zero(), contacts.widened((push - lax.stop_gradient(push))[:, None]))
    return _with_slope_of(velocity, velocity_change(model, context.mass_factor, change))
