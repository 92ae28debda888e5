"""Parameters for how a body's mass is spread. Every value that they can reach belongs to some real solid."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from steel_jax.sysid.parameters import Bounds, Parameter, System, Unknowns, bounded, parameter, prior_widths

ENTRIES = "mass x y z ixx iyy izz ixy ixz iyz".split()
GROUPS = {"com": ENTRIES[1:4], "moments": ENTRIES[4:7], "products": ENTRIES[7:]}
_ROWS, _COLUMNS = np.array([[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
_TENSOR = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
_THINNEST = 1e-6
"""Added to the second moments, as a part of their sum, so that an ideal rod or plate is a solid."""


def _numbers(system: System, index: int) -> tuple[Any, Any, Any]:
    model = system.model
    return model.body_mass[index], model.body_com[index], model.body_inertia[index]


def _written(system: System, index: int, *numbers: Any) -> System:
    fields = zip(("body_mass", "body_com", "body_inertia"), numbers)
    new = {name: jnp.asarray(getattr(system.model, name)).at[index].set(x) for name, x in fields}
    return system._replace(model=system.model.replace(**new))


def _second_moments(tensor: Any) -> Any:
    """[3, 3]: the integral of x xᵀ over the mass. An inertia is physical if and only if it is positive definite."""
    return tensor.trace() / 2 * np.eye(3, dtype=tensor.dtype) - tensor


def _solid(system: System, body: str) -> tuple[int, float, np.ndarray, np.ndarray, float]:
    """A body's index, mass, centre, inertia and radius of gyration."""
    index = system.model.body_id(body)
    weight, com, tensor = (np.asarray(x, float) for x in _numbers(system, index))
    if weight <= 0 or np.linalg.eigvalsh(_second_moments(tensor)).min() <= -_THINNEST * tensor.trace() / 2:
        raise ValueError(f"{body!r} starts with no mass, or an inertia that no solid has; correct the model")
    return index, float(weight), com, tensor, math.sqrt(tensor.trace() / 2 / weight)


def mass(
    *bodies: str, bounds: Bounds | None = None, guess: ArrayLike | None = None, prior: ArrayLike | None = None
) -> Parameter:
    """Fit the named bodies' masses [kg], or all. Each inertia scales with its mass, as it does with density.

    See `parameter` for the keywords.
    """

    def look_up(system: System) -> Unknowns:
        plain = parameter("body_mass", *bodies, bounds=bounds, guess=guess, prior=prior)(system)

        def apply(before: System, values: Array) -> System:
            old, after = before.model.body_mass, plain.apply(before, values)
            factor = jnp.where(old > 0, after.model.body_mass / jnp.where(old > 0, old, 1), 1)
            return after._replace(
                model=after.model.replace(body_inertia=after.model.body_inertia * factor[:, None, None])
            )

        return plain._replace(apply=apply, claims=plain.claims | {("body_inertia", i) for _, i in plain.claims})

    return look_up


