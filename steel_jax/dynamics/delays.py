"""Actuator delays: a control takes effect `Model.actuator_delay` after it was given."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.state import State
from steel_jax.math.vectors import clamp, safe_divide

ROUNDING = 1e-3
"""Times that differ by less than this fraction of a step are the same."""


def _period(model: Model) -> Array:
    """[s]: samples are at least this far apart, so that they cover the longest delay at any `dt`."""
    return lax.stop_gradient(jnp.max(present(model.actuator_delay))) / (model.topology.sample_count - 1)


def _ages(model: Model, state: State, dt: Array) -> Array:
    """[sample] in s. A new state's are those of zeros that were given before it."""
    ages = present(state.history_age)
    return jnp.where(ages[0] > 0, ages, jnp.maximum(dt, _period(model)) * (1 + jnp.arange(len(ages), dtype=ages.dtype)))


def delayed(model: Model, state: State, ctrl: Array, dt: Array) -> Array:
    """[actuator]: the controls that act in the step from `state`, in which `ctrl` is given."""
    if not model.topology.sample_count:
        return ctrl
    delay, ages, values = present(model.actuator_delay), _ages(model, state, dt)[:, None], present(state.history)
    # How far the delay has gone from each sample to the one before it.
    beyond, span = delay - ages[:-1], ages[1:] - ages[:-1]
    linear = jnp.where(beyond >= span, 1, clamp(safe_divide(beyond, span), 0, 1))
    part = jnp.where(model.topology.delay_is_linear != 0, linear, beyond > ROUNDING * dt)
    return jnp.where(delay > 0, values[0] + jnp.sum(part * (values[1:] - values[:-1]), 0), ctrl)


def recorded(model: Model, state: State, ctrl: Array, dt: Array) -> dict[str, Array]:
    """The `history` and `history_age` of the state after that step."""
    if not model.topology.sample_count:
        return {}
    ages, values = _ages(model, state, dt), present(state.history)
    is_due = ages[0] > _period(model) - ROUNDING * dt
    ages = jnp.where(is_due, jnp.pad(ages[:-1], (1, 0)), ages) + dt
    return {"history": jnp.where(is_due, jnp.concatenate([ctrl[None], values[:-1]]), values), "history_age": ages}
