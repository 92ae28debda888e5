"""Inverse dynamics, by recursive Newton-Euler (Featherstone, Rigid Body Dynamics Algorithms, chapter 5)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.state import State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import articulated, integration, kinematics, medium, passive, tendons
from steel_jax.dynamics.kinematics import Frames, sum_over_subtree
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.dynamics.prediction import transport
from steel_jax.dynamics.reaction import about_centres
from steel_jax.math.indexing import add_at, take
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import clamp, dot, matvec, matvec_transposed, norm, positive
from steel_jax.sensing.query import query


def _sliding(speed: Array, acceleration: Array) -> Array:
    """The way that dry friction must be overcome. What is at rest is about to move along its acceleration."""
    return jnp.sign(jnp.where(speed == 0, acceleration, speed))


def _joint_friction(model: Model, q: Array, qd: Array, qdd: Array, wrenches: Array) -> Array:
    tree, dofs = tree_of(model.topology), passive.rubbing_dofs(model.topology)
    wrench = take(wrenches, tree.dof_body[dofs])
    dry, per_load = take((model.joint_friction, model.joint_friction_load_coefficient), dofs)
    bound = positive(dry) + positive(per_load) * (norm(wrench[:, :3]) + norm(wrench[:, 3:]))
    force = add_at(jnp.zeros_like(qd), dofs, bound * _sliding(*take((qd, qdd), dofs)))
    if not len(model.topology.passive_joints):
        return force
    dofs, axes = passive.friction_axes(model, q)
    along = positive(model.joint_friction[dofs]) * _sliding(matvec(axes, qd[tree.dofs]), matvec(axes, qdd[tree.dofs]))
    return force + on_tree_dofs(model, matvec_transposed(axes, along))


def _tendon_forces(model: Model, frames: Frames, q: Array, qd: Array, qdd: Array) -> Array:
    """[dof]: what overcomes the tendons' springs, dampers, friction and armature."""
    lengths, dofs = present(tendons.tendon_lengths(model, q, frames)), tree_of(model.topology).dofs
    springs, acceleration = tendons.spring_dampers(model, lengths, qd), matvec(lengths.jacobian, qdd[dofs])
    force = positive(present(model.tendon_friction)) * _sliding(matvec(lengths.jacobian, qd[dofs]), acceleration)
    force -= clamp(springs.force, springs.low, springs.high)
    if model.tendon_armature is not None:
        force += positive(model.tendon_armature) * (acceleration + tendons.bias_acceleration(model, q, qd))
    return on_tree_dofs(model, matvec_transposed(lengths.jacobian, force))


@query
def _inverse_dynamics(model: Model, q: Array, qd: Array, qdd: Array) -> Array:
    topology, tree, frames = model.topology, tree_of(model.topology), kinematics.frames(model, q)
    rate = qdd + integration.decay_rates(model) * qd - transport(model, qd)
    outside = medium.with_medium(model, frames, qd, jnp.zeros((topology.body_count, 6), q.dtype))
    _, own = articulated.body_loads(model, frames, qd, outside, np.arange(topology.body_count), rate)
    if len(joints := tree.anchored_joints):
        (inertia, bias), dofs = (
            passive.anchor_loads(model, frames, qd, 0.0),
            topology.joint_qd_start[joints, None] + np.arange(6),
        )
        twist_rate = matvec_transposed(frames.motion_subspace[dofs], rate[dofs])
        own = add_at(own, topology.joint_child[joints], bias + matvec(inertia, twist_rate))
    carried = sum_over_subtree(tree, own)
    force = dot(frames.motion_subspace, take(carried, tree.dof_body)) + passive.diagonal_armature(model) * rate
    force += (
        _joint_friction(model, q, qd, qdd, about_centres(frames, carried)) - passive.joint_springs(model, q, qd).force
    )
    if (by_motors := medium.motor_gravcomp(model, frames)) is not None:
        force += by_motors
    if topology.tendon_count:
        force += _tendon_forces(model, frames, q, qd, qdd)
    return jnp.where(topology.dof_closes_loop, 0, force)


@query
def body_accelerations(model: Model, q: Array, qd: Array, qdd: Array) -> Array:
    """[body, 6]: that of each centre of mass and then the angular one, in world axes, at the rate `qdd` of `qd`."""
    bodies = np.arange(model.topology.body_count)
    return spatial(
        *articulated.accelerations(model, kinematics.frames(model, q), qd, bodies, qdd - transport(model, qd))[:2]
    )


def inverse_dynamics(model: Model, state: State, qdd: ArrayLike) -> Array:
    """The joint forces that give an acceleration, if nothing touches and no limit, coupling or loop closure acts.

    They overcome inertia, gravity, springs, damping, dry friction, tendons and the fluid. Friction opposes the speed,
    or at rest the acceleration. Drives and actuators are left out, since these forces are what they must supply.

    Args:
        model: The world's model.
        state: Its state.
        qdd: [dof] in m/s² or rad/s². The rate of change of `joint_qd`.

    Returns:
        [dof] in N or N m, in the layout of `Control.joint_f`.
    """
    if jnp.shape(qdd := jnp.asarray(qdd)) != (model.topology.dof_count,):
        raise ValueError(f"qdd needs one number for each of {model.topology.dof_count} DOFs, not the shape {qdd.shape}")
    return _inverse_dynamics(model, state, qdd)
