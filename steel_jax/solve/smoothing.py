"""A gradient for contacts that do not touch yet (after "contacts from distance", arXiv 2506.14186)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision import candidates, selection
from steel_jax.collision.pairs import grouped
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.response import velocity_change
from steel_jax.math.vectors import dot, positive, ratio
from steel_jax.rows.contacts import ContactSet, prepare
from steel_jax.rows.patches import pair_key
from steel_jax.rows.setting import Setting


@jax.custom_jvp
def _with_slope_of(value: Array, extra: Array) -> Array:
    return value


@_with_slope_of.defjvp
def _slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return primals[0], tangents[0] + tangents[1]


def _within_reach(setting: Setting, solved: ContactSet) -> ContactSet:
    """The contacts out to the smoothing distance. A search of their own leaves the solved ones as they are."""
    model, topology = setting.model, setting.model.topology
    narrowed = setting.options.swept_contacts or any(candidates.pair_budget(topology, x) for x in grouped(topology))
    if solved.points.identity is not None or not narrowed:
        return solved
    motion = body_motion(model, setting.frames, setting.predicted)
    distance = lax.stop_gradient(setting.options.contact_smoothing)
    found = candidates.collide(model, setting.frames, motion, setting.dt, distance)
    assert found is not None
    points, _ = selection.select(found, motion, setting.dt, topology.contact_capacity)
    return prepare(setting, points, found.sides, motion, model.state().memory)


def smoothed(setting: Setting, solved: ContactSet, impulse: Array, velocity: Array) -> Array:
    """`velocity` itself, differentiated as if each open contact were in part closed.

    The part falls from 1 at touching to 0 at the distance `contact_smoothing`. It acts after the sweep,
    where static friction cannot cancel it.
    """
    contacts = _within_reach(setting, solved)
    model, options, points = setting.model, setting.options, contacts.points
    speed = dot(points.normal, contacts.sides.relative(body_motion(model, setting.frames, velocity), points))
    # Bodies that already press on each other have no contact left to find.
    pressing = jnp.where(impulse[:, 0] > 0, pair_key(model, solved.points.shapes), -1)
    is_open = contacts.acts & (points.gap > 0) & jnp.all(pair_key(model, points.shapes)[:, None] != pressing, 1)
    distance = jnp.asarray(options.contact_smoothing)
    part = jnp.where(is_open, positive(ratio(distance - points.gap, distance)), 0)
    # The contacts all act at once, so together they may do no more than one whole contact.
    gain = ratio(part, jnp.maximum(part.sum(), 1) * contacts.jacobian.product(contacts.jacobian)[:, 0, 0])
    push = -lax.stop_gradient(gain * setting.kick / setting.dt) * (speed + options.baumgarte * points.gap / setting.dt)
    change = contacts.pushed(setting.response.zero(), contacts.widened((push - lax.stop_gradient(push))[:, None]))
    return _with_slope_of(velocity, velocity_change(model, setting.response, change))
