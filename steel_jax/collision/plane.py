"""Shapes on a plane. A plane with a size has no contacts beyond its edges."""

import itertools

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.geom import Geom, Manifold, of_balls
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import cross, dot, reject, sign, unit


def _balls(plane: Geom, centers: Array, radius: Array | float, valid: Array | bool = True) -> Manifold:
    local = plane.local(centers)
    return of_balls(centers, radius, local[:, 2], plane.axes[2], valid & plane.covers(local, radius))


def plane_sphere(plane: Geom, sphere: Geom) -> Manifold:
    return _balls(plane, sphere.position[None], sphere.scale[0])


def plane_capsule(plane: Geom, capsule: Geom) -> Manifold:
    return _balls(plane, capsule.ends(), capsule.scale[0])


def plane_box(plane: Geom, box: Geom) -> Manifold:
    corners = jnp.array(list(itertools.product((-1, 1), repeat=3)), box.scale.dtype)[:, ::-1]
    return _balls(plane, box.position + box.direction(corners * box.scale), 0.0)


def plane_cylinder(plane: Geom, cylinder: Geom) -> Manifold:
    """The lowest point of each rim, and three more of the lower rim once the cylinder stands."""
    upright = dot(plane.axes[2], cylinder.axes[2])
    down = -sign(upright) * cylinder.axes[2]
    lean = reject(-plane.axes[2], down)
    # A cap that is all but level has no steady lowest point.
    first = choose(dot(lean, lean) > 1e-4, unit(lean), cylinder.axes[0])
    second = cross(down, first)
    around = cylinder.scale[0] * jnp.stack([first, second, -first, -second])
    half = cylinder.scale[1] * down
    points = cylinder.position + jnp.concatenate([around + half, around[:1] - half])
    return _balls(plane, points, 0.0, jnp.array([True, False, False, False, True]) | (jnp.abs(upright) > 0.9))
