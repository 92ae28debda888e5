"""The actor and the critic, with their parameters and the normalisation of what they see."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from steel_jax.rl.networks import Network, applied

ACTOR_VIEW, CRITIC_VIEW = "state", "privileged_state"
"""Their keys in a dict of observations, as in MuJoCo Playground."""
VALUE_SCALE = 10.0
"""The critic's network gives the value over this, which keeps its outputs nearer 1."""
LEAST_VARIANCE, WIDEST = 1e-4, 10.0
"""An observation that hardly varies is not blown up, and one that is rare is cut at so many standard deviations."""


def view(obs: Any, name: str) -> Any:
    """The part of an observation that the actor or the critic sees."""
    return obs.get(name, obs[ACTOR_VIEW]) if isinstance(obs, dict) else obs


class Scaling(NamedTuple):
    """The running mean and variance of the observations, with their structure."""

    seen: Array
    mean: Any
    variance: Any

    def of(self, obs: Any, name: str) -> Array:
        """The normalised `view` of `obs`."""
        x, mean, variance = (view(part, name) for part in (obs, self.mean, self.variance))
        return jnp.clip((x - mean) * lax.rsqrt(variance + LEAST_VARIANCE), -WIDEST, WIDEST)

    def updated(self, obs: Any) -> "Scaling":
        """With a batch of observations, of any leading axes, counted in."""
        obs = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), obs)
        count = len(jax.tree.leaves(obs)[0])
        part, shift = count / (self.seen + count), jax.tree.map(lambda x, mean: x.mean(0) - mean, obs, self.mean)
        variance = jax.tree.map(
            lambda x, old, shift: (1 - part) * (old + part * shift**2) + part * x.var(0), obs, self.variance, shift
        )
        return Scaling(
            self.seen + count, jax.tree.map(lambda mean, shift: mean + part * shift, self.mean, shift), variance
        )


class Actor(NamedTuple):
    """The parameters of a Gaussian, whose samples are squashed into actions by tanh."""

    parameters: Any
    log_spread: Array


class Learner(NamedTuple):
    """All that training carries on, and that a checkpoint holds.

    Attributes:
        actor: Its network's `parameters`, and the logarithm `log_spread` [action] of its noise.
        critic: The parameters of its network.
        scaling: The count, `mean` and `variance` of the observations so far.
        optimisers: The states of the actor's and the critic's.
        key: A JAX random key.
    """

    actor: Actor
    critic: Any
    scaling: Scaling
    optimisers: Any
    key: Array


class Agent(NamedTuple):
    """The two networks. Their inputs are normalised, and may have any leading axes."""

    actor: Network
    critic: Network

    def mean(self, parameters: Any, seen: Array) -> Array:
        """[..., action]: the actor's output, before noise and tanh."""
        return applied(self.actor, parameters, seen)

    def sample(self, actor: Actor, seen: Array, noise: Array) -> Array:
        """[..., action]: a draw from the actor's Gaussian, before tanh, for standard normal `noise`."""
        return self.mean(actor.parameters, seen) + jnp.exp(actor.log_spread) * noise

    def value(self, parameters: Any, seen: Array) -> Array:
        """[...]: the return that the critic expects."""
        return VALUE_SCALE * applied(self.critic, parameters, seen)[..., 0]

    def critic_loss(self, parameters: Any, seen: Array, returns: Array) -> Array:
        """The mean squared error of the values."""
        return jnp.mean((self.value(parameters, seen) - returns) ** 2)

    def outcome_value(self, learner: Learner, done: Array, info: dict[str, Any]) -> Array:
        """The value of where each action led, before any reset. It is 0 after a failure."""
        value = self.value(learner.critic, learner.scaling.of(info["final_obs"], CRITIC_VIEW))
        return (1 - done + info["truncation"]) * value

    def begin(
        self, key: Array, observations: Any, actions: int, spread: float, optimiser: optax.GradientTransformation
    ) -> Learner:
        """An untrained `Learner`, for an `Env`'s `observation_size` and `action_size`."""
        if isinstance(observations, dict) and ACTOR_VIEW not in observations:
            raise KeyError(f"the actor needs the observation {ACTOR_VIEW!r}, and the task gives {list(observations)}")
        keys, parameters = jax.random.split(key, 3), []
        for role, network, key, name, size in zip(self._fields, self, keys, (ACTOR_VIEW, CRITIC_VIEW), (actions, 1)):
            inputs = jnp.zeros((2, view(observations, name)))
            parameters.append(network.init(key, inputs))
            if (shape := jax.eval_shape(network.apply, parameters[-1], inputs).shape) != (2, size):
                raise ValueError(f"the {role}'s network must have {size} outputs, and gives the shape {shape[1:]}")
        actor, critic = Actor(parameters[0], jnp.log(jnp.full(actions, spread, float))), parameters[1]
        scaling = Scaling(jnp.zeros(()), jax.tree.map(jnp.zeros, observations), jax.tree.map(jnp.ones, observations))
        return Learner(actor, critic, scaling, (optimiser.init(actor), optimiser.init(critic)), keys[2])
