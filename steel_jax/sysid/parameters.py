"""What is to be fitted. The optimiser moves unbounded numbers, which are 0 at the guess and always valid."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax import Model
from steel_jax.data.model import OPTIONAL_LEAVES
from steel_jax.data.record import field_kinds

LEAST_STEP = 0.1
"""The least that a unit step moves a parameter with no bounds, so that one guessed as 0 can move."""
OFF_THE_BOUND, VAGUE = 0.01, 4.0
"""A file's value that lies on a bound, such as no friction, says nothing. The fit starts this far inside, and its prior
is this many unit steps wide."""
_FROM_ZERO = "armature damping friction _ke _kd mass _mu scale stiffness effort_limit _time density viscosity".split()

Bounds = tuple[float, float]


class System(NamedTuple):
    """A model, with the errors of its sensors and of its inputs."""

    model: Model
    delays: dict[str, Any]
    """By sensor name, in s."""
    biases: dict[str, Any]
    lags: dict[str, Any]
    """By field of `Control`, how late each entry acts [s]."""
    gains: Any
    """[dof]: factors on `Control.joint_f`. Those on drives and actuators are in the model."""
    offsets: Any
    """[dof]: what is added to `Control.joint_f`."""


class Unknowns(NamedTuple):
    """A parameter that has been looked up in a system."""

    labels: list[str]
    values: Callable[[Array], Array]
    """The optimiser's numbers to physical ones, one for each label."""
    widths: np.ndarray
    """The prior's standard deviation, in the optimiser's numbers."""
    apply: Callable[[System, Array], System]
    """Writes the physical ones."""
    claims: set[tuple[str, int]]
    """The entries that it sets, by field and flat index."""
    delay_range: tuple[str | None, float, float] | None = None
    """A sensor's name, or None for inputs, and the least and greatest delay."""
    outside: bool = False
    """Whether it sets something that no `Model` holds."""
    derived: bool = False
    """Whether it builds on what other parameters set, and so is applied after them."""


Parameter = Callable[[System], Unknowns]


def one_each(name: str, given: ArrayLike, labels: Sequence[str]) -> np.ndarray:
    """[label]: a user's number or numbers."""
    if np.size(given) not in (1, len(labels)):
        raise ValueError(f"{name} has {np.size(given)} numbers, and needs one, or one for each of {list(labels)}")
    return np.broadcast_to(np.ravel(np.asarray(given, float)), len(labels))


def prior_widths(prior: ArrayLike | None, labels: Sequence[str], units: np.ndarray) -> np.ndarray:
    """[label]: a prior's standard deviations, in unit steps that move the values by `units`. By default 1."""
    if prior is None:
        return np.ones(len(labels))
    if not np.all((widths := one_each("prior", prior, labels)) > 0):
        raise ValueError(f"prior is a standard deviation, so it must be above 0, not {prior}")
    return widths / units


def bounded(
    labels: list[str], present: ArrayLike, bounds: Bounds, guess: ArrayLike | None, prior: ArrayLike | None
) -> tuple[list[str], Callable[[Array], Array], np.ndarray]:
    """The first three fields of `Unknowns`, for numbers that are each within `bounds`.

    A unit step multiplies the distance from a bound by about e. With no bound, it adds the guess's size.
    """
    (low, high), start = bounds, one_each("guess", present if guess is None else guess, labels)
    on_bound = ((start == low) | (start == high)) & (guess is None)
    start = start + on_bound * np.where(start == low, 1, -1) * min(OFF_THE_BOUND, (high - low) / 4)
    for label, value in zip(labels, start):
        if not low < value < high:
            raise ValueError(f"{label} starts at {value:g}, and must be strictly within ({low}, {high}); give guess=")
    edge = low if math.isfinite(low) else high
    both = math.isfinite(high - low)
    if both:
        units = (start - low) * (high - start) / (high - low)
    else:
        units = np.abs(start - edge) if math.isfinite(edge) else np.maximum(np.abs(start), LEAST_STEP)

    def values(raw: Array) -> Array:
        if both:
            return low + (high - low) * jax.nn.sigmoid(np.log((start - low) / (high - start)) + raw)
        return edge + (start - edge) * jnp.exp(raw) if math.isfinite(edge) else start + units * raw

    return labels, values, np.where(on_bound & (prior is None), VAGUE, prior_widths(prior, labels, units))


def entries(model: Model, kind: str | int, shape: tuple[int, ...], names: Sequence[str]) -> dict[str, np.ndarray]:
    """By name, the flat indices into a field whose first axis is of this `kind`. With no names, all are under ""."""
    cells = np.arange(math.prod(shape)).reshape(shape)
    if not names:
        return {"": cells.ravel()}
    if len(set(names)) < len(names):
        raise ValueError(f"a name is given twice in {list(names)}")
    if kind not in ("dof", "coord", "body", "joint", "shape", "actuator", "tendon"):
        raise ValueError(f"this field is not listed by name, so {names[0]!r} cannot pick from it; give no names")
    find = getattr(model, f"{kind}s" if kind in ("dof", "coord") else f"{kind}_id")
    return {name: cells[find(name)].ravel() for name in names}


