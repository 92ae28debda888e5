"""A step, with the forces and accelerations in it."""

import jax.numpy as jnp
from jax import Array

from steel_jax.compiler.call import call_kernel, jit_current
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import Record
from steel_jax.data.state import Contacts, Control, State
from steel_jax.dynamics import force_laws, integration, kinematics, medium
from steel_jax.dynamics.reaction import joint_wrenches
from steel_jax.math.vectors import safe_divide
from steel_jax.pipeline.stages import Inputs, Progress
from steel_jax.pipeline.step import advance, backend_of, checked
from steel_jax.rows.velocity_limits import prescale
from steel_jax.sensing.poses import bodies_at
from steel_jax.sensing.totals import Totals


class Observation(Record):
    """The mean forces and accelerations over one step. All are differentiable.

    A wrench is a force in N and then a torque in N m, in world axes and about the body's centre of mass.

    Attributes:
        body_contact_f: [body, 6]. The wrench from contacts.
        body_parent_f: [body, 6]. The wrench from the body's own joint. It includes the forces of site actuators,
            adhesion and gravity compensation, as if the joint carried them.
        body_qdd: [body, 6] in m/s² and rad/s². The acceleration of the centre of mass and then the angular
            acceleration, in world axes.
        joint_motor_f: [dof] in N or N m. What drives and actuators applied, with their implicit part.
        residual: A scalar in m/s or rad/s. The largest correction that one more sweep would make to a row.
    """

    body_contact_f: Array
    body_parent_f: Array
    body_qdd: Array
    joint_motor_f: Array
    residual: Array


def observe(
    model: Model,
    state: State,
    control: Control,
    dt: float | Array,
    options: Options | None = None,
    contacts: Contacts | None = None,
) -> tuple[State, Observation]:
    """Advance one world as `step` does, and measure the forces and accelerations in that step.

    The arguments are those of `step`.

    Returns:
        The state at the step's end, and the `Observation`.
    """
    return _observe(checked(model, state, control, dt, options, contacts), state)


@jit_current
def _observe(inputs: Inputs, state: State) -> tuple[State, Observation]:
    after, totals = advance(inputs, Progress(state, Totals.zero(inputs.model)))
    return after, means(inputs, state, after, totals)


def means(inputs: Inputs, state: State, after: State, totals: Totals) -> Observation:
    """The observation of a step from `state` to `after`."""
    args = inputs._replace(contacts=None), state.joint_q, state.joint_qd, after.joint_q, after.joint_qd, totals
    args = validate.in_precision(inputs.model, state, args)
    return call_kernel("observe", lambda x: _means(*x), args, backend_of(inputs.options), drops_nonfinite=True)


def _means(inputs: Inputs, q: Array, qd: Array, next_q: Array, next_qd: Array, totals: Totals) -> Observation:
    model, control, dt, options, _ = inputs
    model = model.posed(control.mocap_q)
    frames, start = kinematics.frames(model, q), prescale(model, qd, options)
    control, _ = force_laws.applied(model, options, control, dt, q, start, frames)
    outside = (
        medium.with_medium(model.replace(body_gravcomp=None), frames, start, control.body_f)
        + (totals.contact + totals.closure) / dt
    )
    # Body damping is an outside force, which the joints do not carry.
    undamped = safe_divide(next_qd - totals.projection, integration.damp(model, jnp.ones_like(qd), dt))
    parent = joint_wrenches(model, frames, start, undamped, outside, dt)
    change = bodies_at(model, next_q, next_qd).body_qd - bodies_at(model, q, qd).body_qd
    return Observation(totals.contact / dt, parent, change / dt, totals.motor / dt, totals.residual)  # type: ignore[arg-type]
