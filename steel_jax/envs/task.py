"""What a task must say."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax import Control, Model, Options, State, perturb
from steel_jax.envs.context import TaskContext


class Task(abc.ABC):
    """What an `Env` simulates. A subclass sets `model`, and defines `observe` and `reward`.

    Each method is for one world, and must work under `jit`.

    Attributes:
        model: The world, before any randomisation.
        dt: The simulation's step. Default 1/120 s.
        substeps: How many of those steps an action lasts. Default 2.
        episode_length: The most actions in an episode. Default 1000.
        options: The solver's settings. Default `Options()`.
    """

    model: Model
    dt = 1 / 120
    substeps = 2
    episode_length = 1000
    options = Options()

    @property
    def action_size(self) -> int:
        """The length of an action. By default there is one number for each actuator."""
        return self.model.topology.actuator_count

    def start(self, model: Model, key: Array) -> State:
        """The state that an episode starts in.

        By default it is the model's, with uniform noise of up to 0.05 on hinges, slides and all velocities.

        Args:
            model: That of the episode, after randomisation.
            key: A JAX random key.
        """
        movable = jnp.concatenate([model.topology.dof_is_scalar, jnp.ones(model.topology.dof_count)])
        return perturb(
            model, model.state(), movable * jax.random.uniform(key, movable.shape, minval=-0.05, maxval=0.05)
        )

    def goal(self, key: Array) -> Any:
        """A pytree that holds for an episode, such as a command, from a random `key`. By default None."""
        return None

    def control(self, model: Model, state: State, action: Array) -> Control:
        """The control of one substep, for an `action` [action] within [-1, 1]. By default the action is `ctrl`."""
        return model.control().replace(ctrl=action)

    @abc.abstractmethod
    def observe(self, now: TaskContext) -> Array:
        """[observation]: what the policy sees."""

    @abc.abstractmethod
    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Named scalar terms. Their sum is the reward, and each is reported in `EnvState.metrics`."""

    def failed(self, now: TaskContext) -> Array:
        """Whether the episode ends here, before its time is up. By default it never does."""
        return jnp.array(False)
