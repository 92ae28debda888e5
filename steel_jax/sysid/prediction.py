"""How well a fitted model predicts trajectories that it has not seen."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.figure import Figure

from steel_jax.pipeline import status
from steel_jax.sysid import comparison
from steel_jax.sysid.comparison import Comparison
from steel_jax.sysid.data import Trajectory
from steel_jax.sysid.problem import Problem
from steel_jax.sysid.windows import Recordings


@dataclasses.dataclass(frozen=True, repr=False)
class Prediction:
    """What `Fit.predict` found. It prints its scores.

    Attributes:
        errors: By sensor, the root mean square error over all samples and channels, in the sensor's unit.
        guess_errors: The same for the guesses that the fit started from.
        comparisons: The measured and predicted samples, by trajectory and then by sensor.
        joint_q: [window, step + 1, coord]. The predicted motion from each start, for a replay.
        trouble: What `steel_jax.check` would say of the predictions. It is empty if none is flagged.
    """

    errors: dict[str, float]
    guess_errors: dict[str, float]
    comparisons: list[dict[str, Comparison]]
    joint_q: np.ndarray
    trouble: str

    def __repr__(self) -> str:
        lines = [
            f"{name}: RMS error {x:.4g}, and {self.guess_errors[name]:.4g} before the fit"
            for name, x in self.errors.items()
        ]
        return "\n".join([*lines, self.trouble]).strip("\n")

    def plot(self, trajectory: int = 0) -> Figure:
        """A Matplotlib figure of the trajectory with this index: the samples as dots, and the predictions as lines."""
        return comparison.plot(self.comparisons[trajectory], "Measured (dots) and predicted (lines)")


def predict(
    problem: Problem, raw: np.ndarray, trajectories: Sequence[Trajectory], horizon: float | None, every: float | None
) -> Prediction:
    """See `Fit.predict`."""
    if not all(x is None or x > 0 for x in (horizon, every)) or (every and not horizon):
        raise ValueError(
            f"horizon and every must be above 0, and every needs a horizon; they are {horizon} and {every}"
        )
    windows = Recordings(problem.setup, trajectories).cut(horizon, every=every, measure=bool(len(problem.start_units)))
    fitted, guessed = (
        jax.device_get(problem.simulated(problem.cast(x), windows.stacked, windows.steps)) for x in (raw, 0 * raw)
    )
    comparisons, before = (comparison.compare(windows, x.readings) for x in (fitted, guessed))
    scores = map(comparison.root_mean_squares, (comparisons, before))
    return Prediction(next(scores), next(scores), comparisons, fitted.joint_q, status.describe(fitted.last))
