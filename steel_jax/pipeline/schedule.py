"""Which row families a step has, and the order of its sweeps over them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.data.options import Options
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.mass_factor import ScaledVelocity, velocity_change
from steel_jax.math.vectors import safe_divide
from steel_jax.pipeline.smoothing import smoothed
from steel_jax.rows import bilateral, preelimination
from steel_jax.rows.bilateral import Equalities
from steel_jax.rows.contacts import ContactSet, contact_rows, normal_compliance, position_bias, velocity_bias
from steel_jax.rows.context import StepContext
from steel_jax.rows.drives import drives
from steel_jax.rows.forces import force_rows
from steel_jax.rows.joint_friction import joint_friction, passive_joint_friction, tendon_friction
from steel_jax.rows.limits import ball_limits, position_limits, tendon_limits
from steel_jax.rows.speed_limits import body_speed_limits
from steel_jax.rows.tethers import tether_limits
from steel_jax.rows.velocity_limits import fused_velocity_limits, velocity_limits
from steel_jax.solve import convergence
from steel_jax.solve.nesterov import nesterov_pgs
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Solution


class Bilateral(NamedTuple):
    groups: dict[str, Equalities]
    eliminated: tuple[str, ...]
    closure_scale: Array | None
    """[row]: what each closure's row has been multiplied by."""

    @property
    def opening(self) -> Array | None:
        """See `Memory.opening`."""
        if self.closure_scale is None:
            return None
        return lax.stop_gradient(jnp.max(jnp.abs(safe_divide(self.groups["closures"].error, self.closure_scale))))

    def block(self) -> Equalities:
        return preelimination.joined([self.groups[name] for name in self.eliminated])


class Solved(NamedTuple):
    moving: Array
    """[dof]: the velocity that moves the bodies."""
    final: Array
    """[dof]: the velocity that they keep. Velocity iterations take the position correction out of it."""
    impulses: dict[str, Array]
    families: dict[str, Rows]
    swept: tuple[str, ...]
    """The families of the last sweeps, and `change` their result."""
    change: ScaledVelocity
    slip: Array
    """[m]: how far the contact or closure that holds worst gives way; see `holding.slip`."""


def with_equalities(context: StepContext) -> tuple[StepContext, Bilateral]:
    """The mimic and closure rows, and `context` with their pre-elimination if that is on."""
    options, closures = context.options, bilateral.closures(context)
    found = {
        "mimics": bilateral.mimics(context),
        "tendon_equalities": bilateral.tendon_equalities(context),
        "closures": closures and closures[0],
    }
    groups = {name: group for name, group in found.items() if group is not None}
    if not preelimination.is_active(context.model.topology, options):
        return context, Bilateral(groups, (), closures and closures[1])
    names = (name for name in groups if name == "closures" or options.bilateral_preelimination_include_mimics)
    equalities = Bilateral(groups, tuple(names), closures and closures[1])
    return context._replace(elimination=preelimination.eliminate(context, equalities.block())), equalities


def _motors(context: StepContext) -> dict[str, Rows | None]:
    forces = {name: force_rows(context, name) for name in ("bounded_drives", "actuators", "tendon_dampers")}
    return {"drives": drives(context), **forces}


def expected_velocity(context: StepContext) -> Array:
    """[dof]: the predicted velocity lacks the motors that are rows. This has each as if it acted alone."""
    change = zero = context.mass_factor.zero()
    for rows in filter(None, _motors(context).values()):
        alone = jax.vmap(rows.law)(rows.coefficients, rows.impulse, rows.impulse, rows.impulse[:, 0])
        change = rows.pushes.push(change, rows.support, alone)
    if change is zero:
        return context.predicted
    return context.predicted + velocity_change(context.model, context.mass_factor, change)


def _families(context: StepContext, equalities: Bilateral, contacts: Rows | None) -> dict[str, Rows]:
    """Every family, in the order of Steel's sweep."""
    families = {
        **_motors(context),
        **{
            name: group.rows(context, eliminated=name in equalities.eliminated)
            for name, group in equalities.groups.items()
        },
        "limits": position_limits(context),
        "ball_limits": ball_limits(context),
        "tendon_limits": tendon_limits(context),
        "tethers": tether_limits(context),
        "joint_friction": joint_friction(context),
        "passive_joint_friction": passive_joint_friction(context),
        "tendon_friction": tendon_friction(context),
        "contacts": contacts,
        "velocity_limits": velocity_limits(context),
        "fused_velocity_limits": fused_velocity_limits(context),
        "body_speed_limits": body_speed_limits(context),
    }
    return {name: rows for name, rows in families.items() if rows is not None}


