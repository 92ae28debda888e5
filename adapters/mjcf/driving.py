"""A file's scene as a user first runs it, with contacts, beside MuJoCo: its start is held, and then driven gently."""

import math
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf.data import state_to_mujoco
from steel_jax.adapters.mjcf.parts import is_any
from steel_jax.batch.rollout import rollout
from steel_jax.data.model import Model
from steel_jax.data.state import State

WORLDS, SECONDS, ACTIONS = 8, 2.0, 50
"""The first world holds its start. Each of the others takes so many random actions."""
NUDGE, MOCAP_NUDGE = 0.1, 0.005
"""How far an action goes from the held one, as a fraction of half its range; and how far it moves a mocap body [m]."""
CALM = 100
"""[m/s or rad/s]: MuJoCo runs a world quietly if it gives no warning, and no speed gets above this."""


class Outcome(NamedTuple):
    """What became of the worlds that MuJoCo runs quietly."""

    flags: dict[str, int]
    """How many of them have each of our flags."""
    drift: float
    """[m]: how far a body of the first world ends from MuJoCo's, or NaN."""


def _held(model: Model, m: Any, start: State) -> np.ndarray:
    """[actuator]: controls that keep the servos where they start. A keyframe has its own."""
    if m.nkey:
        return m.key_ctrl[0]
    data = mujoco.MjData(m)
    state_to_mujoco(model, start, data)
    mujoco.mj_forward(m, data)
    gain, bias = m.actuator_gainprm[:, 0], m.actuator_biasprm[:, 1]
    is_servo = is_any(m.actuator_biastype, mujoco.mjtBias.mjBIAS_AFFINE) & (gain != 0)
    return np.where(is_servo, -bias * data.actuator_length / np.where(is_servo, gain, 1), 0)


def _in_mujoco(model: Model, m: Any, start: State, ctrl: np.ndarray, mocap: np.ndarray, substeps: int) -> np.ndarray:
    """[body, 3]: where the bodies end. NaN unless it runs quietly."""
    data, fastest = mujoco.MjData(m), 0.0
    state_to_mujoco(model, start, data)
    for data.ctrl, data.mocap_pos in zip(ctrl, mocap[..., :3]):
        for _ in range(substeps):
            mujoco.mj_step(m, data)
            fastest = max(fastest, np.abs(data.qvel).max())
    mujoco.mj_kinematics(m, data)
    return data.xpos[1:] * (1 if fastest < CALM and not data.warning.number.any() else np.nan)


def drive(model: Model, m: Any) -> Outcome:
    """Run `model` from its first keyframe or its default start, and its `MjModel` alike, at the file's time step."""
    rng, dt, start = np.random.default_rng(0), m.opt.timestep, model.state(0 if m.nkey else None)
    substeps, is_driven = math.ceil(SECONDS / ACTIONS / dt), np.arange(WORLDS)[:, None, None] > 0
    span = np.where(m.actuator_ctrllimited, 0.5 * np.ptp(m.actuator_ctrlrange, axis=1), 1)
    ctrl = _held(model, m, start) + is_driven * NUDGE * span * rng.uniform(-1, 1, (WORLDS, ACTIONS, m.nu))
    walk = np.cumsum(rng.uniform(-1, 1, (WORLDS, ACTIONS, m.nmocap, 7)) * (np.arange(7) < 3), 1)
    mocap = (0 if start.mocap_q is None else np.asarray(start.mocap_q)) + is_driven[..., None] * MOCAP_NUDGE * walk

    def run(ctrl: jax.Array, mocap: jax.Array) -> State:
        control = model.control().replace(ctrl=ctrl, mocap_q=mocap if m.nmocap else None)
        return rollout(model, start, control, dt, steps=ACTIONS, substeps=substeps, record=lambda _: None)[0]

    last = jax.device_get(jax.jit(jax.vmap(run))(ctrl.astype(np.float32), mocap.astype(np.float32)))
    theirs = np.stack([_in_mujoco(model, m, start, *inputs, substeps) for inputs in zip(ctrl, mocap)])
    is_quiet, frames = np.isfinite(theirs).all((1, 2)), model.posed(start.mocap_q).joint_X_p
    ours = poses.body_poses(model.topology, frames, model.joint_X_c, model.joint_axis, last.joint_q[0])[:-1, :3]
    flags = {name: count for name, flag in vars(last.status).items() if (count := int(flag[is_quiet].sum()))}
    return Outcome(flags, float(np.linalg.norm(ours - theirs[0], axis=1).max()))
