"""Swing a hanging pole up, and balance it."""

from pathlib import Path

import jax.numpy as jnp
from jax import Array

from steel_jax import Model, State
from steel_jax.adapters import load_model
from steel_jax.envs import Task, TaskContext


class Cartpole(Task):
    """A pole on a cart. The action pushes the cart."""

    dt, substeps, episode_length = 1 / 60, 1, 300

    def __init__(self) -> None:
        self.model = load_model(Path(__file__).with_suffix(".xml"), joint_q={"hinge": jnp.pi})

    def start(self, model: Model, key: Array) -> State:
        """The pole hangs down. Positions have ten times the default noise."""
        state = super().start(model, key)
        return state.replace(joint_q=model.joint_q + 10 * (state.joint_q - model.joint_q))

    def observe(self, now: TaskContext) -> Array:
        """The cart's position, the cosine and sine of the pole's angle, and both velocities."""
        x, angle = now.state.joint_q
        return jnp.r_[x, jnp.cos(angle), jnp.sin(angle), now.state.joint_qd]

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """An upright pole, with little motion and the cart near the middle."""
        (x, angle), (speed, spin) = now.state.joint_q, now.state.joint_qd
        return {"upright": (1 + jnp.cos(angle)) / 2, "calm": -0.02 * x**2 - 0.002 * (speed**2 + spin**2)}
