"""The two forms of an implicit force, and how limits on forces are read."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import clamp

UNBOUNDED = 1e10
"""Newton's stand-in for no limit. Infinities are cut to it, so that no derivative meets one."""
NO_SPEED_LIMIT = 1e6
"""The velocity limit that Newton gives a joint which has none."""


class Effort(NamedTuple):
    """Per DOF, an implicit force in N or N m: `force - resistance * (change of velocity in the step)`.

    `resistance` is the implicit damping: `kd + dt * kp` for a spring-damper.
    """

    force: Array
    resistance: Array

    def explicit(self) -> "Effort":
        """The same force, whatever the change of velocity."""
        return self._replace(resistance=jnp.zeros_like(self.resistance))


class BoundedForces(NamedTuple):
    """m forces like `Effort`, each along a row of `jacobian` [m, tree DOF] and held within [low, high].

    They are not diagonal, so the mass factor cannot take them. PGS solves them as rows.
    """

    jacobian: Array
    force: Array
    resistance: Array
    low: Array
    high: Array

    def split(self) -> tuple[Array, "BoundedForces"]:
        """The explicit forces [m], which are known before collision detection, and the rest."""
        known = jnp.where(self.resistance > 0, 0, clamp(self.force, self.low, self.high))
        return known, self._replace(force=self.force - known, low=self.low - known, high=self.high - known)


def upper_bound(limit: Array) -> Array:
    """An effort or speed limit as Steel reads it: one that is not positive is no limit."""
    return jnp.where((limit > 0) & (limit < UNBOUNDED), limit, UNBOUNDED)


def is_speed_limit(limit: Any) -> Any:
    """Whether a joint's velocity limit is set. NumPy in gives NumPy out."""
    return (limit > 0) & (limit < NO_SPEED_LIMIT)


def finite(x: Array) -> Array:
    """`x` clamped to plus or minus `UNBOUNDED`."""
    return clamp(x, -UNBOUNDED, UNBOUNDED)


def ends(ranges: Array) -> tuple[Array, Array]:
    """The finite lower and upper ends of `ranges` [..., 2]."""
    low, high = jnp.unstack(finite(ranges), axis=-1)
    return low, high
