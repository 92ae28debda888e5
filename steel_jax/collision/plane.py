"""Shapes on a plane. A plane with a size has no contacts beyond its edges."""

import itertools

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.faces import rim
from steel_jax.collision.solid import Manifold, Solid, of_balls
from steel_jax.math.vectors import dot, sign


def _balls(plane: Solid, centers: Array, radius: Array | float, valid: Array | bool = True) -> Manifold:
    local = plane.local(centers)
    endless = (plane.scale[0] <= 0) | (plane.scale[1] <= 0)
    above = endless | jnp.all(jnp.abs(local[:, :2]) <= 0.5 * plane.scale[:2] + radius, -1)
    return of_balls(centers, radius, local[:, 2], plane.axes[2], valid & above)


def plane_sphere(plane: Solid, sphere: Solid) -> Manifold:
    return _balls(plane, sphere.position[None], sphere.scale[0])


def plane_capsule(plane: Solid, capsule: Solid) -> Manifold:
    return _balls(plane, capsule.ends(), capsule.scale[0])


def plane_box(plane: Solid, box: Solid) -> Manifold:
    corners = jnp.array(list(itertools.product((-1, 1), repeat=3)), box.scale.dtype)[:, ::-1]
    return _balls(plane, box.position + box.direction(corners * box.scale), 0.0)


def plane_cylinder(plane: Solid, cylinder: Solid) -> Manifold:
    """The lowest point of each rim, and three more of the lower rim once the cylinder stands."""
    upright = dot(plane.axes[2], cylinder.axes[2])
    down = -sign(upright) * cylinder.axes[2]
    around = cylinder.scale[0] * rim(-plane.axes[2], down, 4, cylinder.axes[0])[0]
    half = cylinder.scale[1] * down
    points = cylinder.position + jnp.concatenate([around + half, around[:1] - half])
    return _balls(plane, points, 0.0, jnp.array([True, False, False, False, True]) | (jnp.abs(upright) > 0.9))
