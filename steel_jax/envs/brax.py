"""An `Env` for Brax's trainers, under Brax's or MuJoCo Playground's wrappers. It imports neither."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.record import Record
from steel_jax.envs.env import Env, EnvState


class BraxState(Record):
    """One world, with the fields that both projects' wrappers use.

    Attributes:
        data: The `EnvState`, which a wrapper replaces to reset the world. Brax calls it `pipeline_state`.
        obs: What `Task.observe` gave.
        reward: A scalar.
        done: A scalar. 1 if the episode failed or was flagged. The wrappers count its length themselves.
        metrics: The reward's terms as "reward/name", and the task's report.
        info: "rng" is the random key. The wrappers add their own entries.
    """

    data: EnvState
    obs: Any
    reward: Array
    done: Array
    metrics: dict[str, Array]
    info: dict[str, Any]

    @property
    def pipeline_state(self) -> EnvState:
        """`data`."""
        return self.data

    def replace(self, **changes: Any) -> Self:
        """A copy with the named fields changed."""
        return super().replace(**{"data" if name == "pipeline_state" else name: x for name, x in changes.items()})


class BraxEnv:
    """An environment with the interface of Brax and MuJoCo Playground.

    Their wrappers end and reset episodes, so give the trainer `episode_length=env.episode_length`. By default they put
    each world back to its first start, with its first goal and randomised model. Playground's `full_reset=True` draws
    new ones. Neither carries a task's curriculum from one episode to the next.

    Args:
        env: The environment of one world.

    Attributes:
        action_size: The length of an action.
        observation_size: The length of an observation, or a dict of shapes.
        dt: How long an action lasts [s].
    """

    def __init__(self, env: Env) -> None:
        self._env, self.action_size, self.dt, size = env, env.action_size, env.dt, env.observation_size
        self.observation_size = {name: (x,) for name, x in size.items()} if isinstance(size, dict) else size

    @property
    def unwrapped(self) -> Self:
        """Itself."""
        return self

    def reset(self, rng: Array) -> BraxState:
        """The start of an episode, from a JAX random key."""
        return _converted(self._env.reset(rng), {}, {})

    def step(self, state: BraxState, action: Array) -> BraxState:
        """Take one action."""
        # The key lies outside `data`, so that a world which is put back does not repeat its noise and pushes.
        after = self._env.advance(state.data.replace(key=state.info["rng"]), action)
        return _converted(after, state.metrics, state.info)


def _converted(state: EnvState, metrics: dict[str, Array], info: dict[str, Any]) -> BraxState:
    own = {f"reward/{name}": x for name, x in state.metrics.items()} | state.info["report"]
    failed = state.done - state.info["truncation"]
    return BraxState(state, state.obs, state.reward, failed, metrics | own, info | {"rng": state.key})


def restore_device_put_replicated() -> None:
    """Give JAX back `device_put_replicated`. Brax 0.14's trainers call it, and JAX 0.10 removed it."""

    def replicated(tree: Any, devices: Any) -> Any:
        # Brax's `pmap` has this axis, and its evaluation takes arrays from both, which must share one mesh.
        sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ("i",)), jax.P("i"))
        return jax.device_put(jax.tree.map(lambda x: jnp.stack([x] * len(devices)), tree), sharding)

    vars(jax).setdefault("device_put_replicated", replicated)
