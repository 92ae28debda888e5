"""Proximal policy optimisation."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax import vmap_worlds
from steel_jax.envs import Env, EnvState
from steel_jax.rl import updates
from steel_jax.rl.agent import ACTOR_VIEW, CRITIC_VIEW, Actor, Agent, Learner


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO:
    """Proximal policy optimisation (Schulman et al., arXiv 1707.06347). It needs no gradient of the simulator.

    Attributes:
        worlds: How many run at once.
        horizon: How many actions each takes between two updates.
        learning_rate: Adam's, at the start. It falls linearly to a tenth.
        discount: Per action.
        trace_decay: The λ of generalised advantage estimation.
        spread: The standard deviation of the actor's noise at the start, before tanh. It is learnt.
        epochs: Passes over the experience in each update.
        batches: Gradient steps in each pass.
        clip: How far an action's probability may change in one update, as a ratio less 1.
        entropy: The weight of the noise's entropy, against advantages that have a standard deviation of 1.
    """

    worlds: int = 512
    horizon: int = 16
    learning_rate: float = 1e-3
    discount: float = 0.97
    trace_decay: float = 0.95
    spread: float = 0.4
    epochs: int = 4
    batches: int = 8
    clip: float = 0.2
    entropy: float = 0.0

    def __post_init__(self) -> None:
        updates.check_settings(self)

    def update(
        self, env: Env, agent: Agent, learner: Learner, states: EnvState, progress: Array
    ) -> tuple[Learner, EnvState]:
        """Collect experience from the batch `states`, and learn from it. `progress` runs from 0 to 1."""
        actor, critic, scaling, memories, key = learner
        key, noise_key, shuffle_key = jax.random.split(key, 3)

        def collect(state: EnvState, noise: Array) -> tuple[EnvState, Any]:
            def step(state: EnvState, noise: Array) -> tuple[EnvState, Any]:
                sample = agent.sample(actor, scaling.of(state.obs, ACTOR_VIEW), noise)
                after = env.step(state, jnp.tanh(sample))
                return after, (state.obs, sample, after.reward, after.done, after.info)

            return lax.scan(step, state, noise)

        def log_density(actor: Actor, noise: Array) -> Array:
            return -jnp.sum(0.5 * noise**2 + actor.log_spread, -1)

        def actor_loss(actor: Actor, seen: Array, sample: Array, old: Array, advantage: Array) -> Array:
            noise = (sample - agent.mean(actor.parameters, seen)) * jnp.exp(-actor.log_spread)
            ratio = jnp.exp(log_density(actor, noise) - old)
            gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * advantage)
            return -jnp.mean(gain) - self.entropy * jnp.sum(actor.log_spread)

        noise = jax.random.normal(noise_key, (self.horizon, self.worlds, env.action_size))
        states, (obs, sample, reward, done, info) = vmap_worlds(collect, (0, 1), (0, 1))(states, noise)
        outcome, judged = agent.outcome_value(learner, done, info), scaling.of(obs, CRITIC_VIEW)
        returns = updates.lambda_returns(reward, done, outcome, self.discount, self.trace_decay)
        advantage = jax.nn.standardize(returns - agent.value(critic, judged), (0, 1))

        adam, passes = updates.adam(self.learning_rate, progress), (shuffle_key, self.epochs, self.batches)
        data = scaling.of(obs, ACTOR_VIEW), sample, log_density(actor, noise), advantage
        actor, first = updates.descend(actor_loss, adam, (actor, memories[0]), data, *passes)
        critic, second = updates.descend(agent.critic_loss, adam, (critic, memories[1]), (judged, returns), *passes)
        return Learner(actor, critic, scaling.updated(obs), (first, second), key), states
