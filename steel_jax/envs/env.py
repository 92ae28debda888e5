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
    leaves: dict[str, Array]
    """Those of the model that are randomised."""
    goal: Any
    delay: Array
    """In substeps."""
    actions: Array
    """[age, action]: the latest first."""
    steps: Array


class EnvState(Record):
    """After a step that ends an episode, `data` and `obs` are the next one's start."""

    data: State
    obs: Array
    reward: Array
    done: Array
    """1 if the episode failed, ran out of time or was flagged."""
    metrics: dict[str, Array]
    """The reward's terms."""
    info: dict[str, Array]
    """`truncation` is 1 if it only ran out of time, and `flagged` if the simulation set a flag.

    `final_obs` is the observation before any reset.
    """
    episode: Episode
    key: Array


class Env:
    """`reset` and `step` are pure and for one world. An episode that ends starts again within `step`.

    Args:
        randomize: `(model, key) -> {field: value}`: the model's leaves to replace, at the start of each episode.
        action_delay: Seconds until an action takes effect, or a range to draw them from. Rounded to substeps.
        simulator: In place of `steel_jax.step`, such as another engine behind a callback.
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
        return jax.eval_shape(self.reset, jax.random.key(0)).obs.size

    def model(self, state: EnvState) -> Model:
        """That of this world's episode."""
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
        key, own = jax.random.split(key)
        data, episode = self._begin(own)
        now, zero = self._at_start(data, episode), jnp.zeros((), data.joint_q.dtype)
        obs, metrics = self.task.observe(now), dict.fromkeys(self.task.reward(now), zero)
        return EnvState(
            data, obs, zero, zero, metrics, {"truncation": zero, "flagged": zero, "final_obs": obs}, episode, key
        )

    def step(self, state: EnvState, action: Array) -> EnvState:
        """`action` is cut to [-1, 1]. A flagged world ends its episode with no reward, so no NaN gets out."""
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
