"""The misfit between simulation and measurement, window by window."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import steel_jax as sj
from steel_jax import Control, Model, Options, State, difference, perturb, rollout, vmap_worlds
from steel_jax.data import validate
from steel_jax.pipeline.status import nan_if_stopped
from steel_jax.sysid.data import Trajectory, Window, cut
from steel_jax.sysid.parameters import Parameter, System
from steel_jax.sysid.sensors import Sensor

LEAST_SQUARE = 1e-6
"""Added to a squared error, so that the Cauchy loss does not divide 0 by 0."""
LOSSES: dict[str, Callable[[Array], Array]] = {
    "squared": jnp.ones_like,
    "soft_l1": lambda square: 2 / (1 + jnp.sqrt(1 + square)),
    "cauchy": lambda square: jnp.log1p(square + LEAST_SQUARE) / (square + LEAST_SQUARE),
}
"""Each loss of a squared error, as a part of that square."""
START_UNITS = 0.02, 0.2
"""A unit step of the optimiser in a start's position [m, rad] and velocity."""
START_PRIOR = 0.01
"""A weak pull towards the guess, per unit step. It settles what no sensor sees."""
BLOWN_UP = 1e4
"""The error, in units of noise, that stands in for one which is not finite."""


class Point(NamedTuple):
    """The optimiser's numbers."""

    raw: Any
    """[unknown]"""
    starts: Any
    """[window, 2 dof], or [window, 0] if they are not fitted."""


