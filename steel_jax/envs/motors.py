"""Motors that lose torque with speed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from steel_jax import Control, Model, State
from steel_jax.math.vectors import clamp
from steel_jax.sensing.motors import motor_demand


class TorqueSpeed(NamedTuple):
    """A motor on each hinge and slide. Its torque falls in a line from `peak` at rest to 0 at `top_speed`.

    It brakes with `peak` at any speed. Each is one number, or one per DOF.
    """

    peak: ArrayLike
    top_speed: ArrayLike

    def limited(self, model: Model, state: State, control: Control, dt: float) -> tuple[Model, Control]:
        """For one step, with the limit on actuators and drives, and apart from them on `joint_f`."""
        qd, scalar = state.joint_qd, model.topology.dof_is_scalar
        # An effort limit of 0 would mean none.
        driving = self.peak * jnp.maximum(1 - jnp.abs(qd) / self.top_speed, 1e-6)
        wanted, own = motor_demand(model, state, control, dt)
        limit, direct = (jnp.where(force * qd > 0, driving, self.peak) for force in (wanted, control.joint_f))
        return (
            model.replace(joint_effort_limit=jnp.where(scalar, jnp.minimum(limit, own), own)),
            control.replace(joint_f=jnp.where(scalar, clamp(control.joint_f, -direct, direct), control.joint_f)),
        )
