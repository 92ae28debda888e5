"""Measured trajectories, cut into windows of one length that are simulated side by side."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from steel_jax import Control, Model
from steel_jax.data.record import field_shapes
from steel_jax.sysid.sensors import Sensor

ROUNDING = 1e-6
"""In steps. A time this close to a whole number of them is on it, whichever way its division was rounded."""


class Trajectory(NamedTuple):
    """One experiment, which starts at time 0.

    Attributes:
        measured: By sensor name, the times [sample] in s and the values [sample, channel]. NaN marks a missing value.
        joint_q: A guess of the start [coord], or of the whole motion [time, coord], in m or rad. NaN, or None, takes
            the model's.
        joint_qd: The same for the velocities, [dof] or [time, dof], in m/s or rad/s.
        times: [time] in s, rising. The times of the guesses that have a time axis.
        controls: The inputs. A field with a leading time axis changes, and the others are held. By default
            `model.control()`.
        control_dt: How long each entry of that time axis lasts [s]. By default one step of the simulation.
    """

    measured: Mapping[str, tuple[ArrayLike, ArrayLike]]
    joint_q: ArrayLike | None = None
    joint_qd: ArrayLike | None = None
    times: ArrayLike | None = None
    controls: Control | None = None
    control_dt: float | None = None


class Samples(NamedTuple):
    """One sensor's measurements in one window."""

    times: Any
    """[sample], from the window's start."""
    values: Any
    """[sample, channel]. NaN is missing, or padding."""


class Window(NamedTuple):
    """One piece of a trajectory: the guess of its start, its controls, and its samples by sensor."""

    joint_q: Any
    joint_qd: Any
    controls: Control
    samples: dict[str, Samples]


class Windows(NamedTuple):
    """The windows of all trajectories. Each is simulated for `steps` steps."""

    stacked: Window
    """With the windows on each leaf's first axis."""
    trajectory: np.ndarray
    start: np.ndarray
    """[window]: its time within its trajectory."""
    stride: int
    """The steps from one window's start to the next."""
    steps: int


def _samples(trajectory: Trajectory, name: str, sensor: Sensor, channels: int) -> Samples:
    if name not in trajectory.measured:
        return Samples(np.zeros(0), np.zeros((0, channels)))
    times, values = (np.asarray(x, float) for x in trajectory.measured[name])
    if times.ndim != 1 or values.shape[:1] != times.shape or not np.isfinite(times).all():
        raise ValueError(f"{name!r} needs one finite time per sample; it has shapes {times.shape} and {values.shape}")
    values = sensor.encode(values.reshape(len(times), math.prod(values.shape[1:])))
    if values.shape[1] != channels:
        raise ValueError(f"{name!r} has {values.shape[1]} channels, and its sensor reads {channels}")
    order = np.argsort(times)
    return Samples(times[order], np.where(np.isfinite(values), values, np.nan)[order])


def _guesses(trajectory: Trajectory, field: str, model: Model, starts: np.ndarray) -> np.ndarray:
    """[window, ...]: the guess nearest in time. Interpolation would need care with quaternions, and gain little."""
    default, given = np.asarray(getattr(model, field)), getattr(trajectory, field)
    values = np.asarray(default if given is None else given, float)
    if values.ndim > 2 or values.shape[-1:] != default.shape:
        raise ValueError(f"{field} has shape {values.shape}, and needs {len(default)} numbers on its last axis")
    if values.ndim == 2:
        times = np.asarray(() if trajectory.times is None else trajectory.times, float)
        if times.shape != values.shape[:1] or np.any(np.diff(times) <= 0):
            raise ValueError(f"{field} has {len(values)} rows, so `times` needs as many rising times")
        values = values[np.rint(np.interp(starts, times, np.arange(len(times)))).astype(int)]
    elif field == "joint_q" and len(starts) > 1:
        raise ValueError("windows start in the middle of a trajectory, so joint_q needs a guess over `times`")
    return np.broadcast_to(np.where(np.isfinite(values), values, default), (len(starts), len(default)))


