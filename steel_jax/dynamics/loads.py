"""All applied, actuator and passive forces of a step, gathered for the prediction and the solver."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control
from steel_jax.dynamics import activation, drives, medium
from steel_jax.dynamics.actuators import actuate, forces, on_tendons, whole_turns
from steel_jax.dynamics.effort import BoundedForces, Effort, upper_bound
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.lengths import Lengths
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.dynamics.passive import joint_springs
from steel_jax.dynamics.tendons import spring_dampers, tendon_lengths
from steel_jax.dynamics.transmissions import actuator_lengths
from steel_jax.math.vectors import clamp, matvec_transposed


class Loads(NamedTuple):
    """A step's forces, split by where they are solved."""

    effort: Effort
    """[dof]: all that is explicit, or implicit in the mass factor."""
    motors: Effort
    """The part of it that drives and actuators give."""
    drives: Effort
    """The drives that are not in `bounded_drives`, before their effort limits."""
    body_f: Array
    """[body, 6]: applied, fluid and gravity-compensation wrenches, at the centres of mass in world axes."""
    bounded_drives: drives.BoundedDrives | None
    """Like the next two, these become constraint rows. Each is None if the model has none."""
    actuators: BoundedForces | None
    tendon_dampers: BoundedForces | None
    tendons: Lengths | None
    skipped: Array | None
    """[actuator]: see `actuators.whole_turns`."""
    actuator_force: Array | None
    """[actuator]: see `actuators.forces`. Like `tendon_force`, it is for what reads it, and else costs nothing."""
    tendon_force: Array | None
    """[tendon]: the part of `effort` that acts along each tendon."""


def gather(
    model: Model, frames: Frames, q: Array, qd: Array, act: Array | None, control: Control, dt: Array, options: Options
) -> Loads:
    """The forces of drives, actuators, springs, tendons, the fluid and `control`, at `q` and `qd`."""
    topology, tendons, gravcomp = model.topology, tendon_lengths(model, q, frames), medium.motor_gravcomp(model, frames)
    inputs, lengths = activation.inputs(model, act, control.ctrl, dt), actuator_lengths(model, q, frames, tendons)
    skipped = whole_turns(model, lengths, inputs)
    inputs = inputs if skipped is None else inputs - skipped
    ahead = dt if options.implicit_forces == "all" else jnp.zeros_like(dt)
    are_damped = options.implicit_forces in ("all", "damping")
    actuation = actuate(model, q, qd, inputs, lengths, ahead, gravcomp, explicit=not are_damped)
    motors, bounded_drives, dampers, along = actuation.effort, None, None, None

    servo = drives.drive(model, q, qd, control, ahead)
    servo = servo if are_damped else servo.explicit()
    if options.enable_drive_bounds and topology.dof_is_scalar.any():
        servo, motors, bounded_drives = drives.split_bounded(model, servo, actuation, gravcomp)
    if options.drive_mode != "rows":
        limit = upper_bound(model.joint_effort_limit)
        motors = Effort(motors.force + clamp(servo.force, -limit, limit), motors.resistance + servo.resistance)

    springs = joint_springs(model, q, qd)
    springs = springs.explicit() if options.implicit_forces == "none" else springs
    force = control.joint_f + motors.force + springs.force
    if gravcomp is not None:
        force -= gravcomp  # `body_f` has it too
    if tendons is not None:
        pulls = spring_dampers(model, tendons, qd, dt if options.energy_projection else None)
        known, dampers = pulls.split() if are_damped else (clamp(pulls.force, pulls.low, pulls.high), None)
        force += on_tree_dofs(model, matvec_transposed(tendons.jacobian, known))
        along = known if actuation.known is None else known + on_tendons(model, actuation.known)
    body_f = medium.with_medium(model, frames, qd, control.body_f)
    effort = Effort(force, motors.resistance + springs.resistance)
    pushes = forces(model, q, qd, inputs, lengths) if topology.actuator_count else None
    return Loads(
        effort, motors, servo, body_f, bounded_drives, actuation.rows, dampers, tendons, skipped, pushes, along
    )
