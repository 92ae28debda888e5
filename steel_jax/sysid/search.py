"""The optimisers."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from tqdm.auto import tqdm

from steel_jax.sysid.linear import reduce
from steel_jax.sysid.prediction import Prediction
from steel_jax.sysid.problem import Misfit, Point, Problem
from steel_jax.sysid.result import Fit, summarize
from steel_jax.sysid.slopes import Jacobian, Sketch, slopes_at
from steel_jax.sysid.uncertainty import prior_information
from steel_jax.sysid.weights import Weights, weigh

REFINED = 3
"""How many of the best starting points Levenberg-Marquardt takes up."""
TOLERANCE, ROUGHLY = 0.05, 2.0
"""A search ends when an iteration gains less than this in log-likelihood: for the whole windows, and for their first
part. A gain of 2 is the width of a 95% interval."""
TRIES, PAYING = 8, 0.1
"""The most steps from one Jacobian, and the part of their total gain that the latest must bring."""
STALLS = 3
"""A rough misfit promises gains that it does not give. The search ends after this many such iterations."""
FREED = 0.01
"""Before it ends, the search tries priors this much weaker. It goes on if that halves the data's cost."""
OUTLYING = 3
"""A window's gradient is cut to this many times the median length. Contacts make a few of them huge."""
REWEIGHINGS = 4
"""How often Adam estimates the noise anew."""

Note = Callable[[float], None]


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
        method: "lm" is Levenberg-Marquardt. It needs few iterations. Each costs more with more unknowns, unless there
            are many windows and their starts are trusted. "adam"
            costs the same for any number, and copes better with a rough misfit, such as that of tumbling bodies.
        iterations: How many Adam takes, or the most that Levenberg-Marquardt may take from each start.
        starts: The number of starting points: the guess, and random ones. Adam moves all as one batch.
            Levenberg-Marquardt scores them, and refines the best three.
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
    guess, costs = problem.at_guess(), []
    raw = np.random.default_rng(seed).uniform(-1, 1, (starts, len(guess.raw))) * math.log(spread)
    raw[0] = 0
    with tqdm(total=iterations if method == "adam" else None, desc="fitting", disable=not progress) as bar:

        def note(cost: float) -> None:
            costs.append(cost)
            bar.set_postfix(cost=f"{cost:.6g}", refresh=False)
            bar.update()

        if method == "adam":
            points = Point(raw, np.zeros((starts, *guess.starts.shape)))
            best = _adam(problem, points, iterations, learning_rate or 0.1, note)
        else:
            chosen = [guess._replace(raw=x) for x in raw]
            for stage in map(problem.shortened, problem.stages):
                tolerance, chosen = TOLERANCE if stage is problem else ROUGHLY, _ranked(stage, chosen)[:REFINED]
                chosen = [_levenberg_marquardt(stage, x, iterations, tolerance, note) for x in chosen]
            best = _ranked(problem, chosen)[0]
        return summarize(problem, best, costs)


def cross_validate(
    problem: Problem, *, horizon: float | None = None, every: float | None = None, **keywords: Any
) -> list[Prediction]:
    """Fit a problem once without each of its trajectories, and predict that one.

    Args:
        problem: It needs two trajectories or more.
        horizon: See `Fit.predict`.
        every: The same.
        **keywords: Those of `fit`.

    Returns:
        For each trajectory, how well the others predict it.
    """
    if len(problem.trajectories) < 2:
        raise ValueError("cross-validation needs two trajectories or more; cut a long one in two")
    return [
        fit(problem.without(number), **keywords).predict([unseen], horizon=horizon, every=every)
        for number, unseen in enumerate(problem.trajectories)
    ]


def _weights(problem: Problem, misfit: Misfit) -> Weights:
    return weigh(misfit.errors, problem.known, problem.loss)


def _likelihood(problem: Problem, data: Any, weights: Weights) -> Any:
    """The data's cost, with what it costs to raise the noise. So it compares between different weights."""
    return data + sum(np.sum(x * np.log(weights.scales[name])) for name, x in problem.known.items())


def _score(problem: Problem, point: Point, misfit: Misfit, weights: Weights) -> float:
    return float(_likelihood(problem, problem.cost(point, misfit, weights._replace(redundancy=0)), weights))


def _ranked(problem: Problem, points: list[Point]) -> list[Point]:
    def score(point: Point) -> float:
        misfit = problem.misfit(point)[0]
        return _score(problem, point, misfit, _weights(problem, misfit))

    return sorted(points, key=score) if len(points) > 1 else points


