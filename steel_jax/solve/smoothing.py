"""A gradient for contacts that do not touch yet (after "contacts from distance", arXiv 2506.14186)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.response import velocity_change
from steel_jax.math.vectors import dot, ratio, vector
from steel_jax.rows.contacts import ContactSet
from steel_jax.rows.setting import Setting


@jax.custom_jvp
def _with_slope_of(value: Array, extra: Array) -> Array:
    return value


@_with_slope_of.defjvp
def _slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return primals[0], tangents[0] + tangents[1]


def smoothed(setting: Setting, contacts: ContactSet, impulse: Array, velocity: Array) -> Array:
    """`velocity` itself, differentiated as if each open contact were in part closed.

    The part falls from 1 at touching to 0 at the distance `contact_smoothing`. It acts after the sweep,
    where static friction cannot cancel it.
    """
    model, options, points = setting.model, setting.options, contacts.points
    speed = dot(points.normal, contacts.sides.relative(body_motion(model, setting.frames, velocity), points))
    # A separated corner of a face that rests on others is no contact to be found.
    is_open = contacts.acts & (points.gap > 0) & (contacts.pooled(impulse[:, 0]) <= 0)
    part = jnp.where(is_open, jnp.maximum(1 - points.gap / options.contact_smoothing, 0), 0)
    # The contacts all act at once, so together they may do no more than one whole contact.
    gain = ratio(part, jnp.maximum(part.sum(), 1) * contacts.jacobian.product(contacts.jacobian)[:, 0, 0])
    push = -lax.stop_gradient(gain * setting.kick / setting.dt) * (speed + options.baumgarte * points.gap / setting.dt)
    change = contacts.pushed(setting.response.zero(), vector(push - lax.stop_gradient(push), 0.0, 0.0))
    return _with_slope_of(velocity, velocity_change(model, setting.response, change))
