"""Support functions. Every convex shape has one form, so that one support function serves them all."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from steel_jax.math.indexing import argmin, choose, take
from steel_jax.math.vectors import dot, matvec, matvec_transposed, norm, unit

RIM_STEPS = 8192
"""Quantisation steps from the centre of a disc to its rim, in a packed feature id."""


class FeatureIds(NamedTuple):
    """Points of a `Convex`, identified so that they can be found again after it has moved or been scaled."""

    vertex: Array
    """[...]: an index into `Convex.vertices`."""
    rim: Array
    """[..., 2]: a fixed unit radius of the vertex's disc, or zero for the point that faces the normal."""

    def packed(self) -> Array:
        """One integer each: the vertex, or for a point on a rim a number below 0. Discs are at vertex 0 or 1."""
        x, y = jnp.unstack((RIM_STEPS * self.rim + (RIM_STEPS + 0.5)).astype(jnp.int32), axis=-1)
        return jnp.where(dot(self.rim, self.rim) > 0, ~(self.vertex + 2 * (x + 4 * RIM_STEPS * y)), self.vertex)

    @classmethod
    def unpacked(cls, packed: Array, dtype: DTypeLike) -> "FeatureIds":
        """The inverse of `packed`, up to the quantisation of `rim`."""
        bits = ~packed
        steps = jnp.stack([lax.div(bits, np.int32(size)) & (4 * RIM_STEPS - 1) for size in (2, 8 * RIM_STEPS)], -1)
        rim = unit((steps - RIM_STEPS).astype(dtype))
        return choose(packed < 0, cls(bits & 1, rim), cls(packed, jnp.zeros_like(rim)))


class Convex(NamedTuple):
    """The Minkowski sum of the hull of `vertices`, an ellipsoid, and a sphere of `radius`.

    A box has no ellipsoid, and a cylinder is a flat one at two vertices. Support points leave `radius` out.
    `position` and `axes` are as in `Geom`.
    """

    position: Array
    axes: Array
    vertices: Array
    """[vertex, 3], in the shape's frame."""
    semi_axes: Array
    """[3]: those of the ellipsoid, along the shape's own axes."""
    radius: Array
    is_cone: Array
    """Whether only the first vertex has the ellipsoid."""

    @classmethod
    def of_points(cls, vertices: Array) -> "Convex":
        """The convex hull of `vertices` [vertex, 3] in the world."""
        zero = jnp.zeros(3, vertices.dtype)
        return cls(zero, jnp.eye(3, dtype=zero.dtype), vertices, zero, zero[0], jnp.array(False))

    def support(self, directions: Array) -> tuple[Array, FeatureIds]:
        """The support points [n, 3] along `directions` [n, 3], both in the world, and their feature ids."""
        local = matvec(self.axes, directions)
        stretched = self.semi_axes * local
        vertex = argmin(dot(-local[:, None], self.vertices))
        if len(self.vertices) > 1:
            at_tip = dot(local, self.vertices[1] - self.vertices[0]) > norm(stretched)
            vertex = jnp.where(self.is_cone, at_tip, vertex)
        outward = unit(stretched, jnp.array([1, 0, 0], local.dtype))
        return self.placed(take(self.vertices, vertex), vertex, outward), FeatureIds(vertex, outward[:, :2])

    def placed(self, core: Array, vertex: Array, outward: Array) -> Array:
        """In the world: the points at the unit vectors `outward` of the ellipsoids about `core`."""
        bulge = choose(self.is_cone & (vertex > 0), 0.0, self.semi_axes * outward)
        return self.position + matvec_transposed(self.axes, core + bulge)

    def at(self, core: Array, ids: FeatureIds, normal: Array) -> Array:
        """The world points that `ids` identify, given their vertices `core` and the outward `normal`."""
        fixed = jnp.concatenate([ids.rim, jnp.zeros_like(ids.rim[..., :1])], -1)
        facing = unit(self.semi_axes * matvec(self.axes, normal))
        return self.placed(core, ids.vertex, choose(dot(fixed, fixed) > 0, fixed, facing[None]))

    def shows_cap(self, normal: Array, within: Array | float) -> Array:
        """Whether the ellipsoid is a disc that faces `normal` to `within` an angle."""
        tilt = matvec(self.axes[:2], normal)
        return (self.semi_axes[0] > 0) & (self.semi_axes[2] == 0) & (dot(tilt, tilt) < within * within)

    def half_widths(self) -> Array:
        """[3]: along the shape's own axes."""
        return 0.5 * jnp.ptp(self.vertices, axis=0) + self.semi_axes + self.radius

    def middle(self) -> Array:
        """[3]: an interior point, in the world."""
        return self.position + matvec_transposed(self.axes, jnp.mean(self.vertices, -2))
