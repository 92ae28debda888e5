"""Rough sizes of shapes and bodies. They only set tolerances, so they carry no derivative."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.math.indexing import min_at
from steel_jax.math.vectors import norm

ENDLESS = 1e6


def _by_kind(model: Model, values: dict[tuple[Kind, ...], Any], default: Array) -> Array:
    for kinds, value in values.items():
        default = jnp.where(np.isin(model.topology.shape_type, kinds), value, default)
    return lax.stop_gradient(default)


def outer_radius(model: Model) -> Array:
    """[shape]: Newton's `shape_collision_radius`."""
    scale = jnp.abs(model.shape_scale)
    radii: dict[tuple[Kind, ...], Any] = {
        (Kind.SPHERE,): scale[:, 0],
        (Kind.CAPSULE, Kind.CYLINDER, Kind.CONE): scale[:, 0] + scale[:, 1],
        (Kind.BOX,): norm(scale),
        (Kind.ELLIPSOID,): scale.max(1),
        (Kind.PLANE, Kind.HFIELD): ENDLESS,
    }
    return _by_kind(model, radii, norm(scale * model.topology.shape_mesh_extent))


def inner_radius(model: Model) -> Array:
    """[shape]: half the least thickness."""
    scale = jnp.abs(model.shape_scale)
    radii: dict[tuple[Kind, ...], Any] = {
        (Kind.SPHERE, Kind.CAPSULE): scale[:, 0],
        (Kind.CYLINDER, Kind.CONE): scale[:, :2].min(1),
        (Kind.BOX, Kind.ELLIPSOID): scale.min(1),
        (Kind.PLANE, Kind.HFIELD): ENDLESS,
    }
    return _by_kind(model, radii, jnp.min(scale * model.topology.shape_mesh_extent, 1))


def body_radius(model: Model) -> Array:
    """[body + 1]: the ball about each body's origin that holds its shapes. The world's is endless."""
    topology = model.topology
    reach = outer_radius(model) + lax.stop_gradient(norm(model.shape_transform[:, :3]))
    least = jnp.append(jnp.full(topology.body_count, 1e-4, reach.dtype), ENDLESS)
    return -min_at(-least, topology.shape_body % len(least), -jnp.minimum(reach, ENDLESS))
