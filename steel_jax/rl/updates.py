"""What both methods do with a batch of experience."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array, lax

FINAL_RATE = 0.1
"""Learning rates fall linearly to this part of their first values."""


def check_settings(method: Any) -> None:
    """Refuse the fields of a `PPO` or `SHAC` that would train nothing, or fail later."""
    for field in dataclasses.fields(method):
        value = getattr(method, field.name)
        if not (value > 0 or (value == 0 and field.name in ("entropy", "trace_decay"))):
            raise ValueError(f"{field.name} must be above 0, not {value}")
        if field.type is int and not isinstance(value, int):
            raise TypeError(f"{field.name} must be an int, not {value}")
    if max(method.discount, method.trace_decay) > 1:
        raise ValueError("discount and trace_decay must be at most 1")
    if method.worlds * method.horizon % method.batches:
        raise ValueError(f"batches must divide worlds * horizon, which is {method.worlds * method.horizon}")


def adam(rate: float, progress: Array | float, **keywords: float) -> optax.GradientTransformation:
    """Adam on clipped gradients, after the part `progress` of the training."""
    scaled = rate * (1 - (1 - FINAL_RATE) * progress)
    # The rate is a schedule, since checkpoints hold a schedule's count.
    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(lambda _: scaled, **keywords))


def lambda_returns(reward: Array, done: Array, outcome: Array, discount: float, trace_decay: float) -> Array:
    """[step, world]: the returns of TD(λ). `outcome` is the value of where each step led."""

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, done, outcome = step
        now = reward + discount * (outcome + trace_decay * (1 - done) * (later - outcome))
        return now, now

    return lax.scan(back, outcome[-1], (reward, done, outcome), reverse=True)[1]


def descend(
    loss: Callable[..., Array], optimiser: Any, start: tuple[Any, Any], data: Any, key: Array, epochs: int, batches: int
) -> tuple[Any, Any]:
    """The parameters and the optimiser's state after passes over `data` [step, world, ...] in shuffled batches."""
    data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data)
    count = len(jax.tree.leaves(data)[0])
    orders = jax.vmap(lambda key: jax.random.permutation(key, count))(jax.random.split(key, epochs))

    def update(carry: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
        change, memory = optimiser.update(jax.grad(loss)(carry[0], *jax.tree.map(lambda x: x[rows], data)), carry[1])
        return (optax.apply_updates(carry[0], change), memory), None

    return lax.scan(update, start, orders.reshape(epochs * batches, -1))[0]
