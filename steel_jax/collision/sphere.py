"""A sphere against any shape that has a distance function."""

from collections.abc import Callable

from jax import Array

from steel_jax.collision.solid import Manifold, Solid, of_balls

Distance = Callable[[Solid, Array], tuple[Array, Array]]


def against_sphere(distance: Distance, shape: Solid, sphere: Solid) -> Manifold:
    center = sphere.position[None]
    return of_balls(center, sphere.scale[0], *distance(shape, center))
