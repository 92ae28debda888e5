"""Short-horizon actor-critic."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from steel_jax import vmap_worlds
from steel_jax.envs import Env, EnvState
from steel_jax.rl import updates
from steel_jax.rl.agent import ACTOR_VIEW, CRITIC_VIEW, Actor, Agent, Learner

MOMENTS = {"b1": 0.7, "b2": 0.95}
"""Adam's memory is short, since each update sees a new policy and a new critic."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SHAC:
    """Short-horizon actor-critic (Xu et al., arXiv 2204.07137). The actor follows the simulator's gradient.

    Attributes:
        worlds: How many run at once.
        horizon: How many actions the gradient passes through. The critic stands for the rest.
        learning_rate: The actor's, at the start. It falls linearly to a tenth.
        critic_rate: The same for the critic.
        discount: Per action.
        trace_decay: The λ of the critic's targets.
        spread: The standard deviation of the actor's noise at the start, before tanh. It is learnt.
        epochs: The critic's passes over the experience in each update.
        batches: Gradient steps in each pass.
        clip: The most that one world's gradient for an action may be, in medians over the worlds. Contacts give a
            few worlds huge ones.
    """

    worlds: int = 64
    horizon: int = 16
    learning_rate: float = 4e-3
    critic_rate: float = 2e-3
    discount: float = 0.97
    trace_decay: float = 0.95
    spread: float = 0.37
    epochs: int = 6
    batches: int = 4
    clip: float = 2.0

    def __post_init__(self) -> None:
        updates.check_settings(self)

    def update(
        self, env: Env, agent: Agent, learner: Learner, states: EnvState, progress: Array
    ) -> tuple[Learner, EnvState]:
        """Differentiate a horizon from the batch `states`, and learn from it. `progress` runs from 0 to 1."""
        scaling, (key, noise_key, shuffle_key) = learner.scaling, jax.random.split(learner.key, 3)

        def objective(actor: Actor, states: EnvState, noise: Array) -> tuple[Array, Any]:
            """Discounted rewards, and the critic's value wherever the horizon or the episode's time runs out."""

            def step(carry: tuple[EnvState, Array], noise: Array) -> tuple[tuple[EnvState, Array], Any]:
                states, weight = carry
                actions = jnp.tanh(agent.sample(actor, scaling.of(states.obs, ACTOR_VIEW), noise))
                after = jax.vmap(env.step)(states, _evened(actions, self.clip))
                kept = states.obs, after.reward, after.done, after.info, weight
                return (after, jnp.where(after.done, 1, self.discount * weight)), kept

            (states, _), (obs, reward, done, info, weight) = lax.scan(step, (states, jnp.ones_like(states.done)), noise)
            outcome = agent.outcome_value(learner, done, info)
            total = weight * (reward + self.discount * done.at[-1].set(1) * outcome)
            return -total.mean(), (
                states,
                obs,
                updates.lambda_returns(reward, done, outcome, self.discount, self.trace_decay),
            )

        # Each device differentiates its own worlds, so that the backward pass never waits for another.
        devices = jax.device_count() if self.worlds % jax.device_count() == 0 else 1
        noise = jax.random.normal(noise_key, (devices, self.horizon, self.worlds // devices, env.action_size))
        shares = jax.tree.map(lambda x: x.reshape(devices, self.worlds // devices, *x.shape[1:]), states)
        slopes = vmap_worlds(jax.grad(objective, has_aux=True), (None, 0, 0))
        gradients, (shares, obs, returns) = slopes(learner.actor, shares, noise)
        adam = updates.adam(self.learning_rate, progress, **MOMENTS)
        change, first = adam.update(jax.tree.map(lambda x: x.mean(0), gradients), learner.optimisers[0])

        data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (scaling.of(obs, CRITIC_VIEW), returns))
        adam, start = updates.adam(self.critic_rate, progress, **MOMENTS), (learner.critic, learner.optimisers[1])
        critic, second = updates.descend(agent.critic_loss, adam, start, data, shuffle_key, self.epochs, self.batches)
        learner = Learner(
            optax.apply_updates(learner.actor, change), critic, scaling.updated(obs), (first, second), key
        )
        return learner, jax.tree.map(lambda x: x.reshape(self.worlds, *x.shape[2:]), shares)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _evened(actions: Array, clip: float) -> Array:
    """`actions` [world, action]. Each world's gradient is cut to `clip` times the median."""
    return actions


def _cut(clip: float, _: None, gradient: Array) -> tuple[Array]:
    gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
    lengths = jnp.linalg.norm(gradient, axis=1, keepdims=True)
    return (gradient / jnp.maximum(lengths / (clip * jnp.median(lengths) + 1e-20), 1),)


_evened.defvjp(lambda actions, _: (actions, None), _cut)
