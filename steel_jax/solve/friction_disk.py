"""Coulomb friction by maximum dissipation on two coupled rows: a trust-region subproblem in the plane."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.busy import where_busy
from steel_jax.math.vectors import TINY, positive, safe_divide

NEWTON_STEPS = 3
"""On the Lagrange multiplier of the disk's bound."""
NEGLIGIBLE = 1e-10
"""[m/s]: a contact is skipped if its slip and what its friction can stop are together below this."""
LEAST_SLIP = 1e-4
"""A fraction of what the disk can stop. Less slip sticks in any case, and its square would be a small divisor."""
LEAST_EIGENVALUE = 1e-5
"""A fraction of the trace: what float32 can tell from 0."""
LEAST_SQUARE = 0.25
"""A smaller |y| squared is well inside the disk. Raising it to this keeps a Newton step from dividing by little."""


class TangentBlock(NamedTuple):
    """The symmetric 2 x 2 Delassus block of two friction rows."""

    xx: Array
    xy: Array
    yy: Array

    @classmethod
    def definite(cls, block: Array, cfm: Array | float) -> "TangentBlock":
        """`block` [k, 2, 2] with `cfm` on its diagonal, and shifted if rounding could make it indefinite."""
        xx, xy, yy = block[:, 0, 0] + cfm, block[:, 0, 1], block[:, 1, 1] + cfm
        shift = positive(LEAST_EIGENVALUE * (xx + yy) - safe_divide(xx * yy - xy * xy, xx + yy) + 1e-12)
        return cls(xx + shift, xy, yy + shift)

    def friction(
        self, old: tuple[Array, Array], slip: tuple[Array, Array], radius: Array, relaxation: Array | float
    ) -> tuple[Array, Array]:
        """The impulse within `radius` that dissipates most, given the `slip` at the impulse `old`."""
        (xx, xy, yy), (old_x, old_y), (slip_x, slip_y) = self, old, slip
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
    size = lax.stop_gradient(jnp.abs(bx) + jnp.abs(by))
    total = size + lax.stop_gradient(radius * (xx + yy))
    idle = total < NEGLIGIBLE
    scale = 1 / jnp.where(idle, 1, total)
    bx, by = bx * scale, by * scale
    xx, xy, yy = (jnp.where(idle, rest, radius * scale * a) for a, rest in ((xx, 1), (xy, 0), (yy, 1)))

    # By Jensen's inequality |y| >= |b| / (shift + the Rayleigh quotient of b).
    # No small number is a divisor, here or below: its powers would overflow in higher derivatives.
    square, form = bx * bx + by * by, xx * bx * bx + 2 * xy * bx * by + yy * by * by
    slips = (size * scale > LEAST_SLIP) & (square * square * square > form * form)
    square = jnp.where(slips, square, 1)
    shift = jnp.where(slips, jnp.sqrt(square) - form / square, 0)

    problem = xx, xy, yy, bx, by, 1 / lax.stop_gradient((xx + shift) * (yy + shift) - xy * xy)
    x, y, determinant = _cramer(shift, *problem)
    shift = where_busy(_newton, (radius > 0) & (x * x + y * y > determinant * determinant), shift, *problem)
    x, y, determinant = _cramer(shift, *problem)
    return radius / determinant * x, radius / determinant * y


def _cramer(shift: Array, xx: Array, xy: Array, yy: Array, bx: Array, by: Array, unit: Array) -> tuple[Array, ...]:
    """The solution of (A + shift I) y = b as two numerators and the determinant, all times `unit`."""
    xx, yy = xx + shift, yy + shift
    return unit * (yy * bx - xy * by), unit * (xx * by - xy * bx), unit * (xx * yy - xy * xy)


def _newton(shift: Array, xx: Array, xy: Array, yy: Array, bx: Array, by: Array, unit: Array) -> Array:
    """With y left undivided, a step waits for one division and not for four."""
    for _ in range(NEWTON_STEPS):
        x, y, determinant = _cramer(shift, xx, xy, yy, bx, by, unit)
        square, slope = x * x + y * y, unit * ((yy + shift) * (x * x) - 2 * xy * (x * y) + (xx + shift) * (y * y))
        # Coming from below the root, |y| is this small only at a shift of 0, which then stays.
        square, slope = (jnp.where(square < LEAST_SQUARE, LEAST_SQUARE, part) for part in (square, slope))
        shift = shift + (jnp.sqrt(square) - determinant) * (square / slope)
        shift = jnp.where(shift > 0, shift, 0)
    return shift
