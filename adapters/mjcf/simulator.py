"""MuJoCo C behind the interface of our step."""

import collections
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from steel_jax.adapters.mjcf import compiling, coordinates, export
from steel_jax.adapters.mjcf.export_forces import has_drives
from steel_jax.data.model import Model
from steel_jax.data.state import Control, State
from steel_jax.dynamics import delays
from steel_jax.math.indexing import choose
from steel_jax.pipeline.status import flagged

_TROUBLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]
_OF_EACH_STEP = ("joint_effort_limit", "joint_effort_range")
"""A motor's torque curve changes these in every step, so they are written into a compiled model."""


class MujocoSimulator:
    """A step in MuJoCo C, as a function `(model, state, control) -> state`. It works under `jit` and `vmap`.

    Each world's model goes through `model_to_mujoco`, so the worlds may differ. The state gets MuJoCo's motion and
    contact forces. A world that blows up is flagged. There are no derivatives.

    Args:
        model: The model that each world's differs from only in its numbers.
        dt: The step's length [s]. MuJoCo divides it evenly into steps of at most its `timestep`, by default 2 ms.
            With longer ones its grasps chatter and slip.
        configure: It may change each `mujoco.MjSpec` before that is compiled, such as its options.
    """

    def __init__(self, model: Model, dt: float, configure: Callable[[Any], None] | None = None) -> None:
        self._model, self._plain, self._dt, self._configure = (
            model,
            export.spelt_out(model).replace(actuator_delay=None),
            dt,
            configure,
        )
        self._twins: collections.OrderedDict[bytes, Any] = collections.OrderedDict()
        self._layout, self._lock = self._compiled({}), threading.Lock()
        self._data = mujoco.MjData(self._layout)
        self._shapes = np.array(
            [int(self._layout.geom(i).name.removeprefix("shape")) for i in range(self._layout.ngeom)], int
        )

    def __call__(self, model: Model, state: State, control: Control) -> State:
        """The state after one step."""
        if model.topology != self._model.topology:
            raise ValueError("this simulator was made for a model of another topology")
        changed = {name: x for name, x in vars(model).items() if x is not getattr(self._model, name)}
        fields = {
            name: x
            for name, x in changed.items()
            if name not in ("topology", "extras", "actuator_delay", *_OF_EACH_STEP)
        }
        fields |= export.derived_fields(model)
        scalar, targets = model.topology.dof_is_scalar, control.joint_target_q[model.topology.dof_coord]
        drives = (model.joint_target_ke * targets + model.joint_target_kd * control.joint_target_qd)[scalar]
        given = model, state, control.ctrl, jnp.full_like(state.memory.dt, self._dt)
        forces = {
            "ctrl": jnp.append(delays.delayed(*given), drives),
            "joint_f": control.joint_f,
            "body_f": control.body_f,
        }
        moving = {"joint_q": state.joint_q, "joint_qd": state.joint_qd, "act": state.act}
        contacts = {name: getattr(state.memory, name) for name in ("body_impulse", "shapes", "impulse")}
        inputs = {"mocap_q": control.mocap_q, "body_com": model.body_com, **forces, **moving}
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (moving, contacts, state.status.nonfinite)
        )
        moved, contacts, broken = jax.pure_callback(self._step, like, fields, inputs, vmap_method="broadcast_all")
        memory = state.memory.replace(dt=given[-1], time=state.memory.time + self._dt, **contacts)
        after = state.replace(memory=memory, mocap_q=control.mocap_q, **moved, **delays.recorded(*given))
        status = state.status.replace(nonfinite=jnp.maximum(state.status.nonfinite, broken))
        return choose(flagged(state) | (broken > 0), state, after).replace(status=status)

    def _compiled(self, fields: dict[str, np.ndarray]) -> Any:
        model = self._plain.replace(**fields)
        if has_drives(model) and not has_drives(self._plain):
            raise ValueError("a world has PD drives, and the model that the simulator was made for has none")
        spec = export.spec_of(model)
        if self._configure:
            self._configure(spec)
        spec.option.timestep = self._dt / math.ceil(round(self._dt / spec.option.timestep, 6))
        return compiling.compiled(spec)

    def _twin(self, fields: dict[str, np.ndarray], worlds: int) -> Any:
        """A world's `MjModel`. It is compiled once for each episode."""
        limits = fields.pop("joint_effort_range")
        key = b"".join(name.encode() + x.tobytes() for name, x in fields.items())
        twin = self._twins[key] = self._twins.pop(key, None) or self._compiled(fields)
        while len(self._twins) > 2 * worlds:
            self._twins.popitem(last=False)
        twin.jnt_actfrcrange = limits[twin.jnt_dofadr]
        twin.jnt_actfrclimited = self._plain.topology.dof_is_scalar[twin.jnt_dofadr]
        return twin

    def _step(self, fields: Any, inputs: Any) -> Any:
        batch, dtype, topology = inputs["joint_q"].shape[:-1], inputs["joint_q"].dtype, self._plain.topology
        worlds, m, data = int(np.prod(batch)), self._layout, self._data
        fields, x = jax.tree.map(lambda x: np.array(x, float).reshape(worlds, *x.shape[len(batch) :]), (fields, inputs))
        frames = x["body_com"], x["joint_q"]
        qpos, qvel = coordinates.to_qpos(m, x["joint_q"]), coordinates.to_dofs(m, *frames, x["joint_qd"], forces=False)
        applied = coordinates.to_dofs(m, *frames, x["joint_f"], forces=True)
        broken, on_bodies = np.zeros(worlds), np.zeros((worlds, topology.body_count + 1, 3))
        shapes, impulses = np.full((worlds, topology.slot_count, 2), -1), np.zeros((worlds, topology.slot_count, 3))
        with self._lock, compiling.collected_warnings():
            for world in range(worlds):
                twin = self._twin({name: values[world] for name, values in fields.items()}, worlds)
                mujoco.mj_resetData(twin, data)
                data.qpos, data.qvel, data.qfrc_applied = qpos[world], qvel[world], applied[world]
                data.ctrl, data.xfrc_applied[1:] = x["ctrl"][world, : m.nu], x["body_f"][world]
                if m.na:
                    data.act = x["act"][world]
                if m.nmocap:
                    data.mocap_pos = x["mocap_q"][world, :, :3]
                    data.mocap_quat = np.roll(x["mocap_q"][world, :, 3:], 1, 1)
                contacts = self._advance(twin)
                qpos[world], qvel[world], broken[world] = data.qpos, data.qvel, data.warning.number[_TROUBLE].any()
                if m.na:
                    x["act"][world] = data.act
                for slot, (pair, impulse) in enumerate(contacts):
                    on_bodies[world, topology.shape_body[pair[0]]] -= impulse
                    on_bodies[world, topology.shape_body[pair[1]]] += impulse
                    if slot < topology.slot_count:
                        shapes[world, slot], impulses[world, slot] = pair, impulse
        q = coordinates.from_qpos(m, topology, qpos)
        moved = {
            "joint_q": q,
            "joint_qd": coordinates.from_dofs(m, topology, x["body_com"], q, qvel, forces=False),
            "act": x["act"],
        }
        memory = {"body_impulse": on_bodies[:, :-1], "shapes": shapes, "impulse": impulses}
        return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])).astype(dtype), (moved, memory, broken))

    def _advance(self, twin: Any) -> list[tuple[tuple[int, int], np.ndarray]]:
        """Step by `dt`. Gives each pair of shapes that touched, with the impulse [3] on the second, strongest first."""
        totals: dict[Any, np.ndarray] = {}
        data, wrench, timestep = self._data, np.zeros(6), twin.opt.timestep
        for _ in range(round(self._dt / timestep)):
            mujoco.mj_step(twin, data)
            pairs, frames = map(tuple, self._shapes[data.contact.geom].tolist()), data.contact.frame.reshape(-1, 3, 3)
            for index, (pair, frame) in enumerate(zip(pairs, frames)):
                mujoco.mj_contactForce(twin, data, index, wrench)
                totals[pair] = totals.get(pair, 0) + timestep * wrench[:3] @ frame
        return sorted(totals.items(), key=lambda item: -item[1] @ item[1])
