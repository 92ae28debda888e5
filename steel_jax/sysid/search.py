"""The optimisers."""

import functools
import math
from typing import Any, Literal

import jax
import numpy as np
import optax
from scipy.optimize import least_squares
from tqdm.auto import tqdm

from steel_jax.sysid.linear import Linear, linearize
from steel_jax.sysid.problem import Point, Problem
from steel_jax.sysid.result import Fit, summarize

REFINED = 3
"""How many of the best starting points Levenberg-Marquardt takes up."""
MOST_DENSE = 400
"""Variables. Above this many, steps come from a sparse solver."""
TOLERANCE = 1e-4
"""Of the cost and of a step. Less would spend iterations on float32's rounding."""
OUTLYING = 3
"""A window's gradient is cut to this many times the median length. Contacts make a few of them huge."""


def fit(
    problem: Problem,
    method: Literal["lm", "adam"] = "lm",
    *,
    iterations: int = 60,
    starts: int = 1,
    spread: float = 2.0,
    learning_rate: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Find the parameters that best explain a problem's data.

    Args:
        problem: The model, its unknowns and the data.
        method: "lm" is Levenberg-Marquardt. It needs few iterations, but each costs more with more unknowns. "adam"
            costs the same for any number, and copes better with a rough misfit, such as that of tumbling bodies.
        iterations: How many Adam takes, or the most that Levenberg-Marquardt may take from each start.
        starts: The number of starting points: the guess, and random ones. Adam moves all as one batch.
            Levenberg-Marquardt scores them as one batch, and refines the best three.
        spread: The random points are within this factor of the guess.
        learning_rate: Adam's first, 0.1 by default. A step of 0.1 changes a positive parameter by a tenth.
        seed: For the random points.
        progress: Show a progress bar.

    Returns:
        The best fit that was found, with confidence intervals.
    """
    if method not in ("lm", "adam"):
        raise ValueError(f'method must be "lm" or "adam", not {method!r}')
    if iterations < 1 or starts < 1 or not spread > 1:
        raise ValueError(f"iterations and starts must be from 1, and spread above 1: {iterations}, {starts}, {spread}")
    if learning_rate is not None and method != "adam":
        raise ValueError('learning_rate is for method="adam"')
    guess = problem.at_guess()
    raw = np.random.default_rng(seed).uniform(-1, 1, (starts, len(guess.raw))) * math.log(spread)
    points = Point(raw * (np.arange(starts) > 0)[:, None], np.zeros((starts, *guess.starts.shape)))
    with tqdm(total=iterations if method == "adam" else None, desc="fitting", disable=not progress) as bar:
        if method == "adam":
            best, history = _adam(problem, points, iterations, learning_rate or 0.1, bar)
            return summarize(problem, best, history, linearize(problem, best))
        chosen = np.argsort(problem.costs(points))[:REFINED] if starts > REFINED else range(starts)
        found = [_levenberg_marquardt(problem, _one(points, i), iterations, bar) for i in chosen]
        return summarize(problem, *min(found, key=lambda one: min(one[1])))


def _one(points: Point, index: Any) -> Point:
    return Point(np.asarray(points.raw)[index], np.asarray(points.starts)[index])


def _show(bar: Any, history: list[float]) -> None:
    bar.set_postfix(cost=f"{min(history):.6g}", refresh=False)
    bar.update()


def _levenberg_marquardt(
    problem: Problem, start: Point, iterations: int, bar: Any
) -> tuple[Point, list[float], Linear]:
    """SciPy's, in its trust-region form. The first region has the radius 1."""
    history: list[float] = []

    def point(change: np.ndarray) -> Point:
        raw, starts = np.split(change, [len(start.raw)])
        return Point(start.raw + raw, start.starts + starts.reshape(start.starts.shape))

    @functools.lru_cache(maxsize=4)
    def linear(change: bytes) -> Linear:
        found = linearize(problem, point(np.frombuffer(change)))
        history.append(0.5 * float(found.errors @ found.errors))
        _show(bar, history)
        return found

    def jacobian(change: np.ndarray) -> Any:
        matrix = linear(change.tobytes()).jacobian
        return matrix.toarray() if len(change) <= MOST_DENSE else matrix

    # Many starts together may move as far as one.
    scale = np.r_[np.ones(len(start.raw)), np.full(start.starts.size, math.sqrt(max(start.starts.size, 1)))]
    solution = least_squares(
        lambda change: linear(change.tobytes()).errors,
        np.zeros(len(scale)),
        jacobian,
        x_scale=scale,
        ftol=TOLERANCE,
        xtol=TOLERANCE,
        max_nfev=iterations,
    )
    return point(solution.x), history, linear(solution.x.tobytes())


def _adam(problem: Problem, points: Point, iterations: int, rate: float, bar: Any) -> tuple[Point, list[float]]:
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, iterations), b1=0.7, b2=0.9)
    memory, update = optimiser.init(points), jax.jit(optimiser.update)
    best, history = _one(points, 0), [math.inf]
    for _ in range(iterations):
        costs, (raw, starts) = jax.tree.map(np.nan_to_num, problem.gradients(points))
        if costs.min() < min(history):
            best = _one(points, costs.argmin())
        history.append(float(costs.min()))
        _show(bar, history)
        lengths = np.linalg.norm(raw.astype(float), axis=2, keepdims=True)
        # Windows in which nothing depends on the unknowns, such as a free flight, do not set the scale.
        typical = np.array([np.median(x[x > 0]) if x.any() else 1 for x in lengths])[:, None, None]
        change, memory = update(Point(np.sum(raw / np.maximum(lengths / (OUTLYING * typical), 1), 1), starts), memory)
        points = jax.device_get(optax.apply_updates(points, change))
    return best, history[1:]
