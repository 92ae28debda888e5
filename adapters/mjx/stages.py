"""`step`, `forward`, and MJX's stages. A stage only moves the `Instant` on: its results are computed when read."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.adapters.mjcf.options import EXPLICIT
from steel_jax.adapters.mjx import parameters, readings
from steel_jax.adapters.mjx.coordinates import from_joints
from steel_jax.adapters.mjx.data import Data, derived
from steel_jax.adapters.mjx.instant import INPUTS, Instant, Packed, Tallies, converted, packed, remembered
from steel_jax.adapters.mjx.model import Model
from steel_jax.compiler.staging import staged
from steel_jax.data.options import Options
from steel_jax.data.state import State
from steel_jax.dynamics import delays
from steel_jax.pipeline import status
from steel_jax.pipeline.stages import Progress
from steel_jax.pipeline.step import advance, checked
from steel_jax.sensing import sensors

TIGHTER = 1e-3
"""The tolerance of `forward` over a step's. No later step takes up what its solve leaves undone."""


def solver_part(state: State) -> State:
    """See `Data._solver`."""
    return state.replace(joint_q=None, joint_qd=None, act=None, mocap_q=None)


def _inputs(m: Model, d: Data) -> dict[str, Array]:
    if not (isinstance(m, Model) and isinstance(d, Data)):
        raise TypeError("expected a Model and a Data of steel_jax's mjx; make them with its put_model and make_data")
    if d._source.native.topology != m._source.native.topology:
        raise ValueError("this Data is for another model or contact capacity; make it with make_data(model)")
    inputs = {name: jnp.asarray(getattr(d, name), d._source.native.gravity.dtype) for name in (*INPUTS, "qacc")}
    for name, value in inputs.items():
        if value.shape != (shape := d._instant.inputs[name].shape[jnp.ndim(d._instant.dt) :]):
            raise ValueError(f"data.{name} has the shape {value.shape} and needs {shape}; use vmap for many worlds")
    return inputs


def _ranges(m: Model, model: Any, state: State) -> Array:
    early = readings.needs_geometry(m._source.m)
    found = readings.read(m._source.m, sensors.Snapshot(model, state), early) if early.any() else []
    return jnp.concatenate([state.joint_q[:0], *found])


def _carried(m: Model, d: Data, numbers: parameters.Numbers) -> Packed:
    """`d` may have been made for another model of the same topology, against whose numbers all are replaced."""
    return packed(m._source if m._source == d._source else d._source, numbers, d._instant.numbers)


def _solved(m: Model, d: Data, options: Options) -> tuple[Data, Data]:
    """`d` with the accelerations and contacts of a step, and the same at that step's end."""
    source, inputs = m._source, _inputs(m, d)
    numbers = {
        name: x if x is source.numbers[name] else jnp.asarray(x, inputs["qpos"].dtype) for name, x in m._numbers.items()
    }
    model, dt = parameters.native(source, numbers | {"eq_active": d.eq_active}), numbers["opt.timestep"]
    state, control = converted(source, model, numbers, inputs, d._solver)
    faults = [parameters.unsupported(source, name, x) for name, x in numbers.items() if isinstance(x, jax.core.Tracer)]
    invalid = jnp.max(jnp.stack([d.status.invalid, *(fault[0] for fault in faults if fault)]))
    start = Progress(state.replace(status=d.status.replace(invalid=invalid)), Tallies.zero(source))
    after, tallies = advance(checked(model, state, control, dt, options, None), start)
    raised = {name: getattr(after.status, name) > getattr(d.status, name) for name in ("overflow", "invalid")}
    has_failed = (after.status.nonfinite != 0) | source.alarm.note(
        jax.tree.map(lambda _: False, d.status).replace(**raised)
    )

    qpos, qvel = from_joints(source, numbers, after)
    qacc = (qvel - inputs["qvel"]) / dt
    felt = inputs | {"ctrl": delays.delayed(model, state, control.ctrl, dt), "qacc": qacc}
    instant = Instant(felt, _carried(m, d, numbers), dt, tallies, remembered(tallies, after), _ranges(m, model, state))
    d = d.replace(qacc=qacc, _instant=instant)
    # Programs look for NaN to find the worlds that blew up.
    qpos, qvel = (jnp.where(has_failed, jnp.nan, x) for x in (qpos, qvel))
    act = d.act if after.act is None else after.act
    return d, d.replace(time=inputs["time"] + dt, qpos=qpos, qvel=qvel, act=act, _solver=solver_part(after))


