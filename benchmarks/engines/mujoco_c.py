"""MuJoCo's C library, with a thread on each core."""

import os
from collections.abc import Callable
from typing import Any

import mujoco
import mujoco.batch
import mujoco.rollout
import numpy as np

from benchmarks import twins
from benchmarks.cases import HELD, Case, Outcome, Trial


def rollouts(case: Case, twin: Any, worlds: int, steps: int) -> Callable[[], np.ndarray]:
    threads, actions = min(os.cpu_count() or 1, worlds), case.actions(worlds, steps)
    # With no threads of its own, the pool runs on the caller's.
    pool, data = mujoco.rollout.Rollout(nthread=threads * (threads > 1)), [mujoco.MjData(twin) for _ in range(threads)]
    state = np.c_[np.zeros(worlds), twins.to_qpos(case.model, twin, case.start(worlds)), np.zeros((worlds, twin.nv))]
    forces = actions.joint_f[..., : twin.nv] + twins.constant_force(case.model, twin)
    control = np.concatenate([actions.ctrl, forces], -1, dtype=float)
    given = mujoco.mjtState.mjSTATE_CTRL | mujoco.mjtState.mjSTATE_QFRC_APPLIED
    return lambda: pool.rollout(twin, data, state, control, control_spec=given)[0][:, -1, 1 : 1 + twin.nq]


def batches(case: Case, twin: Any, worlds: int, steps: int) -> Callable[[], np.ndarray]:
    """One call for all the steps in which an action is held."""
    batch, actions = mujoco.batch.Batch(twin, worlds, min(os.cpu_count() or 1, worlds)), case.actions(worlds, steps)
    qpos, qvel, warm, ctrl, applied = map(batch.bind, ("qpos", "qvel", "qacc_warmstart", "ctrl", "qfrc_applied"))
    start = twins.to_qpos(case.model, twin, case.start(worlds))
    forces = actions.joint_f[..., : twin.nv] + twins.constant_force(case.model, twin)

    def run() -> np.ndarray:
        qpos[:], qvel[:], warm[:] = start, 0, 0
        for step in range(0, steps, HELD):
            ctrl[:], applied[:] = actions.ctrl[:, step], forces[:, step]
            batch.step(nstep=min(HELD, steps - step))
        return qpos.copy()

    return run


def prepare(case: Case, worlds: int, steps: int, *, batch: bool = False) -> Trial:
    run = (batches if batch else rollouts)(case, mujoco.MjModel.from_binary_path(case.mujoco_file), worlds, steps)
    return Trial(lambda: Outcome(run()))
