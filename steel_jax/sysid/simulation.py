"""What a system's sensors would read in one window."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax import Control, Model, Options, State, observe, rollout, sensors
from steel_jax.data.record import field_shapes
from steel_jax.pipeline.status import nan_if_stopped
from steel_jax.sysid.parameters import System
from steel_jax.sysid.sensors import Sensor
from steel_jax.sysid.windows import Setup, Window


class Simulated(NamedTuple):
    """One window."""

    readings: dict[str, Array]
    """By sensor, [sample, channel]."""
    joint_q: Array
    """[step + 1, coord]"""
    joint_qd: Array
    last: State


def survey(
    named: Mapping[str, Sensor], model: Model, dt: float, options: Options | None
) -> tuple[dict[str, int], bool]:
    """Each sensor's number of channels, and whether any of them asks for the next step."""
    asked = []

    def next_step() -> tuple[Model, Control, float, Options | None]:
        asked.append(True)
        return model, model.control(), dt, options

    shapes = jax.eval_shape(lambda: _read(named, sensors.Snapshot(model, model.state(), next_step)))
    return {name: shapes[name].size for name in named}, bool(asked)


def _read(named: Mapping[str, Sensor], now: sensors.Snapshot) -> dict[str, Array]:
    return {name: sensor.measure(now) for name, sensor in named.items()}


def _between(series: Array, at: Array) -> Array:
    """Linear interpolation of `series` [row, channel], at rows [sample, 1] or [sample, channel]."""
    before = jnp.clip(jnp.floor(at), 0, len(series) - 2).astype(jnp.int32)
    first, second = (jnp.take_along_axis(series, before + i, 0, mode="promise_in_bounds") for i in (0, 1))
    return first + (at - before) * (second - first)


def _acting(setup: Setup, system: System, logged: Control) -> tuple[Control, dict[str, Array]]:
    """The controls after the motors' errors: the held ones, and those with an axis of steps."""
    held, timed = {}, {}
    for field, shape in field_shapes(logged, setup.model.topology).items():
        values = getattr(logged, field)
        if field == "joint_f":
            values = system.gains * values + system.offsets
        if values.ndim > len(shape):
            late = field in system.lags and values.size
            rows = jnp.arange(setup.lead, len(values), dtype=values.dtype)[:, None]
            timed[field] = _between(values, rows - system.lags[field] / setup.dt) if late else values[setup.lead :]
        held[field] = timed[field][0] if field in timed else values
    return Control(**held), timed


def simulate(
    setup: Setup, options: Options | None, system: System, state: State, window: Window, steps: int
) -> Simulated:
    """Run a window from `state`."""
    model, dt, (held, timed) = system.model, setup.dt, _acting(setup, system, window.controls)

    def observed(state: State, inputs: dict[str, Array]) -> tuple[State, Any]:
        """The step that the sensors read is the one that is taken."""
        now = sensors.Snapshot(model, nan_if_stopped(state), lambda: (model, held.replace(**inputs), dt, options))
        return now.ahead(observe)[0], (now.state, _read(setup.sensors, now))

    if setup.looks_ahead:
        inputs = {field: jnp.concatenate([x, x[-1:]]) for field, x in timed.items()}
        last, (states, series) = lax.scan(observed, state, inputs, length=steps + 1)
    else:
        last, states = rollout(model, state, held.replace(**timed), dt, options, steps=steps)
        states = jax.vmap(nan_if_stopped)(jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), state, states))
        series = jax.vmap(lambda state: _read(setup.sensors, sensors.Snapshot(model, state)))(states)
    readings = {
        name: _between(x, (window.samples[name].times[:, None] - system.delays[name]) / dt) + system.biases[name]
        for name, x in series.items()
    }
    return Simulated(readings, states.joint_q, states.joint_qd, last)
