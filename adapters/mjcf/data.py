"""One world's state and control, to and from an `MjData` of the model that ours was converted from."""

from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf import coordinates
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.state import Control, State
from steel_jax.data.topology import FrictionMix


def _source(model: Model, data: Any) -> Any:
    """The `MjModel` of `data`, which must have the model's layout."""
    validate.check_model(model)
    if not isinstance(data, mujoco.MjData):
        raise TypeError(f"data must be a mujoco.MjData, not {type(data).__name__}")
    m, topology = data.model, model.topology
    if topology.friction_mix == FrictionMix.STEEL:
        raise ValueError("this model did not come from MuJoCo; make it with load_model or model_from_mujoco")
    counts = {
        "bodies": (topology.body_count, m.nbody - 1),
        "DOFs": (np.sum(~topology.dof_closes_loop), m.nv),
        "controls": (topology.actuator_count, m.nu),
        "activations": (topology.activation_count, m.na),
        "mocap bodies": (topology.mocap_count, m.nmocap),
    }
    for what, (ours, theirs) in counts.items():
        if ours != theirs:
            raise ValueError(
                f"the model has {ours} {what} and the MjData {theirs}. Convert the MjModel of this data, without "
                "floating= and without leaving out actuators"
            )
    return m


def _like(model: Model, **arrays: Any) -> dict[str, Any]:
    """Copies, in the model's precision."""
    return {name: None if x is None else jnp.array(np.array(x), model.joint_q.dtype) for name, x in arrays.items()}


def _mocap_q(data: Any) -> np.ndarray | None:
    if not len(data.mocap_pos):
        return None
    return poses.pose(data.mocap_pos, data.mocap_quat / np.linalg.norm(data.mocap_quat, axis=1, keepdims=True))


def _set_mocap(data: Any, mocap_q: Any) -> None:
    if mocap_q is not None:
        data.mocap_pos, data.mocap_quat = np.asarray(mocap_q)[:, :3], np.roll(np.asarray(mocap_q)[:, 3:], 1, 1)


def _to_their_centres(model: Model, data: Any) -> np.ndarray:
    """[body, 3]: from our centre of mass to MuJoCo's, in world axes. They differ for a body with no mass."""
    frames = model.posed(_like(model, mocap_q=_mocap_q(data))["mocap_q"]).joint_X_p
    q = coordinates.from_qpos(data.model, model.topology, data.qpos)
    bodies = poses.body_poses(model.topology, frames, model.joint_X_c, model.joint_axis, q)[:-1]
    return poses.rotate(
        bodies, (data.model.body_ipos[1:] - np.asarray(model.body_com)) * (data.model.body_mass[1:, None] == 0)
    )


def state_from_mujoco(model: Model, data: Any) -> State:
    """Read a state from MuJoCo.

    Args:
        model: One world, converted from the `MjModel` of `data`.
        data: A `mujoco.MjData`.

    Returns:
        Its `time`, `qpos`, `qvel`, `act` and mocap poses in our conventions, with an empty solver memory.
    """
    m = _source(model, data)
    q = coordinates.from_qpos(m, model.topology, data.qpos)
    qd = coordinates.from_dofs(m, model.topology, model.body_com, q, data.qvel, forces=False)
    arrays = _like(model, joint_q=q, joint_qd=qd, act=data.act if m.na else None, mocap_q=_mocap_q(data))
    state = model.state()
    return state.replace(**arrays, memory=state.memory.replace(**_like(model, time=data.time)))


def state_to_mujoco(model: Model, state: State, data: Any) -> None:
    """Write a state into MuJoCo. Call `mujoco.mj_forward` afterwards to update what follows from it.

    Args:
        model: One world, converted from the `MjModel` of `data`.
        state: A state of that world.
        data: A `mujoco.MjData`, whose `time`, `qpos`, `qvel`, `act` and mocap poses are overwritten.
    """
    m = _source(model, data)
    validate.check_state(model, state)
    data.time, data.qpos = float(state.memory.time), coordinates.to_qpos(m, state.joint_q)
    data.qvel = coordinates.to_dofs(m, model.body_com, state.joint_q, state.joint_qd, forces=False)
    if state.act is not None:
        data.act = state.act
    _set_mocap(data, state.mocap_q)


def control_from_mujoco(model: Model, data: Any) -> Control:
    """Read a control from MuJoCo.

    Args:
        model: One world, converted from the `MjModel` of `data`.
        data: A `mujoco.MjData`. Forces on ball and free joints change frame, so they depend on its `qpos`.

    Returns:
        Its `ctrl` and mocap poses, with `qfrc_applied` as `joint_f` and `xfrc_applied` as `body_f`.
    """
    m = _source(model, data)
    q = coordinates.from_qpos(m, model.topology, data.qpos)
    joint_f = coordinates.from_dofs(m, model.topology, model.body_com, q, data.qfrc_applied, forces=True)
    body_f = data.xfrc_applied[1:].copy()
    body_f[:, 3:] += np.cross(_to_their_centres(model, data), body_f[:, :3])
    arrays = _like(model, ctrl=data.ctrl, joint_f=joint_f, body_f=body_f, mocap_q=_mocap_q(data))
    return model.control().replace(**arrays)


def control_to_mujoco(model: Model, control: Control, data: Any) -> None:
    """Write a control into MuJoCo.

    Args:
        model: One world, converted from the `MjModel` of `data`. Its PD gains must be 0, since an `MjData` has no
            place for a drive's targets.
        control: A control of that world.
        data: A `mujoco.MjData`, whose `ctrl`, `qfrc_applied`, `xfrc_applied` and mocap poses are overwritten.
            Forces are converted for its present `qpos`, so write the state first.
    """
    m = _source(model, data)
    validate.check_control(model, control)
    if np.any(model.joint_target_ke) or np.any(model.joint_target_kd):
        raise ValueError("an MjData has no place for the targets of PD drives; use actuators, or set the gains to 0")
    q = coordinates.from_qpos(m, model.topology, data.qpos)
    data.qfrc_applied = coordinates.to_dofs(m, model.body_com, q, control.joint_f, forces=True)
    data.ctrl, data.xfrc_applied[1:] = control.ctrl, control.body_f
    _set_mocap(data, control.mocap_q)
    data.xfrc_applied[1:, 3:] -= np.cross(_to_their_centres(model, data), data.xfrc_applied[1:, :3])
