"""Every force of a step that is no constraint, gathered for the prediction and the sweep."""

from typing import NamedTuple

from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control
from steel_jax.dynamics import activation, drives, medium
from steel_jax.dynamics.actuators import actuate, whole_turns
from steel_jax.dynamics.effort import BoundedForces, Effort, upper_bound
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.dynamics.passive import joint_springs
from steel_jax.dynamics.tendons import spring_dampers, tendon_lines
from steel_jax.dynamics.transmissions import Lengths, actuator_lines
from steel_jax.math.vectors import clamp, matvec_transposed


class Loads(NamedTuple):
    effort: Effort
    """All that acts along single DOFs ahead of the sweep."""
    motors: Effort
    """The part of it that drives and actuators give."""
    drives: Effort
    """The drives that are not in `rows`, before their effort limits."""
    body_f: Array
    rows: dict[str, BoundedForces]
    """By family: "actuators", "bounded_drives" and "tendon_dampers", where the model has them."""
    tendons: Lengths | None
    skipped: Array | None
    """See `whole_turns`."""


def gather(
    model: Model, frames: Frames, q: Array, qd: Array, act: Array | None, control: Control, dt: Array, options: Options
) -> Loads:
    topology, tendons, gravcomp = model.topology, tendon_lines(model, q, frames), medium.motor_gravcomp(model, frames)
    inputs, lines = activation.inputs(model, act, control.ctrl, dt), actuator_lines(model, q, frames, tendons)
    skipped = whole_turns(model, lines, inputs)
    inputs = inputs if skipped is None else inputs - skipped
    actuation = actuate(model, q, qd, inputs, lines, dt, gravcomp)
    motors, rows = actuation.effort, {} if actuation.rows is None else {"actuators": actuation.rows}

    servo = drives.drive(model, q, qd, control, dt)
    if options.enable_drive_bounds and topology.dof_is_scalar.any():
        servo, motors, rows["bounded_drives"] = drives.split_bounded(model, servo, actuation, gravcomp)
    if options.drive_mode != "rows":
        limit = upper_bound(model.joint_effort_limit)
        motors = Effort(motors.force + clamp(servo.force, -limit, limit), motors.resistance + servo.resistance)

    springs = joint_springs(model, q, qd)
    force = control.joint_f + motors.force + springs.force
    if gravcomp is not None:
        force -= gravcomp  # `body_f` has it too
    if tendons is not None:
        known, rows["tendon_dampers"] = spring_dampers(
            model, tendons, qd, dt if options.energy_projection else None
        ).split()
        force += on_tree_dofs(model, matvec_transposed(tendons.jacobian, known))
    body_f = medium.with_medium(model, frames, qd, control.body_f)
    return Loads(Effort(force, motors.resistance + springs.resistance), motors, servo, body_f, rows, tendons, skipped)
