"""Trajectories, cut into windows of one length that are simulated side by side."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from steel_jax import Control, Model
from steel_jax.sysid.data import ROUNDING, Samples, Trajectory, in_order
from steel_jax.sysid.inputs import controls_at, inputs_of
from steel_jax.sysid.sensors import Sensor
from steel_jax.sysid.starts import starts_at, tracks_of


class Setup(NamedTuple):
    """What all experiments share."""

    model: Model
    sensors: dict[str, Sensor]
    channels: Mapping[str, int]
    dt: float
    delays: Mapping[str, tuple[float, float]]
    """By sensor, its least and greatest delay [s]."""
    lead: int
    """How many steps an input may be late."""
    looks_ahead: bool
    """Whether a sensor reads the forces or accelerations of the next step."""


class Window(NamedTuple):
    """One piece of a trajectory: the guess of its start, its controls, and its samples by sensor.

    The controls begin `Setup.lead` steps before it does. The samples' times count from its start.
    """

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
    tracked: np.ndarray
    """[window, 2 dof]: whether a position or a speed at its start is known from values over time."""
    length: int
    """The steps in which a window's samples are read."""
    steps: int


class Recordings:
    """Trajectories, checked against a setup and ready to be cut."""

    def __init__(self, setup: Setup, trajectories: Sequence[Trajectory]) -> None:
        if isinstance(trajectories, Trajectory):
            raise TypeError("give a list of trajectories, such as [trajectory]")
        self.setup, self.trajectories, (model, sensors, _, dt, delays, *_) = setup, trajectories, setup
        if unknown := {name for trajectory in trajectories for name in trajectory.measured} - set(sensors):
            raise KeyError(f"measurements {sorted(unknown)} have no sensor; there are {list(sensors)}")
        self.measured = [{name: self._samples(x, name) for name in sensors} for x in trajectories]
        # In steps. A sample counts as read at its sensor's longest delay.
        self.read = [{name: (x.times - delays[name][1]) / dt for name, x in one.items()} for one in self.measured]
        self.lengths = [math.ceil(max(x.max(initial=0) for x in one.values()) - ROUNDING) for one in self.read]
        if not self.lengths or min(self.lengths) < 1:
            raise ValueError("give at least one trajectory, and in each a sample after time 0 and its sensor's delay")
        for one, length in zip(self.read, self.lengths):
            if (first := min(x.min(initial=np.inf) for x in one.values())) > 100 * max(length - first, 100):
                raise ValueError(
                    f"a trajectory starts at time 0, and its first sample is at {first * dt:g} s; shift it"
                )
        self.inputs = [inputs_of(x, model, dt, dt * length) for x, length in zip(trajectories, self.lengths)]
        self.tracks = [
            (tracks_of(x, "joint_q", model, sensors), tracks_of(x, "joint_qd", model, sensors)) for x in trajectories
        ]

    def _samples(self, trajectory: Trajectory, name: str) -> Samples:
        channels = self.setup.channels[name]
        if name not in trajectory.measured:
            return Samples(np.zeros(0), np.zeros((0, channels)))
        times, values = in_order(name, trajectory.measured[name])
        if (values := self.setup.sensors[name].encode(values)).shape[1] != channels:
            raise ValueError(f"{name!r} has {values.shape[1]} channels, and its sensor reads {channels}")
        return Samples(times, values)

    @property
    def can_be_cut(self) -> bool:
        """Whether the whole state is known at all times."""
        model = self.setup.model
        return not model.topology.activation_count and all(len(q) == len(model.joint_q) for q, _ in self.tracks)

    def _edges(self, number: int, sensor: str, first: np.ndarray, length: int) -> np.ndarray:
        """[window, 2]: the range of a trajectory's samples in windows that begin at the steps `first`."""
        # The very last sample has no later window to go to.
        ends = np.where(first + length < self.lengths[number], first + length, np.inf)
        return np.searchsorted(self.read[number][sensor], np.c_[first, ends] - ROUNDING)

    def _with_samples(self, number: int, first: np.ndarray, length: int) -> np.ndarray:
        counts = sum(
            np.diff(np.r_[0, np.cumsum(~np.isnan(x.values).all(1))][self._edges(number, name, first, length)])[:, 0]
            for name, x in self.measured[number].items()
        )
        if not np.any(counts):
            raise ValueError(f"trajectory {number} has no measured value; leave it out")
        return first[counts > 0]

    def cut(
        self, seconds: float | None, *, every: float | None = None, measure: bool = True, empty: bool = False
    ) -> Windows:
        """Windows that last `seconds`, or whole trajectories for None.

        Args:
            seconds: See above.
            every: The time between their starts. Then all have their full length. By default they lie end to end.
            measure: Whether the sensors may give the state at time 0.
            empty: Whether to keep windows in which nothing was measured.
        """
        model, sensors, _, dt, delays, lead, _ = self.setup
        length = min(max(self.lengths), max(round(seconds / dt), 1) if seconds else max(self.lengths))
        firsts = [
            np.arange(0, max(total - length, 0) + 1, max(round(every / dt), 1))
            if every
            else np.arange(0, total, length)
            for total in self.lengths
        ]
        firsts = firsts if empty else [self._with_samples(number, x, length) for number, x in enumerate(firsts)]
        if max(x.max() for x in firsts) > 0 and model.topology.activation_count:
            raise ValueError("a window cannot know the activations that it starts with; use whole trajectories")
        steps = length + math.ceil(max(high - low for low, high in delays.values()) / dt)
        timed = {field for inputs in self.inputs for field, _, _ in inputs.timed}

        parts = []
        pieces: dict[str, list[Samples]] = {name: [] for name in sensors}
        for number, (trajectory, first) in enumerate(zip(self.trajectories, firsts)):
            controls = controls_at(
                self.inputs[number], model, dt * (first[:, None] + np.arange(-lead, steps)), dt, timed
            )
            parts.append((*starts_at(trajectory, model, self.tracks[number], dt * first, dt, measure), controls))
            for name, (times, values) in self.measured[number].items():
                edges = self._edges(number, name, first, length)
                pieces[name] += [Samples(times[a:b] - dt * t, values[a:b]) for t, (a, b) in zip(first, edges)]

        q, qd, controls = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
        stacked = Window(q, qd, controls, {name: _padded(parts) for name, parts in pieces.items()})
        owner = np.repeat(np.arange(len(firsts)), [len(first) for first in firsts])
        stacked = jax.tree.map(lambda x: x.astype(model.joint_q.dtype), stacked)
        placed = np.array([np.isin(model.topology.dof_coord, list(q)) for q, _ in self.tracks])
        moving = np.array([np.isin(range(len(model.joint_qd)), list(qd)) for _, qd in self.tracks])
        return Windows(
            stacked, owner, dt * np.concatenate(firsts), np.c_[placed, placed | moving][owner], length, steps
        )


def _padded(parts: list[Samples]) -> Samples:
    most = max(1, *(len(part.times) for part in parts))
    return Samples(
        np.stack([np.pad(x.times, (0, most - len(x.times))) for x in parts]),
        np.stack([np.pad(x.values, ((0, most - len(x.times)), (0, 0)), constant_values=np.nan) for x in parts]),
    )
