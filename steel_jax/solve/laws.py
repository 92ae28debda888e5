"""How one visit changes a block's impulse. The sweep and its adjoint are both built from these."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.math.vectors import TINY, apply, clamp, root

DISK_NEWTON_STEPS = 3


def interval(coefficients: Array, speed: Array, impulse: Array, _: Array) -> Array:
    """One row that keeps its speed within an interval, with a bounded impulse.

    `low` and `high` are the interval's ends times `gain`, so `x + low` is the impulse that would just reach
    the lower end. Equal ends make an equality, and `keep` below 1 a spring.
    """
    keep, gain, low, high, bound = jnp.unstack(coefficients)
    x = keep * impulse - gain * speed
    return clamp(jnp.where(x + low >= 0, x + low, jnp.where(x + high < 0, x + high, 0)), -bound, bound)


def projection(coefficients: Array, speed: Array, impulse: Array, load: Array) -> Array:
    """`interval` that never takes an earlier impulse back: Steel's velocity limits."""
    return impulse + interval(coefficients, speed, jnp.zeros_like(impulse), load)


def contact(coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
    """The normal row, then both friction rows on the disk of the patch's new load."""
    bias, bias_x, bias_y, gain, lean_x, lean_y, xx, xy, yy, friction, relaxation = jnp.unstack(coefficients)
    old, old_x, old_y = jnp.unstack(impulse)
    normal = old - gain * (speed[0] + bias)
    normal = jnp.where(normal > 0, normal, 0)
    slip_x = speed[1] + bias_x + lean_x * (normal - old)
    slip_y = speed[2] + bias_y + lean_y * (normal - old)
    radius = friction * (other_load + normal)
    return jnp.stack([normal, *_rub(xx, xy, yy, old_x, old_y, slip_x, slip_y, radius, relaxation)])


def rolling_contact(coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
    """`contact`, then the spin row and the two rolling rows, each bounded by the contact's own load."""
    linear = contact(coefficients[:11], speed[:3], impulse[:3], other_load)
    turning = speed[3:] + coefficients[11:14] + apply(coefficients[14:23].reshape(3, 3), linear - impulse[:3])
    lean_x, lean_y, spin_arm, rolling_arm, gain, xx, xy, yy = jnp.unstack(coefficients[23:])
    old, old_x, old_y = jnp.unstack(impulse[3:])
    spin = clamp(old - gain * turning[0], -spin_arm * linear[0], spin_arm * linear[0])
    roll_x, roll_y = turning[1] + lean_x * (spin - old), turning[2] + lean_y * (spin - old)
    rolling = _rub(xx, xy, yy, old_x, old_y, roll_x, roll_y, rolling_arm * linear[0], coefficients[10])
    return jnp.concatenate([linear, jnp.stack([spin, *rolling])])


def _rub(
    xx: Array,
    xy: Array,
    yy: Array,
    old_x: Array,
    old_y: Array,
    slip_x: Array,
    slip_y: Array,
    radius: Array,
    relaxation: Array,
) -> tuple[Array, Array]:
    """The impulse within `radius` that leaves the least slip."""
    x, y = disk(xx, xy, yy, xx * old_x + xy * old_y - slip_x, xy * old_x + yy * old_y - slip_y, radius)
    x, y = old_x + relaxation * (x - old_x), old_y + relaxation * (y - old_y)
    square = x * x + y * y
    outside = square > radius * radius + TINY
    shrink = jnp.where(outside, radius * lax.rsqrt(jnp.where(outside, square, 1)), 1)
    return shrink * x, shrink * y


def disk(xx: Array, xy: Array, yy: Array, bx: Array, by: Array, radius: Array) -> tuple[Array, Array]:
    """The minimum of p.A.p / 2 - b.p over |p| <= radius, for positive definite A = [[xx, xy], [xy, yy]].

    It is p = radius * y with (radius A + shift I) y = b, where shift is 0 if that gives |y| <= 1 and makes
    |y| = 1 otherwise. 1 / |y| is concave in shift, so Newton's method climbs to the root from a lower bound
    (Moré and Sorensen, 1983). No eigenbasis is used: it has no derivative where A is isotropic.
    """
    size = root(bx * bx + by * by)
    total = lax.stop_gradient(size + radius * (xx + yy))
    idle = total < 1e-10
    scale = 1 / jnp.where(idle, 1, total)
    bx, by, size = bx * scale, by * scale, size * scale
    xx, xy, yy = (jnp.where(idle, rest, radius * scale * a) for a, rest in ((xx, 1), (xy, 0), (yy, 1)))

    def inverse(shift: Array, x: Array, y: Array) -> tuple[Array, Array]:
        per_determinant = 1 / ((xx + shift) * (yy + shift) - xy * xy)
        return ((yy + shift) * x - xy * y) * per_determinant, ((xx + shift) * y - xy * x) * per_determinant

    # By Jensen's inequality |y| >= |b| / (shift + the Rayleigh quotient of b).
    shift = size - (xx * bx * bx + 2 * xy * bx * by + yy * by * by) / (size * size + 1e-14)
    shift = jnp.where(shift > 0, shift, 0)
    for _ in range(DISK_NEWTON_STEPS):
        x, y = inverse(shift, bx, by)
        slope_x, slope_y = inverse(shift, x, y)
        square = x * x + y * y + 1e-14
        shift = shift + (jnp.sqrt(square) - 1) * square / (x * slope_x + y * slope_y + 1e-14)
        shift = jnp.where(shift > 0, shift, 0)
    x, y = inverse(shift, bx, by)
    return radius * x, radius * y
