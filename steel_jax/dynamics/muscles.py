"""Hill-type muscles with MuJoCo's curves: a force of length, speed and activation. See "Muscles" in its manual."""

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.math.vectors import clamp, positive, safe_divide


def _scaled(numbers: Array, ends: Array, length: Array) -> tuple[Array, Array]:
    """The muscle's length over its optimal one, and how much that grows per unit of `length`."""
    slope = safe_divide(numbers[:, 1] - numbers[:, 0], ends[:, 1] - ends[:, 0])
    return numbers[:, 0] + slope * (length - ends[:, 0]), slope


def _active(numbers: Array, ends: Array, length: Array, speed: Array) -> Array:
    *_, peak, _, shortest, longest, fastest, _, most = jnp.unstack(numbers, axis=1)
    length, slope = _scaled(numbers, ends, length)
    away = jnp.minimum(safe_divide(length - 1, jnp.where(length < 1, shortest, longest) - 1), 1)
    by_length = jnp.where(away < 0.5, 1 - 2 * away**2, 2 * (1 - away) ** 2)
    speed = safe_divide(slope * speed, fastest)
    by_speed = jnp.where(
        speed < 0, positive(1 + speed) ** 2, most - safe_divide(positive(most - 1 - speed) ** 2, most - 1)
    )
    return peak * by_length * by_speed


def _passive(numbers: Array, ends: Array, length: Array) -> Array:
    *_, peak, _, _, longest, _, at_longest, _ = jnp.unstack(numbers, axis=1)
    stretch = safe_divide(2 * positive(_scaled(numbers, ends, length)[0] - 1), longest - 1)
    return peak * at_longest * jnp.where(stretch < 1, 0.5 * stretch**2, stretch - 0.5)


def force(model: Model, length: Array, speed: Array, activation: Array) -> tuple[Array, Array]:
    """[muscle]: the force, which is negative since it pulls, and by how much it falls per unit of `speed`."""
    gain, bias, ends = map(present, (model.muscle_gain, model.muscle_bias, model.muscle_length_range))
    pull, slope = jax.jvp(lambda x: activation * _active(gain, ends, length, x), (speed,), (jnp.ones_like(speed),))
    return -pull - _passive(bias, ends, length), slope


def time_constant(rising: Array, others: Array, act: Array, excess: Array) -> Array:
    """[s], where the control exceeds `act` by `excess`. `others` is `Model.activation_muscle`."""
    falling, width = jnp.unstack(others, axis=1)
    factor, x = 0.5 + 1.5 * clamp(act, 0, 1), clamp(0.5 + safe_divide(excess, width), 0, 1)
    share = jnp.where(width > 0, x**3 * (10 + x * (6 * x - 15)), excess > 0)
    return share * rising * factor + (1 - share) * falling / factor
