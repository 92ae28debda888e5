"""What the data determine, and how well."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from steel_jax.sysid.linear import Reduced, reduce
from steel_jax.sysid.problem import Misfit, Point, Problem
from steel_jax.sysid.slopes import Sketch, slopes_at
from steel_jax.sysid.weights import Weights

BLOCKS = 12
"""The jackknife leaves out each of this many stretches of the data. Errors must be related over less than one."""
UNSEEN = 1e-5
"""A change of the unknowns with less than this part of the largest effect is lost in float32's rounding."""
NEGLIGIBLE = 0.02
"""A term is left out of a combination if its unit step counts less than this against that of the first term, or less
than the combination's own standard deviation."""


def prior_information(problem: Problem, information: np.ndarray, weights: Weights) -> np.ndarray:
    """[unknown]: the prior's, on the scale of the data's `information`, and no less than rounding would give."""
    rounding = UNSEEN**2 * np.diag(information).max() + np.finfo(np.float32).tiny
    return weights.redundancy / problem.widths**2 + rounding


class Uncertainty(NamedTuple):
    """That of a fit."""

    covariance: np.ndarray
    """[unknown, unknown] in the optimiser's numbers, scaled so that a standard deviation is half a 95% interval."""
    leading: np.ndarray
    """[combination]: the unknown whose coefficient is 1."""
    combinations: np.ndarray
    """[combination, unknown]: the coefficients of each sum of physical values that the data determine."""


def assess(problem: Problem, point: Point, misfit: Misfit, weights: Weights, slopes: np.ndarray) -> Uncertainty:
    """By the block jackknife (Künsch, 1989), with one Newton step in place of each refit.

    `slopes` [unknown, unknown] are the physical values' derivatives with respect to the optimiser's numbers.
    """
    near = slopes_at(problem, point, misfit, weights, exact=True)
    whole = near.grams(point, misfit)
    full = reduce(problem, point, misfit, near.needed, weights, whole)
    prior = prior_information(problem, full.information, weights)

    def step(reduced: Reduced) -> np.ndarray:
        return np.linalg.solve(reduced.information + np.diag(prior), reduced.gradient + prior * point.raw)

    steps = []
    for only in _blocks(problem, whole_windows=isinstance(near, Sketch)):
        windows, rest = np.flatnonzero(np.any([x.any(1) for x in only.values()], 0)), whole.copy()
        rest[windows] -= whole[windows] if isinstance(near, Sketch) else near.part(misfit, windows, only)
        steps.append(step(reduce(problem, point, misfit, near.needed, weights, rest)) - step(full))
    count, inverse = len(steps), np.linalg.inv(full.information + np.diag(prior))
    sampling = stats.t.ppf(0.975, max(count - 1, 1)) ** 2 * (1 - 1 / count) * np.transpose(steps) @ steps
    covariance = sampling + stats.norm.ppf(0.975) ** 2 * weights.redundancy * (inverse * prior) @ inverse
    noise = max(weights.redundancy, 100 * UNSEEN**2 * np.diag(full.information).max())
    return Uncertainty(covariance, *_determined(full.information, noise, slopes))


def _blocks(problem: Problem, whole_windows: bool) -> list[dict[str, np.ndarray]]:
    """Stretches of time with equally many samples, each as masks [window, sample] by sensor."""
    windows, real = problem.windows, {name: x.any(2) for name, x in problem.known.items()}
    span = windows.start.max() + 2 * windows.steps * problem.setup.dt + max(x[1] for x in problem.setup.delays.values())
    clocks = {
        name: (not whole_windows) * x.times + (windows.start + span * windows.trajectory)[:, None]
        for name, x in windows.stacked.samples.items()
    }
    times = np.concatenate([clocks[name][x] for name, x in real.items()])
    edges = np.unique(np.quantile(times, np.arange(BLOCKS) / BLOCKS, method="lower"))
    numbers = {name: np.searchsorted(edges, x, "right") - 1 for name, x in clocks.items()}
    return [{name: real[name] & (x == block) for name, x in numbers.items()} for block in range(len(edges))]


def _determined(information: np.ndarray, noise: float, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Base parameters by pivoted QR (Gautier, 1991). One counts if the data fix it to within a unit step."""
    units = np.maximum(np.linalg.norm(slopes, axis=1), np.finfo(np.float32).tiny)
    back = np.linalg.pinv(slopes / units[:, None])
    values, axes = np.linalg.eigh(back.T @ information @ back)
    triangle, order = linalg.qr(np.sqrt(np.maximum(values, 0))[:, None] * axes.T, mode="r", pivoting=True)
    rank = int(np.sum(np.diag(triangle) ** 2 > noise))
    inverse, combinations = np.linalg.inv(triangle[:rank, :rank]), np.zeros((rank, len(order)))
    others, doubt = inverse @ triangle[:rank, rank:], np.sqrt(noise) * np.linalg.norm(inverse, axis=1, keepdims=True)
    combinations[:, order] = np.c_[np.eye(rank), np.where(np.abs(others) < np.maximum(doubt, NEGLIGIBLE), 0, others)]
    rows = np.argsort(order[:rank])
    return order[rows], (combinations * units[order[:rank], None] / units)[rows]
