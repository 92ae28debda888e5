"""Measured trajectories, as users give them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from steel_jax import Control

ROUNDING = 1e-6
"""In steps. A time this close to a whole number of them is on it, whichever way its division was rounded."""


class Trajectory(NamedTuple):
    """One experiment, which starts at time 0.

    Attributes:
        measured: By sensor name, the times [sample] in s and the values [sample, channel]. NaN marks a missing value.
        joint_q: A guess of the start [coord], or of the whole motion [time, coord], in m or rad. Where it is NaN or
            None, it comes from the sensors of joints and of free bodies' poses, or else from the model.
        joint_qd: The same for the velocities, [dof] or [time, dof], in m/s or rad/s. Where there are neither guesses
            nor sensors, it comes from differences of the positions.
        times: [time] in s, rising. The times of the guesses and controls that have as many rows.
        controls: Inputs on one clock. A field with a leading time axis changes, and the others are held. By default
            `model.control()`.
        control_dt: How long each entry of that time axis lasts [s]. By default `times` says, or else it is one step.
        inputs: Inputs with their own times [sample] in s and values [sample, channel]. Each is held until the next. A
            key is a field of `Control`, such as "ctrl", or a field and the names of joints or actuators, such as
            `("joint_f", "elbow")`.
    """

    measured: Mapping[str, tuple[ArrayLike, ArrayLike]]
    joint_q: ArrayLike | None = None
    joint_qd: ArrayLike | None = None
    times: ArrayLike | None = None
    controls: Control | None = None
    control_dt: float | None = None
    inputs: Mapping[str | tuple[str, ...], tuple[ArrayLike, ArrayLike]] | None = None


class Samples(NamedTuple):
    """A series of values."""

    times: Any
    """[sample] in s."""
    values: Any
    """[sample, channel]. NaN is missing, or padding."""


def in_order(name: Any, series: tuple[ArrayLike, ArrayLike]) -> Samples:
    """A user's pair of times and values, checked and sorted."""
    if not isinstance(series, tuple | list) or len(series) != 2:
        raise TypeError(f"{name!r} must be a pair of times and values, not {type(series).__name__}")
    times, values = (np.asarray(x, float) for x in series)
    if times.ndim != 1 or values.shape[:1] != times.shape or not np.isfinite(times).all():
        raise ValueError(f"{name!r} needs one finite time per sample; it has shapes {times.shape} and {values.shape}")
    order, values = np.argsort(times, kind="stable"), values.reshape(len(times), math.prod(values.shape[1:]))
    return Samples(times[order], np.where(np.isfinite(values), values, np.nan)[order])


def interval(times: np.ndarray) -> float:
    """The usual time between samples [s], or 0 for a single one."""
    gaps = np.diff(np.unique(times))
    return float(np.median(gaps)) if len(gaps) else 0.0