def _controls(trajectory: Trajectory, model: Model, times: np.ndarray, dt: float, timed: set[str]) -> Control:
    """[window, ...], with a time axis for the `timed` fields. The last entry is held."""
    entry = np.floor(times / (trajectory.control_dt or dt) + ROUNDING).astype(int)
    fields = {}
    for name, shape in field_shapes(model.control(), model.topology).items():
        values = np.asarray(getattr(trajectory.controls or model.control(), name))
        if shape not in (values.shape, values.shape[1:]) or not np.isfinite(values).all():
            raise ValueError(f"controls.{name} must be finite, of shape {shape} or that with a time axis first")
        values = values if values.ndim > len(shape) else values[None]
        fields[name] = values[np.minimum(entry if name in timed else entry[:, 0], len(values) - 1)]
    return Control(**fields)


def cut(
    model: Model,
    trajectories: Sequence[Trajectory],
    sensors: Mapping[str, Sensor],
    channels: Mapping[str, int],
    delays: Mapping[str, tuple[float, float]],
    dt: float,
    window: float | None,
) -> Windows:
    """A sample goes to the window in which it was read, at its sensor's longest delay. Earlier ones are left out."""
    if unknown := {name for trajectory in trajectories for name in trajectory.measured} - set(sensors):
        raise KeyError(f"measurements {sorted(unknown)} have no sensor; there are {list(sensors)}")
    measured = [{name: _samples(t, name, sensors[name], channels[name]) for name in sensors} for t in trajectories]
    read = [{name: (x.times - delays[name][1]) / dt for name, x in one.items()} for one in measured]
    lengths = [math.ceil(max(x.max(initial=0) for x in one.values()) - ROUNDING) for one in read]
    if not lengths or min(lengths) < 1:
        raise ValueError("give at least one trajectory, and in each a sample after time 0 and its sensor's delay")
    stride = min(max(lengths), max(round(window / dt), 1) if window else max(lengths))
    if stride < max(lengths) and model.topology.activation_count:
        raise ValueError("a window cannot know the activations that it starts with; for this model, leave window= out")
    steps = stride + math.ceil(max(high - low for low, high in delays.values()) / dt)
    timed = {
        name
        for name, shape in field_shapes(model.control(), model.topology).items()
        if any(t.controls is not None and np.ndim(getattr(t.controls, name)) > len(shape) for t in trajectories)
    }

    parts, starts = [], [dt * np.arange(0, length, stride) for length in lengths]
    pieces: dict[str, list[Samples]] = {name: [] for name in sensors}
    for trajectory, start, samples, at in zip(trajectories, starts, measured, read):
        guesses = (_guesses(trajectory, field, model, start) for field in ("joint_q", "joint_qd"))
        parts.append((*guesses, _controls(trajectory, model, start[:, None] + dt * np.arange(steps), dt, timed)))
        for name, (times, values) in samples.items():
            edges = [*np.searchsorted(at[name], stride * np.arange(len(start)) - ROUNDING), len(times)]
            pieces[name] += [Samples(times[a:b] - t, values[a:b]) for t, a, b in zip(start, edges, edges[1:])]

    def padded(parts: list[Samples]) -> Samples:
        most = max(1, *(len(part.times) for part in parts))
        return Samples(
            np.stack([np.pad(x.times, (0, most - len(x.times))) for x in parts]),
            np.stack([np.pad(x.values, ((0, most - len(x.times)), (0, 0)), constant_values=np.nan) for x in parts]),
        )

    q, qd, controls = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    stacked = Window(q, qd, controls, {name: padded(parts) for name, parts in pieces.items()})
    owner = np.repeat(np.arange(len(starts)), [len(start) for start in starts])
    return Windows(
        jax.tree.map(lambda x: x.astype(model.joint_q.dtype), stacked), owner, np.concatenate(starts), stride, steps
    )
