"""The solve: projected Gauss-Seidel (PGS) over the row families, in the phases that the options ask for."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.data.options import Options
from steel_jax.dynamics import integration
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.mass_factor import ScaledVelocity, velocity_change
from steel_jax.math.spatial import Motion
from steel_jax.pipeline.smoothing import smoothed
from steel_jax.rows import preelimination
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS, Family, assemble
from steel_jax.solve.convergence import converge
from steel_jax.solve.nesterov import nesterov_pgs
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Solution

Impulses = dict[Family, Array]


class Solved(NamedTuple):
    """The result of a step's solve."""

    moving: Array
    """[dof]: the velocity that moves the bodies."""
    final: Array
    """[dof]: the velocity that they keep. Velocity iterations take the Baumgarte term out of it."""
    damped: Array
    """[dof]: that after the damping of free bodies."""
    motion: Motion
    """[body + 1], at the `final` velocity."""
    impulses: Impulses
    """[block, row] for each family."""
    rows: dict[Family, Rows]
    swept: tuple[Family, ...]
    """The families of the last sweeps, and `change` their result."""
    change: ScaledVelocity
    violation: Array
    """[m]: the largest error that a contact or a loop closure is left with."""


def expected_velocity(context: StepContext) -> Array:
    """[dof]: the predicted velocity, plus the implicit forces that are rows, each as if it acted alone."""
    forces = assemble(context, only_forces=True)
    if not forces:
        return context.predicted
    change = context.mass_factor.zero()
    for rows in forces.values():
        alone = jax.vmap(rows.law)(rows.coefficients, rows.impulse, rows.impulse, rows.impulse[:, 0])
        change = rows.pushes.push(change, rows.support, alone)
    return context.predicted + velocity_change(context.model, context.mass_factor, change)


@jax.named_scope("solve")
def solve(context: StepContext) -> Solved:
    """The position iterations, extra ones while rows are violated, and then any velocity iterations."""
    options, rows = context.options, assemble(context)
    change, impulses = _position_iterations(context, rows)
    change, impulses, violation = _extra_iterations(context, rows, change, impulses)
    moving = final = _velocity(context, change, impulses)
    last = rows
    if options.velocity_iterations:
        unbiased = _without_position_bias(context, moving)
        last = {
            family: own.replace(impulse=impulses[family])
            for family, own in assemble(_warm(unbiased, impulses)).items()
            if not family.is_drive or options.velocity_drive_mode == "active"
        }
        change, refined = _sweeps(last, preelimination.satisfy(unbiased, change), options.velocity_iterations, options)
        final, impulses = _velocity(context, change, impulses), impulses | refined
    damped, motion = integration.damp(context.model, final, context.force_dt), _motion(context, final)
    return Solved(moving, final, damped, motion, impulses, rows | last, tuple(last), change, violation)


def _motion(context: StepContext, qd: Array) -> Motion:
    return body_motion(context.model, context.frames, qd)


def _velocity(context: StepContext, change: ScaledVelocity, impulses: Impulses) -> Array:
    result = context.predicted + velocity_change(context.model, context.mass_factor, change)
    if context.contacts and context.options.uses("contact_smoothing"):
        return smoothed(context, context.contacts, impulses[CONTACTS], result)
    return result


def _position_iterations(context: StepContext, rows: dict[Family, Rows]) -> tuple[ScaledVelocity, Impulses]:
    options, contacts, change, frictionless = context.options, context.contacts, context.mass_factor.zero(), None
    if contacts and options.contact_warmstart:
        change = contacts.pushed(change, contacts.start)
    if contacts and options.contact_friction_position_iterations >= 0:
        frictionless = CONTACTS.rows(context._replace(contacts=contacts.without_friction()))
    return _sweeps(rows, preelimination.satisfy(context, change), options.iterations, options, frictionless)


def _extra_iterations(
    context: StepContext, rows: dict[Family, Rows], change: ScaledVelocity, impulses: Impulses
) -> tuple[ScaledVelocity, Impulses, Array]:
    options = context.options
    if not options.uses("contact_tolerance") or not any(family.violation for family in rows):
        return change, impulses, jnp.zeros_like(context.dt)
    (change, held), violation = converge(
        list(rows.values()),
        [family.violation(context) if family.violation else None for family in rows],
        Solution(change, tuple(impulses[family] for family in rows)),
        jnp.asarray(options.contact_tolerance),
        context.dt,
        options.extra_iterations,
    )
    return change, dict(zip(rows, held)), violation


def _without_position_bias(context: StepContext, moving: Array) -> StepContext:
    contacts = context.contacts and context.contacts._replace(solved_motion=_motion(context, moving))
    return context._replace(options=context.options.replace(baumgarte=jnp.zeros_like(context.dt)), contacts=contacts)


def _warm(context: StepContext, impulses: Impulses) -> StepContext:
    return context._replace(contacts=context.contacts and context.contacts._replace(start=impulses[CONTACTS]))


def _sweeps(
    rows: dict[Family, Rows],
    change: ScaledVelocity,
    iterations: int,
    options: Options,
    frictionless: Rows | None = None,
) -> tuple[ScaledVelocity, Impulses]:
    """`frictionless` stands for the contacts until friction starts."""
    early = rows | ({CONTACTS: frictionless} if frictionless else {})
    switch = max(iterations - options.contact_friction_position_iterations, 0) if frictionless else 0
    # "phased" differs from "interleaved" only in how Steel launches it: the rows come in the same order.
    phases = [list(rows)]
    if options.row_schedule == "contact_then_internal":
        phases = [[family for family in rows if (family is CONTACTS) == first] for first in (True, False)]
    impulses: Impulses = {}
    for families in phases:
        change, solved = nesterov_pgs(
            [rows[family] for family in families],
            change,
            iterations,
            early=[early[family] for family in families],
            switch=switch if CONTACTS in families else 0,
            momentum=options.nesterov_momentum,
        )
        impulses.update(zip(families, solved))
    return change, impulses
