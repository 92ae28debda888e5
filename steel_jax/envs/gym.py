"""An `Env` behind Gymnasium's interfaces, with NumPy in and out. It needs the `gym` extra."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from steel_jax import reset, vmap_worlds
from steel_jax.envs.env import Env, EnvState


class GymVectorEnv(VectorEnv):
    """A batch of worlds as a Gymnasium `VectorEnv`, divided among all devices.

    A world resets in the step that ends its episode, and `info["final_obs"]` then has its last observation.

    Args:
        env: The environment of one world.
        worlds: How many copies of it to run.

    Attributes:
        state: The worlds' batched `EnvState`, or None before `reset`.
    """

    def __init__(self, env: Env, worlds: int) -> None:
        if worlds < 1:
            raise ValueError(f"worlds must be from 1, not {worlds}")
        self.num_envs, self.metadata = worlds, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_action_space = Box(-1, 1, (env.action_size,))
        self.single_observation_space = Box(-np.inf, np.inf, (env.observation_size,))
        self.action_space = batch_space(self.single_action_space, worlds)
        self.observation_space = batch_space(self.single_observation_space, worlds)
        self._reset, self._step = jax.jit(vmap_worlds(env.reset)), jax.jit(vmap_worlds(env.step))
        self.state: EnvState | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: For Gymnasium's random generator.
            options: `{"reset_mask": mask}` resets only the worlds where `mask` [world] is true.

        Returns:
            The observations [world, observation], and an empty dict.
        """
        if unknown := set(options or ()) - {"reset_mask"}:
            raise ValueError(f"the only option is reset_mask, not {sorted(unknown)}")
        super().reset(seed=seed)
        fresh = self._reset(jax.random.split(jax.random.PRNGKey(self.np_random.integers(2**31)), self.num_envs))
        self.state = reset(self.state, options["reset_mask"], fresh) if options and self.state else fresh
        return np.array(self.state.obs, np.float32), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Take `actions` [world, action].

        Returns:
            The observations [world, observation]; the rewards, terminations and truncations, each [world]; and a dict
                with the reward's terms and "flagged".
        """
        if self.state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        self.state = state = self._step(self.state, np.asarray(actions, np.float32))
        obs, reward, done, metrics, info = jax.tree.map(
            lambda x: np.array(x, np.float32), (state.obs, state.reward, state.done, state.metrics, state.info)
        )
        done, truncated, infos = done > 0, info["truncation"] > 0, metrics | {"flagged": info["flagged"] > 0}
        infos |= {f"_{name}": np.ones(self.num_envs, bool) for name in infos}
        if done.any():
            infos |= {
                "final_obs": info["final_obs"],
                "_final_obs": done,
                "final_info": dict(infos),
                "_final_info": done,
            }
        return obs, reward, done & ~truncated, truncated, infos


class GymEnv(gymnasium.Env):
    """One world of `env` as a `gymnasium.Env`, for code that takes no vector environment."""

    def __init__(self, env: Env) -> None:
        self._worlds = GymVectorEnv(env, 1)
        self.action_space = self._worlds.single_action_space
        self.observation_space = self._worlds.single_observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode. Returns its first observation [observation], and an empty dict."""
        super().reset(seed=seed)
        return self._worlds.reset(seed=int(self.np_random.integers(2**31)), options=options)[0][0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take an `action` [action]. Returns the observation, reward, termination, truncation and a dict of details."""
        obs, reward, failed, truncated, infos = self._worlds.step(np.asarray(action)[None])
        info = {name: values[0] for name, values in infos.items() if not name.startswith(("_", "final_"))}
        return infos.get("final_obs", obs)[0], float(reward[0]), bool(failed[0]), bool(truncated[0]), info
