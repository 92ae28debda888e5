"""Passive forces: springs and damping in joints."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import Effort
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.lengths import joint_jacobian, joint_rotation
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.rotations import Pose
from steel_jax.math.spatial import wrench_at
from steel_jax.math.vectors import cross, matvec, matvec_transposed, outer, positive

SPRING_INERTIA = 0.5
"""The inertia that goes with an explicit spring, in units of its stiffness times dt squared.

From 1/4, symplectic Euler is stable at any stiffness: that is Newmark's trapezoidal rule. At 1/2 a spring acts with the
mean of its stretch a step ago and a step ahead, and overshoots by 41% at most. It is not damped. A swing of n steps
takes 8 / n**2 of its time longer.
"""


def with_spring_inertia(model: Model, dt: Array) -> Model:
    """`model` with the armature that keeps its joint springs stable. Impacts meet it too, and so add no energy."""
    topology = model.topology
    sprung = topology.dof_is_scalar | np.isin(topology.dof_joint, topology.passive_joints)
    added = jnp.where(sprung, SPRING_INERTIA * dt * dt * positive(model.joint_stiffness), 0)
    return model.replace(joint_armature=model.joint_armature + added)


def joint_springs(model: Model, q: Array, qd: Array) -> Effort:
    """[dof]: explicit springs and implicit damping. A free joint's linear ones are in `anchor_loads`."""
    topology, joints = model.topology, model.topology.passive_joints
    spring = model.joint_stiffness * take(model.joint_rest_q - q, topology.dof_coord)
    spring = jnp.where(topology.dof_is_scalar, spring, 0)
    damped = tree_of(topology).dof_is_damped.copy()
    if len(joints):
        dofs = (topology.joint_qd_start[joints + 1, None] + np.arange(-3, 0)).ravel()
        now, rest = (joint_rotation(topology, x, joints) for x in (q, model.joint_rest_q))
        back = rotations.to_rotation_vector(rotations.multiply(rest, rotations.conjugate(now)))
        spring = spring.at[dofs].add(model.joint_stiffness[dofs] * back.ravel())
        damped[dofs] = True
    damping = jnp.where(damped, model.joint_damping, 0)
    return Effort(spring - damping * qd, positive(damping))


def rubbing_dofs(topology: Topology) -> np.ndarray:
    """The DOFs whose dry friction acts along themselves."""
    return np.flatnonzero(tree_of(topology).dof_is_damped & ~np.isin(topology.dof_joint, topology.passive_joints))


def friction_axes(model: Model, q: Array) -> tuple[np.ndarray, Array]:
    """The DOFs of `Topology.passive_joints`, and the Jacobian [those, tree DOF] along which their dry friction acts.

    As in MuJoCo, that is about the child's axes, and on a free joint also along the parent's, at the anchor.
    """
    topology, tree = model.topology, tree_of(model.topology)
    dofs = np.flatnonzero(np.isin(topology.dof_joint, topology.passive_joints))
    joints, axes, linear = (
        topology.dof_joint[dofs],
        tree.dof_fixed_axis[dofs].astype(q.dtype),
        tree.dof_is_linear[dofs, None],
    )
    torque = rotations.rotate(joint_rotation(topology, q, joints), jnp.asarray(axes * ~linear))
    return dofs, joint_jacobian(model, q, joints, jnp.asarray(axes * linear), torque)


def diagonal_armature(model: Model) -> Array:
    """[dof]: the armature that is not in `anchor_loads`."""
    tree = tree_of(model.topology)
    return choose(
        np.isin(model.topology.dof_joint, tree.anchored_joints) & tree.dof_is_linear, 0.0, model.joint_armature
    )


def anchor_loads(model: Model, frames: Frames, qd: Array, dt: Array | float) -> tuple[Array, Array]:
    """The spatial inertia and bias wrench that the linear DOFs of each of `Tree.anchored_joints` add to its body.

    Their spring, damping and armature act at the joint's anchor, where the DOFs measure the centre of mass.
    Armature and implicit damping are then a weightless point mass at the anchor.
    """
    topology, joints = model.topology, tree_of(model.topology).anchored_joints
    bodies, dofs = topology.joint_child[joints], topology.joint_qd_start[joints, None] + np.arange(6)
    parent = Pose.unpack(model.joint_X_p[joints])
    anchor = take(frames.body, bodies).point(model.joint_X_c[joints][:, :3])
    subspace, lever = frames.motion_subspace[dofs], anchor - frames.origin[bodies]
    twist, directions = matvec_transposed(subspace, qd[dofs]), subspace[:, :3, :3]
    velocity = twist[:, :3] + cross(twist[:, 3:], lever)
    stiffness, damping, armature = take((model.joint_stiffness, model.joint_damping, model.joint_armature), dofs[:, :3])
    rest = parent.point(model.joint_rest_q[topology.dof_coord[dofs[:, :3]]])
    force = stiffness * matvec(directions, rest - anchor) - damping * matvec(directions, velocity)
    mass, units = armature + dt * positive(damping), wrench_at(directions, lever[:, None])
    bias = mass * matvec(directions, cross(twist[:, 3:], velocity)) - force
    return jnp.sum(mass[..., None, None] * outer(units, units), 1), matvec_transposed(units, bias)
