"""Encoders and torque sensors in joints."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from steel_jax.sensing.sensors.sensor import Sensor


def joint_position(*joints: str) -> Sensor:
    """[coord] in m or rad: the `joint_q` of the named joints, or all of it."""
    return Sensor(lambda now: _of_joints(now.state.joint_q, now.model.coords, joints))


def joint_velocity(*joints: str) -> Sensor:
    """[dof] in m/s or rad/s: the `joint_qd` of the named joints, or all of it."""
    return Sensor(lambda now: _of_joints(now.state.joint_qd, now.model.dofs, joints))


def joint_torque(*joints: str) -> Sensor:
    """[dof] in N or N m: what drives and actuators apply in the next step, at the named joints or at all."""
    return Sensor(lambda now: _of_joints(now.observation.joint_motor_f, now.model.dofs, joints))


def _of_joints(values: Array, span: Callable[[str], slice], joints: tuple[str, ...]) -> Array:
    return jnp.concatenate([values[span(name)] for name in joints]) if joints else values
