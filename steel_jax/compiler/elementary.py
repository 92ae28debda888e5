"""Primitives written in terms of simpler ones. No device then needs a maths library, and all give the same bits."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874722962")
_HALF_PI_PARTS = 3
"""Floats whose sum stands for pi / 2 in the argument reduction."""
_SINE_TERMS_32, _SINE_TERMS_64 = 6, 9
"""Of the series of the sine and cosine, in each precision. Up to pi / 4, the next term is lost in rounding."""
_ARCTAN_TERMS_32, _ARCTAN_TERMS_64 = 9, 21
"""The same for the arc tangent, up to tan(pi / 8)."""


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Horner's rule. The constant term comes first."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _sine(x: Array, quarter_turns: int) -> Array:
    """Cody and Waite's reduction to within an eighth of a turn, then Taylor series that are exact to rounding there.

    Beyond 1e6 radians in float32, or 1e15 in float64, the error grows towards the spacing of `x` itself.
    """
    turns, rest, left = jnp.round(x * (2 / math.pi)), x, _HALF_PI
    for _ in range(_HALF_PI_PARTS):
        part = float(np.array(float(left), x.dtype))
        rest, left = rest - turns * part, left - Fraction(part)
    rest = jnp.clip(rest, -1, 1)
    square, terms = rest * rest, range(1, _SINE_TERMS_64 if x.dtype == np.float64 else _SINE_TERMS_32)
    sine = rest + rest * square * _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    cosine = 1 + square * _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    quadrant = turns - 4 * jnp.floor(0.25 * turns)
    value = jnp.where(((quadrant == 1) | (quadrant == 3)) != bool(quarter_turns), cosine, sine)
    return jnp.where((quadrant >= 2 - quarter_turns) & (quadrant < 4 - quarter_turns), -value, value)


def _atan2(y: Array, x: Array) -> Array:
    """Reduces the slope to within tan(pi / 8), where the series of the arc tangent converges fast."""
    low, high = jnp.minimum(jnp.abs(x), jnp.abs(y)), jnp.maximum(jnp.abs(x), jnp.abs(y))
    slope = jnp.where(high == 0, 0, jnp.where(low == high, 1, low / high))
    steep = slope > math.tan(math.pi / 8)
    slope = jnp.where(steep, (slope - 1) / (slope + 1), slope)
    terms = range(_ARCTAN_TERMS_64 if x.dtype == np.float64 else _ARCTAN_TERMS_32)
    angle = slope * _polynomial(slope * slope, [(-1) ** k / (2 * k + 1) for k in terms])
    angle = jnp.where(steep, angle + math.pi / 4, angle)
    angle = jnp.where(jnp.abs(y) > jnp.abs(x), math.pi / 2 - angle, angle)
    # The reciprocal tells the sign of a zero.
    angle = jnp.where((x < 0) | (1 / x < 0), math.pi - angle, angle)
    return jnp.where((y < 0) | (1 / y < 0), -angle, angle)


def _integer_pow(x: Array, *, y: int) -> Array:
    power = math.prod([x] * abs(y), start=jnp.ones_like(x))
    return power if y >= 0 else 1 / power


def _round(x: Array, *, rounding_method: lax.RoundingMethod) -> Array:
    """Halves go away from zero. The other method is an instruction."""
    whole = jnp.floor(jnp.abs(x))
    return jnp.sign(x) * (whole + (jnp.abs(x) - whole >= 0.5))


EXPANSIONS: dict[str, Callable[..., Array]] = {
    "atan2": _atan2,
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "cos": lambda x, **_: _sine(x, 1),
    "integer_pow": _integer_pow,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "round": _round,
    "rsqrt": lambda x, **_: 1 / lax.sqrt(x),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "sin": lambda x, **_: _sine(x, 0),
    "square": lambda x: x * x,
}
