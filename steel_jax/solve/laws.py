"""How one visit changes a single row's impulse. The sweep and its adjoint are both built from these."""

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import clamp, within


def interval(coefficients: Array, speed: Array, impulse: Array, _: Array) -> Array:
    """One row that keeps its speed within an interval, with a bounded impulse.

    `low` and `high` are the interval's ends times `effective_mass`, so `x + low` is the impulse that would just reach
    the lower end. Equal ends make an equality.
    """
    effective_mass, low, high, bound = jnp.unstack(coefficients)
    x = impulse - effective_mass * speed
    return within(jnp.where(x + low >= 0, x + low, jnp.where(x + high < 0, x + high, 0)), bound)


def bounded_force(coefficients: Array, speed: Array, impulse: Array, _: Array) -> Array:
    """One row whose impulse is affine in its speed, within [low, high]."""
    keep, effective_mass, offset, low, high = jnp.unstack(coefficients)
    return clamp(keep * impulse - effective_mass * speed + offset, low, high)


def projection(coefficients: Array, speed: Array, impulse: Array, load: Array) -> Array:
    """`interval` that never takes an earlier impulse back: Steel's velocity limits."""
    return impulse + interval(coefficients, speed, jnp.zeros_like(impulse), load)
