"""What a `Data` keeps of the moment that its derived fields describe, so that they are computed only when read."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from steel_jax.adapters.mjcf.parts import is_any
from steel_jax.adapters.mjx.coordinates import pose, to_joints
from steel_jax.adapters.mjx.parameters import Numbers
from steel_jax.adapters.mjx.source import Source
from steel_jax.data.model import Model
from steel_jax.data.record import Record
from steel_jax.data.state import Control, State
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Moved
from steel_jax.rows import angular_friction
from steel_jax.rows.context import StepContext
from steel_jax.sensing.sensors.contacts import REMEMBERED, Touching
from steel_jax.sensing.sensors.touch import NormalImpulses
from steel_jax.sensing.totals import Totals

CARRIED = """opt.timestep opt.gravity opt.wind opt.density opt.viscosity qpos0 qpos_spring body_pos body_quat body_ipos
    body_iquat body_mass body_inertia body_gravcomp jnt_pos jnt_axis jnt_stiffness jnt_actfrcrange dof_armature
    dof_damping geom_pos geom_quat geom_margin pair_margin site_pos site_quat tendon_stiffness tendon_damping
    tendon_lengthspring actuator_gainprm actuator_biasprm actuator_dynprm actuator_gear actuator_ctrlrange
    actuator_forcerange""".split()
"""The model's numbers that derived fields depend on. A field is read without the model, so a `Data` has a copy."""
INPUTS = "time qpos qvel act ctrl qfrc_applied xfrc_applied mocap_pos mocap_quat".split()
_USED_COLUMNS = 3
"""Of an actuator's rows of parameters."""


def has_sensor(m: Any, *kinds: str) -> np.ndarray:
    """[sensor]: whether it is of one of these types."""
    return is_any(m.sensor_type, *(getattr(mujoco.mjtSensor, f"mjSENS_{kind}") for kind in kinds))


class Tallies(NamedTuple):
    """What only the solve knows. Each is None if no sensor needs it, or if the solver's memory has it."""

    touching: Touching | None
    totals: Totals | None
    loads: NormalImpulses | None

    @classmethod
    def zero(cls, source: Source) -> "Tallies":
        """Before any solve."""
        m, model, options = source.m, source.native, source.options
        totals = Totals.zero(model)._replace(residual=None) if has_sensor(m, "FORCE", "TORQUE").any() else None
        loads = NormalImpulses(jnp.zeros_like(model.shape_margin)) if has_sensor(m, "TOUCH").any() else None
        # The two velocities are the eighth and ninth of the things that a contact sensor can report.
        moves = np.any(m.sensor_intprm[has_sensor(m, "CONTACT"), 0] >> 7)
        is_cut = options.time_of_impact or options.swept_contacts
        is_needed = moves or is_cut or angular_friction.can_act(model, options)
        return cls(Touching.zero(model, velocities=bool(moves)) if is_needed else None, totals, loads)

    def plus(self, context: StepContext, solved: Solved, moved: Moved, weight: Array | float) -> "Tallies":
        """See `Tally`."""
        return Tallies(*(x and x.plus(context, solved, moved, weight) for x in self))  # type: ignore[arg-type]


class Packed(NamedTuple):
    """Fields of a model, in one array."""

    values: Array
    apply: Array
    """0 if the file's own numbers hold in their place."""


class Instant(Record):
    """In MuJoCo's conventions. After a step, this is the step's start, as in MJX."""

    inputs: dict[str, Array]
    """The `INPUTS`, with `ctrl` after its delay, and "qacc"."""
    numbers: Packed
    """The `CARRIED` fields, `packed`."""
    dt: Array
    """The time over which the `tallies` were taken."""
    tallies: Tallies
    memory: dict[str, Array]
    """The `REMEMBERED` fields of the solver's memory, unless the `tallies` have the contacts."""
    ranges: Array
    """The readings of the sensors that need the shapes' geometry, which is too large to carry."""


def remembered(tallies: Tallies, after: State) -> dict[str, Array]:
    """See `Instant.memory`."""
    return {} if tallies.touching else {name: getattr(after.memory, name) for name in REMEMBERED}


def _used(name: str, value: Any) -> Any:
    return value[:, :_USED_COLUMNS] if name.endswith("prm") else value


@functools.lru_cache(16)
def _own_numbers(source: Source) -> dict[str, np.ndarray]:
    wraps = np.any(source.native.topology.tendon_segments[:, 3] >= 0)
    return {name: _used(name, np.asarray(source.numbers[name])) for name in CARRIED + ["geom_size"] * bool(wraps)}


def packed(source: Source, numbers: Numbers, old: Packed | None = None) -> Packed:
    """The `CARRIED` fields. If they are the file's own, the `old` values stay, so a loop of steps copies none."""
    own = _own_numbers(source)
    if old is not None and all(numbers[name] is source.numbers[name] for name in own):
        return old._replace(apply=jnp.zeros_like(old.apply))
    runs: list[Any] = []
    for name, x in own.items():
        is_own = numbers[name] is source.numbers[name]
        part = x.ravel() if is_own else jnp.ravel(_used(name, jnp.asarray(numbers[name], x.dtype)))
        if runs and is_own and isinstance(runs[-1], np.ndarray):
            part = np.concatenate([runs.pop(), part])
        runs.append(part)
    values = jnp.concatenate(runs)
    return Packed(values, jnp.ones((), values.dtype))


def unpacked(source: Source, numbers: Packed) -> dict[str, Array]:
    """The inverse of `packed`."""
    own = _own_numbers(source)
    parts = jnp.split(numbers.values, np.cumsum([x.size for x in own.values()])[:-1])
    return {name: jnp.where(numbers.apply > 0, part.reshape(x.shape), x) for (name, x), part in zip(own.items(), parts)}


def converted(
    source: Source, model: Model, numbers: Numbers, inputs: dict[str, Array], solver: State | None = None
) -> tuple[State, Control]:
    """The `INPUTS` as our state and our control. The state has the memory and flags of `solver`, or else none."""
    m = source.m
    joint_q, joint_qd, joint_f = to_joints(source, numbers, inputs)
    mocap_q = pose(inputs["mocap_pos"], inputs["mocap_quat"]) if m.nmocap else None
    if solver is None:
        solver = model.state()
        solver = solver.replace(memory=solver.memory.replace(time=inputs["time"]))
    act = inputs["act"] if m.na else None
    state = solver.replace(joint_q=joint_q, joint_qd=joint_qd, act=act, mocap_q=mocap_q)
    forces = {"joint_f": joint_f, "body_f": inputs["xfrc_applied"][1:]}
    return state, model.control().replace(ctrl=inputs["ctrl"], mocap_q=mocap_q, **forces)
