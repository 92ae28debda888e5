"""Primitives written in terms of simpler ones. No device then needs a maths library, and all give the same bits."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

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
_EXP_TERMS_32, _EXP_TERMS_64 = 8, 14
"""For the exponential, up to half of log(2)."""
_LOG_TERMS_32, _LOG_TERMS_64 = 5, 11
"""For the logarithm, between the square roots of 1/2 and 2."""
_LN2_HIGH = 355 / 512
"""It has few bits, so that its product with any exponent is exact."""
_LN2_LOW = float(Fraction("0.69314718055994530941723212145817656807550013436") - Fraction(_LN2_HIGH))
_REMAINDER_STEPS = 3
"""Enough for quotients up to 1e19 in float32, and 1e45 in float64."""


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
    angle = jnp.where(_is_negative(x), math.pi - angle, angle)
    return jnp.where(_is_negative(y), -angle, angle)


def _integers(x: Array) -> Any:
    return np.dtype(f"i{x.dtype.itemsize}")


def _power_of_two(exponent: Array) -> Array:
    """For a whole `exponent` within the normal range."""
    info = np.finfo(exponent.dtype)
    return lax.bitcast_convert_type(
        (exponent.astype(_integers(exponent)) + info.maxexp - 1) * 2**info.nmant, exponent.dtype
    )


def _reduced_exponential(x: Array) -> tuple[Array, Array]:
    """`(k, p)` with `exp(x) = 2**k * (1 + p)`, where `1 + p` is within a factor of `sqrt(2)` of 1."""
    beyond = 1.2 * math.log(np.finfo(x.dtype).max)
    x = jnp.clip(x, -beyond, beyond)
    twos = jnp.round(x * (1 / math.log(2)))
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    terms = range(2, _EXP_TERMS_64 if x.dtype == np.float64 else _EXP_TERMS_32)
    return twos, rest + rest * rest * _polynomial(rest, [1 / math.factorial(k) for k in terms])


def _scaled(x: Array, twos: Array) -> Array:
    """`x * 2**twos`, in two halves: the power alone may be out of range where the product is not."""
    half = jnp.floor(0.5 * twos)
    return x * _power_of_two(half) * _power_of_two(twos - half)


def _exp(x: Array) -> Array:
    twos, excess = _reduced_exponential(x)
    return _scaled(1 + excess, twos)


def _expm1(x: Array) -> Array:
    twos, excess = _reduced_exponential(x)
    digits = np.finfo(x.dtype).nmant
    power = _power_of_two(jnp.clip(twos, -digits, digits))
    return jnp.where(jnp.abs(twos) <= digits, power * excess + (power - 1), _scaled(1 + excess, twos) - 1)


def _log(x: Array) -> Array:
    """Splits off the exponent, which leaves `m` near 1, and sums the series of `2 atanh((m - 1) / (m + 1))`."""
    info, is_subnormal = np.finfo(x.dtype), x < np.finfo(x.dtype).tiny
    bits = lax.bitcast_convert_type(jnp.where(is_subnormal, x * 2.0**info.nmant, x), _integers(x))
    lowest = np.array(math.sqrt(0.5), x.dtype).view(bits.dtype).item()
    field = (bits - lowest) & -(2**info.nmant)
    excess = lax.bitcast_convert_type(bits - field, x.dtype) - 1
    twos = field.astype(x.dtype) * 2.0**-info.nmant - jnp.where(is_subnormal, info.nmant, 0).astype(x.dtype)
    ratio, terms = excess / (2 + excess), range(1, _LOG_TERMS_64 if x.dtype == np.float64 else _LOG_TERMS_32)
    # With `2 * ratio` written as `excess - ratio * excess`, the largest term has no rounding in it.
    tail = ratio * (ratio * ratio * _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in terms]) - excess)
    value = twos * _LN2_HIGH + (excess + (tail + twos * _LN2_LOW))
    return jnp.where(x == 0, -jnp.inf, jnp.where(x == jnp.inf, x, jnp.where(x > 0, value, jnp.nan)))


def _log1p(x: Array) -> Array:
    """Adds back, to first order, what rounding took from `1 + x`."""
    total = 1 + x
    return _log(total) + jnp.where((total > 0) & (total < jnp.inf), (x - (total - 1)) / total, 0)


def _is_negative(x: Array) -> Array:
    """The sign bit, which a zero has too."""
    return lax.bitcast_convert_type(x, _integers(x)) < 0


def _tanh(x: Array) -> Array:
    excess = _expm1(-2 * jnp.abs(x))
    return jnp.where(x < 0, excess, -excess) / (2 + excess)


def _pow(x: Array, y: Array) -> Array:
    """`exp(y log |x|)`, with C's special cases. The relative error grows with the size of that exponent."""
    y = y.astype(x.dtype)
    size = jnp.where((y == 0) | (x == 1) | ((x == -1) & jnp.isinf(y)), 1, _exp(y * _log(jnp.abs(x))))
    is_whole = jnp.floor(y) == y
    signed = jnp.where(_is_negative(x) & is_whole & (jnp.floor(0.5 * y) != 0.5 * y), -size, size)
    return jnp.where((x < 0) & (x > -jnp.inf) & ~is_whole, jnp.nan, signed)


