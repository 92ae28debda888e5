"""The projections of contacts: the Signorini condition with Coulomb friction, and laws that wrap it.

Each is a `Law` for one contact. Its rows are the normal, two tangents, and any angular rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import TINY, matvec, norm, safe_divide, within
from steel_jax.solve.friction_disk import TangentBlock, disk
from steel_jax.solve.laws import Coefficient, plus_first

CONE_STEPS = 3
"""Newton steps on the normal impulse of a `CoupledContact`."""
LEAST_SLOPE = 0.25
"""Friction can pull a contact in faster than its load pushes it out (Painlevé's paradox). Newton's method then takes
this slope, so that it still moves towards more load."""
LEAST_PIVOT = 1e-4
"""With a smaller Schur complement on the normal row, the sticking impulse is taken not to exist."""


class Contact(NamedTuple):
    """The normal row, and then both friction rows on the friction disk of the patch's new normal impulse."""

    free_speed: Array
    """[3] in m/s: along the normal and the tangents without any impulse, with the bias added."""
    effective_mass: Array
    """[kg]: that of the normal row, times the relaxation factor."""
    normal_tangent: Array
    """[2]: the terms of the Delassus block between the normal and each tangent."""
    tangent: TangentBlock
    friction: Array
    """The friction disk's radius per unit of the patch's normal impulse."""
    relaxation: Coefficient

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        (old, old_x, old_y), (free, free_x, free_y) = jnp.unstack(impulse), jnp.unstack(self.free_speed)
        normal_x, normal_y = jnp.unstack(self.normal_tangent)
        normal = old - self.effective_mass * (speed[0] + free)
        normal = jnp.where(normal > 0, normal, 0)
        slip = speed[1] + free_x + normal_x * (normal - old), speed[2] + free_y + normal_y * (normal - old)
        radius = self.friction * (other_load + normal)
        return jnp.stack([normal, *self.tangent.friction((old_x, old_y), slip, radius, self.relaxation)])


class CoupledContact(Contact):
    """All three rows at once, on the contact's own friction cone.

    It sticks if the impulse for that lies in the cone. Otherwise Newton's method finds the normal impulse that leaves
    no normal speed. Its slope takes the direction of friction as fixed.
    """

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`. There are no patches, so `other_load` is not used."""
        (old, old_x, old_y), (free, free_x, free_y) = jnp.unstack(impulse), jnp.unstack(self.free_speed)
        (normal_x, normal_y), (xx, xy, yy) = jnp.unstack(self.normal_tangent), self.tangent
        # From here on, speeds are those with no impulse, and the normal one is times the effective mass.
        closing = self.effective_mass * (speed[0] + free - normal_x * old_x - normal_y * old_y) - old
        slip_x = speed[1] + free_x - normal_x * old - xx * old_x - xy * old_y
        slip_y = speed[2] + free_y - normal_y * old - xy * old_x - yy * old_y

        def normal_coupling(x: Array, y: Array) -> Array:
            return self.effective_mass * (normal_x * x + normal_y * y)

        def sticking_impulse(x: Array, y: Array) -> tuple[Array, Array]:
            determinant = xx * yy - xy * xy
            return safe_divide(xy * y - yy * x, determinant, TINY), safe_divide(xy * x - xx * y, determinant, TINY)

        def friction_at(load: Array) -> tuple[Array, Array]:
            return disk(xx, xy, yy, -slip_x - normal_x * load, -slip_y - normal_y * load, self.friction * load)

        unloaded, per_load = sticking_impulse(slip_x, slip_y), sticking_impulse(normal_x, normal_y)
        stuck = -safe_divide(closing + normal_coupling(*unloaded), 1 + normal_coupling(*per_load), LEAST_PIVOT)
        sticks = norm(jnp.stack(unloaded) + stuck * jnp.stack(per_load)) < self.friction * stuck
        normal = jnp.where(closing < 0, jnp.where(sticks, stuck, jnp.where(old > 0, old, -closing)), 0)
        for _ in range(CONE_STEPS):
            coupling = normal_coupling(*friction_at(normal))
            normal = normal - (closing + normal + coupling) / jnp.maximum(
                1 + safe_divide(coupling, normal), LEAST_SLOPE
            )
            normal = jnp.where((normal > 0) & (closing < 0), normal, 0)
            normal = jnp.where(sticks & (closing < 0), stuck, normal)
        return jnp.stack([normal, *friction_at(normal)])


class AngularFriction(NamedTuple):
    """A contact's linear rows, then its torsional row and its two rolling rows.

    The torsional rows of a patch are parallel, so bounds on each add up to the bound on the whole.
    """

    linear: Contact
    free_spin: Array
    """[3] in rad/s: about the normal and the tangents, without any impulse."""
    angular_linear: Array
    """[3, 3]: the terms of the Delassus block between the angular rows and the linear ones."""
    rolling_torsional: Array
    """[2]: those between each rolling row and the torsional one."""
    torsional_inertia: Array
    """[kg m²]: the effective mass of the torsional row."""
    rolling_block: TangentBlock
    torsional: Array
    """[m]: the coefficient of torsional friction, a torque per unit of normal force. So is `rolling`."""
    rolling: Array
    torsion_radius: Array | None
    """[m]: a further bound on torsion, per unit of the friction that sliding leaves unused."""

    @property
    def free_speed(self) -> Array:
        """That of the linear rows."""
        return self.linear.free_speed

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        linear = self.linear.visit(speed[:3], impulse[:3], other_load)
        spin = speed[3:] + self.free_spin + matvec(self.angular_linear, linear - impulse[:3])
        (old, old_x, old_y), (spin_x, spin_y) = jnp.unstack(impulse[3:]), jnp.unstack(self.rolling_torsional)
        most = self.torsional * linear[0]
        if self.torsion_radius is not None:
            unused = self.linear.friction * (other_load + linear[0]) - norm(linear[1:])
            most += self.torsion_radius * jnp.where(unused > 0, unused, 0)
        torque = within(old - self.torsional_inertia * spin[0], most)
        roll = spin[1] + spin_x * (torque - old), spin[2] + spin_y * (torque - old)
        rolling = self.rolling_block.friction((old_x, old_y), roll, self.rolling * linear[0], self.linear.relaxation)
        return jnp.concatenate([linear, jnp.stack([torque, *rolling])])


class DeSaxce(NamedTuple):
    """The De Saxcé correction with Steel's sign: a contact must separate at `friction` times its slip speed."""

    inner: Contact | AngularFriction
    friction: Array

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        correction = self.friction * norm(speed[1:3] + self.inner.free_speed[1:])
        return self.inner.visit(plus_first(speed, -correction), impulse, other_load)
