"""An `Env` behind Gymnasium's interfaces, with NumPy in and out. It needs the `gym` extra."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import Array

from steel_jax import Renderer, reset, vmap_worlds
from steel_jax.envs.env import Env, EnvState
from steel_jax.math.indexing import choose


class GymVectorEnv(VectorEnv):
    """A batch of worlds as a Gymnasium `VectorEnv`, divided among all devices. It can be pickled if its task can.

    Args:
        env: The environment of one world.
        worlds: How many copies of it to run.
        autoreset_mode: An `AutoresetMode` or its value. With "SameStep", a world resets in the step that ends its
            episode, and `info["final_obs"]` has its last observation. With "NextStep" it resets in the next one, which
            Gymnasium's wrappers of observations need.
            With "Disabled" it waits for `reset`.
        render_mode: None, or "rgb_array".
        render_options: Keywords for `Renderer`, such as `{"width": 640, "contacts": True}`.

    Attributes:
        state: The worlds' batched `EnvState`, or None before `reset`.
    """

    def __init__(
        self,
        env: Env,
        worlds: int,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
        render_options: Mapping[str, Any] | None = None,
    ) -> None:
        if worlds < 1:
            raise ValueError(f"worlds must be from 1, not {worlds}")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f'render_mode must be None or "rgb_array", not {render_mode!r}')
        if render_options and render_mode is None:
            raise ValueError('render_options need render_mode="rgb_array"')
        self._env, self._mode, self.num_envs, self.render_mode = env, AutoresetMode(autoreset_mode), worlds, render_mode
        self.metadata = {"autoreset_mode": self._mode, "render_modes": ["rgb_array"], "render_fps": round(1 / env.dt)}
        boxes = jax.tree.map(lambda size: Box(-np.inf, np.inf, (size,)), env.observation_size)
        self.single_observation_space = Dict(boxes) if isinstance(boxes, dict) else boxes
        self.single_action_space = Box(-1, 1, (env.action_size,))
        self.action_space = batch_space(self.single_action_space, worlds)
        self.observation_space = batch_space(self.single_observation_space, worlds)
        self.state: EnvState | None = None
        self._renderer = None if render_mode is None else Renderer(env.task.model, **(render_options or {}))

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if not hasattr(type(self), name) or not callable(x)}

    @functools.cached_property
    def _reset(self) -> Callable[..., EnvState]:
        return jax.jit(vmap_worlds(self._env.reset))

    @functools.cached_property
    def _step(self) -> Callable[..., EnvState]:
        env = self._env

        def late(state: EnvState, action: Array) -> EnvState:
            fresh, after = env.reset(state.key, state.episode.task_state), env.advance(state, action)
            return choose(state.done > 0, fresh, after)

        steps = {AutoresetMode.SAME_STEP: env.step, AutoresetMode.NEXT_STEP: late, AutoresetMode.DISABLED: env.advance}
        return jax.jit(vmap_worlds(steps[self._mode]))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: For Gymnasium's random generator. Giving one also starts a task's curriculum afresh.
            options: `{"reset_mask": mask}` resets only the worlds where `mask` [world] is true.

        Returns:
            The observations [world, observation], and an empty dict.
        """
        if unknown := set(options or ()) - {"reset_mask"}:
            raise ValueError(f"the only option is reset_mask, not {sorted(unknown)}")
        super().reset(seed=seed)
        keys = jax.random.split(jax.random.PRNGKey(self.np_random.integers(2**31)), self.num_envs)
        fresh = self._reset(keys, self.state.episode.task_state if self.state and seed is None else None)
        self.state = reset(self.state, options["reset_mask"], fresh) if options and self.state else fresh
        return _copied(self.state.obs), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Take `actions` [world, action].

        Returns:
            The observations [world, observation]; the rewards, terminations and truncations, each [world]; and a dict
                with the reward's terms, the task's report and "flagged".
        """
        self.state = state = self._step(self._started(), np.asarray(actions, np.float32))
        obs, reward, done, metrics, info = _copied((state.obs, state.reward, state.done, state.metrics, state.info))
        done, truncated = done > 0, info["truncation"] > 0
        infos = metrics | info["report"] | {"flagged": info["flagged"] > 0}
        infos |= {f"_{name}": np.ones(self.num_envs, bool) for name in infos}
        if self._mode == AutoresetMode.SAME_STEP and done.any():
            final = np.full(self.num_envs, None)
            for world in np.flatnonzero(done).tolist():
                final[world] = _of_world(info["final_obs"], world)
            infos |= {"final_obs": final, "_final_obs": done, "final_info": dict(infos), "_final_info": done}
        return obs, reward, done & ~truncated, truncated, infos

    def render(self) -> tuple[np.ndarray, ...] | None:
        """A picture [row, column, 3] of each world, as the task's model looks. None without a `render_mode`."""
        if self._renderer is None:
            return None
        states = jax.device_get(self._started().data)
        return tuple(self._renderer(_of_world(states, world)) for world in range(self.num_envs))

    def _started(self) -> EnvState:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("call reset first")
        return self.state


class GymEnv(gymnasium.Env):
    """One world as a `gymnasium.Env`, for code that takes no vector environment.

    Args:
        env: The environment.
        render_mode: None, or "rgb_array".
        render_options: Keywords for `Renderer`, such as `{"width": 640, "contacts": True}`.
    """

    def __init__(
        self, env: Env, *, render_mode: str | None = None, render_options: Mapping[str, Any] | None = None
    ) -> None:
        self._worlds = worlds = GymVectorEnv(
            env, 1, autoreset_mode=AutoresetMode.DISABLED, render_mode=render_mode, render_options=render_options
        )
        self.action_space, self.observation_space = worlds.single_action_space, worlds.single_observation_space
        self.metadata = {name: worlds.metadata[name] for name in ("render_modes", "render_fps")}
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode. Returns its first observation [observation], and an empty dict."""
        super().reset(seed=seed)
        self._worlds.np_random = self.np_random
        return _of_world(self._worlds.reset(seed=seed, options=options)[0], 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take an `action` [action]. Returns the observation, reward, termination, truncation and a dict of details."""
        obs, reward, failed, truncated, infos = _of_world(self._worlds.step(np.asarray(action)[None]), 0)
        info = {name: value for name, value in infos.items() if not name.startswith("_")}
        return obs, float(reward), bool(failed), bool(truncated), info

    def render(self) -> Any:
        """A picture [row, column, 3], or None without a `render_mode`."""
        return (self._worlds.render() or [None])[0]


def _copied(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.array(x, np.float32), tree)


def _of_world(tree: Any, world: int) -> Any:
    return jax.tree.map(lambda x: x[world], tree)
