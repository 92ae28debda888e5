"""Spatial vectors [..., 6] in world axes (Featherstone, Rigid Body Dynamics Algorithms, chapter 2).

The linear part comes first, as in Newton. Featherstone puts the angular part first.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import cross, diagonal, dot, outer, skew


def spatial(linear: Array, angular: Array) -> Array:
    """[..., 6]: a twist or a wrench, from its two parts [..., 3]."""
    return jnp.concatenate([linear, angular], -1)


def cross_motion(v: Array, m: Array) -> Array:
    """The spatial cross product: the rate of change of the twist `m` in a body that moves with the twist `v`."""
    return spatial(cross(v[..., 3:], m[..., :3]) + cross(v[..., :3], m[..., 3:]), cross(v[..., 3:], m[..., 3:]))


def wrench_at(force: Array, lever: Array) -> Array:
    """[..., 6]: the wrench about a point of a `force` that acts at `lever` from it."""
    return spatial(force, cross(lever, force))


def point_inertia(mass: Array, lever: Array) -> Array:
    """[..., 3, 3]: the rotational inertia of a point mass at `lever` (the parallel axis theorem)."""
    moment = mass[..., None] * lever
    return diagonal(dot(moment, lever)[..., None] * jnp.ones_like(lever)) - outer(moment, lever)


def spatial_inertia(mass: Array, lever: Array, inertia: Array) -> Array:
    """[..., 6, 6] about a point, for a body with `inertia` about its centre of mass at `lever` from there."""
    shifted, coupling = inertia + point_inertia(mass, lever), skew(mass[..., None] * lever)
    linear = diagonal(mass[..., None] * jnp.ones_like(lever))
    return jnp.concatenate([spatial(linear, -coupling), spatial(coupling, shifted)], -2)


class Motion(NamedTuple):
    """A rigid velocity or displacement field: its value `linear` at `point`, and `angular`."""

    point: Array
    linear: Array
    angular: Array

    def at(self, point: Array) -> Array:
        """[..., 3]: the velocity or displacement at a `point` in the world."""
        return self.linear + cross(self.angular, point - self.point)