class _Search(NamedTuple):
    point: Point
    misfit: Misfit
    damping: float = 0.0


def _levenberg_marquardt(problem: Problem, point: Point, iterations: int, tolerance: float, note: Note) -> Point:
    """The noise is estimated anew at each Jacobian, so the priors hold the fit back while the errors are large."""
    search, stalls = _Search(point, problem.misfit(point)[0]), 0
    for _ in range(iterations):
        weights = _weights(problem, search.misfit)
        near, enough = slopes_at(problem, search.point, search.misfit, weights), tolerance * weights.redundancy
        note(_score(problem, search.point, search.misfit, weights))
        search, gain, promised = _steps(problem, search, near, weights)
        # A small gain may only mean a short step, so the undamped one must promise little too.
        stalls = stalls + 1 if gain <= enough else 0
        if stalls >= (1 if promised <= enough else STALLS):
            # A prior that is far off keeps errors up, which then pass for noise and so keep that prior strong.
            freed = _steps(
                problem, search._replace(damping=0.0), near, weights._replace(redundancy=FREED * weights.redundancy)
            )[0]
            before, after = (problem.cost(x.point, x.misfit, weights._replace(redundancy=0)) for x in (search, freed))
            if after >= before / 2:
                break
            search, stalls = freed, 0
    return search.point


def _steps(
    problem: Problem, search: _Search, near: Jacobian | Sketch, weights: Weights
) -> tuple[_Search, float, float]:
    """Where the derivatives `near` lead, what that gains, and what an undamped step from there promises.

    A rollout costs a small part of a Jacobian, so that is kept for as long as its steps pay.
    """
    point, misfit, damping = search
    cost = before = problem.cost(point, misfit, weights)
    grams = near.grams(point, misfit)
    for _ in range(TRIES):
        # Many starts together may move as far as one.
        reduced = reduce(problem, point, misfit, near.needed, weights, grams, damping / len(grams))
        prior = prior_information(problem, reduced.information, weights)
        hessian, gradient = reduced.information + np.diag(prior), reduced.gradient + prior * point.raw
        # No unknown takes more than a unit step at once.
        while np.abs(step := -np.linalg.solve(hessian + damping * np.eye(len(prior)), gradient)).max() > 1:
            damping = max(2 * damping, prior.min())
        tried = Point(point.raw + step, point.starts + reduced.following @ np.r_[step, 1])
        found = problem.misfit(tried)[0]
        if (gain := cost - problem.cost(tried, found, weights)) > 0:
            point, misfit, cost, damping = tried, found, cost - gain, damping / 3
        if cost == before:
            damping = 4 * damping + step @ hessian @ step / (step @ step + np.finfo(float).tiny)
        elif gain < PAYING * (before - cost):
            break
        else:
            grams = near.grams(point, misfit)
    return _Search(point, misfit, damping), before - cost, gradient @ np.linalg.solve(hessian, gradient) / 2


def _adam(problem: Problem, points: Point, iterations: int, rate: float, note: Note) -> Point:
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, iterations), b1=0.7, b2=0.9)
    memory, update = optimiser.init(points), jax.jit(optimiser.update)
    best, least = jax.tree.map(lambda x: x[0], points), math.inf
    for number in range(iterations):
        if number % math.ceil(iterations / REWEIGHINGS) == 0:
            misfit = problem.misfit(best)[0]
            weights = _weights(problem, misfit)
            least = problem.cost(best, misfit, weights)
        costs, (raw, starts) = jax.tree.map(np.nan_to_num, problem.gradients(points, weights))
        note(float(_likelihood(problem, costs.min(), weights)))
        prior = problem.prior_gradient(points, weights)
        costs = costs + (np.sum(prior.raw * points.raw, 1) + np.sum(prior.starts * points.starts, (1, 2))) / 2
        if costs.min() < least:
            best, least = Point(*(x[costs.argmin()] for x in points)), costs.min()
        lengths = np.linalg.norm(raw.astype(float), axis=2, keepdims=True)
        # Windows in which nothing depends on the unknowns, such as a free flight, do not set the scale.
        typical = np.array([np.median(x[x > 0]) if x.any() else 1 for x in lengths])[:, None, None]
        gradient = np.sum(raw / np.maximum(lengths / (OUTLYING * typical), 1), 1) + prior.raw
        change, memory = update(Point(gradient, starts + prior.starts), memory)
        points = jax.device_get(optax.apply_updates(points, change))
    return best
