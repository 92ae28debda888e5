"""One-sided derivatives for a parameter at 0, whose work is otherwise skipped."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def _under_derivative(x: Array) -> Array:
    return jnp.zeros_like(x)


@_under_derivative.defjvp
def _(primals: tuple[Array], tangents: Any) -> tuple[Array, Array]:
    # JAX calls this rule only if `x` has a tangent.
    return jnp.ones_like(primals[0]), jnp.zeros_like(primals[0])


def matters(parameter: Array) -> Array:
    """Where a `parameter` is above 0, or is 0 and a derivative is being taken with respect to it.

    At 0 its work can be skipped with no effect on any value, but its one-sided slope would be lost.
    """
    return (parameter > 0) | ((parameter == 0) & (_under_derivative(parameter) > 0))
