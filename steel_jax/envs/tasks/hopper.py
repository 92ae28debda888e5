"""Hop forwards on one leg, in a plane."""

from pathlib import Path

import jax.numpy as jnp
from jax import Array

from steel_jax.adapters import load_model
from steel_jax.envs import Task, TaskContext


class Hopper(Task):
    """A planar leg with three motors."""

    dt, substeps = 1 / 240, 4

    def __init__(self) -> None:
        self.model = load_model(Path(__file__).with_suffix(".xml"), self_collisions=False, joint_q={"up": 0.07})

    def observe(self, now: TaskContext) -> Array:
        """All coordinates but the distance covered, all velocities, and whether the foot touches."""
        return jnp.r_[now.state.joint_q[1:], now.state.joint_qd, now.touching("foot")]

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Forward speed, upright and with little effort."""
        _, rise, pitch = now.state.joint_q[:3]
        posture = 2 - 4 * pitch**2 - 10 * jnp.minimum(rise, 0) ** 2
        return {"speed": now.state.joint_qd[0], "posture": posture, "effort": -0.1 * jnp.sum(now.action**2)}

    def failed(self, now: TaskContext) -> Array:
        """The torso has sunk."""
        return now.state.joint_q[1] < -0.45
