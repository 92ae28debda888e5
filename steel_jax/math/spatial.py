"""Spatial vectors [..., 6], linear part first, in world axes (Featherstone, Rigid Body Dynamics Algorithms)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import cross, diagonal, dot, outer, skew


def spatial(linear: Array, angular: Array) -> Array:
    return jnp.concatenate([linear, angular], -1)


def cross_motion(v: Array, m: Array) -> Array:
    """The rate of change of the twist `m` when it is carried along by the twist `v`."""
    return spatial(cross(v[..., 3:], m[..., :3]) + cross(v[..., :3], m[..., 3:]), cross(v[..., 3:], m[..., 3:]))


def wrench_at(force: Array, lever: Array) -> Array:
    return spatial(force, cross(lever, force))


def point_inertia(mass: Array, lever: Array) -> Array:
    """[..., 3, 3]: the rotational inertia of a point mass at `lever`."""
    moment = mass[..., None] * lever
    return diagonal(dot(moment, lever)[..., None] * jnp.ones_like(lever)) - outer(moment, lever)


def spatial_inertia(mass: Array, lever: Array, inertia: Array) -> Array:
    """[..., 6, 6] about a point, for a body whose centre of mass is at `lever` from it."""
    shifted, coupling = inertia + point_inertia(mass, lever), skew(mass[..., None] * lever)
    linear = diagonal(mass[..., None] * jnp.ones_like(lever))
    return jnp.concatenate([spatial(linear, -coupling), spatial(coupling, shifted)], -2)


class Motion(NamedTuple):
    """A rigid velocity or displacement field: its value `linear` at `point`, and `angular`."""

    point: Array
    linear: Array
    angular: Array

    def at(self, point: Array) -> Array:
        return self.linear + cross(self.angular, point - self.point)
