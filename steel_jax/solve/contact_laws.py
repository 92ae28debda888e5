"""How one visit changes a contact's impulse: a law for its three linear rows, and wrappers that add to it."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.busy import where_busy
from steel_jax.math.vectors import TINY, matvec, norm, safe_divide, within
from steel_jax.solve.records import Law

DISK_NEWTON_STEPS = 3
CONE_STEPS = 3


@functools.cache
def contact_law(coupled: bool, turning: bool, lifted: bool, soft: bool) -> Law:
    """Each wrapper takes its coefficients from the end."""
    law: Law = coupled_contact if coupled else contact
    for wanted, wrapper in ((turning, _turning), (lifted, _lifted), (soft, _soft)):
        if wanted:
            law = functools.partial(wrapper, law)
    return law


def contact(coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
    """The normal row, then both friction rows on the disk of the patch's new load."""
    bias, bias_x, bias_y, effective_mass, lean_x, lean_y, xx, xy, yy, friction, relaxation = jnp.unstack(coefficients)
    old, old_x, old_y = jnp.unstack(impulse)
    normal = old - effective_mass * (speed[0] + bias)
    normal = jnp.where(normal > 0, normal, 0)
    slip_x = speed[1] + bias_x + lean_x * (normal - old)
    slip_y = speed[2] + bias_y + lean_y * (normal - old)
    radius = friction * (other_load + normal)
    return jnp.stack([normal, *_rub(xx, xy, yy, old_x, old_y, slip_x, slip_y, radius, relaxation)])


def coupled_contact(coefficients: Array, speed: Array, impulse: Array, _: Array) -> Array:
    """All three rows at once, on the contact's own cone.

    It sticks if the impulse for that lies in the cone. Otherwise Newton's method finds the load at which the
    contact just holds, with the slope that friction has if its direction stays.
    """
    bias, bias_x, bias_y, effective_mass, lean_x, lean_y, xx, xy, yy, friction, _ = jnp.unstack(coefficients)
    old, old_x, old_y = jnp.unstack(impulse)
    # From here on, speeds are those with no impulse, and the normal one is times `effective_mass`.
    closing = effective_mass * (speed[0] + bias - lean_x * old_x - lean_y * old_y) - old
    slip_x = speed[1] + bias_x - lean_x * old - xx * old_x - xy * old_y
    slip_y = speed[2] + bias_y - lean_y * old - xy * old_x - yy * old_y

    def lifted_by(x: Array, y: Array) -> Array:
        return effective_mass * (lean_x * x + lean_y * y)

    def to_stop(x: Array, y: Array) -> tuple[Array, Array]:
        determinant = xx * yy - xy * xy
        return safe_divide(xy * y - yy * x, determinant, TINY), safe_divide(xy * x - xx * y, determinant, TINY)

    def rubbing(normal: Array) -> tuple[Array, Array]:
        return disk(xx, xy, yy, -slip_x - lean_x * normal, -slip_y - lean_y * normal, friction * normal)

    unloaded, per_load = to_stop(slip_x, slip_y), to_stop(lean_x, lean_y)
    stuck = -safe_divide(closing + lifted_by(*unloaded), 1 + lifted_by(*per_load), 1e-4)
    sticks = norm(jnp.stack(unloaded) + stuck * jnp.stack(per_load)) < friction * stuck
    normal = jnp.where(closing < 0, jnp.where(sticks, stuck, jnp.where(old > 0, old, -closing)), 0)
    for _step in range(CONE_STEPS):
        lift = lifted_by(*rubbing(normal))
        # Friction can pull a contact in faster than its load pushes it out (Painlevé).
        normal = normal - (closing + normal + lift) / jnp.maximum(1 + safe_divide(lift, normal), 0.25)
        normal = jnp.where((normal > 0) & (closing < 0), normal, 0)
        normal = jnp.where(sticks & (closing < 0), stuck, normal)
    return jnp.stack([normal, *rubbing(normal)])


def _turning(law: Law, coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
    """`law`, then the spin row and the two rolling rows, with the bounds of `angular_friction.arms`.

    The spin rows of a patch are parallel, so bounds on each add up to the bound on the whole.
    """
    linear = law(coefficients[:11], speed[:3], impulse[:3], other_load)
    turning = speed[3:] + coefficients[11:14] + matvec(coefficients[14:23].reshape(3, 3), linear - impulse[:3])
    lean_x, lean_y, effective_mass, xx, xy, yy, spin_arm, rolling_arm, *radius = jnp.unstack(coefficients[23:])
    old, old_x, old_y = jnp.unstack(impulse[3:])
    most = spin_arm * linear[0]
    if radius:
        unused = coefficients[9] * (other_load + linear[0]) - norm(linear[1:])
        most += radius[0] * jnp.where(unused > 0, unused, 0)
    spin = within(old - effective_mass * turning[0], most)
    roll_x, roll_y = turning[1] + lean_x * (spin - old), turning[2] + lean_y * (spin - old)
    rolling = _rub(xx, xy, yy, old_x, old_y, roll_x, roll_y, rolling_arm * linear[0], coefficients[10])
    return jnp.concatenate([linear, jnp.stack([spin, *rolling])])


def _faster(speed: Array, along_normal: Array) -> Array:
    return jnp.concatenate([speed[:1] + along_normal, speed[1:]])


def _lifted(law: Law, coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
    """De Saxcé's term as Steel has it: a contact must part at its friction times its slip."""
    lift = coefficients[-1] * norm(speed[1:3] + coefficients[1:3])
    return law(coefficients[:-1], _faster(speed, -lift), impulse, other_load)


def _soft(law: Law, coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
    """A contact that gives way in proportion to its load; see `softness.compliance`."""
    return law(coefficients[:-1], _faster(speed, coefficients[-1] * impulse[0]), impulse, other_load)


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
    size = lax.stop_gradient(jnp.abs(bx) + jnp.abs(by))
    total = size + lax.stop_gradient(radius * (xx + yy))
    idle = total < 1e-10
    scale = 1 / jnp.where(idle, 1, total)
    bx, by = bx * scale, by * scale
    xx, xy, yy = (jnp.where(idle, rest, radius * scale * a) for a, rest in ((xx, 1), (xy, 0), (yy, 1)))

    # By Jensen's inequality |y| >= |b| / (shift + the Rayleigh quotient of b).
    # No small number is a divisor, here or below: its powers would overflow in higher derivatives.
    square, form = bx * bx + by * by, xx * bx * bx + 2 * xy * bx * by + yy * by * by
    slips = (size * scale > 1e-4) & (square * square * square > form * form)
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
    for _ in range(DISK_NEWTON_STEPS):
        x, y, determinant = _cramer(shift, xx, xy, yy, bx, by, unit)
        square, slope = x * x + y * y, unit * ((yy + shift) * (x * x) - 2 * xy * (x * y) + (xx + shift) * (y * y))
        # Coming from below the root, |y| is this small only at a shift of 0, which then stays.
        square, slope = (jnp.where(square < 0.25, 0.25, part) for part in (square, slope))
        shift = shift + (jnp.sqrt(square) - determinant) * (square / slope)
        shift = jnp.where(shift > 0, shift, 0)
    return shift
