"""Run along x on four legs."""

import jax.numpy as jnp
from jax import Array

from steel_jax import Control, Model, State
from steel_jax.adapters import example_path, load_model
from steel_jax.envs import Task, TaskContext
from steel_jax.math.rotations import to_matrix


class Ant(Task):
    """Newton's ant, with a soft servo on each of its eight joints."""

    def __init__(self) -> None:
        model = load_model(example_path("nv_ant.xml"), ground=True, self_collisions=False)
        # Steel's damping, so that a policy acts alike in SolverSteel.
        self.model = model.replace(body_angular_damping=jnp.full_like(model.body_mass, 0.05))

    def control(self, model: Model, state: State, action: Array) -> Control:
        """Soft servos, with targets that span each joint's range. At full strength it would fly metres high."""
        dofs = model.topology.actuator_dof
        low, high = model.joint_limit_lower[dofs], model.joint_limit_upper[dofs]
        place = (2 * state.joint_q[model.topology.dof_coord[dofs]] - low - high) / (high - low)
        return model.control().replace(ctrl=0.15 * (action - place) - 0.005 * state.joint_qd[dofs])

    def observe(self, now: TaskContext) -> Array:
        """The torso's height and rotation, the joints' angles, all velocities, and the action."""
        q = now.state.joint_q
        return jnp.r_[q[2], to_matrix(q[3:7])[::2].ravel(), q[7:], now.state.joint_qd, now.action]

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Speed along x, while upright and facing that way."""
        q = now.state.joint_q
        heading, _, upright = jnp.diagonal(to_matrix(q[3:7]))
        return {"speed": now.state.joint_qd[0], "posture": 0.3 * heading + 0.1 * upright}

    def failed(self, now: TaskContext) -> Array:
        """The torso has sunk."""
        return now.state.joint_q[2] < 0.27
