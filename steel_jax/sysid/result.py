"""What a fit found, and how sure that is."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from steel_jax import Model
from steel_jax.pipeline import status
from steel_jax.sysid.linear import Linear, spread
from steel_jax.sysid.problem import Point, Problem

NINETY_FIVE = 1.96
"""Half a 95% confidence interval, in standard deviations of a normal distribution."""
LEAST_SLOPE = 1e-300
"""It keeps a parameter that has no slope left, as at a bound, from dividing 0 by 0."""
INVOLVED = 0.05
"""A parameter is undetermined if it takes this part of a step in a direction that the data miss."""


class Estimate(NamedTuple):
    """One fitted number, in its parameter's unit.

    The interval assumes a linear model and independent noise. It is infinite if the data cannot determine the number.

    Attributes:
        guess: Where the fit started.
        value: Where it ended.
        low: The lower end of the 95% confidence interval.
        high: The upper end.
    """

    guess: float
    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    """One sensor's samples in one trajectory, beside those of the fitted simulation.

    Attributes:
        times: [sample] in s, from the trajectory's start.
        measured: [sample, channel], after `Sensor.encode`. NaN marks a missing value.
        simulated: [sample, channel], with the sensor's delay and bias.
    """

    times: np.ndarray
    measured: np.ndarray
    simulated: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Fit:
    """What `fit` found. It prints as a table.

    Attributes:
        model: The model with the fitted values.
        estimates: Each fitted number, by a label such as "joint_damping[knee]".
        undetermined: Groups of labels whose parameters can change together, and fit the data as well.
        misfit: By sensor, the root mean square error in units of its noise. It is about 1 if only noise is left.
        costs: The cost at each iteration: half the sum of the squared, weighted errors.
        trouble: What `steel_jax.check` would say of the fitted rollouts, whose worlds are the windows. It is empty if
            none is flagged.
        comparisons: The measured and simulated samples, by trajectory and then by sensor.
    """

    model: Model
    estimates: dict[str, Estimate]
    undetermined: list[tuple[str, ...]]
    misfit: dict[str, float]
    costs: list[float]
    trouble: str
    comparisons: list[dict[str, Comparison]]

    def __repr__(self) -> str:
        width = max(map(len, self.estimates))
        lines = [f"{'':{width}}  {'guess':>10}  {'fitted':>10}  95% interval"]
        for label, x in self.estimates.items():
            interval = f"{x.low:.5g} to {x.high:.5g}" if np.isfinite(x.high) else "undetermined"
            lines.append(f"{label:{width}}  {x.guess:10.5g}  {x.value:10.5g}  {interval}")
        lines += [
            f"The data cannot {'separate' if len(x) > 1 else 'determine'} {', '.join(x)}." for x in self.undetermined
        ]
        lines.append(f"Misfit in units of noise: {', '.join(f'{name} {x:.2f}' for name, x in self.misfit.items())}.")
        return "\n".join([*lines, self.trouble]).strip("\n")

    def plot(self, trajectory: int = 0) -> Figure:
        """A Matplotlib figure of the trajectory with this index: the samples as dots, and the simulation as lines."""
        comparisons = self.comparisons[trajectory]
        figure = Figure(figsize=(8, 2.4 * len(comparisons)), layout="constrained")
        for axes, (name, x) in zip(figure.subplots(len(comparisons), squeeze=False)[:, 0], comparisons.items()):
            axes.plot(x.times, x.measured, ".", markersize=3, alpha=0.5)
            axes.set_prop_cycle(None)
            axes.plot(x.times, x.simulated, linewidth=1)
            axes.set(xlabel="time [s]", ylabel=name.replace("$", r"\$"))
        figure.suptitle("Measured (dots) and simulated (lines)")
        return figure

    def to_newton(self, newton_model: Any) -> None:
        """Write the fitted model into the Newton model that it came from; see `adapters.model_to_newton`."""
        from steel_jax.adapters import model_to_newton

        model_to_newton(self.model, newton_model)


def _groups(labels: list[str], missed: np.ndarray) -> list[tuple[str, ...]]:
    """The sets of parameters that the missed directions [direction, parameter] tie together."""
    tied = np.abs(missed.T @ missed) > INVOLVED**2
    for _ in range(len(labels).bit_length()):
        tied = tied @ tied
    return list(dict.fromkeys(tuple(np.array(labels)[row].tolist()) for row in tied if row.any()))


def _comparisons(problem: Problem, readings: dict[str, Any]) -> list[dict[str, Comparison]]:
    windows = problem.windows
    found: list[dict[str, Comparison]] = []
    for own in np.split(np.arange(len(windows.start)), np.flatnonzero(np.diff(windows.trajectory)) + 1):
        found.append({})
        for name, (times, values) in windows.stacked.samples.items():
            real = ~np.isnan(values[own]).all(2)
            times = times[own] + windows.start[own, None]
            found[-1][name] = Comparison(times[real], values[own][real], readings[name][own][real])
    return found


def summarize(problem: Problem, point: Point, costs: list[float], linear: Linear) -> Fit:
    """The `Fit` at the optimiser's `point`, with confidence intervals from the misfit `linear` there."""
    readings, last = jax.device_get(problem.readings(point))
    samples = {name: x.values for name, x in problem.windows.stacked.samples.items()}
    measurements = sum(int(np.sum(~np.isnan(x))) for x in samples.values())
    covariance, missed = spread(linear, len(point.raw), measurements)

    raw = jnp.asarray(point.raw, problem.guess.model.joint_q.dtype)
    (guess, _), (value, slopes) = (jax.tree.map(np.float64, problem.values_and_slopes(x)) for x in (0 * raw, raw))
    directions = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), LEAST_SLOPE)
    undetermined = _groups(problem.labels, missed @ directions.T)
    half = NINETY_FIVE * np.sqrt(np.sum(slopes @ covariance * slopes, 1))
    half[[any(label in group for group in undetermined) for label in problem.labels]] = np.inf
    return Fit(
        jax.tree.map(lambda x: jnp.asarray(np.asarray(x)), problem.system(raw).model),
        dict(zip(problem.labels, map(Estimate._make, np.c_[guess, value, value - half, value + half].tolist()))),
        undetermined,
        {
            name: float(np.sqrt(np.mean(((readings[name] - x) / problem.sensors[name].noise)[~np.isnan(x)] ** 2)))
            for name, x in samples.items()
            if not np.isnan(x).all()
        },
        costs,
        status.describe(last),
        _comparisons(problem, readings),
    )
