"""What a task must say."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax import Control, Model, Options, State, perturb
from steel_jax.envs.context import TaskContext

Observations = Array | dict[str, Array]


class Task(abc.ABC):
    """What an `Env` simulates. A subclass sets `model`, and defines `observe` and `reward`.

    Each method is for one world, and must work under `jit`. An episode starts with `randomize`, `goal`, `begin` and
    `start`. An action calls `control` in each substep, and then `reward`, `failed` and `report`. Both end with `update`
    and then `observe`.

    `start` and `control` also get the task's state, if they have a parameter named `task_state`.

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

    def randomize(self, model: Model, key: Array) -> dict[str, Array]:
        """New values for fields of the model, by name, for one episode. By default none."""
        return {}

    def goal(self, key: Array) -> Any:
        """A pytree that holds for an episode, such as a command, from a random `key`. By default None."""
        return None

    def begin(self, model: Model, key: Array, last: Any) -> Any:
        """The task's own state at the start of an episode: any pytree of arrays. By default None.

        Args:
            model: That of the episode, after randomisation.
            key: A JAX random key.
            last: The task's state at the end of this world's last episode, for a curriculum. None before the first.
        """
        return None

    def start(self, model: Model, key: Array) -> State:
        """The state that an episode starts in.

        By default it is the keyframe "home", or the model's own start if there is none. Hinges, slides and all
        velocities get uniform noise of up to 0.05.

        Args:
            model: That of the episode, after randomisation.
            key: A JAX random key.
        """
        movable = jnp.concatenate([model.topology.dof_is_scalar, jnp.ones(model.topology.dof_count)])
        noise = movable * jax.random.uniform(key, movable.shape, minval=-0.05, maxval=0.05)
        return perturb(model, model.state(home_key(model)), noise)

    def control(self, model: Model, state: State, action: Array) -> Control:
        """The control of one substep, for an `action` [action] within [-1, 1].

        By default the action spans each actuator's `ctrlrange`. It is `ctrl` itself for an actuator that has none.
        """
        low, high = jnp.where(jnp.isfinite(model.actuator_ctrlrange), model.actuator_ctrlrange, jnp.array([-1, 1])).T
        return model.control().replace(ctrl=(low + high) / 2 + (high - low) / 2 * action, mocap_q=state.mocap_q)

    @abc.abstractmethod
    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Named scalar terms. Their sum is the reward, and each is reported in `EnvState.metrics`."""

    def failed(self, now: TaskContext) -> Array:
        """Whether the episode ends here, before its time is up. By default it never does."""
        return jnp.array(False)

    def report(self, now: TaskContext) -> dict[str, Array]:
        """Named scalars that are no part of the reward, such as a tracking error. They go to `info["report"]`."""
        return {}

    def update(self, now: TaskContext) -> Any:
        """The task's next state, with the shapes of `now.task_state`. By default it stays as it is."""
        return now.task_state

    @abc.abstractmethod
    def observe(self, now: TaskContext) -> Observations:
        """What the policy sees: a vector, or a dict of vectors.

        Trainers give "state" to the actor, and "privileged_state" to the critic.
        """


def home_key(model: Model) -> str | None:
    """The argument of `Model.state` for the pose that a robot starts in."""
    return "home" if "home" in model.topology.key_label else None
