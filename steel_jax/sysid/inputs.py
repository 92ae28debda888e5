"""From inputs with time stamps to the controls of each step."""

from typing import Any, NamedTuple

import numpy as np

from steel_jax import Control, Model
from steel_jax.data.record import field_kinds, field_shapes
from steel_jax.sysid.data import ROUNDING, Samples, Trajectory, in_order, interval
from steel_jax.sysid.parameters import entries

SHORTFALL = 2.5
"""Inputs may start late or end early by this many of their own intervals, as two loggers' files do."""


class Inputs(NamedTuple):
    """One trajectory's."""

    held: Control
    timed: list[tuple[str, int, Samples]]
    """A field, an entry of it when flattened, and that entry's values [sample]."""


def inputs_of(trajectory: Trajectory, model: Model, dt: float, end: float) -> Inputs:
    """Checked to cover the time from 0 to `end` [s]."""
    held: dict[str, Any] = {}
    series: list[tuple[tuple[str, ...], Samples]] = []
    for field, shape in field_shapes(model.control(), model.topology).items():
        values = np.asarray(getattr(trajectory.controls or model.control(), field), float)
        if shape not in (values.shape, values.shape[1:]) or not np.isfinite(values).all():
            raise ValueError(f"controls.{field} must be finite, of shape {shape} or that with a time axis first")
        if values.ndim > len(shape):
            series.append(((field,), in_order(field, (_clock(trajectory, len(values), dt), values))))
        held[field] = values if values.ndim == len(shape) else np.zeros(shape)
    for key, given in (trajectory.inputs or {}).items():
        series.append(((key,) if isinstance(key, str) else key, in_order(key, given)))

    timed = []
    for (field, *names), (times, values) in series:
        if field not in held:
            raise KeyError(f"inputs has {field!r}, and this model's Control has the fields {list(held)}")
        cells = np.concatenate(list(entries(model, field_kinds(Control)[field], held[field].shape, names).values()))
        if len(cells) != values.shape[1]:
            raise ValueError(
                f"the input {field!r} has {values.shape[1]} channels, and needs {len(cells)}; to give only some, use a"
                f" key such as ({field!r}, 'elbow')"
            )
        for cell, column in zip(cells, values.T):
            known = ~np.isnan(column)
            _check_cover(field, times[known], end, dt)
            timed.append((field, cell, Samples(times[known], column[known])))
    if len({x[:2] for x in timed}) < len(timed):
        raise ValueError("an input is given twice, in `controls` or `inputs`; keep one")
    return Inputs(Control(**held), timed)


def _clock(trajectory: Trajectory, rows: int, dt: float) -> np.ndarray:
    if trajectory.control_dt is None and np.shape(trajectory.times) == (rows,):  # type: ignore[arg-type]
        return np.asarray(trajectory.times, float)
    if not (length := dt if trajectory.control_dt is None else trajectory.control_dt) > 0:
        raise ValueError(f"control_dt must be above 0, not {length}")
    return length * np.arange(rows)


def _check_cover(field: str, times: np.ndarray, end: float, dt: float) -> None:
    slack = SHORTFALL * max(interval(times), dt)
    if not len(times) or times[0] > slack or times[-1] < end - slack:
        span = f"runs from {times[0]:g} to {times[-1]:g} s" if len(times) else "has a channel with no values"
        raise ValueError(
            f"the input {field!r} {span}, and the measurements from 0 to {end:g} s. Give its own times, as in"
            f" inputs={{{field!r}: (times, values)}}, or cut the measurements to it"
        )


def controls_at(inputs: Inputs, model: Model, times: np.ndarray, dt: float, timed: set[str]) -> Control:
    """The controls of steps that begin at `times` [window, step]. Only the `timed` fields have the axis of steps.

    A step gets the mean of what is held during it, so that inputs faster than the steps keep their impulse.
    """
    fields: dict[str, Any] = {}
    for field in field_shapes(inputs.held, model.topology):
        held = getattr(inputs.held, field)
        fields[field] = np.broadcast_to(held, times.shape[: 1 + (field in timed)] + held.shape).copy()
    for field, cell, (stamps, values) in inputs.timed:
        # Two quaternions of opposite signs have no mean.
        turning = field == "mocap_q" or (
            field == "joint_target_q" and cell not in model.topology.dof_coord[model.topology.dof_is_scalar]
        )
        if turning:
            found = values[_latest(stamps, times + (0.5 + ROUNDING) * dt)]
        else:
            found = (_integral(stamps, values, times + dt) - _integral(stamps, values, times)) / dt
        fields[field].reshape(*times.shape, -1)[..., cell] = found
    return Control(**fields)


def _latest(stamps: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.maximum(np.searchsorted(stamps, times, "right") - 1, 0)


def _integral(stamps: np.ndarray, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    totals, index = np.r_[0, np.cumsum(values[:-1] * np.diff(stamps))], _latest(stamps, times)
    return totals[index] + values[index] * (times - stamps[index])
