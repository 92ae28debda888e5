"""The lengths, speeds and forces of tendons and actuators."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import activation, actuators, delays, kinematics, medium
from steel_jax.dynamics.tendons import tendon_lengths
from steel_jax.dynamics.transmissions import actuator_lengths
from steel_jax.math.vectors import clamp, dot, matvec
from steel_jax.sensing.query import query
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


class Transmissions(NamedTuple):
    """[tendon] or [actuator]. A kind that the model lacks is None, and so are forces without a control."""

    tendon_length: Array | None = None
    tendon_velocity: Array | None = None
    tendon_actuator_force: Array | None = None
    actuator_length: Array | None = None
    actuator_velocity: Array | None = None
    actuator_force: Array | None = None


@query
def _transmissions(model: Model, q: Array, qd: Array, inputs: Array | None = None) -> Transmissions:
    topology, frames, found = model.topology, kinematics.frames(model, q), Transmissions()
    if tendons := tendon_lengths(model, q, frames):
        speed = matvec(tendons.jacobian, qd[tree_of(topology).dofs])
        found = Transmissions(tendons.length, speed, jnp.zeros_like(speed))
    if not topology.actuator_count:
        return found
    lengths = actuator_lengths(model, q, frames, tendons)
    length, speed = actuators.motion(model, q, qd, lengths)
    found = found._replace(actuator_length=length, actuator_velocity=speed)
    if inputs is None:
        return found
    skipped = actuators.whole_turns(model, lengths, inputs)
    force = actuators.forces(model, q, qd, inputs if skipped is None else inputs - skipped, lengths)
    ungeared = model.replace(actuator_gear=jnp.ones_like(force))
    total = actuators.on_tendons(ungeared, force[topology.actuator_rows[:, 0]]) if tendons else None
    return found._replace(actuator_force=force, tendon_actuator_force=total)


@query
def actuator_joint_forces(model: Model, q: Array, qd: Array, forces: Array) -> Array:
    """[dof]: what the actuators' `forces` and their gravity compensation give the joints, within the effort limits."""
    frames, total = kinematics.frames(model, q), jnp.zeros_like(qd)
    if model.topology.actuator_count:
        lengths = actuator_lengths(model, q, frames, tendon_lengths(model, q, frames))
        total = jax.grad(lambda qd: dot(actuators.motion(model, q, qd, lengths)[1], forces))(qd)
    lift = medium.motor_gravcomp(model, frames)
    return clamp(total if lift is None else total + lift, *actuators.effort_range(model))


def _ahead(model: Model, state: State, control: Control, dt: Array, _: Options | None) -> Transmissions:
    return _transmissions(
        model, state, activation.inputs(model, state.act, delays.delayed(model, state, control.ctrl, dt), dt)
    )


def _of(field: str, names: tuple[str, ...]) -> Sensor:
    def measure(now: Snapshot) -> Array:
        kind = field.partition("_")[0]
        find: Callable[[str], int] = getattr(now.model, f"{kind}_id")
        rows = np.array([find(name) for name in names], int)
        values = getattr(now.ahead(_ahead) if field.endswith("force") else now.shared(_transmissions), field)
        if values is None:
            raise ValueError(f"the model has no {kind}s to read")
        return values[rows] if names else values

    return Sensor(measure)


def tendon_length(*tendons: str) -> Sensor:
    """[tendon] in m: the length of the named tendons, or of all."""
    return _of("tendon_length", tendons)


def tendon_velocity(*tendons: str) -> Sensor:
    """[tendon] in m/s: the rate of `tendon_length`."""
    return _of("tendon_velocity", tendons)


def tendon_actuator_force(*tendons: str) -> Sensor:
    """[tendon] in N: the sum of the `actuator_force`s on each of the named tendons, or on all."""
    return _of("tendon_actuator_force", tendons)


def actuator_length(*names: str) -> Sensor:
    """[actuator]: the length of the named actuators' transmissions, times their gears, or that of all."""
    return _of("actuator_length", names)


def actuator_velocity(*names: str) -> Sensor:
    """[actuator]: the rate of `actuator_length`."""
    return _of("actuator_velocity", names)


def actuator_force(*names: str) -> Sensor:
    """[actuator]: the force of the named actuators, or of all, before their gears and at the next step's start."""
    return _of("actuator_force", names)
