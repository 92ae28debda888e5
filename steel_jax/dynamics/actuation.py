"""Forces along the joints: applied, passive, drives and actuators."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.tree import tree_of
from steel_jax.math.indexing import add_at, take
from steel_jax.math.vectors import clamp, positive
from steel_jax.model import Model
from steel_jax.options import Options
from steel_jax.state import Control

UNBOUNDED = 1e10
"""Newton's stand-in for no limit. Infinities are cut to it, so that no derivative meets one."""


class Effort(NamedTuple):
    """Per DOF, an implicit force: `force - resistance * (change of velocity in the step)`."""

    force: Array
    resistance: Array


def upper_bound(limit: Array) -> Array:
    """An effort or speed limit as Steel reads it: one that is not positive is no limit."""
    return jnp.where((limit > 0) & (limit < UNBOUNDED), limit, UNBOUNDED)


def finite(x: Array) -> Array:
    return clamp(x, -UNBOUNDED, UNBOUNDED)


def is_driven(model: Model) -> Array:
    return model.topology.dof_is_scalar & ((model.joint_target_ke > 0) | (model.joint_target_kd > 0))


def drive(model: Model, q: Array, qd: Array, control: Control, dt: Array) -> Effort:
    """The PD drives at the end of the step, before their effort limits."""
    topology = model.topology
    ke, kd = (jnp.where(topology.dof_is_scalar, x, 0) for x in (model.joint_target_ke, model.joint_target_kd))
    error = take(control.joint_target_q - q, topology.dof_coord)
    return Effort(ke * (error - dt * qd) + kd * (control.joint_target_qd - qd), positive(dt * ke + kd))


def passive(model: Model, q: Array, qd: Array) -> Effort:
    """Explicit springs and implicit damping."""
    topology = model.topology
    spring = model.joint_stiffness * take(model.joint_rest_q - q, topology.dof_coord)
    damping = jnp.where(tree_of(topology).dof_is_damped, model.joint_damping, 0)
    return Effort(jnp.where(topology.dof_is_scalar, spring, 0) - damping * qd, positive(damping))


def actuators(model: Model, q: Array, qd: Array, control: Control, dt: Array) -> Effort:
    """MuJoCo's affine actuators. A servo is implicit, like a drive, unless a force range holds it."""
    topology, gear, zero = model.topology, model.actuator_gear, jnp.zeros_like(qd)
    dof = topology.actuator_dof
    if not len(dof):
        return Effort(zero, zero)
    constant, per_length, per_speed = jnp.unstack(model.actuator_bias, axis=-1)
    speed = gear * take(qd, dof)
    length = gear * (take(q, topology.dof_coord[dof]) + model.actuator_ref) + dt * speed
    ctrl = clamp(control.ctrl, *jnp.unstack(finite(model.actuator_ctrlrange), axis=-1))
    wanted = model.actuator_gain * ctrl + constant + per_length * length + per_speed * speed
    force = clamp(wanted, *jnp.unstack(finite(model.actuator_forcerange), axis=-1))
    resistance = jnp.where(force == wanted, positive(-gear * gear * (dt * per_length + per_speed)), 0)
    total, limit = add_at(zero, dof, gear * force), upper_bound(model.joint_effort_limit)
    return Effort(clamp(total, -limit, limit), jnp.where(jnp.abs(total) > limit, 0, add_at(zero, dof, resistance)))


def motors(model: Model, q: Array, qd: Array, control: Control, dt: Array, options: Options) -> Effort:
    """The actuators, and the drives unless they are rows."""
    effort = actuators(model, q, qd, control, dt)
    if options.drive_mode == "rows":
        return effort
    servo, limit = drive(model, q, qd, control, dt), upper_bound(model.joint_effort_limit)
    return Effort(effort.force + clamp(servo.force, -limit, limit), effort.resistance + servo.resistance)


def joint_effort(model: Model, q: Array, qd: Array, control: Control, dt: Array, options: Options) -> Effort:
    active, inert = motors(model, q, qd, control, dt, options), passive(model, q, qd)
    return Effort(control.joint_f + active.force + inert.force, active.resistance + inert.resistance)