def inertia(body: str, *entries: str, prior: ArrayLike | None = None) -> Parameter:
    """Fit a body's mass, centre of mass and inertia, or some of these ten numbers. They stay physically consistent.

    Args:
        body: Its name.
        *entries: Any of "mass", the centre's "x", "y" and "z", and the inertia's "ixx", "iyy", "izz", "ixy", "ixz" and
            "iyz". "com", "moments" and "products" each stand for three. All are in the body's axes, and the inertia is
            about the centre of mass. By default all ten.
        prior: Standard deviations around the model's values, in kg, m and kg m²: one for each number, in the order
            above. By default a factor of e on the mass, the radius of gyration, and the mean moment.
    """
    names = [name for entry in entries for name in GROUPS.get(entry, [entry])] or ENTRIES
    if unknown := set(names) - set(ENTRIES):
        raise ValueError(f"an inertia has no {sorted(unknown)}; the choices are {[*ENTRIES, *GROUPS]}")
    chosen = np.flatnonzero(np.isin(ENTRIES, names))

    def look_up(system: System) -> Unknowns:
        index, weight, com, tensor, radius = _solid(system, body)
        units = np.repeat([weight, radius, tensor.trace() / 3], [1, 3, 6])
        whitening = np.linalg.inv(np.linalg.cholesky(_second_moments(tensor) + _THINNEST * tensor.trace() * np.eye(3)))

        def values(raw: Array) -> Array:
            raw = jnp.zeros(10, raw.dtype).at[chosen].set(raw)
            change = units[4:] * jnp.sinh(raw[4:])
            # The least eigenvalue of `relative` reaches -1 where the body would cease to be a solid.
            relative = jnp.einsum(
                "ai,ij,bj", whitening, _second_moments(change[_TENSOR]), whitening, precision="highest"
            )
            # Where two eigenvalues are equal, fixed axes keep their derivatives finite and a soft maximum has no kink.
            axes = jnp.linalg.eigh(lax.stop_gradient(relative))[1]
            losses = -jnp.sum(relative[..., None] * axes * axes[:, None], (0, 1))
            shortened = change / (1 + (jax.nn.logsumexp(2 * jnp.append(losses, 0)) - math.log(4)) / 2)
            return jnp.r_[weight * jnp.exp(raw[0]), com + radius * raw[1:4], tensor[_ROWS, _COLUMNS] + shortened][
                chosen
            ]

        def apply(system: System, values: Array) -> System:
            weight, com, tensor = _numbers(system, index)
            numbers = jnp.r_[weight, com, tensor[_ROWS, _COLUMNS]].at[chosen].set(values)
            return _written(system, index, numbers[0], numbers[1:4], numbers[4:][_TENSOR])

        labels = [f"body_mass[{body}]", *(f"body_com[{body}][{axis}]" for axis in range(3))]
        labels += [f"body_inertia[{body}][{i}, {j}]" for i, j in zip(_ROWS, _COLUMNS)]
        cells = [("body_mass", index), *(("body_com", 3 * index + axis) for axis in range(3))]
        cells += 6 * [("body_inertia", index)]
        labels = [labels[i] for i in chosen]
        return Unknowns(labels, values, prior_widths(prior, labels, units[chosen]), apply, {cells[i] for i in chosen})

    return look_up


def gyration(body: str, *, bounds: Bounds = (0, math.inf), prior: float | None = None) -> Parameter:
    """Fit how far a body's mass lies from its centre, by one factor on its inertia. See `parameter` for the keywords.

    The number is the radius of gyration [m]: the root mean square of that distance. A solid cube's is 0.5 of its edge,
    and a hollow cube's 0.645.
    """

    def look_up(system: System) -> Unknowns:
        index, *_, radius = _solid(system, body)

        def apply(system: System, values: Array) -> System:
            weight, com, tensor = _numbers(system, index)
            return _written(system, index, weight, com, tensor * 2 * weight * values[0] ** 2 / tensor.trace())

        return Unknowns(*bounded([f"gyration[{body}]"], radius, bounds, None, prior), apply, {("body_inertia", index)})

    return look_up


def payload(body: str, *, guess: float | None = None, prior: ArrayLike | None = None) -> Parameter:
    """Fit a point mass that is fixed to a body: its mass [kg], and its place [m] in the body's frame.

    Args:
        body: Its name.
        guess: The mass to start from. By default a tenth of the body's. The place starts at the body's centre of mass.
        prior: Standard deviations of the four numbers. By default a factor of e² and the body's radius of gyration.
    """

    def look_up(system: System) -> Unknowns:
        index, weight, com, _, radius = _solid(system, body)
        labels = [f"payload_mass[{body}]", *(f"payload_position[{body}][{axis}]" for axis in range(3))]
        if not (start := weight / 10 if guess is None else guess) > 0:
            raise ValueError(f"a payload's guess must be a mass above 0, not {guess}")

        def values(raw: Array) -> Array:
            return jnp.r_[start * jnp.exp(2 * raw[0]), com + radius * raw[1:]]

        def apply(system: System, values: Array) -> System:
            weight, com, tensor = _numbers(system, index)
            total, lever = weight + values[0], values[1:] - com
            shift = (
                weight
                * values[0]
                / total
                * (jnp.sum(lever**2) * jnp.eye(3, dtype=lever.dtype) - lever * lever[:, None])
            )
            return _written(system, index, total, com + values[0] / total * lever, tensor + shift)

        widths = prior_widths(prior, labels, np.array([2 * start, radius, radius, radius]))
        return Unknowns(labels, values, widths, apply, {("payload", index)}, derived=True)

    return look_up
