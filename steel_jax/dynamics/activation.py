"""Activation dynamics, as in MuJoCo: an actuator's state is its control, integrated or low-pass filtered."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import Activation
from steel_jax.dynamics import muscles
from steel_jax.dynamics.effort import ends, finite
from steel_jax.math.indexing import put
from steel_jax.math.vectors import clamp

_HALVINGS, _TERMS = 8, 10
"""`_decayed` halves its argument this often, and then sums this many Taylor terms."""
_FULLY_DECAYED = 40
"""Beyond this many time constants, exp(-x) is lost in float64's rounding of 1."""


def _decayed(x: Array) -> Array:
    """1 - exp(-x) for x >= 0, by scaling and squaring, so that a step needs no exponential function."""
    small, total = jnp.minimum(x, _FULLY_DECAYED) / 2**_HALVINGS, jnp.zeros_like(x)
    for n in range(_TERMS, 0, -1):
        total = small / n * (1 - total)
    for _ in range(_HALVINGS):
        total = total * (2 - total)
    return total


def _integrator(act: Array, ctrl: Array, dt: Array, rate: Array) -> Array:
    return dt * ctrl


def _filter(act: Array, ctrl: Array, dt: Array, rate: Array) -> Array:
    """Explicit Euler, which stops at the control and does not overshoot it."""
    return jnp.minimum(rate, 1) * (ctrl - act)


def _exact_filter(act: Array, ctrl: Array, dt: Array, rate: Array) -> Array:
    return _decayed(rate) * (ctrl - act)


DYNAMICS = {
    Activation.INTEGRATOR: _integrator,
    Activation.FILTER: _filter,
    Activation.EXACT_FILTER: _exact_filter,
    Activation.MUSCLE: _filter,
}
"""The change of an activation in `dt`, which is `rate` time constants."""


def advance(model: Model, act: Array | None, ctrl: Array, dt: Array, skipped: Array | None = None) -> Array | None:
    """`act` [activation] after `dt`, less the `skipped` [actuator] of `actuators.whole_turns`."""
    if act is None:
        return None
    kinds, change = model.topology.activation_type, jnp.zeros_like(act)
    ctrl = clamp(ctrl, *ends(model.actuator_ctrlrange))[model.topology.activation_actuator]
    time = present(model.activation_time)
    if np.any(is_muscle := kinds == Activation.MUSCLE):
        ctrl = jnp.where(is_muscle, clamp(ctrl, 0, 1), ctrl)
        time = jnp.where(
            is_muscle, muscles.time_constant(time, present(model.activation_muscle), act, ctrl - act), time
        )
    rate = dt / jnp.maximum(time, 1e-15)
    for kind in np.unique(kinds):
        change = jnp.where(kinds == kind, DYNAMICS[kind](act, ctrl, dt, rate), change)
    act = clamp(act + change, *ends(present(model.activation_range)))
    return act if skipped is None else act - skipped[model.topology.activation_actuator]


def inputs(model: Model, act: Array | None, ctrl: Array, dt: Array) -> Array:
    """[actuator]: what each gain multiplies: the activation if there is one, or else the clamped control."""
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
    filtered = clamp(controls[topology.activation_actuator], own[:, :1], own[:, 1:])
    integrates = np.asarray(topology.activation_type == Activation.INTEGRATOR)[:, None]
    return put(controls, topology.activation_actuator, jnp.where(integrates, own, filtered))
