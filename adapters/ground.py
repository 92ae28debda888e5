"""A level floor at z = 0 or a terrain, and start poses that are clear of it."""

from typing import Any

import jax
import jax.numpy as jnp
import newton
import numpy as np
import warp as wp
from scipy.spatial.transform import Rotation

from steel_jax.adapters.geometry import half_extent
from steel_jax.collision import candidates
from steel_jax.collision.extent import outer_radius
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.tree import tree_of
from steel_jax.math import rotations
from steel_jax.math.indexing import take
from steel_jax.model import Model
from steel_jax.outputs import forward_kinematics
from steel_jax.rays import raycast
from steel_jax.topology import JointType, ShapeType


def level_floor(builder: Any) -> int:
    """Make the builder's floor the endless plane z = 0, or add one. Returns its shape.

    The floor is the fixed, colliding plane that faces most nearly up. It keeps its material and filters.
    """
    planes = [
        shape
        for shape, (kind, body, flags) in enumerate(zip(builder.shape_type, builder.shape_body, builder.shape_flags))
        if kind == newton.GeoType.PLANE and body < 0 and flags & newton.ShapeFlags.COLLIDE_SHAPES
    ]
    if not planes:
        return builder.add_ground_plane()
    floor = max(
        planes, key=lambda shape: Rotation.from_quat(list(builder.shape_transform[shape])[3:]).as_matrix()[2, 2]
    )
    builder.shape_transform[floor], builder.shape_scale[floor] = wp.transform_identity(), wp.vec3(0.0)
    return floor


def with_terrain(builder: Any, floor: int, terrain: Any) -> None:
    """Give the `floor` the shape of a Newton `Heightfield` or `Mesh`."""
    if not isinstance(terrain, newton.Heightfield | newton.Mesh):
        raise TypeError(f"ground must be True, False, a newton.Heightfield or a newton.Mesh, not {terrain!r}")
    builder.shape_type[floor] = newton.GeoType.MESH if isinstance(terrain, newton.Mesh) else newton.GeoType.HFIELD
    builder.shape_source[floor], builder.shape_scale[floor] = terrain, wp.vec3(1.0)
    builder.shape_collision_radius[floor] = float(np.linalg.norm(half_extent(terrain)))


def _ground_level(model: Model, floor: int, joint_q: np.ndarray) -> float:
    """The highest point of a terrain under the robots."""
    if model.topology.shape_terrain[floor] < 0:
        return 0.0
    state, moves = model.state().replace(joint_q=jnp.asarray(joint_q)), model.topology.shape_body >= 0
    centers, radii = (
        np.asarray(forward_kinematics(model, state).shape_q)[moves, :2],
        np.asarray(outer_radius(model))[moves],
    )
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 7)] * 2), -1).reshape(-1, 2)
    places = (centers[:, None] + radii[:, None, None] * grid).reshape(-1, 2)
    top = 1 + 2 * max(np.abs(model.hfield_heights).max(initial=0), np.abs(model.topology.mesh_vertices).max(initial=0))
    hits = raycast(model, state, np.c_[places, np.full(len(places), top)], np.array([0, 0, -1.0]), shapes=[floor])
    return float(top - hits.distance.min()) if np.any(hits.shape >= 0) else 0.0


@jax.jit
def _depths(model: Model, joint_q: jax.Array) -> jax.Array:
    """[body]: how far the tree rooted at each body reaches below the floor, the only shape it meets."""
    frames = kinematics.frames(model, joint_q)
    found = candidates.collide(model, frames, kinematics.body_motion(model, frames, 0 * model.joint_qd), jnp.zeros(()))
    assert found is not None
    points = found.points
    roots = take(tree_of(model.topology).body_root, points.bodies[:, 1])
    return jnp.zeros(model.topology.body_count, points.gap.dtype).at[roots].max(jnp.where(points.valid, -points.gap, 0))


def lift_clear(model: Model, floor: int) -> Model:
    """`model` with each tree that reaches below the floor raised to touch it, in every start state."""
    topology, tree = model.topology, tree_of(model.topology)
    on_floor = topology.shape_pairs[np.any(topology.shape_pairs == floor, 1)]
    if not len(on_floor):
        return model
    is_floor = np.arange(topology.shape_count) == floor
    flat = topology.replace(
        shape_pairs=on_floor,
        shape_type=np.where(is_floor, ShapeType.PLANE, topology.shape_type),
        contact_capacity=2 * (topology.shape_count + topology.hull_count),
    )
    probe = model.replace(topology=flat, shape_scale=model.shape_scale.at[floor].set(0))
    starts, frames = np.concatenate([model.joint_q[None], model.key_q]), np.array(model.joint_X_p)
    levels = [model.shape_transform.at[floor, 2].set(_ground_level(model, floor, q)) for q in starts]
    depths = np.stack([_depths(probe.replace(shape_transform=level), q) for level, q in zip(levels, starts)])
    for joint in np.flatnonzero(topology.joint_parent < 0):
        depth = depths[:, tree.body_root[topology.joint_child[joint]]]
        if topology.joint_type[joint] == JointType.FREE:
            start = topology.joint_q_start[joint]
            starts[:, start : start + 3] += (
                depth[:, None] * np.asarray(rotations.to_matrix(model.joint_X_p[joint, 3:]))[2]
            )
        else:
            frames[joint, 2] += depth[0]
    return model.replace(joint_q=jnp.asarray(starts[0]), key_q=jnp.asarray(starts[1:]), joint_X_p=jnp.asarray(frames))
