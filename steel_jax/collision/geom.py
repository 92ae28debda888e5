"""What the pair functions take and return. Each is written for one pair."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import matvec, matvec_transposed


class Geom(NamedTuple):
    """A shape with its pose in the world. Capsules and cylinders lie along their z axis, which is a plane's normal.

    Attributes:
        position: [3] in m.
        axes: [3, 3]. The shape's own axes, one per row.
        scale: [3] in m, as Newton's: half extents of a box; radius and half height of a round shape.
    """

    position: Array
    axes: Array
    scale: Array

    def local(self, point: Array) -> Array:
        """World points [..., 3] in the shape's frame."""
        return matvec(self.axes, point - self.position)

    def direction(self, local: Array) -> Array:
        """Vectors [..., 3] of the shape's frame, in world axes."""
        return matvec_transposed(self.axes, local)

    def covers(self, local: Array, radius: Array | float) -> Array:
        """Whether spheres at `local` [point, 3] reach over this plane, which is infinite if it has no size."""
        infinite = (self.scale[0] <= 0) | (self.scale[1] <= 0)
        return infinite | jnp.all(jnp.abs(local[:, :2]) <= 0.5 * self.scale[:2] + radius, -1)

    def ends(self) -> Array:
        """[2, 3]: the ends of a capsule's or cylinder's axis."""
        return self.position + jnp.array([[-1], [1]], self.scale.dtype) * self.scale[1] * self.axes[2]


class Manifold(NamedTuple):
    """A contact manifold: a fixed number of contact points of one pair, in the world frame.

    Attributes:
        center: [point, 3]. Half way between the surfaces.
        normal: [point, 3]. A unit vector from the first shape to the second.
        gap: [point] in m, negative in penetration.
        valid: [point]. False for padding.
    """

    center: Array
    normal: Array
    gap: Array
    valid: Array


def of_spheres(
    centers: Array, radius: Array | float, distance: Array, normal: Array, valid: Array | bool = True
) -> Manifold:
    """The contacts of spheres of the second shape, whose `centers` are `distance` along `normal` from the first."""
    gap = distance - radius
    normal = jnp.broadcast_to(normal, centers.shape)
    return Manifold(
        centers - 0.5 * (distance + radius)[:, None] * normal, normal, gap, jnp.broadcast_to(valid, gap.shape)
    )
