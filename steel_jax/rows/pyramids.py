"""Contacts with MuJoCo's pyramidal friction, for a model that is as soft as its file. See "Contact" in its manual."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.points import ContactPoints
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.topology import ShapeType
from steel_jax.dynamics.kinematics import Frames, shape_poses
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import cross, norm, reject, unit

_CAPSULE_ON_PLANE = sorted((ShapeType.PLANE, ShapeType.CAPSULE))


def are_used(model: Model, options: Options) -> bool:
    """Whether friction is the pyramid's. Options that ask for one of Steel's laws get that."""
    has_pyramids = model.topology.is_all_soft and model.shape_solref is not None and model.pyramid_impratio is not None
    return bool(has_pyramids) and options.steady_friction and options.friction_mode == "fixed_normal"


def edge_pairs(has: Array) -> Array:
    """[slot, 5]: the directions that have edges, for contacts that have [slot, 3] sliding, torsion and rolling."""
    return has[:, np.array([0, 0, 1, 2, 2])] | (np.arange(5) == 0)


def tangents(normal: Array, hint: Array | None = None) -> tuple[Array, Array]:
    """MuJoCo's, which turn the pyramid. The first is along the `hint`, or else near the y or z axis."""
    across = jnp.abs(normal[:, 1:2]) < 0.5
    _, y, z = np.eye(3, dtype=normal.dtype)
    first = reject(jnp.where(across, y, z), normal)
    if hint is not None:
        first = choose(norm(reject(hint, normal)) > 1e-3, reject(hint, normal), first)
    return unit(first), cross(normal, unit(first))


def directions(model: Model, frames: Frames, points: ContactPoints) -> tuple[Array, Array]:
    """The `tangents` of `points`. A capsule on a plane has one along its axis."""
    kinds = model.topology.shape_type
    if not np.any(np.all(np.sort(kinds[model.topology.shape_pairs], 1) == _CAPSULE_ON_PLANE, 1)):
        return tangents(points.normal)
    is_capsule, is_plane = (take(kinds == kind, points.shapes) for kind in (ShapeType.CAPSULE, ShapeType.PLANE))
    capsule = jnp.where(is_capsule[:, 0], points.shapes[:, 0], points.shapes[:, 1])
    axes = rotations.rotate(shape_poses(model, frames).rotation, jnp.array([0, 0, 1], points.normal.dtype))
    return tangents(points.normal, choose(is_capsule.any(1) & is_plane.any(1), take(axes, capsule), 0.0))
