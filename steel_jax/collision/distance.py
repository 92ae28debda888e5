"""Signed distance and outward normal of each shape, at points [..., 3] in the world."""

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.geom import Geom
from steel_jax.math.indexing import argmin, counter
from steel_jax.math.vectors import clamp, dot, norm, sign, unit, vector


def from_sphere(sphere: Geom, points: Array) -> tuple[Array, Array]:
    offset = points - sphere.position
    return norm(offset) - sphere.scale[0], unit(offset, sphere.axes[2])


def from_capsule(capsule: Geom, points: Array) -> tuple[Array, Array]:
    offset, half = points - capsule.position, capsule.scale[1]
    offset = offset - clamp(dot(offset, capsule.axes[2]), -half, half)[..., None] * capsule.axes[2]
    return norm(offset) - capsule.scale[0], unit(offset, capsule.axes[0])


def _from_corner(excess: Array) -> tuple[Array, Array]:
    """The same for the region where every entry of `excess` is at most 0."""
    nearest = counter(excess.shape[-1]) == argmin(-excess)[..., None]
    outside = jnp.where(excess > 0, excess, 0)
    normal = unit(outside, nearest.astype(excess.dtype))
    return dot(normal, excess), normal


def from_aligned_box(half: Array, local: Array) -> tuple[Array, Array]:
    """All in the box's own frame."""
    distance, normal = _from_corner(sign(local) * local - half)
    return distance, sign(local) * normal


def from_box(box: Geom, points: Array) -> tuple[Array, Array]:
    distance, normal = from_aligned_box(box.scale, box.local(points))
    return distance, box.direction(normal)


def from_cylinder(cylinder: Geom, points: Array) -> tuple[Array, Array]:
    local = cylinder.local(points)
    outward, up = unit(local[..., :2], jnp.array([1, 0], local.dtype)), sign(local[..., 2])
    distance, normal = _from_corner(vector(dot(outward, local[..., :2]), up * local[..., 2]) - cylinder.scale[:2])
    return distance, cylinder.direction(
        jnp.concatenate([normal[..., :1] * outward, (up * normal[..., 1])[..., None]], -1)
    )
