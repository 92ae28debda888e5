"""A sphere against any shape that has a distance function."""

from collections.abc import Callable

from jax import Array

from steel_jax.collision.geom import Geom, Manifold, of_balls

Distance = Callable[[Geom, Array], tuple[Array, Array]]


def against_sphere(distance: Distance, shape: Geom, sphere: Geom) -> Manifold:
    center = sphere.position[None]
    return of_balls(center, sphere.scale[0], *distance(shape, center))
