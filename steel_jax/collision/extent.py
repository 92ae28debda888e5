"""Rough sizes of shapes and bodies. They only set tolerances, so they carry no derivative."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.math.indexing import min_at
from steel_jax.math.vectors import norm

INFINITE_RADIUS = 1e6
"""[m]: a finite stand-in for the size of planes, height fields and the world."""
LEAST_RADIUS = 1e-4
"""[m]: Steel's least radius of a body, which keeps tolerances above 0."""


def _by_kind(model: Model, values: dict[tuple[Kind, ...], Any], default: Array) -> Array:
    for kinds, value in values.items():
        default = jnp.where(np.isin(model.topology.shape_type, kinds), value, default)
    return lax.stop_gradient(default)


def outer_radius(model: Model) -> Array:
    """[shape] in m: the radius of a bounding sphere, as Newton's `shape_collision_radius`."""
    scale = jnp.abs(model.shape_scale)
    radii: dict[tuple[Kind, ...], Any] = {
        (Kind.SPHERE,): scale[:, 0],
        (Kind.CAPSULE, Kind.CYLINDER, Kind.CONE): scale[:, 0] + scale[:, 1],
        (Kind.BOX,): norm(scale),
        (Kind.ELLIPSOID,): scale.max(1),
        (Kind.PLANE, Kind.HFIELD): INFINITE_RADIUS,
    }
    return _by_kind(model, radii, norm(scale * model.topology.shape_mesh_extent))


def body_radius(model: Model) -> Array:
    """[body + 1] in m: the radius of the sphere about each body's origin that holds its shapes."""
    topology = model.topology
    reach = outer_radius(model) + lax.stop_gradient(norm(model.shape_transform[:, :3]))
    least = jnp.append(jnp.full(topology.body_count, LEAST_RADIUS, reach.dtype), INFINITE_RADIUS)
    return -min_at(-least, topology.shape_body % len(least), -jnp.minimum(reach, INFINITE_RADIUS))