class Problem:
    """A model, its unknowns and the data, for `fit`. It keeps its compiled code, so a second fit starts at once.

    Args:
        model: One world's model. It has the guesses, and all that is not fitted.
        parameters: What to fit, from `parameter`, `mass`, `inertia`, `size`, `delay` and `bias`.
        sensors: By the names that the trajectories use.
        trajectories: The experiments. They may differ in length and in their sensors.
        dt: The simulation's step [s]. Readings are interpolated to the samples' times.
        options: The solver's settings. By default `Options()`.
        window: Cut trajectories into pieces of this many seconds, each with a start of its own (multiple
            shooting). That helps where small errors grow, and is faster where there are few trajectories.
        fit_starts: Fit each window's start, or else trust the guesses.
        continuity: How closely a window must end at the next one's fitted start: in position (m or rad), and in
            velocity (m/s or rad/s). None leaves them independent.
        loss: "soft_l1" and "cauchy" discount samples that are off by more than twice the noise.

    Attributes:
        labels: [unknown]. The name of each fitted number, as in `Fit.estimates`.
        linked: [window]. Whether it must end at the next one's start.
        stiffness: [2 dof], or empty if starts are not fitted. The error of continuity per unit step of the next start.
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
        window: float | None = None,
        fit_starts: bool = True,
        continuity: tuple[float, float] | None = (1e-3, 1e-2),
        loss: Literal["squared", "soft_l1", "cauchy"] = "squared",
    ) -> None:
        validate.check_model(model)
        validate.check_dt(dt)
        if loss not in LOSSES:
            raise ValueError(f"loss must be one of {list(LOSSES)}, not {loss!r}")
        if not parameters or not sensors:
            raise ValueError("give at least one parameter and one sensor")
        positive = {f"the noise of {name!r}": sensor.noise for name, sensor in sensors.items()}
        for name, value in (positive | {"window": window, "continuity": continuity}).items():
            if value is not None and not np.all(np.asarray(value) > 0):
                raise ValueError(f"{name} must be above 0, not {value}")
        self.sensors, self.dt, self.options, self.loss = dict(sensors), dt, options, loss
        channels = {
            name: x.size for name, x in jax.eval_shape(self._read, model, model.state(), model.control()).items()
        }
        self.guess = System(
            model,
            {name: sensor.delay for name, sensor in sensors.items()},
            {name: np.broadcast_to(np.asarray(x.bias, float), channels[name]) for name, x in sensors.items()},
        )
        self.unknowns = [parameter(self.guess) for parameter in parameters]
        self.labels = [label for unknowns in self.unknowns for label in unknowns.labels]
        claims = collections.Counter(claim for unknowns in self.unknowns for claim in unknowns.claims)
        if twice := sorted({field for (field, _), count in claims.items() if count > 1}):
            raise ValueError(f"two parameters set the same entries of {twice}; keep one")
        delays = {name: (sensor.delay, sensor.delay) for name, sensor in sensors.items()}
        delays |= {x.delay_range[0]: x.delay_range[1:] for x in self.unknowns if x.delay_range}
        self.windows = cut(model, trajectories, sensors, channels, delays, dt, window)

        dofs, owner = model.topology.dof_count, self.windows.trajectory
        self.start_units = np.repeat(START_UNITS, dofs * fit_starts)
        self.linked = np.append(owner[1:] == owner[:-1], False) & (fit_starts and continuity is not None)
        self.stiffness = self.start_units / np.repeat(continuity or (1, 1), dofs * fit_starts)
        self._jacobians = jax.jit(vmap_worlds(self._with_jacobian, (None, 0, 0, 0)))
        self.values_and_slopes = jax.jit(lambda raw: (self.values(raw), jax.jacfwd(self.values)(raw)))
        self._readings = jax.jit(vmap_worlds(self._simulate, (None, 0, 0)))
        self._costs = jax.jit(jax.vmap(vmap_worlds(self._cost, (None, 0, 0, 0, 0, 0)), (0, 0, 0, None, None, None)))
        gradient = vmap_worlds(jax.value_and_grad(self._cost, (0, 1, 2)), (None, 0, 0, 0, 0, 0))
        self._gradients = jax.jit(jax.vmap(gradient, (0, 0, 0, None, None, None)))

    def at_guess(self) -> Point:
        """The optimiser's point for the guesses: all zeros."""
        return Point(np.zeros(len(self.labels)), np.zeros((len(self.linked), len(self.start_units))))

    def _split(self, raw: Array) -> list[Array]:
        return jnp.split(raw, np.cumsum([len(x.labels) for x in self.unknowns])[:-1])

    def values(self, raw: Array) -> Array:
        """[unknown]: the physical values for the optimiser's numbers `raw` [unknown]."""
        return jnp.concatenate([x.values(part) for x, part in zip(self.unknowns, self._split(raw))])

    def system(self, raw: Array) -> System:
        """The model and the sensors' delays and biases, for the optimiser's numbers `raw` [unknown]."""
        system = self.guess
        for unknowns, values in zip(self.unknowns, self._split(self.values(raw).astype(raw.dtype))):
            system = unknowns.apply(system, values)
        return system

    def _simulate(self, raw: Array, start: Array, window: Window) -> tuple[dict[str, Array], State, State]:
        """Each sensor's samples, the state where the next window starts, and the flags of the last step."""
        model, delays, biases = self.system(raw)
        state = model.state().replace(joint_q=window.joint_q, joint_qd=window.joint_qd)
        state = perturb(model, state, start * self.start_units.astype(start.dtype)) if start.size else state

        last, states = rollout(model, state, window.controls, self.dt, self.options, steps=self.windows.steps)
        states = jax.vmap(nan_if_stopped)(jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), state, states))

        def read(state: State, number: Array) -> dict[str, Array]:
            def at_step(values: Array, held: Array) -> Array:
                return values[jnp.minimum(number, len(values) - 1)] if values.ndim > held.ndim else values

            return self._read(model, state, jax.tree.map(at_step, window.controls, model.control()))

        def sampled(name: str, series: Array) -> Array:
            at = (window.samples[name].times - delays[name]) / self.dt
            before = jnp.clip(jnp.floor(at), 0, len(series) - 2).astype(int)
            return series[before] + (at - before)[:, None] * (series[before + 1] - series[before]) + biases[name]

        readings, end = jax.vmap(read)(states, jnp.arange(self.windows.steps + 1)), self.windows.stride
        handed = state.replace(joint_q=states.joint_q[end], joint_qd=states.joint_qd[end])
        return {name: sampled(name, series) for name, series in readings.items()}, handed, last

    def _read(self, model: Model, state: State, control: Control) -> dict[str, Array]:
        now = sj.sensors.Snapshot(model, state, lambda: (model, control, self.dt, self.options))
        return {name: sensor.measure(now) for name, sensor in self.sensors.items()}

    def _errors(self, raw: Array, start: Array, window: Window, following: tuple[Array, Array]) -> tuple[Array, Array]:
        """In units of noise; then, in the optimiser's units, the start that the next window would need."""
        readings, handed, _ = self._simulate(raw, start, window)
        errors = [START_PRIOR * start]
        for name, sensor in self.sensors.items():
            measured = window.samples[name].values
            error = jnp.where(jnp.isnan(measured), 0, readings[name] - jnp.nan_to_num(measured)) / jnp.asarray(
                sensor.noise
            )
            error = jnp.where(jnp.isfinite(error), jnp.clip(error, -(BLOWN_UP**2), BLOWN_UP**2), BLOWN_UP)
            errors.append((error * jnp.sqrt(LOSSES[self.loss](jnp.mean(error**2, 1, keepdims=True) / 4))).ravel())
        if not self.linked.any():
            return jnp.concatenate(errors), jnp.zeros_like(start)
        needed = difference(self.guess.model, handed, handed.replace(joint_q=following[0], joint_qd=following[1]))
        return jnp.concatenate(errors), jnp.where(jnp.isfinite(needed), needed, 0) / self.start_units.astype(
            start.dtype
        )

    def _with_jacobian(self, raw: Array, start: Array, *data: Any) -> tuple[Array, Array]:
        """Both results of `_errors`, with their derivatives for `raw` and `start` in the columns before them."""

        def errors(local: Array) -> tuple[Any, Any]:
            return (self._errors(local[: len(raw)], local[len(raw) :], *data),) * 2

        jacobians, values = jax.jacfwd(errors, has_aux=True)(jnp.concatenate([raw, start]))
        return jax.tree.map(lambda j, x: jnp.c_[jnp.where(jnp.isfinite(j), j, 0), x], jacobians, values)

    def _cost(
        self, raw: Array, start: Array, next_start: Array, window: Window, following: Any, linked: Array
    ) -> Array:
        errors, needed = self._errors(raw, start, window, following)
        return 0.5 * (jnp.sum(errors**2) + linked * jnp.sum((self.stiffness * (needed - next_start)) ** 2))

    @functools.cached_property
    def _data(self) -> tuple[Window, tuple[Array, Array]]:
        windows = self.windows.stacked
        return jax.device_put((windows, (np.roll(windows.joint_q, -1, 0), np.roll(windows.joint_qd, -1, 0))))

    def _cast(self, *arrays: Any) -> list[np.ndarray]:
        return [np.asarray(x, self.guess.model.joint_q.dtype) for x in arrays]

    def linearized(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The errors, and the starts that the next windows need, after their Jacobians' columns.

        Each is [window, row, unknown + start + 1].
        """
        errors, needed = self._jacobians(*self._cast(*point), *self._data)
        return np.asarray(errors, float), np.asarray(needed, float)

    def readings(self, point: Point) -> tuple[dict[str, Array], State]:
        """[window, sample, channel] by sensor, and each window's last state."""
        readings, _, last = self._readings(*self._cast(*point), self._data[0])
        return readings, last

    def _batched(self, points: Point) -> list[Any]:
        return [*self._cast(*points, np.roll(points.starts, -1, 1)), *self._data, self.linked]

    def costs(self, points: Point) -> np.ndarray:
        """[point], for a batch of points."""
        return np.asarray(self._costs(*self._batched(points)), float).sum(1)

    def gradients(self, points: Point) -> tuple[np.ndarray, Point]:
        """The costs, and their gradients. That for the unknowns is [point, window, unknown]: it is not yet summed."""
        costs, (raw, own, following) = jax.device_get(self._gradients(*self._batched(points)))
        return costs.sum(1), Point(raw, own + np.roll(following, 1, 1))
