"""A task as an environment: episodes, randomised models, and late or limited motors."""

import copy
import functools
import inspect
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax import Control, Model, State, adapters, flagged, sensors, step
from steel_jax.batch.alarm import Alarm
from steel_jax.compiler.staging import staged
from steel_jax.data.record import Record
from steel_jax.envs import checks
from steel_jax.envs.context import TaskContext
from steel_jax.envs.motors import TorqueSpeed
from steel_jax.envs.task import Observations, Task
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import clamp

Simulator = Callable[[Model, State, Control], State]


@functools.cache
def jax_process() -> int:
    """The id of the process that first asked, which has JAX's threads. A fork inherits the answer, but no threads."""
    return os.getpid()


class Episode(NamedTuple):
    """What an `Env` keeps of the current episode.

    Attributes:
        leaves: The model's randomised fields, by name.
        goal: What `Task.goal` gave.
        delay: A scalar. The actions' delay, in substeps.
        actions: [age, action]. The recent actions, with the latest first.
        steps: A scalar. How many actions have been taken.
        task_state: What `Task.update` last gave.
    """

    leaves: dict[str, Array]
    goal: Any
    delay: Array
    actions: Array
    steps: Array
    task_state: Any


class EnvState(Record):
    """One world of an `Env`. After a step that ends an episode, `data`, `obs` and `episode` are the next one's.

    Attributes:
        data: The simulation's state.
        obs: What `Task.observe` gave: a vector, or a dict of vectors.
        reward: A scalar. That of the last action.
        done: A scalar. 1 if the episode failed, ran out of time or was flagged, and 0 if it goes on.
        metrics: The reward's terms, by name.
        info: "truncation" is 1 if the episode only ran out of time. "flagged" is 1 if the simulation set a flag.
            "final_obs" is the observation before any reset. "report" is what `Task.report` gave.
        episode: Its goal, randomised fields, recent actions and task state.
        key: The JAX random key for later steps and episodes.
    """

    data: State
    obs: Any
    reward: Array
    done: Array
    metrics: dict[str, Array]
    info: dict[str, Any]
    episode: Episode
    key: Array


