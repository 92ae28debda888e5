"""The list of row families. A new one is a function `(StepContext) -> Rows | None`, and a line in `FAMILIES`."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from steel_jax.rows import (
    body_speed_limits,
    closures,
    contacts,
    couplings,
    custom,
    drives,
    forces,
    joint_friction,
    limits,
    tendon_armature,
    tethers,
    velocity_limits,
)
from steel_jax.rows.context import StepContext
from steel_jax.solve.records import Rows


class Family(NamedTuple):
    """One kind of constraint, and how the step treats it."""

    rows: Callable[[StepContext], Rows | None]
    """Gives None for a model or options that have no such rows."""
    is_force: bool = False
    """Whether the rows are implicit forces, whose effect collision detection has to anticipate."""
    is_drive: bool = False
    """Whether `Options.velocity_drive_mode` can freeze them."""
    motor_impulse: Callable[[StepContext, Array], Array] | None = None
    """For motors: the generalised impulse [dof] of the rows' impulses [row]."""
    on_tendons: bool = False
    """Whether it has a row along each tendon."""


DRIVES = Family(drives.bounded_drive_rows, is_force=True, is_drive=True, motor_impulse=drives.motor_impulse)
ACTUATORS = Family(forces.actuator_rows, is_force=True, motor_impulse=forces.actuator_impulse)
LIMITS = Family(limits.position_limits)
FRICTION = Family(joint_friction.joint_friction)
TENDON_INERTIAS = Family(tendon_armature.inertia_rows)
TENDON_EQUALITIES = Family(couplings.tendon_equality_rows)
CLOSURES = Family(closures.closure_rows)
CONTACTS = Family(contacts.contact_rows)

FAMILIES = (
    Family(drives.drive_rows, is_force=True, is_drive=True, motor_impulse=drives.motor_impulse),
    DRIVES,
    ACTUATORS,
    Family(forces.tendon_damper_rows, is_force=True, on_tendons=True),
    TENDON_INERTIAS,
    Family(couplings.mimic_rows),
    TENDON_EQUALITIES,
    CLOSURES,
    LIMITS,
    Family(limits.ball_limits),
    Family(limits.tendon_limits, on_tendons=True),
    Family(tethers.tether_limits),
    FRICTION,
    Family(joint_friction.passive_joint_friction),
    Family(joint_friction.tendon_friction, on_tendons=True),
    Family(custom.custom_rows),
    CONTACTS,
    Family(velocity_limits.velocity_limits),
    Family(velocity_limits.fused_velocity_limits),
    Family(body_speed_limits.body_speed_limits),
)
"""In the order of Steel's sweep."""


def assemble(context: StepContext, *, only_forces: bool = False) -> dict[Family, Rows]:
    """The rows of each family that this step has."""
    families = [family for family in FAMILIES if family.is_force or not only_forces]
    return {family: rows for family in families if (rows := family.rows(context)) is not None}
