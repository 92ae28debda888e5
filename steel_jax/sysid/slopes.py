"""The gradient and Gauss-Newton Hessian of each window's samples: from a Jacobian, or from a few reverse passes."""

import math

import numpy as np

from steel_jax.sysid.problem import Misfit, Point, Problem
from steel_jax.sysid.weights import LOSSES, Weights

PROBES = 30
"""A sketch takes this many random gradients for each unknown, over all windows. Its Hessian is then within a third."""
TANGENTS_PER_PASS = 2
"""What a reverse pass costs."""
STEPS_PER_ITERATION = 3
"""Each needs a reverse pass for its gradient, which a Jacobian would give for nothing."""


class Slopes:
    """The misfit's derivatives at one point.

    `exact` takes the loss's own curvature, in place of the bound on it that makes steps safe.
    """

    needed = np.zeros(0)
    """[window, start, unknown + start]: the derivatives of `Misfit.needed`."""

    def __init__(self, problem: Problem, weights: Weights, exact: bool) -> None:
        self._problem, self._weights, self._exact = problem, weights, exact

    def _factors(self, sensor: str, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cost's second and first derivatives with respect to these errors."""
        loss, scale = LOSSES[self._problem.loss], self._weights.scales[sensor] ** -2.0
        weight = scale * loss.weight(scale * errors**2)
        return scale * loss.curvature(scale * errors**2) if self._exact else weight, weight * errors


class Jacobian(Slopes):
    """By forward mode, with a tangent for each unknown and for each number of a window's start."""

    def __init__(self, problem: Problem, point: Point, weights: Weights, exact: bool) -> None:
        super().__init__(problem, weights, exact)
        self._slopes, self.needed = problem.jacobian(point)

    def grams(self, point: Point, misfit: Misfit) -> np.ndarray:
        """[window, n, n + 1]: the Hessian and then the gradient, for the errors `misfit` at a `point` nearby."""
        return self.part(misfit, slice(None), {name: x.any(2) for name, x in self._problem.known.items()})

    def part(self, misfit: Misfit, windows: np.ndarray | slice, only: dict[str, np.ndarray]) -> np.ndarray:
        """`grams` of some `windows`, in which `only` the samples [window, sample] of each sensor count."""
        total = np.zeros(())
        for name, errors in misfit.errors.items():
            slopes, mask = self._slopes[name][windows], only[name][windows, :, None]
            slopes = slopes.reshape(len(slopes), -1, slopes.shape[-1]).astype(float)
            second, first = ((mask * x).reshape(len(slopes), -1, 1) for x in self._factors(name, errors[windows]))
            total = total + np.concatenate([slopes.mT @ (second * slopes), slopes.mT @ first], -1)
        return total


class Sketch(Slopes):
    """By reverse mode, whatever the number of unknowns. The gradient is exact, so the fit ends at the same point.

    For errors with the Jacobian J and random signs v, the mean of Jᵀv vᵀJ is the Hessian JᵀJ. Each window has its own
    signs, so one pass gives as many samples of it as there are windows.
    """

    def __init__(self, problem: Problem, point: Point, misfit: Misfit, weights: Weights, exact: bool) -> None:
        super().__init__(problem, weights, exact)
        random, roots = (
            np.random.default_rng(0),
            {name: self._factors(name, x)[0] ** 0.5 for name, x in misfit.errors.items()},
        )
        signed = (
            {name: x * random.choice([-1, 1], x.shape) for name, x in roots.items()} for _ in range(_passes(point))
        )
        probes = np.stack([problem.pullback(point, factors) for factors in signed], 1)
        self._hessians = probes.mT @ probes / probes.shape[1]

    def grams(self, point: Point, misfit: Misfit) -> np.ndarray:
        """See `Jacobian.grams`."""
        gradients = self._problem.pullback(
            point, {name: self._factors(name, x)[1] for name, x in misfit.errors.items()}
        )
        return np.concatenate([self._hessians, gradients[..., None]], -1)


def _passes(point: Point) -> int:
    return math.ceil(PROBES * len(point.raw) / len(point.starts))


def slopes_at(
    problem: Problem, point: Point, misfit: Misfit, weights: Weights, exact: bool = False
) -> Jacobian | Sketch:
    """Whichever costs less. A sketch cannot serve fitted starts, each of which only one window sees."""
    if point.starts.size or len(point.raw) <= TANGENTS_PER_PASS * (_passes(point) + STEPS_PER_ITERATION):
        return Jacobian(problem, point, weights, exact)
    return Sketch(problem, point, misfit, weights, exact)
