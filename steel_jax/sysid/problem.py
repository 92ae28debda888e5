"""The misfit between simulation and measurement, window by window."""

import collections
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax import Model, Options, State, difference, perturb, vmap_worlds
from steel_jax.data import validate
from steel_jax.sysid.data import Trajectory
from steel_jax.sysid.parameters import Parameter, System
from steel_jax.sysid.sensors import Sensor
from steel_jax.sysid.simulation import Simulated, simulate, survey
from steel_jax.sysid.starts import period_of
from steel_jax.sysid.weights import LOSSES, Errors, Weights
from steel_jax.sysid.windows import Recordings, Setup, Window

START_UNITS = 0.02, 0.2
"""A unit step of the optimiser in a start's position [m, rad] and velocity."""
UNTRACKED = 100.0
"""The width of a start's prior in unit steps, where the guess is not known from values over time. Elsewhere it is 1."""
CONTINUITY = 1e-3, 1e-2
PERIODS = 3
"""Of the motion, in a window that is chosen for the user. Shorter ones hide slow effects, such as damping."""
FIRST_PART = 1 / 6
"""The search begins with this part of such windows, in which a wrong frequency cannot yet pass for a right one."""
BLOWN_UP = 1e4
"""The error, in units of noise, that stands in for one which is not finite."""


class Point(NamedTuple):
    """The optimiser's numbers."""

    raw: Any
    """[unknown]"""
    starts: Any
    """[window, 2 dof], or [window, 0] if they are not fitted."""


class Misfit(NamedTuple):
    """The errors at a point, with a leading axis [window] outside `jit`."""

    errors: dict[str, Any]
    """By sensor, [sample, channel], in units of its noise. 0 where nothing was measured."""
    needed: Any
    """[2 dof] or [0]: the start that the next window would need, in the optimiser's units."""


