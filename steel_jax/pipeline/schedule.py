"""The solve: projected Gauss-Seidel (PGS) over the row families, in the phases that the options ask for."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.busy import updated_if
from steel_jax.data.options import Options
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import integration
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.mass_factor import ScaledVelocity, velocity_change
from steel_jax.math.indexing import choose
from steel_jax.math.spatial import Motion
from steel_jax.pipeline.smoothing import smoothed
from steel_jax.rows import adhesion, preelimination
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS, Family, assemble
from steel_jax.solve.convergence import Convergence, Plan, converge
from steel_jax.solve.nesterov import nesterov_pgs
from steel_jax.solve.records import Rows

Impulses = dict[Family, Array]

MOST_EXTRA_SWEEPS = 36
"""Those of one solve, which bound the adjoint's tape. Further ones take another pass; see `retries`."""
LEAST_TOLERANCE, USUAL_STEP = 1e-3, 1 / 240
"""The tightest tolerance, in `speed_tolerance`. In shorter steps it shrinks, as the changes of speed in them do."""
SETTLING_STEPS = 5
"""A steady error of speed opens a gap of this many steps' travel: 1 over the default Baumgarte factor."""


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
    sweeps: Array | int
    convergence: Convergence | None
    """None for a fixed number of sweeps. Its families are those of `rows`."""


class Resumed(NamedTuple):
    """What a solve that is taken again keeps of the last. The contacts' impulses are in `Memory`."""

    impulses: Array
    """Those of the other families, end to end. Rows beyond its length start from zero."""
    qd: Array
    reselects: Array
    """1 if the contacts are to be chosen by `qd`, since the last choice missed one."""

    @classmethod
    def start(cls, topology: Topology, qd: Array) -> "Resumed":
        """Nothing, for velocities like `qd`."""
        room = 4 * (len(tree_of(topology).dofs) + topology.tendon_count) + topology.actuator_count + 1
        return cls(jnp.zeros(room, qd.dtype), jnp.zeros_like(qd), jnp.zeros((), qd.dtype))

    def after(self, solved: Solved, resumes: Array, missed: Array) -> "Resumed":
        """What the next pass gets of `solved`: nothing, unless it `resumes`."""
        parts = [x[:, 0] for family, x in solved.impulses.items() if family is not CONTACTS]
        impulses = jnp.concatenate([*parts, jnp.zeros_like(self.impulses)])[: len(self.impulses)]
        return Resumed(
            *choose(resumes, (impulses, solved.moving, jnp.where(missed, 1, self.reselects)), (0.0, 0.0, 0.0))
        )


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


def plan_of(options: Options) -> Plan:
    """The sweeps of one solve."""
    return Plan(options.iterations, options.iterations + min(options.extra_iterations, MOST_EXTRA_SWEEPS))


def speed_tolerance(context: StepContext) -> Array:
    """The error of speed that would open a gap of `contact_tolerance`, at a scale of 1."""
    return context.options.contact_tolerance / (SETTLING_STEPS * context.dt)


@jax.named_scope("solve")
def solve(context: StepContext, resumed: Resumed | None = None) -> Solved:
    """The position iterations, and then any velocity iterations."""
    options, rows, convergence = context.options, assemble(context), None
    change, started = _started(context, rows, resumed)
    impulses, plan = {family: own.impulse for family, own in started.items()}, plan_of(options)
    sweeps: Array | int = 0
    if not options.converges or options.has_steel_schedule:
        change, impulses = _position_iterations(context, started, change)
        plan, sweeps = Plan(0, plan.most - plan.early), plan.early
    if options.converges and rows and plan.most:
        unit, least = 1 / speed_tolerance(context), LEAST_TOLERANCE * jnp.minimum(context.dt / USUAL_STEP, 1) ** 2
        families = [
            own.replace(impulse=impulses[family], weight=lax.stop_gradient(unit * own.weight))
            for family, own in rows.items()
        ]
        (change, solved), convergence = converge(families, change, plan, least)
        # A first sweep that changes nothing is not counted, so that idle rows count like none.
        impulses, sweeps = dict(zip(rows, solved)), sweeps + convergence.sweeps * (convergence.first > 0)
    moving = final = _velocity(context, change, impulses)
    last = rows
    if options.velocity_iterations:
        unbiased = _without_position_bias(context, moving)
        last = {
            family: own.replace(impulse=impulses[family])
            for family, own in assemble(_warm(unbiased, impulses)).items()
            if not family.is_drive or options.velocity_drive_mode == "active"
        }
        change, refined = _sweeps(
            last, preelimination.satisfy(unbiased, change, again=True), options.velocity_iterations, options
        )
        final, impulses = _velocity(context, change, impulses), impulses | refined
    damped, motion = integration.damp(context.model, final, context.force_dt), _motion(context, final)
    return Solved(moving, final, damped, motion, impulses, rows | last, tuple(last), change, sweeps, convergence)


def _motion(context: StepContext, qd: Array) -> Motion:
    return body_motion(context.model, context.frames, qd)


def _velocity(context: StepContext, change: ScaledVelocity, impulses: Impulses) -> Array:
    result = context.predicted + velocity_change(context.model, context.mass_factor, change)
    if context.contacts and context.options.uses("contact_smoothing"):
        return smoothed(context, context.contacts, impulses[CONTACTS], result)
    return result


def _started(
    context: StepContext, rows: dict[Family, Rows], resumed: Resumed | None
) -> tuple[ScaledVelocity, dict[Family, Rows]]:
    """The velocity and the rows to start from. Only contacts are warm in a new step: the others do better without."""
    change, singles = context.mass_factor.zero(), [family for family in rows if family is not CONTACTS]
    if resumed is not None and singles:
        ends = np.cumsum([len(rows[family].impulse) for family in singles])
        parts = jnp.split(jnp.pad(resumed.impulses, (0, ends[-1])), ends)
        rows = rows | {
            family: rows[family].replace(impulse=jnp.where(rows[family].idle_below < jnp.inf, part, 0)[:, None])
            for family, part in zip(singles, parts)
        }

        def pushed() -> ScaledVelocity:
            return functools.reduce(
                lambda u, x: x.pushes.push(u, x.support, x.impulse), [rows[x] for x in singles], change
            )

        change = jax.checkpoint(lambda: updated_if(jnp.asarray(context.resumes), pushed, change))()
    if context.contacts and (context.options.contact_warmstart or context.options.converges):
        change = context.contacts.pushed(change, context.contacts.start)
    return preelimination.satisfy(context, adhesion.pulled(context, change)), rows


def _position_iterations(
    context: StepContext, rows: dict[Family, Rows], change: ScaledVelocity
) -> tuple[ScaledVelocity, Impulses]:
    options, contacts, frictionless = context.options, context.contacts, None
    if contacts and options.contact_friction_position_iterations >= 0:
        frictionless = CONTACTS.rows(context._replace(contacts=contacts.without_friction()))
    return _sweeps(rows, change, options.iterations, options, frictionless)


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
