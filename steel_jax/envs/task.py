"""What a task must say."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax import Control, Model, Options, State, perturb
from steel_jax.envs.context import TaskContext


class Task(abc.ABC):
    """A subclass sets `model`, and says what is observed and rewarded. Each method is for one world."""

    model: Model
    dt = 1 / 120
    """Of the simulation. An action lasts `substeps` of these."""
    substeps = 2
    episode_length = 1000
    """In actions."""
    options = Options()

    @property
    def action_size(self) -> int:
        return self.model.topology.actuator_count

    def start(self, model: Model, key: Array) -> State:
        """By default the model's start, with noise on hinges, slides and velocities."""
        movable = jnp.concatenate([model.topology.dof_is_scalar, jnp.ones(model.topology.dof_count)])
        return perturb(
            model, model.state(), movable * jax.random.uniform(key, movable.shape, minval=-0.05, maxval=0.05)
        )

    def goal(self, key: Array) -> Any:
        """A pytree that holds for an episode, such as a command."""
        return None

    def control(self, model: Model, state: State, action: Array) -> Control:
        """At each substep, for an action within [-1, 1]."""
        return model.control().replace(ctrl=action)

    @abc.abstractmethod
    def observe(self, now: TaskContext) -> Array: ...

    @abc.abstractmethod
    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Named terms. Their sum is the reward, and each is reported in `metrics`."""

    def failed(self, now: TaskContext) -> Array:
        """Whether the episode ends here, before its time is up."""
        return jnp.array(False)
