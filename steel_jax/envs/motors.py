"""Motors that lose torque with speed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.dynamics import kinematics, loads
from steel_jax.dynamics.effort import upper_bound
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.math.vectors import clamp, matvec_transposed


class TorqueSpeed(NamedTuple):
    """A motor on each hinge and slide. Its torque falls in a line from `peak` at rest to 0 at `top_speed`.

    It brakes with `peak` at any speed. Each is one number, or one per DOF.
    """

    peak: ArrayLike
    top_speed: ArrayLike

    def limited(self, model: Model, state: State, control: Control, dt: float) -> tuple[Model, Control]:
        """For one step, with the limit on actuators and drives, and apart from them on `joint_f`."""
        q, qd, scalar = state.joint_q, state.joint_qd, model.topology.dof_is_scalar
        # An effort limit of 0 would mean none.
        driving = self.peak * jnp.maximum(1 - jnp.abs(qd) / self.top_speed, 1e-6)
        frames, options = kinematics.frames(model.posed(control.mocap_q), q), Options(enable_drive_bounds=False)
        forces = loads.gather(model, frames, q, qd, state.act, control, jnp.asarray(dt, q.dtype), options)
        wanted = forces.motors.force
        if rows := forces.actuators:
            wanted += on_tree_dofs(model, matvec_transposed(rows.jacobian, clamp(rows.force, rows.low, rows.high)))
        limit, direct = (jnp.where(force * qd > 0, driving, self.peak) for force in (wanted, control.joint_f))
        own = upper_bound(model.joint_effort_limit)
        return (
            model.replace(joint_effort_limit=jnp.where(scalar, jnp.minimum(limit, own), own)),
            control.replace(joint_f=jnp.where(scalar, clamp(control.joint_f, -direct, direct), control.joint_f)),
        )
