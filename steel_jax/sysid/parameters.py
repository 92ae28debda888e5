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
_FROM_ZERO = (
    "armature",
    "damping",
    "friction",
    "_ke",
    "_kd",
    "mass",
    "_mu",
    "scale",
    "stiffness",
    "effort_limit",
    "_time",
    "density",
    "viscosity",
)


class System(NamedTuple):
    """A model with its sensors' errors, by sensor name."""

    model: Model
    delays: dict[str, Any]
    biases: dict[str, Any]


class Unknowns(NamedTuple):
    """A parameter that has been looked up in a system."""

    labels: list[str]
    values: Callable[[Array], Array]
    """The optimiser's numbers to physical ones, one for each label."""
    apply: Callable[[System, Array], System]
    """Writes the physical ones."""
    claims: set[tuple[str, int]]
    """The entries that it sets, by field and flat index."""
    delay_range: tuple[str, float, float] | None = None


Parameter = Callable[[System], Unknowns]


def _bounded(labels: Sequence[str], guess: np.ndarray, low: float, high: float) -> Callable[[Array], Array]:
    """A unit step multiplies the distance from a bound by about e. With no bound, it adds the guess's size."""
    for label, value in zip(labels, guess):
        if not low < value < high:
            raise ValueError(f"{label} starts at {value:g}, and must be strictly within ({low}, {high}); give guess=")
    if math.isfinite(low) and math.isfinite(high):
        return lambda raw: low + (high - low) * jax.nn.sigmoid(np.log((guess - low) / (high - guess)) + raw)
    if math.isfinite(low) or math.isfinite(high):
        edge = low if math.isfinite(low) else high
        return lambda raw: edge + (guess - edge) * jnp.exp(raw)
    return lambda raw: guess + np.maximum(np.abs(guess), LEAST_STEP) * raw


def _rows(model: Model, kind: str | int, name: str) -> range:
    if kind in ("dof", "coord"):
        span = (model.dofs if kind == "dof" else model.coords)(name)
        return range(span.start, span.stop)
    if kind not in ("body", "joint", "shape", "actuator", "tendon"):
        raise ValueError(f"this field is not listed by name, so {name!r} cannot pick from it; give no names")
    index = getattr(model, f"{kind}_id")(name)
    return range(index, index + 1)


def _guessed(guess: ArrayLike | None, present: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    if guess is not None and np.size(guess) not in (1, len(labels)):
        raise ValueError(f"guess has {np.size(guess)} numbers, and needs one, or one for each of {list(labels)}")
    return np.broadcast_to(np.ravel(np.asarray(present if guess is None else guess, float)), len(labels))


def parameter(
    field: str,
    *names: str,
    bounds: tuple[float, float] | None = None,
    guess: ArrayLike | None = None,
    shared: bool = False,
) -> Parameter:
    """Fit entries of a `Model` field.

    Args:
        field: The field's name, such as "joint_damping".
        *names: The bodies, joints, shapes, actuators or tendons whose entries are fitted. By default all entries are.
        bounds: The open range of values, in the field's unit. By default above 0 for what cannot be negative, and
            (0, 1) for restitution.
        guess: Where the fit starts: one number, or one for each entry. By default the model's values.
        shared: Fit one number for all the entries.
    """
    kinds = field_kinds(Model) | OPTIONAL_LEAVES
    if field not in kinds:
        raise ValueError(f"a Model has no field {field!r}; the choices are {list(kinds)}")
    if field == "body_inertia":
        raise ValueError("separate entries would not stay a physical inertia; use sysid.inertia or sysid.mass")
    natural = (0, math.inf) if any(part in field for part in _FROM_ZERO) else (-math.inf, math.inf)
    low, high = bounds or ((0, 1) if field == "shape_material_restitution" else natural)

    def look_up(system: System) -> Unknowns:
        if getattr(system.model, field) is None:
            raise ValueError(f"the model has no {field}; give it one with model.replace first")
        leaf = np.asarray(getattr(system.model, field))
        cells = np.arange(leaf.size).reshape(leaf.shape)
        picked = {name: cells[_rows(system.model, kinds[field], name)].ravel() for name in names} or {"": cells.ravel()}
        index = np.concatenate(list(picked.values()))
        labels = [
            f"{field}{f'[{name}]' if name else ''}{f'[{i}]' if len(part) > 1 else ''}"
            for name, part in picked.items()
            for i in range(len(part))
        ]
        present = leaf.ravel()[index]
        if shared:
            labels, present = [f"{field}[{', '.join(names)}]" if names else field], present.mean(keepdims=True)

        def apply(system: System, values: Array) -> System:
            new = jnp.ravel(getattr(system.model, field)).at[index].set(values).reshape(leaf.shape)
            return system._replace(model=system.model.replace(**{field: new}))

        values = _bounded(labels, _guessed(guess, present, labels), low, high)
        return Unknowns(labels, values, apply, {(field, int(i)) for i in index})

    return look_up


def mass(*bodies: str, bounds: tuple[float, float] | None = None, guess: ArrayLike | None = None) -> Parameter:
    """Fit masses. Each body's inertia scales with its mass, as it does with density.

    Args:
        *bodies: Their names. By default all bodies.
        bounds: The open range of masses [kg]. By default above 0.
        guess: Where the fit starts [kg]: one number, or one for each body. By default the model's masses.
    """

    def look_up(system: System) -> Unknowns:
        plain = parameter("body_mass", *bodies, bounds=bounds, guess=guess)(system)

        def apply(before: System, values: Array) -> System:
            old, after = before.model.body_mass, plain.apply(before, values)
            factor = jnp.where(old > 0, after.model.body_mass / jnp.where(old > 0, old, 1), 1)
            return after._replace(
                model=after.model.replace(body_inertia=after.model.body_inertia * factor[:, None, None])
            )

        return plain._replace(apply=apply)

    return look_up


def size(shape: str, *, bounds: tuple[float, float] = (0, math.inf)) -> Parameter:
    """Fit one factor, within `bounds`, on all dimensions of the named shape. Mass and inertia stay."""

    def look_up(system: System) -> Unknowns:
        index, labels = system.model.shape_id(shape), [f"size[{shape}]"]

        def apply(system: System, values: Array) -> System:
            scale = jnp.asarray(system.model.shape_scale).at[index].multiply(values[0])
            return system._replace(model=system.model.replace(shape_scale=scale))

        claims = {("shape_scale", 3 * index + axis) for axis in range(3)}
        return Unknowns(labels, _bounded(labels, np.ones(1), *bounds), apply, claims)

    return look_up


_ENTRIES = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]


