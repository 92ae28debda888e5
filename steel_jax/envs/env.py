"""A task as an environment: episodes, randomised models, and late or limited motors."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax import Control, Model, State, flagged, sensors, step
from steel_jax.compiler.staging import staged
from steel_jax.data.record import Record
from steel_jax.envs.context import TaskContext
from steel_jax.envs.motors import TorqueSpeed
from steel_jax.envs.task import Task
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import clamp

Simulator = Callable[[Model, State, Control], State]


class Episode(NamedTuple):
    """What an `Env` keeps of the current episode.

    Attributes:
        leaves: The model's randomised fields, by name.
        goal: What `Task.goal` gave.
        delay: A scalar. The actions' delay, in substeps.
        actions: [age, action]. The recent actions, with the latest first.
        steps: A scalar. How many actions have been taken.
    """

    leaves: dict[str, Array]
    goal: Any
    delay: Array
    actions: Array
    steps: Array


class EnvState(Record):
    """One world of an `Env`. After a step that ends an episode, `data`, `obs` and `episode` are the next one's.

    Attributes:
        data: The simulation's state.
        obs: [observation]. What `Task.observe` gave.
        reward: A scalar. That of the last action.
        done: A scalar. 1 if the episode failed, ran out of time or was flagged, and 0 if it goes on.
        metrics: The reward's terms, by name.
        info: "truncation" is 1 if the episode only ran out of time. "flagged" is 1 if the simulation set a flag.
            "final_obs" is the observation [observation] before any reset.
        episode: Its goal, randomised fields and recent actions.
        key: The JAX random key for later episodes.
    """

    data: State
    obs: Array
    reward: Array
    done: Array
    metrics: dict[str, Array]
    info: dict[str, Array]
    episode: Episode
    key: Array


class Env:
    """A task as an environment. `reset` and `step` are pure, differentiable and for one world.

    An episode that ends starts again within `step`. Use `vmap_worlds` for a batch.

    Args:
        task: The model, observations and rewards.
        randomize: `(model, key) -> {field: value}`: the model's fields to replace at the start of each episode.
        action_delay: The time until an action takes effect [s], or a range to draw it from. It is rounded to substeps.
        torque_speed: A limit on the motors' torque that falls with their speed.
        episode_length: The most actions in an episode. By default the task's.
        simulator: `(model, state, control) -> state`: one substep in place of `steel_jax.step`, such as another
            engine behind a callback.

    Attributes:
        task: As given.
        action_size: The length of an action.
        dt: How long an action lasts [s].
        episode_length: The most actions in an episode.
    """

    def __init__(
        self,
        task: Task,
        *,
        randomize: Callable[[Model, Array], dict[str, Array]] | None = None,
        action_delay: float | tuple[float, float] = 0.0,
        torque_speed: TorqueSpeed | None = None,
        episode_length: int | None = None,
        simulator: Simulator | None = None,
    ) -> None:
        low, high = action_delay if isinstance(action_delay, tuple | list) else (action_delay, action_delay)
        if not 0 <= low <= high < math.inf:
            raise ValueError(f"action_delay must be seconds from 0, or a rising pair of them, not {action_delay}")
        if torque_speed and not all(jnp.all(jnp.asarray(x) > 0) for x in torque_speed):
            raise ValueError(f"a motor's peak and top speed must be above 0, not {torque_speed}")
        self.episode_length = task.episode_length if episode_length is None else episode_length
        if min(self.episode_length, task.substeps, task.action_size) < 1:
            raise ValueError("episode_length, substeps and action_size must be from 1; with no actuators, set the last")
        self.task, self.action_size, self.dt = task, task.action_size, task.dt * task.substeps
        self._randomize, self._torque_speed = randomize, torque_speed
        self._delays = round(low / task.dt), round(high / task.dt)
        self._simulator = simulator or (
            lambda model, state, control: step(model, state, control, task.dt, task.options)
        )

    @functools.cached_property
    def observation_size(self) -> int:
        """The length of `EnvState.obs`."""
        return jax.eval_shape(self.reset, jax.random.key(0)).obs.size

    def model(self, state: EnvState) -> Model:
        """The model of this world's episode, with its randomised fields."""
        return self.task.model.replace(**state.episode.leaves)

    def _begin(self, key: Array) -> tuple[State, Episode]:
        task, keys = self.task, jax.random.split(key, 4)
        leaves = self._randomize(task.model, keys[0]) if self._randomize else {}
        if not isinstance(leaves, dict):
            raise TypeError(f"randomize must return a dict of the model's changed fields, not {type(leaves).__name__}")
        delay = jax.random.randint(keys[1], (), self._delays[0], self._delays[1] + 1)
        actions = jnp.zeros(
            (1 + math.ceil(self._delays[1] / task.substeps), self.action_size), task.model.joint_q.dtype
        )
        episode = Episode(leaves, task.goal(keys[2]), delay, actions, jnp.zeros_like(delay))
        return task.start(task.model.replace(**leaves), keys[3]), episode

    def _inputs(self, model: Model, data: State, action: Array) -> tuple[Model, Control]:
        """Those of a substep in which the motors get `action`."""
        control = self.task.control(model, data, action)
        return (
            self._torque_speed.limited(model, data, control, self.task.dt) if self._torque_speed else (model, control)
        )

    def _snapshot(self, model: Model, data: State, action: Array) -> sensors.Snapshot:
        return sensors.Snapshot(
            model, data, lambda: (*self._inputs(model, data, action), self.task.dt, self.task.options)
        )

    def _at_start(self, data: State, episode: Episode) -> TaskContext:
        model, none = self.task.model.replace(**episode.leaves), episode.actions[0]
        return TaskContext(self._snapshot(model, data, none), data, none, none, episode.goal, self.dt)

    def reset(self, key: Array) -> EnvState:
        """The start of an episode, from a JAX random `key`. Its reward and `done` are 0."""
        key, own = jax.random.split(key)
        data, episode = self._begin(own)
        now, zero = self._at_start(data, episode), jnp.zeros((), data.joint_q.dtype)
        obs, metrics = self.task.observe(now), dict.fromkeys(self.task.reward(now), zero)
        return EnvState(
            data, obs, zero, zero, metrics, {"truncation": zero, "flagged": zero, "final_obs": obs}, episode, key
        )

    def step(self, state: EnvState, action: Array) -> EnvState:
        """Take one action. A flagged world ends its episode with no reward, so no NaN gets out.

        Args:
            state: One world's, from `reset` or `step`.
            action: [action]. It is clipped to [-1, 1].

        Returns:
            The world after the action. If that ended the episode, the next one has started.
        """
        if jnp.shape(action) != (self.action_size,) or jnp.ndim(state.done):
            raise ValueError(f"step takes one world and {self.action_size} actions, not {jnp.shape(action)}; use vmap")
        task, model, episode, dtype = self.task, self.model(state), state.episode, state.reward.dtype
        action = clamp(jnp.asarray(action, dtype), -1, 1)
        actions = jnp.concatenate([action[None], episode.actions[:-1]])

        def felt(number: Array | int) -> Array:
            return actions[-((number - episode.delay) // task.substeps)] if len(actions) > 1 else actions[0]

        def substep(data: State, number: Array) -> tuple[State, None]:
            limited, control = self._inputs(model, data, felt(number))
            return self._simulator(limited, data, control), None

        data = staged(lambda: lax.scan(substep, state.data, jnp.arange(task.substeps))[0])
        broken = flagged(data)
        data, action = choose(broken, (state.data, jnp.zeros_like(action)), (data, action))
        now = TaskContext(
            self._snapshot(model, data, jnp.where(broken, 0, felt(task.substeps - 1))),
            state.data,
            action,
            episode.actions[0],
            episode.goal,
            self.dt,
        )
        final_obs, failed = task.observe(now), broken | task.failed(now)
        metrics = {name: jnp.where(broken, 0, term).astype(dtype) for name, term in task.reward(now).items()}
        episode = episode._replace(actions=actions, steps=episode.steps + 1)
        done = failed | (episode.steps >= self.episode_length)

        key, own = jax.random.split(state.key)
        fresh = self._begin(own)
        data, episode, obs = choose(done, (*fresh, task.observe(self._at_start(*fresh))), (data, episode, final_obs))
        info = {"truncation": (done & ~failed).astype(dtype), "flagged": broken.astype(dtype), "final_obs": final_obs}
        return EnvState(
            data, obs, sum(metrics.values(), jnp.zeros((), dtype)), done.astype(dtype), metrics, info, episode, key
        )
