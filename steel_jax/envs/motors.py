"""Motors that lose torque with speed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from steel_jax import Control, Model, State
from steel_jax.math.vectors import clamp
from steel_jax.sensing.motors import motor_demand

LEAST_TORQUE = 1e-6
"""The fraction of its peak that a motor keeps at any speed, because an effort limit of 0 would mean no limit."""


class TorqueSpeed(NamedTuple):
    """A torque-speed curve for the motor on each hinge and slide.

    The largest torque falls linearly from `peak` at rest to 0 at `top_speed`. A motor brakes with `peak` at any speed.

    Attributes:
        peak: A scalar or [dof], in N or N m. The stall torque.
        top_speed: A scalar or [dof], in m/s or rad/s. The no-load speed.
    """

    peak: ArrayLike
    top_speed: ArrayLike

    def limited(self, model: Model, state: State, control: Control, dt: float) -> tuple[Model, Control]:
        """The model and control for one step of `dt` [s]. The motors and `joint_f` are each limited separately."""
        qd, scalar = state.joint_qd, model.topology.dof_is_scalar
        driving = self.peak * jnp.maximum(1 - jnp.abs(qd) / self.top_speed, LEAST_TORQUE)
        wanted, own = motor_demand(model, state, control, dt)
        limit, direct = (jnp.where(force * qd > 0, driving, self.peak) for force in (wanted, control.joint_f))
        return (
            model.replace(joint_effort_limit=jnp.where(scalar, jnp.minimum(limit, own), own)),
            control.replace(joint_f=jnp.where(scalar, clamp(control.joint_f, -direct, direct), control.joint_f)),
        )
