"""One step of one world. `one_pass` is its table of contents."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.collision import candidates, materials, selection
from steel_jax.compiler.kernel import call_kernel
from steel_jax.compiler.lowering import Backend
from steel_jax.compiler.repeat import repeat
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, State, Status
from steel_jax.dynamics import activation, integration, kinematics, loads, passive, prediction, projection
from steel_jax.math.indexing import choose
from steel_jax.pipeline import impact, schedule, sleeping, status
from steel_jax.pipeline.memory import remember
from steel_jax.pipeline.pruning import pruned
from steel_jax.rows import contacts as contact_rows
from steel_jax.rows.context import StepContext
from steel_jax.rows.tethers import within_bounds
from steel_jax.rows.velocity_limits import prescale
from steel_jax.sensing import totals


class Inputs(NamedTuple):
    model: Model
    control: Control
    dt: Array
    options: Options
    contacts: Contacts | None


class Progress(NamedTuple):
    state: State
    clock: impact.Clock | None
    totals: totals.Totals | None


def step(
    model: Model,
    state: State,
    control: Control,
    dt: float | Array,
    options: Options | None = None,
    contacts: Contacts | None = None,
) -> State:
    """Advance one world by `dt` seconds: collide, solve, integrate.

    `contacts` replaces collision detection. The call is compiled, and works under `jit`, `vmap` and every
    derivative. Trouble that shows only at run time sets `State.status`; see `check`.
    """
    return advance(checked(model, state, control, dt, options, contacts), state, with_totals=False).state


def checked(
    model: Model,
    state: State,
    control: Control,
    dt: float | Array,
    options: Options | None,
    contacts: Contacts | None,
) -> Inputs:
    options = Options() if options is None else options
    validate.check_dt(dt)
    validate.check_step(model, state, control, options, contacts)
    return Inputs(model.posed(None), control, dt, pruned(model, options), contacts)  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnames="with_totals")
def advance(inputs: Inputs, state: State, *, with_totals: bool) -> Progress:
    inputs, state = validate.in_precision(inputs.model, state, (inputs, state))
    model, options = inputs.model, inputs.options
    backend, identity = backend_of(options), model.topology.content
    start = Progress(state, None, totals.Totals.zero(model) if with_totals else None)
    may_touch = inputs.contacts is not None or len(model.topology.shape_pairs) > 0
    if may_touch and impact.needs_passes(model.topology, options):
        passes = one_pass, _unfinished, impact.MOST_PASSES
        return repeat(
            "step", *passes, inputs, start, backend, enter=_with_clock, leave=_without_clock, identity=identity
        )
    return call_kernel(
        "step", _only_pass, (inputs, start), backend, drops_nonfinite=True, carries=True, identity=identity
    )


def backend_of(options: Options) -> Backend:
    return Backend(options.cpu_kernels, options.gpu_kernels)


def _begun(progress: Progress) -> Progress:
    """The passes of a step add up their impulses, from zero."""
    memory = progress.state.memory
    memory = memory.replace(body_impulse=jnp.zeros_like(memory.body_impulse))
    return progress._replace(state=progress.state.replace(memory=memory))


def _only_pass(args: tuple[Inputs, Progress]) -> Progress:
    return one_pass(args[0], _begun(args[1]))


def _with_clock(progress: Progress) -> Progress:
    return _begun(progress)._replace(clock=impact.Clock.start(progress.state.joint_qd))


def _without_clock(progress: Progress) -> Progress:
    return progress._replace(clock=None)


def _unfinished(progress: Progress) -> Array:
    assert progress.clock is not None
    return progress.clock.unfinished()


def one_pass(inputs: Inputs, progress: Progress) -> Progress:
    """A whole step, or with a clock the part of one up to a bounce, or the bounce itself."""
    (model, control, dt, options, given), (state, clock, summed) = inputs, progress
    q, topology, model = state.joint_q, model.topology, model.posed(control.mocap_q)
    model = passive.with_spring_inertia(model, dt) if options.energy_projection else model
    force_dt = dt
    if clock is not None:
        # No time passes in an impact: forces do nothing, and errors of position wait.
        force_dt = jnp.where(clock.is_impact > 0, 0, dt)
        options = options.replace(baumgarte=jnp.where(clock.is_impact > 0, 0, options.baumgarte))

    with jax.named_scope("kinematics"):
        qd = prescale(model, state.joint_qd, options)
        frames = kinematics.frames(model, q)

    with jax.named_scope("dynamics"):
        forces = loads.gather(model, frames, q, qd, state.act, control, dt, options)
        mass_factor, predicted = prediction.predict(model, frames, qd, forces.effort, forces.body_f, force_dt)
        context = StepContext(model, options, control, dt, force_dt, q, qd, frames, mass_factor, forces, predicted)
        context, equalities = schedule.with_equalities(context)

    with jax.named_scope("collision"):
        expected = schedule.expected_velocity(context) if options.swept_contacts else predicted
        motion = kinematics.body_motion(model, frames, expected)
        if given is None:
            found = candidates.collide(model, frames, motion, dt, swept=options.swept_contacts)
        else:
            found = candidates.given(model, frames, given)
        if found is not None and options.contact_gap_gate is not None:
            found = found.within(options.contact_gap_gate)

    contacts, dropped, waiting = None, None, None
    if found is not None:
        with jax.named_scope("selection"):
            points, dropped = selection.select(found, motion, dt, topology.contact_capacity)
            points = materials.with_surface_velocity(model, frames, points)
        with jax.named_scope("contacts"):
            motion = kinematics.body_motion(model, frames, predicted)
            contacts = contact_rows.prepare(context, points, found.sides, motion, state.memory)
            if clock is not None:
                contacts, waiting = impact.withhold(context, contacts, clock)

    with jax.named_scope("solve"):
        solved = schedule.solve(context, equalities, contacts)

    with jax.named_scope("integration"):
        part = weight = jnp.ones_like(dt)
        moving, next_qd = solved.moving, integration.damp(model, solved.final, force_dt)
        if clock is not None and contacts is not None and waiting is not None:
            part, to_moving, to_final, lag = impact.cut(context, contacts, waiting, solved, clock)
            weight = jnp.where(clock.is_impact > 0, impact.impact_share(contacts, solved), part)
            moving, next_qd = moving + to_moving, next_qd + (1 - weight) * (qd - next_qd) + to_final
        next_q, rounding = integration.advance(model, q, state.memory.rounding, moving, part * dt)
        next_q, unprojected, whips = within_bounds(context, next_q), next_qd, jnp.array(False)
        if options.energy_projection:
            next_qd, whips = projection.conserved(model, frames, qd, next_q, next_qd, part * dt)
        next_act = activation.advance(model, state.act, control.ctrl, part * dt, forces.skipped)

    with jax.named_scope("memory"):
        motion = kinematics.body_motion(model, frames, solved.final)
        memory = remember(context, contacts, solved.impulses.get("contacts"), motion, part * dt)
        memory = memory if equalities.opening is None else memory.replace(opening=equalities.opening)
        body_impulse = state.memory.body_impulse + weight * memory.body_impulse
        if summed is not None:
            summed = summed.plus(totals.of_solve(context, contacts, solved), weight)
            summed = summed._replace(projection=summed.projection + (next_qd - unprojected))
        if clock is not None:
            memory, then = choose(clock.is_impact > 0, state.memory, memory), clock.after(part, lag)
            next_qd, clock = next_qd + (then.lag - clock.lag), then
        raised = Status(
            overflow=status.missed_contact(context, found, dropped, motion),
            nonfinite=status.is_nonfinite(next_q, next_qd, next_act),
            buried=status.is_buried(model, state, contacts),
            invalid=status.is_invalid(model, dt, given),
            unheld=status.is_unheld(context, state.memory, memory, solved.slip, whips),
        )
        flags = jax.tree.map(lambda old, new: (new | (old != 0)).astype(q.dtype), state.status, raised)
    memory = memory.replace(body_impulse=body_impulse, rounding=rounding)
    after = State(next_q, next_qd, memory, flags, next_act, control.mocap_q)

    if options.enable_sleeping:
        with jax.named_scope("sleeping"):
            after = sleeping.settled(context, contacts.points if contacts else None, state.memory, after, part * dt)
    return Progress(status.stopped_if_nonfinite(state, after), clock, summed)
