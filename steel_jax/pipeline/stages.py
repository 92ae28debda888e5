"""The stages of a step before and after its solve. `step.one_pass` shows their order."""

import functools
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision import candidates, materials, selection
from steel_jax.collision.selection import Selection
from steel_jax.data.extensions import ShapePair
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, Memory, State, Status
from steel_jax.dynamics import activation, force_laws, integration, kinematics, loads, passive, prediction, projection
from steel_jax.pipeline import schedule, sleeping, status
from steel_jax.pipeline.schedule import Resumed, Solved
from steel_jax.rows import active_set, adhesion, closures, contact_set, preelimination, scale, softness
from steel_jax.rows.context import StepContext
from steel_jax.rows.tethers import within_bounds
from steel_jax.rows.velocity_limits import prescale


class Inputs(NamedTuple):
    """The arguments of `step` that it does not change."""

    model: Model
    control: Control
    dt: Array
    options: Options
    contacts: Contacts | None


class Moved(NamedTuple):
    """A world after integration."""

    q: Array
    qd: Array
    act: Array | None
    rounding: Array
    """See `Memory.rounding`."""
    projection: Array
    """[dof]: the part of `qd` that comes from `dynamics.projection`, and from no force."""
    excess_momentum: Array
    """Whether a tree has more momentum than its energy allows for."""
    elapsed: Array
    """[s]"""


class Tally(Protocol):
    """A pytree of floats that a sensor sums over the solves of a step. A step with impacts has several."""

    def plus(self, context: StepContext, solved: Solved, moved: Moved, weight: Array | float) -> Self:
        """The sums after one more solve, of whose impulses the fraction `weight` acted."""


class Progress(NamedTuple):
    """What a step changes."""

    state: State
    tally: Tally | None


def predict(inputs: Inputs, state: State, force_dt: Array) -> StepContext:
    """Forward kinematics, the forces, the mass factor, and the velocity after `force_dt` without constraints."""
    model, control, dt, options, _ = inputs
    model = model.posed(control.mocap_q)
    model = passive.with_spring_inertia(model, dt) if options.energy_projection else model
    with jax.named_scope("kinematics"):
        qd, frames = prescale(model, state.joint_qd, options), kinematics.frames(model, state.joint_q)
    with jax.named_scope("dynamics"):
        control, damping = force_laws.applied(model, options, control, dt, state.joint_q, qd, frames)
        forces = loads.gather(model, frames, state.joint_q, qd, state.act, control, dt, options)
        active = active_set.guess(model, options, state, forces, dt, force_dt)
        forces = active.absorbed(model) if active else forces
        effort = forces.effort._replace(resistance=forces.effort.resistance + damping)
        factor, predicted = prediction.predict(
            model, frames, qd, effort, forces.body_f, force_dt, active and active.locks(qd, dt)
        )
        context = StepContext(
            model, options, state, control, dt, force_dt, qd, frames, factor, forces, predicted, active
        )
        return preelimination.eliminate(context._replace(closures=closures.closures(context)))


def collide(
    context: StepContext, given: Contacts | None, resumed: Resumed | None = None, runs: Array | bool = True
) -> Selection | None:
    """The contact points, found or `given`, in their slots. None if nothing in the model can touch.

    Unless a world's pass `runs`, it has none, so that it does not hold up the others of its tile.
    """
    model, options, frames, dt = context.model, context.options, context.frames, context.dt
    with jax.named_scope("collision"):
        expected = schedule.expected_velocity(context) if options.swept_contacts else context.predicted
        expected = jnp.where(resumed.reselects > 0, resumed.qd, expected) if resumed else expected
        motion = kinematics.body_motion(model, frames, expected)
        if given is None:
            found = candidates.collide(
                model,
                frames,
                motion,
                dt,
                lax.stop_gradient(adhesion.reach(model)),
                runs=runs,
                swept=options.swept_contacts,
                is_speculative=functools.partial(softness.is_speculative, model, options),
                custom=options.extensions_of(ShapePair),
            )
        else:
            found = candidates.given(model, frames, given)
        if found is None:
            return None
        found = found if options.contact_gap_gate is None else found.within(options.contact_gap_gate)
    with jax.named_scope("selection"):
        chosen = selection.select(found, motion, dt, model.topology.contact_capacity)
        return chosen._replace(points=materials.with_surface_velocity(model, frames, chosen.points))


@jax.named_scope("contacts")
def with_contacts(context: StepContext, found: Selection | None) -> StepContext:
    """`context` with the Jacobians, friction patches and warm starts of the contacts."""
    return context._replace(contacts=found and contact_set.prepare(context, found, context.state.memory))


@jax.named_scope("integration")
def integrate(context: StepContext, moving: Array, kept: Array, elapsed: Array) -> Moved:
    """Symplectic Euler: the bodies move at the velocity `moving` for the time `elapsed`, and end with `kept`."""
    model, state = context.model, context.state
    q, rounding = integration.advance(model, state.joint_q, state.memory.rounding, moving, elapsed)
    q, qd, excess_momentum = within_bounds(context, q), kept, jnp.array(False)
    if context.options.energy_projection:
        qd, excess_momentum = projection.conserved(
            model, context.frames, context.qd, q, kept, elapsed, scale.of_bodies(model)
        )
    act = activation.advance(model, state.act, context.control.ctrl, elapsed, context.loads.skipped)
    return Moved(q, qd, act, rounding, qd - kept, excess_momentum, elapsed)


def next_state(context: StepContext, moved: Moved, memory: Memory, raised: Status) -> State:
    """The state after the step. Sleepers stay where they were, and so does a world that blew up."""
    state = context.state
    flags = jax.tree.map(lambda old, new: (new | (old != 0)).astype(moved.q.dtype), state.status, raised)
    after = State(
        moved.q,
        moved.qd,
        memory.replace(rounding=moved.rounding, joint_q=lax.stop_gradient(moved.q)),
        flags,
        moved.act,
        context.control.mocap_q,
    )
    if context.options.enable_sleeping:
        after = sleeping.settled(context, after, moved.elapsed)
    return status.stopped_if_nonfinite(state, after)
