"""Primitives against a plane, by closed formulas. A plane with a size has no contacts beyond its edges."""

import itertools

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.geom import Geom, Manifold, of_spheres
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import cross, dot, reject, sign, unit

LEVEL_SQUARED = 1e-4
"""Below this squared sine of its tilt, a cylinder's cap has no steady lowest point."""
STANDING = 0.9
"""Above this cosine between its axis and the plane's normal, a cylinder stands on its cap."""


def _spheres(plane: Geom, centers: Array, radius: Array | float, valid: Array | bool = True) -> Manifold:
    local = plane.local(centers)
    return of_spheres(centers, radius, local[:, 2], plane.axes[2], valid & plane.covers(local, radius))


def plane_sphere(plane: Geom, sphere: Geom) -> Manifold:
    """One contact, under the centre."""
    return _spheres(plane, sphere.position[None], sphere.scale[0])


def plane_capsule(plane: Geom, capsule: Geom) -> Manifold:
    """A contact under each end of the axis."""
    return _spheres(plane, capsule.ends(), capsule.scale[0])


def plane_box(plane: Geom, box: Geom) -> Manifold:
    """A contact at each of the eight corners."""
    corners = jnp.array(list(itertools.product((-1, 1), repeat=3)), box.scale.dtype)[:, ::-1]
    return _spheres(plane, box.position + box.direction(corners * box.scale), 0.0)


def plane_cylinder(plane: Geom, cylinder: Geom) -> Manifold:
    """The lowest point of each rim, and three more of the lower rim once the cylinder stands."""
    upright = dot(plane.axes[2], cylinder.axes[2])
    down = -sign(upright) * cylinder.axes[2]
    downhill = reject(-plane.axes[2], down)
    first = choose(dot(downhill, downhill) > LEVEL_SQUARED, unit(downhill), cylinder.axes[0])
    second = cross(down, first)
    around = cylinder.scale[0] * jnp.stack([first, second, -first, -second])
    half = cylinder.scale[1] * down
    points = cylinder.position + jnp.concatenate([around + half, around[:1] - half])
    return _spheres(plane, points, 0.0, jnp.array([True, False, False, False, True]) | (jnp.abs(upright) > STANDING))
