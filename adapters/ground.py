"""A level floor at z = 0, and start poses that are clear of it."""

from typing import Any

import jax
import jax.numpy as jnp
import newton
import numpy as np
import warp as wp
from scipy.spatial.transform import Rotation

from steel_jax.collision import candidates
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.tree import tree_of
from steel_jax.math import rotations
from steel_jax.model import Model
from steel_jax.topology import JointType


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


@jax.jit
def _depths(model: Model, joint_q: jax.Array) -> jax.Array:
    """[body]: how far the tree rooted at each body reaches below the floor, the only shape it meets."""
    points = candidates.collide(model, kinematics.frames(model, joint_q))
    assert points is not None
    roots = tree_of(model.topology).body_root[points.bodies[:, 1]]
    return jnp.zeros(model.topology.body_count, points.gap.dtype).at[roots].max(-points.gap)


def lift_clear(model: Model, floor: int) -> Model:
    """`model` with each tree that reaches below the floor raised to touch it, in every start state."""
    topology, tree = model.topology, tree_of(model.topology)
    on_floor = topology.shape_pairs[np.any(topology.shape_pairs == floor, 1)]
    if not len(on_floor):
        return model
    probe = model.replace(topology=topology.replace(shape_pairs=on_floor))
    starts, frames = np.concatenate([model.joint_q[None], model.key_q]), np.array(model.joint_X_p)
    depths = np.stack([_depths(probe, q) for q in starts])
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
