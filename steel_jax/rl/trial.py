"""How a policy does, without noise on its actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.envs import Env, EnvState

WORLDS, STEPS, SEED = 32, 300, 1234


class Trial(NamedTuple):
    """One episode in each world. Per-step numbers are 0 once that has ended.

    Attributes:
        returns: [world]. The sum of the rewards.
        terms: The reward's terms by name, each [world, step].
        report: What `Task.report` gave, in the same form.
        joint_q: [world, step, coord], for a replay.
        steps: [world]. How many actions the episode lasted.
        failed: [world]. Whether the task's `failed` ended it.
        flagged: [world]. Whether a flag of the simulation did.
    """

    returns: Array
    terms: dict[str, Array]
    report: dict[str, Array]
    joint_q: Array
    steps: Array
    failed: Array
    flagged: Array

    def means(self) -> dict[str, float]:
        """The mean per action of each term and report, and the shares of episodes "failed" and "flagged"."""
        totals = {name: float(x.sum() / self.steps.sum()) for name, x in (self.terms | self.report).items()}
        return totals | {"failed": float(self.failed.mean()), "flagged": float(self.flagged.mean())}


def episodes(env: Env, policy: Callable[[Any], Array], worlds: int, steps: int, seed: int) -> Trial:
    """`evaluate`, to be traced."""

    def episode(key: Array) -> Trial:
        def step(carry: tuple[EnvState, Array], _: None) -> tuple[tuple[EnvState, Array], Any]:
            state, alive = carry
            after = env.advance(state, policy(state.obs))
            ends = after.done - after.info["truncation"] - after.info["flagged"], after.info["flagged"]
            scores = after.reward, after.metrics, after.info["report"], *ends
            scores = jax.tree.map(lambda x: jnp.where(alive, x, 0), scores)
            return (after, alive & (after.done == 0)), (*scores, env.joint_q(state), alive)

        start, length = (env.reset(key), jnp.array(True)), min(steps, env.episode_length)
        reward, terms, report, failed, flagged, joint_q, alive = lax.scan(step, start, length=length)[1]
        return Trial(reward.sum(), terms, report, joint_q, alive.sum(), failed.any(), flagged.any())

    return jax.vmap(episode)(jax.random.split(jax.random.PRNGKey(seed), worlds))


def evaluate(
    env: Env, policy: Callable[[Any], Array], *, worlds: int = WORLDS, steps: int = STEPS, seed: int = SEED
) -> Trial:
    """Run a policy for one episode in each of some worlds.

    Args:
        env: Any environment, such as `env.on_mujoco()`.
        policy: A JAX function from one world's `EnvState.obs` to its action.
        worlds: How many episodes to run.
        steps: The most actions in each.
        seed: For their starts, goals and models. One seed gives the same ones in any simulator.
    """
    if min(worlds, steps) < 1:
        raise ValueError(f"worlds and steps must be from 1, not {worlds} and {steps}")
    return jax.device_get(jax.jit(lambda: episodes(env, policy, worlds, steps, seed))())
