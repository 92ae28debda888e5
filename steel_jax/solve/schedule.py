"""Which row families a step has, and the order of its sweeps over them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.response import Scaled, velocity_change
from steel_jax.math.vectors import ratio
from steel_jax.options import Options
from steel_jax.rows import bilateral
from steel_jax.rows.bilateral import Equalities
from steel_jax.rows.contacts import ContactSet, contact_rows, normal_give, position_bias, velocity_bias
from steel_jax.rows.drives import drives
from steel_jax.rows.forces import force_rows
from steel_jax.rows.joint_friction import joint_friction, passive_joint_friction, tendon_friction
from steel_jax.rows.limits import ball_limits, position_limits, tendon_limits
from steel_jax.rows.setting import Setting
from steel_jax.rows.speed_limits import body_speed_limits
from steel_jax.rows.tethers import tether_limits
from steel_jax.rows.velocity_limits import fused_velocity_limits, velocity_limits
from steel_jax.solve import holding, preelimination
from steel_jax.solve.paced import paced_sweep
from steel_jax.solve.records import Rows
from steel_jax.solve.smoothing import smoothed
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
        return lax.stop_gradient(jnp.max(jnp.abs(ratio(self.groups["closures"].error, self.closure_scale))))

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
    change: Scaled
    slip: Array
    """[m]: how far the contact or closure that holds worst gives way; see `holding.slip`."""


def with_equalities(setting: Setting) -> tuple[Setting, Bilateral]:
    """The mimic and closure rows, and `setting` with their pre-elimination if that is on."""
    options, closures = setting.options, bilateral.closures(setting)
    found = {
        "mimics": bilateral.mimics(setting),
        "tendon_equalities": bilateral.tendon_equalities(setting),
        "closures": closures and closures[0],
    }
    groups = {name: group for name, group in found.items() if group is not None}
    if not preelimination.is_active(setting.model.topology, options):
        return setting, Bilateral(groups, (), closures and closures[1])
    names = (name for name in groups if name == "closures" or options.bilateral_preelimination_include_mimics)
    equalities = Bilateral(groups, tuple(names), closures and closures[1])
    return setting._replace(elimination=preelimination.eliminate(setting, equalities.block())), equalities


def _motors(setting: Setting) -> dict[str, Rows | None]:
    forces = {name: force_rows(setting, name) for name in ("bounded_drives", "actuators", "tendon_dampers")}
    return {"drives": drives(setting), **forces}


def expected_velocity(setting: Setting) -> Array:
    """[dof]: the predicted velocity lacks the motors that are rows. This has each as if it acted alone."""
    change = zero = setting.response.zero()
    for rows in filter(None, _motors(setting).values()):
        alone = jax.vmap(rows.law)(rows.coefficients, rows.impulse, rows.impulse, rows.impulse[:, 0])
        change = rows.pushes.push(change, rows.support, alone)
    if change is zero:
        return setting.predicted
    return setting.predicted + velocity_change(setting.model, setting.response, change)


def _families(setting: Setting, equalities: Bilateral, contacts: Rows | None) -> dict[str, Rows]:
    """Every family, in the order of Steel's sweep."""
    families = {
        **_motors(setting),
        **{
            name: group.rows(setting, eliminated=name in equalities.eliminated)
            for name, group in equalities.groups.items()
        },
        "limits": position_limits(setting),
        "ball_limits": ball_limits(setting),
        "tendon_limits": tendon_limits(setting),
        "tethers": tether_limits(setting),
        "joint_friction": joint_friction(setting),
        "passive_joint_friction": passive_joint_friction(setting),
        "tendon_friction": tendon_friction(setting),
        "contacts": contacts,
        "velocity_limits": velocity_limits(setting),
        "fused_velocity_limits": fused_velocity_limits(setting),
        "body_speed_limits": body_speed_limits(setting),
    }
    return {name: rows for name, rows in families.items() if rows is not None}


