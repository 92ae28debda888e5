"""steel_jax, and what it shares with MJX."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import steel_jax as sj
from benchmarks.cases import DT, Actions, Case, Outcome, Trial

Rollout = Callable[[jax.Array, Actions], jax.Array]
"""One world's last coordinates, from its first and its actions."""


def differentiated(rollout: Rollout) -> Callable[[jax.Array, Actions], Any]:
    """The gradient for the start, then the value and the gradient for the actions."""

    def function(start: jax.Array, actions: Actions) -> Any:
        value, gradients = jax.value_and_grad(lambda *args: jnp.sum(rollout(*args) ** 2), (0, 1))(start, actions)
        return gradients[0], value, gradients[1]

    return function


def compile_timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return jax.jit(function).lower(*args).compile(), time.perf_counter() - began


def first_leaf(results: Any) -> np.ndarray:
    return np.asarray(jax.tree.leaves(jax.block_until_ready(results))[0])


def rollout_of(case: Case, **changes: Any) -> Rollout:
    model, options = case.model, sj.Options(**case.settings | changes)

    def rollout(start: jax.Array, actions: Actions) -> jax.Array:
        state, controls = model.state().replace(joint_q=start), model.control().replace(**actions._asdict())
        last, _ = sj.rollout(model, state, controls, DT, options, record=lambda _: None)
        # Reading the flags keeps their cost in, as it is for a user. Starts may overlap by MuJoCo's softness.
        return jnp.where(last.status.nonfinite + last.status.overflow > 0, jnp.nan, 0) + last.joint_q

    return rollout


def prepare(case: Case, worlds: int, steps: int, *, gradient: bool = False, **changes: Any) -> Trial:
    """A world that dropped a contact counts as not finite."""
    rollout, args = rollout_of(case, **changes), jax.device_put((case.start(worlds), case.actions(worlds, steps)))
    compiled, seconds = compile_timed(jax.vmap(differentiated(rollout) if gradient else rollout), *args)
    return Trial(lambda: Outcome(first_leaf(compiled(*args))), compiled, seconds)
