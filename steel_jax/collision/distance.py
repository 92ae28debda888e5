"""Signed distance functions. Each takes points [..., 3] and gives their distance [...] and outward normal [..., 3].

Points and normals are in the world frame. A distance is in m, and negative inside.
"""

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.geom import Geom
from steel_jax.math.indexing import argmin, counter
from steel_jax.math.vectors import clamp, dot, norm, sign, unit, vector


def from_sphere(sphere: Geom, points: Array) -> tuple[Array, Array]:
    """At the centre, the normal is the sphere's z axis."""
    offset = points - sphere.position
    return norm(offset) - sphere.scale[0], unit(offset, sphere.axes[2])


def from_capsule(capsule: Geom, points: Array) -> tuple[Array, Array]:
    """On the axis, the normal is the capsule's x axis."""
    offset, half = points - capsule.position, capsule.scale[1]
    offset = offset - clamp(dot(offset, capsule.axes[2]), -half, half)[..., None] * capsule.axes[2]
    return norm(offset) - capsule.scale[0], unit(offset, capsule.axes[0])


def _from_corner(excess: Array) -> tuple[Array, Array]:
    """The signed distance and normal of the orthant where every entry of `excess` is at most 0."""
    nearest = counter(excess.shape[-1]) == argmin(-excess)[..., None]
    outside = jnp.where(excess > 0, excess, 0)
    normal = unit(outside, nearest.astype(excess.dtype))
    return dot(normal, excess), normal


def from_aligned_box(half: Array, local: Array) -> tuple[Array, Array]:
    """For a box of the half extents `half` [3], with the points and normals in its own frame."""
    distance, normal = _from_corner(sign(local) * local - half)
    return distance, sign(local) * normal


def from_box(box: Geom, points: Array) -> tuple[Array, Array]:
    """Inside, the normal is that of the nearest face."""
    distance, normal = from_aligned_box(box.scale, box.local(points))
    return distance, box.direction(normal)


def from_cylinder(cylinder: Geom, points: Array) -> tuple[Array, Array]:
    """Inside, the normal is that of the side or of a cap, whichever is nearer."""
    local = cylinder.local(points)
    outward, up = unit(local[..., :2], jnp.array([1, 0], local.dtype)), sign(local[..., 2])
    distance, normal = _from_corner(vector(dot(outward, local[..., :2]), up * local[..., 2]) - cylinder.scale[:2])
    return distance, cylinder.direction(
        jnp.concatenate([normal[..., :1] * outward, (up * normal[..., 1])[..., None]], -1)
    )
