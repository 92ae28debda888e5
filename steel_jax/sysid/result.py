"""What a fit found, and how sure that is."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components

from steel_jax import Model, adapters
from steel_jax.pipeline import status
from steel_jax.sysid import comparison, prediction
from steel_jax.sysid.comparison import Comparison
from steel_jax.sysid.data import Trajectory
from steel_jax.sysid.problem import Point, Problem
from steel_jax.sysid.uncertainty import Uncertainty, assess
from steel_jax.sysid.weights import weigh

FARTHEST = 30.0
"""Unit steps. An interval's end is looked up no further away, where float32 would overflow."""


class Estimate(NamedTuple):
    """One fitted number, in its parameter's unit.

    Attributes:
        guess: Where the fit started.
        value: Where it ended.
        low: The lower end of the 95% confidence interval. For an undetermined number it comes from the priors.
        high: The upper end.
    """

    guess: float
    value: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True, repr=False)
class Fit:
    """What `fit` found. It prints as a table.

    Attributes:
        model: The model with the fitted values.
        estimates: Each fitted number, by a label such as "joint_damping[knee]".
        undetermined: Groups of labels whose parameters can change together, and fit the data as well.
        combinations: The weighted sums of those parameters that the data do determine, near the fitted values.
        misfit: By sensor, the root mean square error in units of its noise. It is about 1 if only noise is left.
        costs: The data's cost at each iteration, as a negative log-likelihood.
        trouble: What `steel_jax.check` would say of the fitted rollouts, whose worlds are the windows. It is empty if
            none is flagged.
        comparisons: The measured and simulated samples, by trajectory and then by sensor.
    """

    model: Model
    estimates: dict[str, Estimate]
    undetermined: list[tuple[str, ...]]
    combinations: dict[str, Estimate]
    misfit: dict[str, float]
    costs: list[float]
    trouble: str
    comparisons: list[dict[str, Comparison]]
    _problem: Problem
    _raw: np.ndarray

    def __repr__(self) -> str:
        width, open_ = max(map(len, self.estimates)), {label for group in self.undetermined for label in group}
        lines = [f"{'':{width}}  {'guess':>10}  {'fitted':>10}  95% interval"]
        for label, x in self.estimates.items():
            note = ", by the priors" * (label in open_)
            lines.append(f"{label:{width}}  {x.guess:10.5g}  {x.value:10.5g}  {x.low:.5g} to {x.high:.5g}{note}")
        unseen = [x[0] for x in self.undetermined if len(x) == 1]
        lines += [f"The data cannot determine {', '.join(unseen)}."] * bool(unseen)
        lines += [f"The data cannot separate {', '.join(x)}." for x in self.undetermined if len(x) > 1]
        lines += ["They do determine:"] * bool(self.combinations)
        lines += [f"  {name} = {x.value:.5g} ± {x.high - x.value:.2g}" for name, x in self.combinations.items()]
        lines.append(f"Misfit in units of noise: {', '.join(f'{name} {x:.2f}' for name, x in self.misfit.items())}.")
        return "\n".join([*lines, self.trouble]).strip("\n")

    def plot(self, trajectory: int = 0) -> Figure:
        """A Matplotlib figure of the trajectory with this index: the samples as dots, and the simulation as lines."""
        return comparison.plot(self.comparisons[trajectory], "Measured (dots) and simulated (lines)")

    def predict(
        self, trajectories: Sequence[Trajectory], *, horizon: float | None = None, every: float | None = None
    ) -> prediction.Prediction:
        """Simulate other trajectories from their guessed starts and their inputs, and score the result.

        Args:
            trajectories: Runs that the fit has not seen, with any of its sensors.
            horizon: How far ahead to predict from each start [s]. By default to the end, from time 0.
            every: The time between starts [s]. By default the horizon.
        """
        return prediction.predict(self._problem, self._raw, trajectories, horizon, every)

    def write(self, source: str | os.PathLike[str], target: str | os.PathLike[str]) -> list[str]:
        """Copy the MJCF or URDF file `source` to `target`, with the fitted numbers; see `adapters.write_changes`.

        Returns:
            What that file cannot hold, which is also given as a warning.
        """
        problem = self._problem
        left = adapters.write_changes(problem.guess.model, self.model, source, target)
        left += [f"{label}: it is no part of a robot file" for x in problem.unknowns if x.outside for label in x.labels]
        gains = np.asarray(problem.values_and_slopes(self._raw)[2].gains)
        topology = self.model.topology
        for dof in np.setdiff1d(np.flatnonzero(gains != 1), topology.actuator_dof):
            left.append(f"motor_gain[{topology.dof_label[dof]}]: the joint has no actuator to hold it")
        if left:
            warnings.warn(f"{target} lacks these fitted numbers:\n  " + "\n  ".join(left), stacklevel=2)
        return left

    def to_newton(self, newton_model: Any) -> None:
        """Write the fitted model into the Newton model that it came from; see `adapters.model_to_newton`."""
        adapters.model_to_newton(self.model, newton_model)


