"""What the motors are about to do, known without a solve."""

import jax.numpy as jnp
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.dynamics import kinematics, loads
from steel_jax.dynamics.drives import NO_EFFORT_LIMIT, motor_limits
from steel_jax.dynamics.effort import upper_bound
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.math.vectors import clamp, matvec_transposed

__all__ = ["NO_EFFORT_LIMIT", "motor_demand", "motor_limits"]


def motor_demand(model: Model, state: State, control: Control, dt: float) -> tuple[Array, Array]:
    """[dof] in N or N m: what drives and actuators would apply if no speed changed, and the joints' finite limits."""
    q, options = state.joint_q, Options(enable_drive_bounds=False)
    frames = kinematics.frames(model.posed(control.mocap_q), q)
    forces = loads.gather(model, frames, q, state.joint_qd, state.act, control, jnp.asarray(dt, q.dtype), options)
    wanted = forces.motors.force
    if rows := forces.actuators:
        wanted += on_tree_dofs(model, matvec_transposed(rows.jacobian, clamp(rows.force, rows.low, rows.high)))
    return wanted, upper_bound(model.joint_effort_limit)
