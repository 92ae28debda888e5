"""A sphere against any shape that has a distance function."""

from collections.abc import Callable

from jax import Array

from steel_jax.collision.geom import Geom, Manifold, of_spheres

Distance = Callable[[Geom, Array], tuple[Array, Array]]


def against_sphere(distance: Distance, shape: Geom, sphere: Geom) -> Manifold:
    """One contact, from the signed `distance` of `shape` at the sphere's centre."""
    center = sphere.position[None]
    return of_spheres(center, sphere.scale[0], *distance(shape, center))