def _run(
    families: dict[str, Rows],
    change: ScaledVelocity,
    iterations: int,
    options: Options,
    frictionless: Rows | None = None,
) -> tuple[ScaledVelocity, dict[str, Array]]:
    """`frictionless` stands for the contacts until friction starts."""
    early = families | ({"contacts": frictionless} if frictionless else {})
    switch = max(iterations - options.contact_friction_position_iterations, 0) if frictionless else 0
    # "phased" differs from "interleaved" only in how Steel launches it: the rows come in the same order.
    stages = [list(families)]
    if options.row_schedule == "contact_then_internal":
        stages = [[name for name in families if (name == "contacts") == first] for first in (True, False)]
    impulses: dict[str, Array] = {}
    for names in stages:
        change, solved = nesterov_pgs(
            [families[name] for name in names],
            change,
            iterations,
            early=[early[name] for name in names],
            switch=switch if "contacts" in names else 0,
            momentum=options.nesterov_momentum,
        )
        impulses.update(zip(names, solved))
    return change, impulses


def _watches(
    context: StepContext, equalities: Bilateral, contacts: ContactSet | None
) -> dict[str, convergence.Violation]:
    watches, dt = {}, context.dt
    if contacts:
        bias, per_speed = position_bias(context, contacts)[:, 0], jnp.where(contacts.acts, dt, 0)
        compliance = normal_compliance(context, contacts)
        watches["contacts"] = convergence.Violation(
            -per_speed * (contacts.speed[:, 0] + bias),
            per_speed,
            jnp.zeros_like(bias) if compliance is None else per_speed * compliance,
            contacts.points.gap + contacts.swing - dt * bias,
            jnp.zeros_like(bias),
        )
    if equalities.closure_scale is not None:
        rows, length = equalities.groups["closures"], safe_divide(1.0, equalities.closure_scale)
        target, none = rows.target(context), jnp.zeros_like(length)
        gap = length * (rows.error + dt * target)
        watches["closures"] = convergence.Violation(
            length * dt * (target - rows.axes.speed), length * dt, none, gap, none + 1
        )
    return watches


def solve(context: StepContext, equalities: Bilateral, contacts: ContactSet | None) -> Solved:
    model, options = context.model, context.options

    def settled(context: StepContext, change: ScaledVelocity) -> ScaledVelocity:
        if context.elimination is None:
            return change
        return change._replace(tree=preelimination.satisfy(context, equalities.block(), change.tree))

    def velocity(change: ScaledVelocity) -> Array:
        result = context.predicted + velocity_change(model, context.mass_factor, change)
        return (
            smoothed(context, contacts, impulses["contacts"], result)
            if contacts and options.uses("contact_smoothing")
            else result
        )

    change = context.mass_factor.zero()
    if contacts and options.contact_warmstart:
        change = contacts.pushed(change, contacts.start)
    rows = frictionless = None
    if contacts:
        bias = position_bias(context, contacts)
        rows = contact_rows(context, contacts, bias, contacts.start)
        if options.contact_friction_position_iterations >= 0:
            frictionless = contact_rows(context, contacts.without_friction(), bias, contacts.start)
    families = _families(context, equalities, rows)
    change, impulses = _run(families, settled(context, change), options.iterations, options, frictionless)
    slip = jnp.zeros_like(context.dt)
    if options.uses("contact_tolerance") and (watches := _watches(context, equalities, contacts)):
        start = Solution(change, tuple(impulses[name] for name in families))
        (change, held), slip = convergence.hold(
            list(families.values()),
            [watches.get(name) for name in families],
            start,
            jnp.asarray(options.contact_tolerance),
            context.dt,
            options.extra_iterations,
        )
        impulses = dict(zip(families, held))
    moving = velocity(change)
    if not options.velocity_iterations:
        return Solved(moving, moving, impulses, families, tuple(families), change, slip)

    unbiased = context._replace(options=options.replace(baumgarte=jnp.zeros_like(context.dt)))
    if contacts:
        bias = velocity_bias(context, contacts, body_motion(model, context.frames, moving))
        rows = contact_rows(context, contacts, bias, impulses["contacts"], rigid=True)
    again = {
        name: rows.replace(impulse=impulses[name])
        for name, rows in _families(unbiased, equalities, rows).items()
        if name not in ("drives", "bounded_drives") or options.velocity_drive_mode == "active"
    }
    change, refined = _run(again, settled(unbiased, change), options.velocity_iterations, options)
    return Solved(moving, velocity(change), impulses | refined, families | again, tuple(again), change, slip)
