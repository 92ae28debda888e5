"""Laws of contacts: Coulomb friction on three linear rows, and laws that wrap that one to add to it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import TINY, matvec, norm, safe_divide, within
from steel_jax.solve.friction_disk import TangentBlock, disk
from steel_jax.solve.laws import Coefficient, Law

CONE_STEPS = 3
LEAST_SLOPE = 0.25
"""Friction can pull a contact in faster than its load pushes it out (Painlevé's paradox). Newton's method then takes
this slope, so that it still moves towards more load."""


class Contact(NamedTuple):
    """The normal row, then both friction rows on the disk of the patch's new load."""

    free_speed: Array
    """[3]: along the normal and the tangents without any impulse, with the bias added."""
    effective_mass: Array
    """Of the normal row."""
    normal_tangent: Array
    """[2]: the terms of the Delassus block between the normal and each tangent."""
    tangent: TangentBlock
    friction: Array
    relaxation: Coefficient

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        (old, old_x, old_y), (free, free_x, free_y) = jnp.unstack(impulse), jnp.unstack(self.free_speed)
        normal_x, normal_y = jnp.unstack(self.normal_tangent)
        normal = old - self.effective_mass * (speed[0] + free)
        normal = jnp.where(normal > 0, normal, 0)
        slip = speed[1] + free_x + normal_x * (normal - old), speed[2] + free_y + normal_y * (normal - old)
        radius = self.friction * (other_load + normal)
        return jnp.stack([normal, *self.tangent.friction((old_x, old_y), slip, radius, self.relaxation)])


class CoupledContact(Contact):
    """All three rows at once, on the contact's own cone.

    It sticks if the impulse for that lies in the cone. Otherwise Newton's method finds the load at which the
    contact just holds, with the slope that friction has if its direction stays.
    """

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        (old, old_x, old_y), (free, free_x, free_y) = jnp.unstack(impulse), jnp.unstack(self.free_speed)
        (normal_x, normal_y), (xx, xy, yy) = jnp.unstack(self.normal_tangent), self.tangent
        # From here on, speeds are those with no impulse, and the normal one is times the effective mass.
        closing = self.effective_mass * (speed[0] + free - normal_x * old_x - normal_y * old_y) - old
        slip_x = speed[1] + free_x - normal_x * old - xx * old_x - xy * old_y
        slip_y = speed[2] + free_y - normal_y * old - xy * old_x - yy * old_y

        def lifted_by(x: Array, y: Array) -> Array:
            return self.effective_mass * (normal_x * x + normal_y * y)

        def to_stop(x: Array, y: Array) -> tuple[Array, Array]:
            determinant = xx * yy - xy * xy
            return safe_divide(xy * y - yy * x, determinant, TINY), safe_divide(xy * x - xx * y, determinant, TINY)

        def friction_at(load: Array) -> tuple[Array, Array]:
            return disk(xx, xy, yy, -slip_x - normal_x * load, -slip_y - normal_y * load, self.friction * load)

        unloaded, per_load = to_stop(slip_x, slip_y), to_stop(normal_x, normal_y)
        stuck = -safe_divide(closing + lifted_by(*unloaded), 1 + lifted_by(*per_load), 1e-4)
        sticks = norm(jnp.stack(unloaded) + stuck * jnp.stack(per_load)) < self.friction * stuck
        normal = jnp.where(closing < 0, jnp.where(sticks, stuck, jnp.where(old > 0, old, -closing)), 0)
        for _ in range(CONE_STEPS):
            lift = lifted_by(*friction_at(normal))
            normal = normal - (closing + normal + lift) / jnp.maximum(1 + safe_divide(lift, normal), LEAST_SLOPE)
            normal = jnp.where((normal > 0) & (closing < 0), normal, 0)
            normal = jnp.where(sticks & (closing < 0), stuck, normal)
        return jnp.stack([normal, *friction_at(normal)])


class AngularFriction(NamedTuple):
    """A contact's linear rows, then its torsional row and its two rolling rows.

    The torsional rows of a patch are parallel, so bounds on each add up to the bound on the whole.
    """

    linear: Contact
    free_spin: Array
    """[3]: about the normal and the tangents, without any impulse."""
    angular_linear: Array
    """[3, 3]: the terms of the Delassus block between the angular rows and the linear ones."""
    rolling_torsional: Array
    """[2]: those between each rolling row and the torsional one."""
    torsional_inertia: Array
    """The effective mass of the torsional row."""
    rolling_block: TangentBlock
    torsional: Array
    """[m]: the bound on the torque per unit of load, as is `rolling`."""
    rolling: Array
    torsion_radius: Array | None
    """[m]: a further bound on torsion, per unit of the friction that sliding leaves unused."""

    @property
    def free_speed(self) -> Array:
        """That of the linear rows."""
        return self.linear.free_speed

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        linear = self.linear.visit(speed[:3], impulse[:3], other_load)
        turning = speed[3:] + self.free_spin + matvec(self.angular_linear, linear - impulse[:3])
        (old, old_x, old_y), (spin_x, spin_y) = jnp.unstack(impulse[3:]), jnp.unstack(self.rolling_torsional)
        most = self.torsional * linear[0]
        if self.torsion_radius is not None:
            unused = self.linear.friction * (other_load + linear[0]) - norm(linear[1:])
            most += self.torsion_radius * jnp.where(unused > 0, unused, 0)
        torque = within(old - self.torsional_inertia * turning[0], most)
        roll = turning[1] + spin_x * (torque - old), turning[2] + spin_y * (torque - old)
        rolling = self.rolling_block.friction((old_x, old_y), roll, self.rolling * linear[0], self.linear.relaxation)
        return jnp.concatenate([linear, jnp.stack([torque, *rolling])])


class DeSaxce(NamedTuple):
    """De Saxcé's correction as Steel has it: a contact must part at its friction times its slip."""

    inner: Contact | AngularFriction
    friction: Array

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        lift = self.friction * norm(speed[1:3] + self.inner.free_speed[1:])
        return self.inner.visit(_parting_faster(speed, -lift), impulse, other_load)


class Compliant(NamedTuple):
    """A contact that gives way in proportion to its load."""

    inner: Law
    compliance: Array
    """[1/kg]: the speed that it misses per unit of impulse."""

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        return self.inner.visit(_parting_faster(speed, self.compliance * impulse[0]), impulse, other_load)


def _parting_faster(speed: Array, along_normal: Array) -> Array:
    return jnp.concatenate([speed[:1] + along_normal, speed[1:]])
