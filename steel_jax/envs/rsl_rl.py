"""An `Env` as a `VecEnv` of rsl_rl, which must be installed."""

from typing import Any

import jax
import numpy as np
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from steel_jax import vmap_worlds
from steel_jax.envs.env import Env, EnvState


class RslRlVecEnv(VecEnv):
    """A batch of worlds for rsl_rl's runners. Its tensors are on the CPU, and a runner moves them to its own device.

    The observation's groups are the keys of the task's dict. A task that gives one vector has the group "policy".

    Args:
        env: The environment of one world.
        worlds: How many copies of it to run.
        seed: For their episodes.

    Attributes:
        state: The worlds' batched `EnvState`.
    """

    def __init__(self, env: Env, worlds: int, seed: int = 0) -> None:
        if worlds < 1:
            raise ValueError(f"worlds must be from 1, not {worlds}")
        self.num_envs, self.num_actions, self.max_episode_length = worlds, env.action_size, env.episode_length
        self.device, self.cfg = "cpu", {"task": type(env.task).__name__, "dt": env.dt, "seed": seed}
        self._step = jax.jit(vmap_worlds(env.step))
        self.state: EnvState = jax.jit(vmap_worlds(env.reset))(jax.random.split(jax.random.PRNGKey(seed), worlds))

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """[world]: the actions taken in each episode. A runner sets it, to spread the episodes' ends."""
        return _tensors(self.state.episode.steps).long()

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        episode = self.state.episode
        self.state = self.state.replace(episode=episode._replace(steps=steps.cpu().numpy().astype(episode.steps.dtype)))

    def get_observations(self) -> TensorDict:
        """The present ones."""
        return self._groups(self.state.obs)

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Take `actions` [world, action]. Returns the observations, the rewards, which episodes ended, and extras."""
        self.state = state = self._step(self.state, actions.detach().cpu().numpy())
        log = {f"/reward/{name}": x for name, x in state.metrics.items()}
        log |= {f"/report/{name}": x for name, x in (state.info["report"] | {"flagged": state.info["flagged"]}).items()}
        extras = {"time_outs": _tensors(state.info["truncation"]) > 0, "log": _tensors(log)}
        extras["final_obs"] = self._groups(state.info["final_obs"])
        return self.get_observations(), _tensors(state.reward), _tensors(state.done) > 0, extras

    def _groups(self, obs: Any) -> TensorDict:
        return TensorDict(_tensors(obs if isinstance(obs, dict) else {"policy": obs}), batch_size=[self.num_envs])


def _tensors(tree: Any) -> Any:
    return jax.tree.map(lambda x: torch.from_numpy(np.array(x, np.float32)), tree)