class Problem:
    """A model, its unknowns and the data, for `fit`. It keeps its compiled code, so a second fit starts at once.

    Args:
        model: One world's model. It has the guesses, and all that is not fitted.
        parameters: What to fit, such as the results of `parameter` and `inertia`.
        sensors: By the names that the trajectories use.
        trajectories: The experiments. They may differ in length and in their sensors.
        dt: The simulation's step [s]. Readings are interpolated to the samples' times.
        options: The solver's settings. By default `Options()`.
        window: Cut trajectories into pieces of this many seconds, each with a start of its own (multiple
            shooting). That helps where small errors grow, and is faster where there are few trajectories. None keeps
            them whole. "auto" takes three periods of the motion, if starts are fitted and every position is known.
        fit_starts: Fit each window's start, or else trust the guesses.
        continuity: How closely a window must end at the next one's fitted start: in position (m or rad), and in
            velocity (m/s or rad/s). None leaves them independent. "auto" is (1e-3, 1e-2) for a
            `window` in seconds, and otherwise None.
        loss: "soft_l1" and "cauchy" discount errors of more than twice the noise. "auto" is "soft_l1", with each
            channel's noise raised to what the fit leaves unexplained.

    Attributes:
        labels: [unknown]. The name of each fitted number, as in `Fit.estimates`.
        window: The windows' length [s].
    """

    def __init__(
        self,
        model: Model,
        parameters: Sequence[Parameter],
        sensors: Mapping[str, Sensor],
        trajectories: Sequence[Trajectory],
        dt: float,
        options: Options | None = None,
        *,
        window: float | Literal["auto"] | None = "auto",
        fit_starts: bool = True,
        continuity: tuple[float, float] | Literal["auto"] | None = "auto",
        loss: Literal["auto", "squared", "soft_l1", "cauchy"] = "auto",
    ) -> None:
        validate.check_model(model)
        validate.check_dt(dt)
        if loss not in LOSSES:
            raise ValueError(f"loss must be one of {list(LOSSES)}, not {loss!r}")
        if not parameters or not sensors:
            raise ValueError("give at least one parameter and one sensor")
        if continuity == "auto":
            continuity = None if window == "auto" else CONTINUITY
        positive = {f"the noise of {name!r}": sensor.noise for name, sensor in sensors.items()}
        for name, value in (
            positive | {"window": None if window == "auto" else window, "continuity": continuity}
        ).items():
            if isinstance(value, str) or (value is not None and not np.all(np.asarray(value) > 0)):
                raise ValueError(f"{name} must be above 0, not {value!r}")
        self.options, self.loss, dofs = options, loss, model.topology.dof_count
        (channels, looks_ahead), zero = survey(sensors, model, dt, options), np.zeros_like(model.joint_qd)
        biases = {name: np.broadcast_to(np.asarray(x.bias, float), channels[name]) for name, x in sensors.items()}
        self.guess = System(model, {name: x.delay for name, x in sensors.items()}, biases, {}, zero + 1, zero)
        self.unknowns = [parameter(self.guess) for parameter in parameters]
        self._order = sorted(range(len(parameters)), key=lambda i: self.unknowns[i].derived)
        self.labels = [label for unknowns in self.unknowns for label in unknowns.labels]
        self.widths = np.concatenate([x.widths for x in self.unknowns])
        claims = collections.Counter(claim for unknowns in self.unknowns for claim in unknowns.claims)
        if twice := sorted({field for (field, _), count in claims.items() if count > 1}):
            raise ValueError(f"two parameters set the same entries of {twice}; keep one")

        ranges = [x.delay_range for x in self.unknowns if x.delay_range]
        delays = {name: (x.delay, x.delay) for name, x in sensors.items()} | {x[0]: x[1:] for x in ranges if x[0]}
        lead = max((math.ceil(high / dt) for name, _, high in ranges if name is None), default=0)
        self.setup = Setup(model, dict(sensors), channels, dt, delays, lead, looks_ahead)
        self.trajectories, recordings = list(trajectories), Recordings(self.setup, trajectories)
        if lead and not any(x.timed for x in recordings.inputs):
            raise ValueError("a motor's delay needs inputs that change over time; give the trajectories inputs=")
        self.stages = [1.0]
        if window == "auto":
            period = (
                period_of([x for q, _ in recordings.tracks for x in q.values()])
                if fit_starts and recordings.can_be_cut
                else None
            )
            window, self.stages = (PERIODS * period, [FIRST_PART, 1]) if period else (None, self.stages)
        self.windows = recordings.cut(window, measure=fit_starts, empty=fit_starts and continuity is not None)
        self.window, owner = dt * self.windows.length, self.windows.trajectory
        self._take(self.windows.stacked)
        self.start_units = np.repeat(START_UNITS, dofs * fit_starts)
        self.start_widths = np.where(self.windows.tracked, 1, UNTRACKED)[:, : len(self.start_units)]
        self.linked = np.append(owner[1:] == owner[:-1], False) & (fit_starts and continuity is not None)
        # The error of continuity per unit step of the next start.
        self.stiffness = self.start_units / np.repeat(continuity or (1, 1), dofs * fit_starts)

        self._physical = jax.jit(lambda raw: (self.values(raw), jax.jacfwd(self.values)(raw), self.system(raw)))
        self._misfits = jax.jit(vmap_worlds(self._misfit, (None, 0, 0, 0)))
        self._jacobians = jax.jit(vmap_worlds(self._jacobian, (None, 0, 0, 0)))
        self.simulated = jax.jit(self._simulated, static_argnums=2)
        self._pullbacks = jax.jit(vmap_worlds(self._pullback, (None, 0, 0, 0, 0)))
        gradient = vmap_worlds(jax.value_and_grad(self._cost, (0, 1, 2)), (None, 0, 0, 0, 0, 0, None))
        self._gradients = jax.jit(jax.vmap(gradient, (0, 0, 0, None, None, None, None)))

    def at_guess(self) -> Point:
        """The optimiser's point for the guesses: all zeros."""
        return Point(np.zeros(len(self.labels)), np.zeros((len(self.linked), len(self.start_units))))

    def _split(self, raw: Array) -> list[Array]:
        return jnp.split(raw, np.cumsum([len(x.labels) for x in self.unknowns])[:-1])

    def values(self, raw: Array) -> Array:
        """[unknown]: the physical values for the optimiser's numbers `raw` [unknown]."""
        return jnp.concatenate([x.values(part) for x, part in zip(self.unknowns, self._split(raw))])

    def system(self, raw: Array) -> System:
        """The model and the errors of its sensors and inputs, for the optimiser's numbers `raw` [unknown]."""
        system, values = self.guess, self._split(self.values(raw).astype(raw.dtype))
        for i in self._order:
            system = self.unknowns[i].apply(system, values[i])
        return system

    def values_and_slopes(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, System]:
        """`values`, their derivatives [unknown, unknown], and `system`, outside `jit`."""
        values, slopes, system = self._physical(self.cast(raw))
        return np.asarray(values, float), np.asarray(slopes, float), system

    def _simulated(self, raw: Array, windows: Window, steps: int) -> Simulated:
        """Any windows, from their guessed starts."""
        system = self.system(raw)

        def run(window: Window) -> Simulated:
            state = system.model.state().replace(joint_q=window.joint_q, joint_qd=window.joint_qd)
            return simulate(self.setup, self.options, system, state, window, steps)

        return vmap_worlds(run)(windows)

    def _misfit(self, raw: Array, start: Array, window: Window, following: Any) -> tuple[Misfit, State]:
        system, units = self.system(raw), self.start_units.astype(start.dtype)
        state = system.model.state().replace(joint_q=window.joint_q, joint_qd=window.joint_qd)
        state = perturb(system.model, state, start * units) if start.size else state
        run, errors = simulate(self.setup, self.options, system, state, window, self.windows.steps), {}
        for name, sensor in self.setup.sensors.items():
            measured = window.samples[name].values
            error = jnp.where(jnp.isnan(measured), 0, run.readings[name] - jnp.nan_to_num(measured))
            error /= jnp.asarray(sensor.noise, error.dtype)
            errors[name] = jnp.where(jnp.isfinite(error), jnp.clip(error, -(BLOWN_UP**2), BLOWN_UP**2), BLOWN_UP)
        if not self.linked.any():
            return Misfit(errors, jnp.zeros_like(start)), run.last
        handed = state.replace(joint_q=run.joint_q[self.windows.length], joint_qd=run.joint_qd[self.windows.length])
        needed = difference(self.guess.model, handed, handed.replace(joint_q=following[0], joint_qd=following[1]))
        return Misfit(errors, jnp.where(jnp.isfinite(needed), needed, 0) / units), run.last

    def _jacobian(self, raw: Array, start: Array, *data: Any) -> Misfit:
        slopes = jax.jacfwd(lambda x: self._misfit(x[: len(raw)], x[len(raw) :], *data)[0])(jnp.r_[raw, start])
        return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), slopes)

    def _pullback(self, raw: Array, start: Array, window: Window, following: Any, factors: Errors) -> Array:
        (slope,) = jax.vjp(lambda raw: self._misfit(raw, start, window, following)[0].errors, raw)[1](factors)
        return jnp.where(jnp.isfinite(slope), slope, 0)

    def _window_cost(self, misfit: Misfit, next_start: Any, linked: Any, weights: Weights) -> Any:
        """For arrays of NumPy or JAX, with or without an axis of windows."""
        data = sum(
            LOSSES[self.loss].cost((x / weights.scales[name]) ** 2).sum((-2, -1)) for name, x in misfit.errors.items()
        )
        gaps = self.stiffness / weights.slack * (misfit.needed - next_start)
        return (data + linked * (gaps**2).sum(-1)) / 2

    def _cost(self, raw: Array, start: Array, next_start: Array, window: Window, following: Any, *rest: Any) -> Array:
        return self._window_cost(self._misfit(raw, start, window, following)[0], next_start, *rest)

    def _take(self, windows: Window) -> None:
        self.known = {name: ~np.isnan(x.values) for name, x in windows.samples.items()}
        self._data = jax.device_put((windows, (np.roll(windows.joint_q, -1, 0), np.roll(windows.joint_qd, -1, 0))))

    def _only(self, kept: Callable[[np.ndarray], np.ndarray]) -> Self:
        """With the samples for whose times [window, sample] `kept` holds. It shares the compiled code."""
        other, windows = copy.copy(self), self.windows.stacked
        samples = {
            name: x._replace(values=np.where(self.known[name] & kept(x.times)[..., None], x.values, np.nan))
            for name, x in windows.samples.items()
        }
        other._take(windows._replace(samples=samples))
        return other

    def shortened(self, part: float) -> Self:
        """With only the samples in this first `part` of each window."""
        other = self._only(lambda times: times <= part * self.window)
        return other if part < 1 and any(x.any() for x in other.known.values()) else self

    def without(self, trajectory: int) -> Self:
        """With nothing of the trajectory that has this index."""
        kept = self.windows.trajectory != trajectory
        other = self._only(lambda _: kept[:, None])
        other.linked = self.linked & kept
        return other

    def cast(self, tree: Any) -> Any:
        """In the model's precision."""
        return jax.tree.map(lambda x: np.asarray(x, self.guess.model.joint_q.dtype), tree)

    def misfit(self, point: Point) -> tuple[Misfit, State]:
        """The errors, and each window's last state."""
        misfit, last = self._misfits(*self.cast(point), *self._data)
        return jax.tree.map(lambda x: np.asarray(x, float), misfit), last

    def jacobian(self, point: Point) -> Misfit:
        """The errors' derivatives, on a last axis: for the unknowns, and then for the window's own start."""
        return jax.device_get(self._jacobians(*self.cast(point), *self._data))

    def pullback(self, point: Point, factors: Errors) -> np.ndarray:
        """[window, unknown]: the gradient of each window's sum of errors times `factors`."""
        return np.asarray(self._pullbacks(*self.cast(point), *self._data, self.cast(factors)), float)

    def cost(self, point: Point, misfit: Misfit, weights: Weights) -> float:
        """What the optimisers lower, for the `misfit` at `point`."""
        windows = self._window_cost(misfit, np.roll(point.starts, -1, 0), self.linked, weights)
        prior = sum(np.sum(x * pull) for x, pull in zip(point, self.prior_gradient(point, weights)))
        return float(windows.sum() + prior / 2)

    def prior_gradient(self, point: Point, weights: Weights) -> Point:
        """That of the priors' cost, for one point or a batch."""
        return Point(*(weights.redundancy * x / width**2 for x, width in zip(point, (self.widths, self.start_widths))))

    def gradients(self, points: Point, weights: Weights) -> tuple[np.ndarray, Point]:
        """For a batch of points, the data's costs and their gradients, which are [point, window, ...]."""
        numbers = self.cast((*points, np.roll(points.starts, -1, 1)))
        costs, (raw, own, following) = jax.device_get(
            self._gradients(*numbers, *self._data, self.linked, self.cast(weights))
        )
        return costs.sum(1), Point(raw, own + np.roll(following, 1, 1))
