"""The state of an actuator: the integral of its control, or that control after a first-order filter."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import Activation
from steel_jax.dynamics.effort import ends, finite
from steel_jax.math.indexing import put, take
from steel_jax.math.vectors import clamp

_HALVINGS, _TERMS = 8, 10


def _decayed(x: Array) -> Array:
    """1 - exp(-x) for x from 0, by a series and repeated doubling. A step has no exponential."""
    small, total = jnp.minimum(x, 40) / 2**_HALVINGS, jnp.zeros_like(x)
    for n in range(_TERMS, 0, -1):
        total = small / n * (1 - total)
    for _ in range(_HALVINGS):
        total = total * (2 - total)
    return total


def advance(model: Model, act: Array | None, ctrl: Array, dt: Array, skipped: Array | None = None) -> Array | None:
    """`act` after `dt`, less the turns `skipped` [actuator]. An Euler filter never overshoots its control."""
    if act is None:
        return None
    kind = model.topology.activation_type
    ctrl = take(clamp(ctrl, *ends(model.actuator_ctrlrange)), model.topology.activation_actuator)
    rate = dt / jnp.maximum(present(model.activation_time), 1e-15)
    part = jnp.where(kind == Activation.EXACT_FILTER, _decayed(rate), jnp.minimum(rate, 1))
    change = jnp.where(kind == Activation.INTEGRATOR, dt * ctrl, part * (ctrl - act))
    act = clamp(act + change, *ends(present(model.activation_range)))
    return act if skipped is None else act - take(skipped, model.topology.activation_actuator)


def inputs(model: Model, act: Array | None, ctrl: Array, dt: Array) -> Array:
    """[actuator]: what each gain multiplies."""
    topology, limited = model.topology, clamp(ctrl, *ends(model.actuator_ctrlrange))
    if act is None:
        return limited
    if topology.activation_is_early.any():
        act = jnp.where(topology.activation_is_early != 0, present(advance(model, act, ctrl, dt)), act)
    return put(limited, topology.activation_actuator, act)


def input_range(model: Model) -> Array:
    """[actuator, 2]: what `inputs` can reach from a start at zero."""
    topology, controls = model.topology, finite(model.actuator_ctrlrange)
    if not topology.activation_count:
        return controls
    own = finite(present(model.activation_range))
    filtered = clamp(take(controls, topology.activation_actuator), own[:, :1], own[:, 1:])
    integrates = np.asarray(topology.activation_type == Activation.INTEGRATOR)[:, None]
    return put(controls, topology.activation_actuator, jnp.where(integrates, own, filtered))