def _remainder(x: Array, y: Array) -> Array:
    """C's `fmod`. Each fused multiply-add is exact, and takes a mantissa's worth of bits off the quotient."""
    rest, size = jnp.abs(x), jnp.abs(y)
    for _ in range(_REMAINDER_STEPS):
        rest = rest - jnp.round(rest / size) * size
    rest = jnp.clip(jnp.where(rest < 0, rest + size, rest), 0, size)
    return jnp.where(jnp.abs(x) < size, x, jnp.where(x < 0, -rest, rest))


def _one_minus_square(x: Array) -> Array:
    """Without cancellation near 1."""
    return (1 - x) * (1 + x)


def _cumulative(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda x, axis, reverse: lax.associative_scan(combine, x, reverse, axis)


def _integer_pow(x: Array, *, y: int) -> Array:
    power = math.prod([x] * abs(y), start=jnp.ones_like(x))
    return power if y >= 0 else 1 / power


def _round(x: Array, *, rounding_method: lax.RoundingMethod) -> Array:
    """Halves go away from zero. The other method is an instruction."""
    whole = jnp.floor(jnp.abs(x))
    return jnp.sign(x) * (whole + (jnp.abs(x) - whole >= 0.5))


EXPANSIONS: dict[str, Callable[..., Array]] = {
    "acos": lambda x, **_: _atan2(lax.sqrt(_one_minus_square(x)), x),
    "asin": lambda x, **_: _atan2(x, lax.sqrt(_one_minus_square(x))),
    "atan": lambda x, **_: _atan2(x, jnp.ones_like(x)),
    "atan2": _atan2,
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "cos": lambda x, **_: _sine(x, 1),
    "cummax": _cumulative(lax.max),
    "cummin": _cumulative(lax.min),
    "cumprod": _cumulative(lax.mul),
    "cumsum": _cumulative(lax.add),
    "exp": lambda x, **_: _exp(x),
    "expm1": lambda x, **_: _expm1(x),
    "integer_pow": _integer_pow,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log": lambda x, **_: _log(x),
    "log1p": lambda x, **_: _log1p(x),
    "logistic": lambda x, **_: 1 / (1 + _exp(-x)),
    "one_minus_square": _one_minus_square,
    "pow": _pow,
    "rem": _remainder,
    "round": _round,
    "rsqrt": lambda x, **_: 1 / lax.sqrt(x),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "sin": lambda x, **_: _sine(x, 0),
    "square": lambda x: x * x,
    "tan": lambda x, **_: _sine(x, 0) / _sine(x, 1),
    "tanh": lambda x, **_: _tanh(x),
}