def labelled(what: str, picked: dict[str, np.ndarray], shared: bool) -> tuple[list[str], np.ndarray]:
    """The labels of the result of `entries`, and all its indices."""
    labels = [
        f"{what}{f'[{name}]' if name else ''}{f'[{i}]' if len(part) > 1 else ''}"
        for name, part in picked.items()
        for i in range(len(part))
    ]
    together = f"{what}[{', '.join(picked)}]" if any(picked) else what
    return [together] if shared else labels, np.concatenate(list(picked.values()))


def parameter(
    field: str,
    *names: str,
    bounds: Bounds | None = None,
    guess: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    shared: bool = False,
) -> Parameter:
    """Fit entries of a `Model` field.

    Args:
        field: The field's name, such as "joint_damping".
        *names: The bodies, joints, shapes, actuators or tendons whose entries are fitted. By default all entries are.
        bounds: The open range of values, in the field's unit. By default above 0 for what cannot be negative, and
            (0, 1) for restitution.
        guess: Where the fit starts, and the middle of the prior: one number, or one for each entry. By default the
            model's values. One that lies on a bound, such as no friction, starts 0.01 inside it.
        prior: How far the truth may be from the guess, as a standard deviation in the field's unit. By default a
            factor of e for a positive number, and otherwise the guess's size or 0.1. `math.inf` is no prior.
        shared: Fit one number for all the entries.
    """
    kinds = field_kinds(Model) | OPTIONAL_LEAVES
    if field not in kinds:
        raise ValueError(f"a Model has no field {field!r}; the choices are {list(kinds)}")
    if field == "body_inertia":
        raise ValueError('separate entries would not stay a physical inertia; use sysid.inertia(body, "ixx")')
    natural = (0, math.inf) if any(part in field for part in _FROM_ZERO) else (-math.inf, math.inf)
    limits = bounds or ((0, 1) if field == "shape_material_restitution" else natural)

    def look_up(system: System) -> Unknowns:
        if getattr(system.model, field) is None:
            raise ValueError(f"the model has no {field}; give it one with model.replace first")
        leaf = np.asarray(getattr(system.model, field))
        labels, index = labelled(field, entries(system.model, kinds[field], leaf.shape, names), shared)
        present = leaf.ravel()[index]

        def apply(system: System, values: Array) -> System:
            new = jnp.ravel(getattr(system.model, field)).at[index].set(values).reshape(leaf.shape)
            return system._replace(model=system.model.replace(**{field: new}))

        numbers = bounded(labels, present.mean() if shared else present, limits, guess, prior)
        return Unknowns(*numbers, apply, {(field, int(i)) for i in index})

    return look_up


def size(shape: str, *, bounds: Bounds = (0, math.inf), prior: float | None = None) -> Parameter:
    """Fit one factor on all dimensions of the named shape. Mass and inertia stay. See `parameter` for the keywords."""

    def look_up(system: System) -> Unknowns:
        index = system.model.shape_id(shape)

        def apply(system: System, values: Array) -> System:
            scale = jnp.asarray(system.model.shape_scale).at[index].multiply(values[0])
            return system._replace(model=system.model.replace(shape_scale=scale))

        claims = {("shape_scale", 3 * index + axis) for axis in range(3)}
        return Unknowns(*bounded([f"size[{shape}]"], 1, bounds, None, prior), apply, claims)

    return look_up


def _check_sensor(system: System, sensor: str) -> None:
    if sensor not in system.delays:
        raise KeyError(f"no sensor is named {sensor!r}; there are {list(system.delays)}")


def delay(sensor: str, *, bounds: Bounds, prior: float | None = None) -> Parameter:
    """Fit how late a sensor's samples are.

    Args:
        sensor: Its name in the `Problem`.
        bounds: The least and greatest delay [s], both finite. The fit starts at the sensor's own `delay`, or in the
            middle if that is not strictly between them.
        prior: See `parameter`.
    """
    if not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise ValueError(f"a delay needs finite bounds, the lower first, not {bounds}")

    def look_up(system: System) -> Unknowns:
        _check_sensor(system, sensor)
        label, guess = f"delay[{sensor}]", system.delays[sensor]
        return Unknowns(
            *bounded([label], guess if bounds[0] < guess < bounds[1] else np.mean(bounds), bounds, None, prior),
            lambda system, values: system._replace(delays=system.delays | {sensor: values[0]}),
            {(label, 0)},
            (sensor, *bounds),
            outside=True,
        )

    return look_up


def bias(sensor: str, *, bounds: Bounds = (-math.inf, math.inf), prior: ArrayLike | None = None) -> Parameter:
    """Fit a constant offset in each channel of the named sensor, from its `bias`. See `parameter` for the keywords."""

    def look_up(system: System) -> Unknowns:
        _check_sensor(system, sensor)
        labels = [f"bias[{sensor}][{i}]" for i in range(len(system.biases[sensor]))]
        return Unknowns(
            *bounded(labels, system.biases[sensor], bounds, None, prior),
            lambda system, values: system._replace(biases=system.biases | {sensor: values}),
            {(f"bias[{sensor}]", 0)},
            outside=True,
        )

    return look_up
