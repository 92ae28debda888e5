"""What the pair functions take and return. Each is written for one pair."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import matvec, matvec_transposed


class Geom(NamedTuple):
    """A placed shape. Capsules and cylinders lie along their z axis, which is also a plane's normal."""

    position: Array
    axes: Array
    """[3, 3]: the shape's own axes, one per row."""
    scale: Array
    """Newton's: half extents of a box; radius and half height of a round shape."""

    def local(self, point: Array) -> Array:
        return matvec(self.axes, point - self.position)

    def direction(self, local: Array) -> Array:
        return matvec_transposed(self.axes, local)

    def covers(self, local: Array, radius: Array | float) -> Array:
        """Whether balls at `local` [point, 3] reach over this plane, which is endless if it has no size."""
        endless = (self.scale[0] <= 0) | (self.scale[1] <= 0)
        return endless | jnp.all(jnp.abs(local[:, :2]) <= 0.5 * self.scale[:2] + radius, -1)

    def ends(self) -> Array:
        """[2, 3]: the ends of a capsule's or cylinder's axis."""
        return self.position + jnp.array([[-1], [1]], self.scale.dtype) * self.scale[1] * self.axes[2]


class Manifold(NamedTuple):
    """A fixed number of contact points of one pair."""

    center: Array
    """[point, 3]: half way between the surfaces."""
    normal: Array
    """[point, 3], from the first shape to the second."""
    gap: Array
    """[point], negative inside."""
    valid: Array


def of_balls(
    centers: Array, radius: Array | float, distance: Array, normal: Array, valid: Array | bool = True
) -> Manifold:
    """Balls of the second shape, whose `centers` are `distance` along `normal` from the first's surface."""
    gap = distance - radius
    normal = jnp.broadcast_to(normal, centers.shape)
    return Manifold(
        centers - 0.5 * (distance + radius)[:, None] * normal, normal, gap, jnp.broadcast_to(valid, gap.shape)
    )
