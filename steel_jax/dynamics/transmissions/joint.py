"""Actuators on a ball or free joint, with the torque in the child's axes or the parent's."""

import jax.numpy as jnp

from steel_jax.dynamics.lengths import Lengths, joint_jacobian, joint_rotation
from steel_jax.dynamics.transmissions.targets import Targets
from steel_jax.math import rotations
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import dot


def on_joint(of: Targets, *, in_parent: bool = False) -> Lengths:
    """A ball joint's length is its rotation vector along the axis, and a free joint has none."""
    model, q, joints, wrench = of.model, of.q, of.target, of.wrench
    free, rotation = model.topology.joint_is_free[joints], joint_rotation(model.topology, q, joints)
    axis = choose(free, wrench[:, 3:], wrench[:, :3])
    length = jnp.where(free, 0, dot(axis, rotations.to_rotation_vector(rotation)))
    torque = axis if in_parent else rotations.rotate(rotation, axis)
    return Lengths(length, joint_jacobian(model, q, joints, wrench[:, :3], torque))
