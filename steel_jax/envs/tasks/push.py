"""Push a box to a place on the floor, with a ball that moves in a plane."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax import Control, Model, State
from steel_jax.adapters import load_model
from steel_jax.envs import Task, TaskContext
from steel_jax.math.rotations import to_matrix
from steel_jax.math.vectors import norm


class Push(Task):
    """A ball with two actuators, and a free box."""

    episode_length = 180

    def __init__(self) -> None:
        model = load_model(Path(__file__).with_suffix(".xml"))
        # Steel's damping, so that a policy acts alike in SolverSteel.
        self.model = model.replace(body_angular_damping=jnp.full_like(model.body_mass, 0.05))

    def goal(self, key: Array) -> Array:
        """[2] in m: where on the floor the box should go."""
        return jax.random.uniform(key, (2,), minval=jnp.array([0.15, -0.15]), maxval=jnp.array([0.35, 0.15]))

    def control(self, model: Model, state: State, action: Array) -> Control:
        """Half the action is `ctrl`."""
        return model.control().replace(ctrl=0.5 * action)

    def _offsets(self, now: TaskContext) -> tuple[Array, Array]:
        finger, box = now.bodies.body_q[:, :2]
        return box - finger, now.goal - box

    def observe(self, now: TaskContext) -> Array:
        """The offsets from ball to box and from box to goal, the box's heading, and the velocities in the plane."""
        heading = to_matrix(now.bodies.body_q[1, 3:])[:2, 0]
        return jnp.r_[*self._offsets(now), heading, now.state.joint_qd[:4], now.state.joint_qd[-1]]

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """The box near the goal, and the ball near the box."""
        reach, left = self._offsets(now)
        return {"place": 1 - 4 * norm(left), "reach": -jnp.maximum(norm(reach) - 0.09, 0)}