def _run(
    families: dict[str, Rows], change: Scaled, iterations: int, options: Options, frictionless: Rows | None = None
) -> tuple[Scaled, dict[str, Array]]:
    """`frictionless` stands for the contacts until friction starts."""
    early = families | ({"contacts": frictionless} if frictionless else {})
    switch = max(iterations - options.contact_friction_position_iterations, 0) if frictionless else 0
    # "phased" differs from "interleaved" only in how Steel launches it: the rows come in the same order.
    stages = [list(families)]
    if options.row_schedule == "contact_then_internal":
        stages = [[name for name in families if (name == "contacts") == first] for first in (True, False)]
    impulses: dict[str, Array] = {}
    for names in stages:
        change, solved = paced_sweep(
            [families[name] for name in names],
            change,
            iterations,
            early=[early[name] for name in names],
            switch=switch if "contacts" in names else 0,
            momentum=options.nesterov_momentum,
        )
        impulses.update(zip(names, solved))
    return change, impulses


def _watches(setting: Setting, equalities: Bilateral, contacts: ContactSet | None) -> dict[str, holding.Watch]:
    watches, dt = {}, setting.dt
    if contacts:
        bias, per_speed = position_bias(setting, contacts)[:, 0], jnp.where(contacts.acts, dt, 0)
        give = normal_give(setting, contacts)
        watches["contacts"] = holding.Watch(
            -per_speed * (contacts.speed[:, 0] + bias),
            per_speed,
            jnp.zeros_like(bias) if give is None else per_speed * give,
            contacts.points.gap + contacts.swing - dt * bias,
            jnp.zeros_like(bias),
        )
    if equalities.closure_scale is not None:
        rows, length = equalities.groups["closures"], ratio(1.0, equalities.closure_scale)
        target, none = rows.target(setting), jnp.zeros_like(length)
        gap = length * (rows.error + dt * target)
        watches["closures"] = holding.Watch(length * dt * (target - rows.axes.speed), length * dt, none, gap, none + 1)
    return watches


def solve(setting: Setting, equalities: Bilateral, contacts: ContactSet | None) -> Solved:
    model, options = setting.model, setting.options

    def settled(setting: Setting, change: Scaled) -> Scaled:
        if setting.elimination is None:
            return change
        return change._replace(tree=preelimination.satisfy(setting, equalities.block(), change.tree))

    def velocity(change: Scaled) -> Array:
        result = setting.predicted + velocity_change(model, setting.response, change)
        return (
            smoothed(setting, contacts, impulses["contacts"], result)
            if contacts and options.uses("contact_smoothing")
            else result
        )

    change = setting.response.zero()
    if contacts and options.contact_warmstart:
        change = contacts.pushed(change, contacts.start)
    rows = frictionless = None
    if contacts:
        bias = position_bias(setting, contacts)
        rows = contact_rows(setting, contacts, bias, contacts.start)
        if options.contact_friction_position_iterations >= 0:
            frictionless = contact_rows(setting, contacts.without_friction(), bias, contacts.start)
    families = _families(setting, equalities, rows)
    change, impulses = _run(families, settled(setting, change), options.iterations, options, frictionless)
    slip = jnp.zeros_like(setting.dt)
    if options.uses("contact_tolerance") and (watches := _watches(setting, equalities, contacts)):
        start = Solution(change, tuple(impulses[name] for name in families))
        (change, held), slip = holding.hold(
            list(families.values()),
            [watches.get(name) for name in families],
            start,
            jnp.asarray(options.contact_tolerance),
            setting.dt,
            options.extra_iterations,
        )
        impulses = dict(zip(families, held))
    moving = velocity(change)
    if not options.velocity_iterations:
        return Solved(moving, moving, impulses, families, tuple(families), change, slip)

    unbiased = setting._replace(options=options.replace(baumgarte=jnp.zeros_like(setting.dt)))
    if contacts:
        bias = velocity_bias(setting, contacts, body_motion(model, setting.frames, moving))
        rows = contact_rows(setting, contacts, bias, impulses["contacts"], rigid=True)
    again = {
        name: rows.replace(impulse=impulses[name])
        for name, rows in _families(unbiased, equalities, rows).items()
        if name not in ("drives", "bounded_drives") or options.velocity_drive_mode == "active"
    }
    change, refined = _run(again, settled(unbiased, change), options.velocity_iterations, options)
    return Solved(moving, velocity(change), impulses | refined, families | again, tuple(again), change, slip)
