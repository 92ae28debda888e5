"""One step of one world."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax import status, validate
from steel_jax.collision import candidates, selection
from steel_jax.dynamics import actuation, integration, kinematics, prediction
from steel_jax.lowering.kernel import call_kernel
from steel_jax.model import Model
from steel_jax.options import Options
from steel_jax.rows import contacts as contact_rows
from steel_jax.rows.setting import Setting
from steel_jax.rows.velocity_limits import prescale
from steel_jax.solve import schedule
from steel_jax.state import Contacts, Control, State, Status


class Inputs(NamedTuple):
    model: Model
    state: State
    control: Control
    dt: Array
    options: Options
    contacts: Contacts | None


def step(model: Model, state: State, control: Control, dt: float | Array, options: Options | None = None, contacts: Contacts | None = None) -> State:
    """Advance one world by `dt` seconds: collide, solve, integrate.

    `contacts` replaces collision detection. The call is compiled, and works under `jit`, `vmap` and every
    derivative. Trouble that shows only at run time sets `State.status`; see `check`.
    """
    options = Options() if options is None else options
    validate.check_dt(dt)
    validate.check_step(model, state, control, options, contacts)
    return _compiled(Inputs(model, state, control, dt, options, contacts))  # type: ignore[arg-type]


@jax.jit
def _compiled(inputs: Inputs) -> State:
    return call_kernel("step", advance, validate.in_precision(inputs.model, inputs.state, inputs), drops_nonfinite=True)


def advance(inputs: Inputs) -> State:
    model, state, control, dt, options, given = inputs
    q, topology = state.joint_q, model.topology

    with jax.named_scope("kinematics"):
        qd = prescale(model, state.joint_qd, options)
        frames = kinematics.frames(model, q)
    with jax.named_scope("dynamics"):
        effort = actuation.joint_effort(model, q, qd, control, dt, options)
        response, predicted = prediction.predict(model, frames, qd, effort, control.body_f, dt)
        setting = Setting(model, options, control, dt, q, qd, frames, response, predicted)
        setting, equalities = schedule.with_equalities(setting)
    with jax.named_scope("collision"):
        found = candidates.collide(model, frames) if given is None else candidates.given(model, frames, given)
    contacts, dropped = None, None
    if found is not None:
        with jax.named_scope("selection"):
            sides = candidates.sides_of(topology, found)
            motion = kinematics.body_motion(model, frames, predicted)
            points, dropped = selection.select(found, sides, motion, dt, topology.contact_capacity)
        with jax.named_scope("contacts"):
            contacts = contact_rows.prepare(setting, points, sides, motion, state.memory)
    with jax.named_scope("solve"):
        solved = schedule.solve(setting, equalities, contacts)
    with jax.named_scope("integration"):
        next_q, next_qd = integration.advance(model, q, solved.moving, dt), integration.damp(model, solved.final, dt)

    with jax.named_scope("memory"):
        memory = model.state().memory.replace(dt=dt, body_q=frames.body.pack()[:-1])
        overflow, buried = False, False
        if contacts and found:
            motion = kinematics.body_motion(model, frames, solved.final)
            memory = contact_rows.remember(setting, contacts, solved.impulses["contacts"], motion, memory)
            buried = (state.memory.dt == 0) & status.is_buried(model, contacts.points)
            if dropped is not None:
                overflow = status.missed_contact(setting, found, sides, dropped, motion)
        nonfinite = ~(jnp.all(jnp.isfinite(next_q)) & jnp.all(jnp.isfinite(next_qd)))
        raised = Status(overflow, nonfinite, buried, status.is_invalid(model, dt))
        flags = jax.tree.map(lambda old, new: (new | (old != 0)).astype(q.dtype), state.status, raised)
    return State(next_q, next_qd, memory, flags)
