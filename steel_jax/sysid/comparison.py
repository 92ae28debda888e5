"""Measured samples beside simulated ones, and their plot."""

from typing import Any, NamedTuple

import numpy as np

from steel_jax.sysid.windows import Windows

try:
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError(f'sysid needs steel_jax installed with its extra, ".[sysid]" ({error})') from error


class Comparison(NamedTuple):
    """One sensor's samples in one trajectory, beside those of the simulation. They come window by window.

    Attributes:
        times: [sample] in s, from the trajectory's start.
        measured: [sample, channel], after `Sensor.encode`. NaN marks a missing value.
        simulated: [sample, channel], with the sensor's delay and bias.
        ahead: [sample] in s, from the window's start.
    """

    times: np.ndarray
    measured: np.ndarray
    simulated: np.ndarray
    ahead: np.ndarray


def compare(windows: Windows, readings: dict[str, Any]) -> list[dict[str, Comparison]]:
    """By trajectory and then by sensor, for `readings` [window, sample, channel]."""
    found: list[dict[str, Comparison]] = []
    for own in np.split(np.arange(len(windows.start)), np.flatnonzero(np.diff(windows.trajectory)) + 1):
        found.append({})
        for name, (ahead, values) in windows.stacked.samples.items():
            parts = ahead[own] + windows.start[own, None], values[own], readings[name][own], ahead[own]
            found[-1][name] = Comparison(*(x[~np.isnan(values[own]).all(2)] for x in parts))
    return found


def root_mean_squares(
    comparisons: list[dict[str, Comparison]], units: dict[str, Any] | None = None
) -> dict[str, float]:
    """By sensor, the error over all samples and channels. A simulation that blew up gives NaN."""
    found = {}
    for name in comparisons[0]:
        _, measured, simulated, _ = map(np.concatenate, zip(*(x[name] for x in comparisons)))
        if len(measured):
            errors = (simulated - measured) / (units[name] if units else 1)
            found[name] = float(np.sqrt(np.mean(errors[~np.isnan(measured)].astype(float) ** 2)))
    return found


def plot(comparisons: dict[str, Comparison], title: str) -> Figure:
    """The samples as dots, and each window's simulation as lines."""
    comparisons = {name: x for name, x in comparisons.items() if len(x.times)}
    figure = Figure(figsize=(8, 2.4 * len(comparisons)), layout="constrained")
    for axes, (name, x) in zip(figure.subplots(len(comparisons), squeeze=False)[:, 0], comparisons.items()):
        times, first = np.unique(x.times, return_index=True)
        axes.plot(times, x.measured[first], ".", markersize=3, alpha=min(0.5, 300 / len(times)))
        axes.set_prop_cycle(None)
        breaks = np.flatnonzero(np.diff(x.ahead) < 0) + 1
        axes.plot(np.insert(x.times, breaks, np.nan), np.insert(x.simulated, breaks, np.nan, 0), linewidth=0.8)
        axes.set(xlabel="time [s]", ylabel=name.replace("$", r"\$"))
    figure.suptitle(title)
    return figure