class Env:
    """A task as an environment. `reset` and `step` are pure, differentiable and for one world.

    An episode that ends starts again within `step`. Use `vmap_worlds` for a batch. If the simulation's flags end
    more than a few episodes, there is one warning.

    Args:
        task: The model, observations and rewards.
        randomize: `(model, key) -> {field: value}`: the model's fields to replace at the start of each episode.
            By default the task's `randomize`.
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
        checks.check_task(task)
        jax_process()  # the task's model has started JAX
        low, high = action_delay if isinstance(action_delay, tuple | list) else (action_delay, action_delay)
        if not 0 <= low <= high < math.inf:
            raise ValueError(f"action_delay must be seconds from 0, or a rising pair of them, not {action_delay}")
        if torque_speed and not all(jnp.all(jnp.asarray(x) > 0) for x in torque_speed):
            raise ValueError(f"a motor's peak and top speed must be above 0, not {torque_speed}")
        self.episode_length = task.episode_length if episode_length is None else episode_length
        if min(self.episode_length, task.substeps, task.action_size) < 1:
            raise ValueError("episode_length, substeps and action_size must be from 1")
        self.task, self.action_size, self.dt = task, task.action_size, task.dt * task.substeps
        self._randomize, self._torque_speed, self._simulator = randomize, torque_speed, simulator
        self._delays = round(low / task.dt), round(high / task.dt)
        self._alarm = Alarm(
            "the simulation's flags have ended {count} episodes so far ({causes}). Step the task's model and call "
            "steel_jax.check on its state, which says how to mend each."
        )

    @functools.cached_property
    def observation_size(self) -> Any:
        """The length of `EnvState.obs`, or a dict of lengths if that is a dict."""
        return jax.tree.map(lambda x: x.size, jax.eval_shape(self.reset, jax.random.key(0)).obs)

    def model(self, state: EnvState) -> Model:
        """The model of this world's episode, with its randomised fields."""
        return self.task.model.replace(**state.episode.leaves)

    def joint_q(self, state: EnvState) -> Array:
        """[coord]: the pose of this world, for a replay."""
        return state.data.joint_q

    def on_mujoco(self, configure: Callable[[Any], None] | None = None) -> Self:
        """The same environment, with MuJoCo C in place of our step. It has no derivatives.

        Args:
            configure: It may change the `mujoco.MjSpec` that `adapters.model_to_mujoco` makes, such as its options.
        """
        if self.task.options.extensions:
            raise NotImplementedError("MuJoCo cannot run this task's extensions; use options without them")
        other = copy.copy(self)
        other._simulator = adapters.MujocoSimulator(self.task.model, self.task.dt, configure)
        return other

    def reset(self, key: Array, last: Any = None) -> EnvState:
        """The start of an episode. Its reward and `done` are 0.

        Args:
            key: A JAX random key.
            last: The `last` of `Task.begin`, to carry on with a curriculum.
        """
        key, own = jax.random.split(key)
        now, episode = self._begin(own, last)
        zero = jnp.zeros((), now.state.joint_q.dtype)
        metrics, report = jax.tree.map(lambda _: zero, self._scores(now))
        obs, episode = self._observed(now, episode)
        info = {"truncation": zero, "flagged": zero, "final_obs": obs, "report": report}
        return EnvState(now.state, obs, zero, zero, metrics, info, episode, key)

    def step(self, state: EnvState, action: Array) -> EnvState:
        """Take one action, and start the next episode if that ends this one. See `advance`."""
        after = self.advance(state, action)
        return self.restart(after, after.done > 0)

    def advance(self, state: EnvState, action: Array) -> EnvState:
        """Take one action, and start no new episode. A flagged world ends with no reward, so no NaN gets out.

        Args:
            state: One world's.
            action: [action]. It is clipped to [-1, 1].
        """
        if jnp.shape(action) != (self.action_size,) or jnp.ndim(state.done):
            raise ValueError(f"step takes one world and {self.action_size} actions, not {jnp.shape(action)}; use vmap")
        task, model, episode, dtype = self.task, self.model(state), state.episode, state.reward.dtype
        action = clamp(jnp.asarray(action, dtype), -1, 1)
        actions = jnp.concatenate([action[None], episode.actions[:-1]])
        simulator = self._simulator or functools.partial(step, dt=task.dt, options=task.options)

        def felt(number: Array | int) -> Array:
            return actions[-((number - episode.delay) // task.substeps)] if len(actions) > 1 else actions[0]

        def substep(data: State, number: Array) -> tuple[State, None]:
            limited, control = self._inputs(model, data, felt(number), episode.task_state)
            return simulator(limited, data, control), None

        data = staged(lambda: lax.scan(substep, state.data, jnp.arange(task.substeps))[0])
        broken = flagged(data) | self._alarm.note(data.status)
        data, action = choose(broken, (state.data, jnp.zeros_like(action)), (data, action))
        snapshot = self._snapshot(model, data, jnp.where(broken, 0, felt(task.substeps - 1)), episode.task_state)
        (key, own), previous = jax.random.split(state.key), episode.actions[0]
        episode = episode._replace(actions=actions.at[0].set(action), steps=episode.steps + 1)
        now = self._context(snapshot, state.data, previous, episode, own)

        failed = broken | checks.scalar("what failed returns", task.failed(now)).astype(bool)
        metrics, report = jax.tree.map(lambda x: jnp.where(broken, 0, x).astype(dtype), self._scores(now))
        obs, episode = self._observed(now, episode)
        done, reward = failed | (episode.steps >= self.episode_length), sum(metrics.values(), jnp.zeros((), dtype))
        ends = {"truncation": (done & ~failed).astype(dtype), "flagged": broken.astype(dtype)}
        info = ends | {"final_obs": obs, "report": report}
        return EnvState(data, obs, reward, done.astype(dtype), metrics, info, episode, key)

    def restart(self, state: EnvState, where: Array | bool = True) -> EnvState:
        """`state` with the `data`, `obs` and `episode` of a new episode, `where` a scalar is true."""
        key, own = jax.random.split(state.key)
        now, episode = self._begin(own, state.episode.task_state)
        fresh, present = (now.state, *self._observed(now, episode)), (state.data, state.obs, state.episode)
        data, obs, episode = choose(jnp.asarray(where), fresh, present)
        return state.replace(data=data, obs=obs, episode=episode, key=key)

    def _begin(self, key: Array, last: Any) -> tuple[TaskContext, Episode]:
        task, keys = self.task, jax.random.split(key, 6)
        leaves = checks.model_fields(task.model, (self._randomize or task.randomize)(task.model, keys[0]))
        model, delay = task.model.replace(**leaves), jnp.array(self._delays[0])
        if self._delays[0] < self._delays[1]:
            delay = jax.random.randint(keys[1], (), self._delays[0], self._delays[1] + 1)
        actions = jnp.zeros((1 + math.ceil(self._delays[1] / task.substeps), self.action_size), model.joint_q.dtype)
        task_state, delay = jax.tree.map(jnp.asarray, task.begin(model, keys[4], last)), delay.astype(int)
        episode = Episode(leaves, task.goal(keys[2]), delay, actions, jnp.zeros_like(delay), task_state)
        data = checks.returned("start", _with_task_state(task.start, task_state)(model, keys[3]), State)
        snapshot = self._snapshot(model, data, actions[0], task_state)
        return self._context(snapshot, data, actions[0], episode, keys[5]), episode

    def _inputs(self, model: Model, data: State, action: Array, task_state: Any) -> tuple[Model, Control]:
        """Those of a substep in which the motors get `action`."""
        control = _with_task_state(self.task.control, task_state)(model, data, action)
        inputs = model, checks.returned("control", control, Control)
        return self._torque_speed.limited(model, data, control, self.task.dt) if self._torque_speed else inputs

    def _snapshot(self, model: Model, data: State, action: Array, task_state: Any) -> sensors.Snapshot:
        return sensors.Snapshot(
            model, data, lambda: (*self._inputs(model, data, action, task_state), self.task.dt, self.task.options)
        )

    def _context(
        self, snapshot: sensors.Snapshot, before: State, previous_action: Array, episode: Episode, key: Array
    ) -> TaskContext:
        action, time = episode.actions[0], episode.steps.astype(previous_action.dtype) * self.dt
        return TaskContext(
            snapshot, before, action, previous_action, episode.goal, self.dt, time, episode.task_state, key
        )

    def _scores(self, now: TaskContext) -> tuple[dict[str, Array], dict[str, Array]]:
        reward, report = self.task.reward(now), self.task.report(now)
        return checks.named_scalars("reward", reward), checks.named_scalars("report", report)

    def _observed(self, now: TaskContext, episode: Episode) -> tuple[Observations, Episode]:
        # A copy, since a task may well change a dict in place.
        now.task_state = jax.tree.map(lambda x: x, episode.task_state)
        now.task_state = checks.next_task_state(episode.task_state, self.task.update(now))
        return checks.observations(self.task.observe(now)), episode._replace(task_state=now.task_state)


def _with_task_state(method: Callable[..., Any], task_state: Any) -> Callable[..., Any]:
    wants = "task_state" in inspect.signature(method).parameters
    return functools.partial(method, task_state=task_state) if wants else method