def inertia(body: str) -> Parameter:
    """Fit the named body's mass, centre of mass and inertia. The ten numbers always stay physically consistent.

    They are so if and only if the pseudo-inertia, the second moments of [x, y, z, 1] over the mass, is positive
    definite. The optimiser therefore moves a triangular factor of it (Rucker and Wensing, 2022).
    """

    def look_up(system: System) -> Unknowns:
        index = system.model.body_id(body)
        weight, com, tensor = (
            np.asarray(x, float)[index]
            for x in (system.model.body_mass, system.model.body_com, system.model.body_inertia)
        )
        central = np.trace(tensor) / 2 * np.eye(3) - tensor
        if weight <= 0 or np.linalg.eigvalsh(central).min() <= 0:
            raise ValueError(f"{body!r} starts with no mass, or an inertia that no solid has; correct the model")
        guess = np.block(
            [[np.linalg.cholesky(central), math.sqrt(weight) * com[:, None]], [0, 0, 0, math.sqrt(weight)]]
        )

        def values(raw: Array) -> Array:
            root = guess @ jnp.diag(jnp.exp(raw[:4] / 2)).at[np.triu_indices(4, 1)].set(raw[4:] / 2)
            spread = root[:3, :3] @ root[:3, :3].T
            tensor = jnp.trace(spread) * jnp.eye(3) - spread
            return jnp.concatenate([root[3, 3:] ** 2, root[:3, 3] / root[3, 3], tensor[tuple(map(np.array, _ENTRIES))]])

        def apply(system: System, values: Array) -> System:
            new = {"body_mass": values[0], "body_com": values[1:4]}
            new["body_inertia"] = values[4:][np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])]
            fields = {name: jnp.asarray(getattr(system.model, name)).at[index].set(x) for name, x in new.items()}
            return system._replace(model=system.model.replace(**fields))

        labels = [f"body_mass[{body}]", *(f"body_com[{body}][{axis}]" for axis in range(3))]
        labels += [f"body_inertia[{body}][{i}, {j}]" for i, j in zip(*_ENTRIES)]
        claims = {("body_mass", index), *(("body_com", 3 * index + axis) for axis in range(3))}
        return Unknowns(labels, values, apply, claims)

    return look_up


def _check_sensor(system: System, sensor: str) -> None:
    if sensor not in system.delays:
        raise KeyError(f"no sensor is named {sensor!r}; there are {list(system.delays)}")


def delay(sensor: str, *, bounds: tuple[float, float]) -> Parameter:
    """Fit how late a sensor's samples are.

    Args:
        sensor: Its name in the `Problem`.
        bounds: The least and greatest delay [s], both finite. The fit starts at the sensor's own `delay`, or in the
            middle if that is not strictly between them.
    """
    if not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise ValueError(f"a delay needs finite bounds, the lower first, not {bounds}")

    def look_up(system: System) -> Unknowns:
        _check_sensor(system, sensor)
        labels, guess = [f"delay[{sensor}]"], system.delays[sensor]
        return Unknowns(
            labels,
            _bounded(labels, np.array([guess if bounds[0] < guess < bounds[1] else np.mean(bounds)]), *bounds),
            lambda system, values: system._replace(delays=system.delays | {sensor: values[0]}),
            {(labels[0], 0)},
            (sensor, *bounds),
        )

    return look_up


def bias(sensor: str, *, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Parameter:
    """Fit a constant offset, within `bounds`, in each channel of the named sensor. It starts at the sensor's `bias`."""

    def look_up(system: System) -> Unknowns:
        _check_sensor(system, sensor)
        labels = [f"bias[{sensor}][{i}]" for i in range(len(system.biases[sensor]))]
        return Unknowns(
            labels,
            _bounded(labels, system.biases[sensor], *bounds),
            lambda system, values: system._replace(biases=system.biases | {sensor: values}),
            {(f"bias[{sensor}]", 0)},
        )

    return look_up