def step(m: Model, d: Data) -> Data:
    """Advance one world by `opt.timestep`. As in MJX, poses and sensors are then those of the step's start."""
    return _compiled(lambda: _solved(m, d, m._source.options)[1])


def forward(m: Model, d: Data) -> Data:
    """Bring all derived fields up to the present state, without advancing it."""
    options = m._source.options.replace(**EXPLICIT, contact_tolerance=TIGHTER * m._source.options.contact_tolerance)
    return _compiled(lambda: _solved(m, d, options)[0])


def _compiled(function: Any) -> Data:
    """One compiled call, unless it is a part of a larger one already."""
    return function() if isinstance(lax.iota(jnp.int32, 1), jax.core.Tracer) else staged(function)


def _updated(m: Model, d: Data, *names: str) -> Data:
    def run() -> Data:
        source, present = m._source, _inputs(m, d)
        inputs, model = d._instant.inputs | {name: present[name] for name in names}, m.native
        ranges = _ranges(m, model, converted(source, model, m._numbers, inputs)[0])
        return d.replace(_instant=d._instant.replace(inputs=inputs, numbers=_carried(m, d, m._numbers), ranges=ranges))

    return _compiled(run)


def kinematics(m: Model, d: Data) -> Data:
    """Bring the fields that depend on positions up to the present `qpos`. It solves nothing, so contacts stay."""
    return _updated(m, d, "time", "qpos", "mocap_pos", "mocap_quat")


def fwd_position(m: Model, d: Data) -> Data:
    """`kinematics`, and the contacts."""
    return collision(m, kinematics(m, d))


def collision(m: Model, d: Data) -> Data:
    """Bring the contacts and their forces up to the present state."""
    solved = forward(m, d)._instant
    return d.replace(_instant=d._instant.replace(dt=solved.dt, tallies=solved.tallies, memory=solved.memory))


def fwd_velocity(m: Model, d: Data) -> Data:
    """Bring the fields that depend on velocities up to the present `qvel`."""
    return _updated(m, d, "qvel")


def fwd_actuation(m: Model, d: Data) -> Data:
    """Bring the actuators' and the applied forces up to the present inputs."""
    return _updated(m, d, "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied")


def sensor_acc(m: Model, d: Data) -> Data:
    """Bring the accelerometers up to the present `qacc`."""
    return _updated(m, d, "qacc")


def com_pos(m: Model, d: Data) -> Data:
    """`d` itself: this stage's results follow from `kinematics`, and are computed when they are read."""
    return d


camlight = crb = factor_m = tendon = transmission = sensor_pos = com_pos
com_vel = passive = rne = subtree_vel = sensor_vel = fwd_velocity
fwd_acceleration, rne_postconstraint = fwd_actuation, com_pos


def inverse(m: Model, d: Data) -> Data:
    """Set `qfrc_inverse` to the forces that give `qacc`, with dry friction, if no contact, limit or equality acts."""

    def run() -> Data:
        now = _updated(m, d, *INPUTS, "qacc")
        return now.replace(qfrc_inverse=derived(now).needed(m.native, now.qacc))

    return _compiled(run)


def check(d: Data) -> None:
    """Raise `SimulationError` if any world is flagged, as `steel_jax.check` does. It is not a part of MJX."""
    if problems := status.describe(d._solver):
        raise status.SimulationError(
            f"{problems}\nHere, put_model and install take contact_capacity= and options=. A world is also invalid if "
            "tree_replace had traced values that it would have refused outside jit."
        )
