"""An `Env` behind Gymnasium's interfaces, with NumPy in and out. It needs the `gym` extra."""

import functools
import multiprocessing
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.utils import seeding
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import Array

from steel_jax import Renderer, reset, vmap_worlds
from steel_jax.envs.env import Env, EnvState, jax_process
from steel_jax.math.indexing import choose

_FORK_ADVICE = (
    'JAX hangs in a forked process. Start workers by spawn, as with AsyncVectorEnv(..., context="spawn"), '
    "or use GymVectorEnv, which needs none"
)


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
        _refuse_forked()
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
        self._generators: list[np.random.Generator | None] = [None] * worlds  # those of worlds that had a seed
        self._renderer = None if render_mode is None else Renderer(env.task.model, **(render_options or {}))

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if not hasattr(type(self), name) or not callable(x)}

    @functools.cached_property
    def _reset(self) -> Callable[..., EnvState]:
        def start(words: Array, last: Any) -> EnvState:
            return self._env.reset(jax.random.fold_in(jax.random.PRNGKey(words[0]), words[1]), last)

        return jax.jit(vmap_worlds(start))

    @functools.cached_property
    def _step(self) -> Callable[..., EnvState]:
        env = self._env

        def late(state: EnvState, action: Array) -> EnvState:
            fresh, after = env.reset(state.key, state.episode.task_state), env.advance(state, action)
            return choose(state.done > 0, fresh, after)

        steps = {AutoresetMode.SAME_STEP: env.step, AutoresetMode.NEXT_STEP: late, AutoresetMode.DISABLED: env.advance}
        return jax.jit(vmap_worlds(steps[self._mode]))

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: A list with one for each world, or an integer, which gives world `i` the seed `seed + i`. A world
                with a seed starts as a `GymEnv` does with it, and so does its curriculum. One with None carries on.
            options: `{"reset_mask": mask}` resets only the worlds where `mask` [world] is true.

        Returns:
            The observations [world, observation], and an empty dict.
        """
        chosen = self._chosen(options)
        if seed is None or isinstance(seed, int):
            super().reset(seed=seed)
            seed = [None if seed is None else seed + world for world in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise ValueError(f"a list of seeds needs one for each of the {self.num_envs} worlds, not {len(seed)}")
        seeded = chosen & np.array([x is not None for x in seed])
        self._generators = [
            seeding.np_random(x)[0] if is_new else old for x, is_new, old in zip(seed, seeded, self._generators)
        ]
        return self._start([x or self.np_random for x in self._generators], chosen, seeded), {}

    def _chosen(self, options: dict[str, Any] | None) -> np.ndarray:
        """[world]: which to reset. The first time, that is all."""
        if unknown := set(options or ()) - {"reset_mask"}:
            raise ValueError(f"the only option is reset_mask, not {sorted(unknown)}")
        mask = np.asarray(options["reset_mask"] if options and self.state else True, bool)
        if mask.shape not in ((), (self.num_envs,)):
            raise ValueError(f"the mask has shape {mask.shape}, and needs one entry per world of {self.num_envs}")
        return np.broadcast_to(mask, self.num_envs)

    def _start(self, generators: Sequence[np.random.Generator], chosen: np.ndarray, seeded: np.ndarray) -> Any:
        """Reset the `chosen` worlds, and the curricula of the `seeded` among them. Returns all observations."""
        _refuse_forked()
        words = np.zeros((self.num_envs, 2), np.uint32)
        for world in np.flatnonzero(chosen).tolist():
            words[world] = divmod(int(generators[world].bit_generator.random_raw()), 2**32)
        state = self.state or self._reset(words, None)
        if self.state:
            for mask, last in ((seeded, None), (chosen & ~seeded, self.state.episode.task_state)):
                if mask.any():
                    fresh = self._reset(words, last)
                    state = fresh if mask.all() else reset(state, mask, fresh)
        self.state = state
        return _copied(state.obs)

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
        _refuse_forked()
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
        _refuse_forking_caller()
        self._worlds = worlds = GymVectorEnv(
            env, 1, autoreset_mode=AutoresetMode.DISABLED, render_mode=render_mode, render_options=render_options
        )
        self.action_space, self.observation_space = worlds.single_action_space, worlds.single_observation_space
        self.metadata = {name: worlds.metadata[name] for name in ("render_modes", "render_fps")}
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode. Returns its first observation [observation], and an empty dict."""
        super().reset(seed=seed)
        chosen = self._worlds._chosen(options)
        return _of_world(self._worlds._start([self.np_random], chosen, chosen & (seed is not None)), 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take an `action` [action]. Returns the observation, reward, termination, truncation and a dict of details."""
        obs, reward, failed, truncated, infos = _of_world(self._worlds.step(np.asarray(action)[None]), 0)
        info = {name: value for name, value in infos.items() if not name.startswith("_")}
        return obs, float(reward), bool(failed), bool(truncated), info

    def render(self) -> Any:
        """A picture [row, column, 3], or None without a `render_mode`."""
        return (self._worlds.render() or [None])[0]


def _refuse_forked() -> None:
    if jax_process() != os.getpid():
        raise RuntimeError(_FORK_ADVICE)


def _refuse_forking_caller() -> None:
    """`AsyncVectorEnv` builds one environment before it forks. In a worker, a task can hang before any check."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is AsyncVectorEnv.__init__.__code__:
            method = frame.f_locals.get("context") or multiprocessing.get_start_method()
            if method == "fork":
                raise RuntimeError(_FORK_ADVICE)


def _copied(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.array(x, np.float32), tree)


def _of_world(tree: Any, world: int) -> Any:
    return jax.tree.map(lambda x: x[world], tree)
