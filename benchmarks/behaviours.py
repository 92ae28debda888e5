"""The hard scenes of `benchmarks.hard`: a model as it loads by default, and starts and commands from real behaviour."""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from benchmarks import twins
from benchmarks.cases import DT
from benchmarks.scenes import data_file, floor_spec
from examples.pile import pile
from steel_jax.adapters import model_from_newton

WORLDS = 64
DROP = 0.02
"""[m]: a floating robot starts this much above its file's pose, which may be in the floor."""
GO1_ACTIONS = 220, 20
"""How many actions of its policy the Go1 takes before it is recorded, and how many are recorded."""


class Behaviour(NamedTuple):
    twin: Any
    """The `mujoco.MjModel`, with the scene's time step."""
    qpos: np.ndarray
    """[world, nq]"""
    qvel: np.ndarray
    ctrl: np.ndarray
    """[world, step, actuator]"""


def _playground(file: str) -> Any:
    """One of MuJoCo Playground's scenes, without the meshes that it downloads. They are only for show."""
    package = importlib.util.find_spec("mujoco_playground")
    if package is None or package.origin is None:
        raise SystemExit("the LEAP hand and the Go1 need MuJoCo Playground: pip install playground onnxruntime")
    spec = mujoco.MjSpec.from_file(str(Path(package.origin).parent / "_src" / file))
    for part in (*(geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_MESH), *spec.meshes):
        spec.delete(part)
    return spec.compile()


def _leap(*, calm: bool = False) -> Behaviour:
    """A second of Playground's policy turning a cube, from two moments of its run. A `calm` hand keeps its pose."""
    twin, log = (
        _playground("manipulation/leap_hand/xmls/scene_mjx_cube.xml"),
        np.load(data_file("playground/leap_run.npz")),
    )
    twin.opt.timestep = 0.01
    qpos, qvel = (np.concatenate(log[name][[19, 39]]) for name in ("qpos", "qvel"))
    ctrl = np.concatenate([log["ctrl"][20:40], log["ctrl"][40:60]], 1).swapaxes(0, 1).repeat(5, 1)
    if calm:
        return Behaviour(twin, qpos, 0 * qvel, np.broadcast_to(qpos[:, None, : twin.nu], ctrl.shape))
    return Behaviour(twin, qpos, qvel, ctrl)


def _go1() -> Behaviour:
    """Playground's policy follows a random command, in MuJoCo."""
    import onnxruntime

    twin = _playground("locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml")
    twin.opt.timestep, twin.dof_damping[6:], twin.actuator_gainprm[:, 0], twin.actuator_biasprm[:, 1] = (
        4e-3,
        0.5,
        35,
        -35,
    )
    policy, home, runs = onnxruntime.InferenceSession(data_file("playground/go1_policy.onnx")), twin.key("home"), []
    for command in np.random.default_rng(0).uniform(-1, 1, (WORLDS, 3)) * (1.5, 0.8, 1.2):
        data, action, log = mujoco.MjData(twin), np.zeros(twin.nu), []
        mujoco.mj_resetDataKeyframe(twin, data, home.id)
        mujoco.mj_forward(twin, data)
        for _ in range(sum(GO1_ACTIONS)):
            trunk = data.sensor("local_linvel").data, data.sensor("gyro").data, -data.site("imu").xmat[6:]
            seen = np.concatenate([*trunk, (data.qpos - home.qpos)[7:], data.qvel[6:], action, command])
            action = policy.run(None, {"obs": seen[None].astype(np.float32)})[0][0]
            data.ctrl[:] = home.qpos[7:] + 0.5 * action
            log.append((data.qpos.copy(), data.qvel.copy(), data.ctrl.copy()))
            mujoco.mj_step(twin, data, 5)
        qpos, qvel, ctrl = map(np.array, zip(*log[GO1_ACTIONS[0] :]))
        runs.append((qpos[0], qvel[0], ctrl.repeat(5, 0)))
    return Behaviour(twin, *map(np.array, zip(*runs)))


def _thrashing(file: str, *, lift: float = 0.0, strength: float = 1.0) -> Behaviour:
    """Five seconds of commands over this fraction of their whole range, new every eight steps."""
    spec = floor_spec(data_file(file), self_collisions=True)
    spec.option.timestep = DT
    spec.worldbody.bodies[0].pos[2] += lift
    twin = spec.compile()
    low, high = twin.actuator_ctrlrange.T
    ctrl = strength * np.random.default_rng(0).uniform(low, high, (WORLDS, 150, twin.nu)).repeat(8, 1)
    qpos = np.array(twin.key_qpos[0] if twin.nkey else twin.qpos0)
    qpos[2] += DROP * (twin.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE)
    return Behaviour(twin, np.tile(qpos, (WORLDS, 1)), np.zeros((WORLDS, twin.nv)), ctrl)


def _bin() -> Behaviour:
    """Thirty boxes, balls and capsules fall into a bin, each world's with other speeds, and settle for 2 s."""
    model = model_from_newton(pile(30, kinds=3, rolling=False).finalize(device="cpu"))
    spec = twins.spec_of(model)
    spec.option.timestep = DT
    twin = spec.compile()
    qpos = twins.to_qpos(model, twin, np.tile(model.joint_q, (WORLDS, 1)))
    return Behaviour(twin, qpos, np.random.default_rng(0).normal(0, 0.3, (WORLDS, twin.nv)), np.zeros((WORLDS, 480, 0)))


MAKERS: dict[str, Callable[[], Behaviour]] = {
    "leap": _leap,
    "leap_calm": functools.partial(_leap, calm=True),
    "go1": _go1,
    "go2": functools.partial(_thrashing, "go2/go2.xml"),
    "g1": functools.partial(_thrashing, "g1/g1_29dof.xml"),
    "g1_calm": functools.partial(_thrashing, "g1/g1_29dof.xml", strength=0.0),
    "panda": functools.partial(_thrashing, "panda/panda.xml"),
    "2f85": functools.partial(_thrashing, "robotiq_2f85/2f85.xml", lift=0.1),
    "bin": _bin,
}