def _estimates(
    problem: Problem, raw: np.ndarray, slopes: np.ndarray, found: Uncertainty
) -> tuple[dict[str, Estimate], ...]:
    """Those of the unknowns, and those of the combinations of several."""
    labels, covariance = problem.labels, slopes @ found.covariance @ slopes.T
    # Each end is the value at the likeliest point that far out, so it is as physical as the fit itself.
    moves = slopes @ found.covariance / np.sqrt(np.maximum(np.diag(covariance), np.finfo(float).tiny))[:, None]
    points = np.r_[[np.zeros_like(raw), raw], raw + np.clip(np.r_[-moves, moves], -FARTHEST, FARTHEST)]
    guess, value, *far = (problem.values_and_slopes(x)[0] for x in points)
    ends = np.stack([np.diag(far[: len(raw)]), value, np.diag(far[len(raw) :])])
    estimates = dict(zip(labels, map(Estimate._make, np.c_[guess, value, ends.min(0), ends.max(0)].tolist())))

    combinations = {}
    for first, row in zip(found.leading, found.combinations):
        if terms := [
            f" {'+' if x > 0 else '-'} {abs(x):.4g} {labels[i]}" for i, x in enumerate(row) if x and i != first
        ]:
            middle, half = row @ value, np.sqrt(abs(row @ covariance @ row))
            combinations[labels[first] + "".join(terms)] = Estimate(
                *map(float, (row @ guess, middle, middle - half, middle + half))
            )
    return estimates, combinations


def _groups(labels: list[str], found: Uncertainty) -> list[tuple[str, ...]]:
    """The sets of parameters that the combinations tie together, and those that are in none."""
    used = found.combinations != 0
    count, owner = connected_components(used.T @ used)
    groups = [np.flatnonzero(owner == number) for number in range(count)]
    return [tuple(labels[i] for i in x) for x in groups if len(x) > 1 or x[0] not in found.leading]


def summarize(problem: Problem, point: Point, costs: list[float]) -> Fit:
    """The `Fit` at the optimiser's `point`."""
    (misfit, last), sensors = problem.misfit(point), problem.setup.sensors
    _, slopes, system = problem.values_and_slopes(point.raw)
    found = assess(problem, point, misfit, weigh(misfit.errors, problem.known, problem.loss), slopes)
    noise, samples = {name: np.asarray(x.noise) for name, x in sensors.items()}, problem.windows.stacked.samples
    comparisons = comparison.compare(
        problem.windows, {x: samples[x].values + noise[x] * misfit.errors[x] for x in sensors}
    )
    estimates, combinations = _estimates(problem, point.raw, slopes, found)
    return Fit(
        jax.tree.map(lambda x: jnp.asarray(np.asarray(x)), system.model),
        estimates,
        _groups(problem.labels, found),
        combinations,
        comparison.root_mean_squares(comparisons, noise),
        costs,
        status.describe(last),
        comparisons,
        problem,
        point.raw,
    )
