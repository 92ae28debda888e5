"""An environment of MuJoCo Playground as an `Env`, for our trainers. It does not import Playground."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax import Model
from steel_jax.adapters import mjx
from steel_jax.compiler.busy import updated_if
from steel_jax.envs.env import Env, EnvState, Episode
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import clamp


class PlaygroundEnv(Env):
    """One world of a Playground environment, whose episodes start again within `step`.

    `EnvState.data` is Playground's own state. The reward has the one term "reward", and the metrics are the report.

    Args:
        env: From `registry.load`, after `steel_jax.adapters.mjx.install()`.
        randomize: Playground's `(model, keys) -> (models, axes)`, as from `registry.get_domain_randomizer`. Each
            episode draws a new model.
        episode_length: The most actions in an episode. By default that of the environment's config.
    """

    def __init__(
        self, env: Any, *, randomize: Callable[..., Any] | None = None, episode_length: int | None = None
    ) -> None:
        if not isinstance(getattr(env, "mjx_model", None), mjx.Model):
            raise TypeError("PlaygroundEnv takes a Playground environment that was loaded after mjx.install()")
        if env.unwrapped is not env:
            raise TypeError("PlaygroundEnv runs the episodes itself; give it env.unwrapped, without wrappers")
        self._env, self._draw, self.action_size, self.dt = env, randomize, env.action_size, env.dt
        self.episode_length = env._config.episode_length if episode_length is None else episode_length

    def _with(self, leaves: dict[str, Array]) -> Any:
        env = copy.copy(self._env)
        env._mjx_model = env.mjx_model.tree_replace(leaves)
        return env

    def model(self, state: EnvState) -> Model:
        """See `Env`."""
        return self._with(state.episode.leaves).mjx_model.native

    def joint_q(self, state: EnvState) -> Array:
        """See `Env`."""
        own: Any = state.data
        return own.data.native.joint_q

    def on_mujoco(self, configure: Any = None) -> NoReturn:
        """Not for this kind of environment."""
        raise NotImplementedError("to try a policy in MJX, load the environment again after mjx.uninstall()")

    @functools.cached_property
    def _start(self) -> Callable[[Array], tuple[Any, dict[str, Array]]]:
        def start(key: Array) -> tuple[Any, dict[str, Array]]:
            keys, leaves = jax.random.split(key), {}
            if self._draw:
                models, axes = self._draw(self._env.mjx_model, keys[:1])
                leaves = {name: x[0] for name, x in models._numbers.items() if axes._numbers[name] is not None}
            state = self._with(leaves).reset(keys[1])
            # Loops need the types that a step gives, and some resets have others, such as a bool for a float.
            after = jax.eval_shape(self._with(leaves).step, state, jnp.zeros(self.action_size))
            return jax.tree.map(lambda x, y: jnp.broadcast_to(x, y.shape).astype(y.dtype), state, after), leaves

        return jax.jit(start)

    def reset(self, key: Array, last: Any = None) -> EnvState:
        """See `Env`."""
        key, own = jax.random.split(key)
        (state, leaves), zero, count = self._start(own), jnp.zeros(()), jnp.zeros((), int)
        info = {"truncation": zero, "flagged": zero, "final_obs": state.obs, "report": _report(state)}
        episode = Episode(leaves, None, count, jnp.zeros((0, self.action_size)), count, None)
        return EnvState(state, state.obs, zero, zero, {"reward": zero}, info, episode, key)

    def advance(self, state: EnvState, action: Array) -> EnvState:
        """See `Env`. Only a world that blew up counts as flagged, as in MJX."""
        # Playground's steps change their dicts in place.
        before, dtype = jax.tree.map(lambda x: x, state.data), state.reward.dtype
        after = self._with(state.episode.leaves).step(before, clamp(action, -1, 1))
        broken, episode = after.data.status.nonfinite != 0, state.episode._replace(steps=state.episode.steps + 1)
        after = choose(broken, state.data, after)
        reward, failed = jnp.where(broken, 0, after.reward).astype(dtype), broken | (after.done != 0)
        done = failed | (episode.steps >= self.episode_length)
        ends = {"truncation": (done & ~failed).astype(dtype), "flagged": broken.astype(dtype)}
        info = ends | {"final_obs": after.obs, "report": _report(after)}
        return EnvState(after, after.obs, reward, done.astype(dtype), {"reward": reward}, info, episode, state.key)

    def restart(self, state: EnvState, where: Array | bool = True) -> EnvState:
        """See `Env`."""

        def started() -> tuple[Any, Any, Episode]:
            fresh = self.reset(state.key)
            return lax.stop_gradient((fresh.data, fresh.obs, fresh.episode))

        # A reset may take hundreds of steps, so it runs only when some world needs it.
        data, obs, episode = updated_if(jnp.asarray(where), started, (state.data, state.obs, state.episode))
        return state.replace(data=data, obs=obs, episode=episode, key=jax.random.split(state.key)[0])


def _report(state: Any) -> dict[str, Array]:
    return {name: jnp.asarray(x, float) for name, x in state.metrics.items() if not jnp.ndim(x)}
