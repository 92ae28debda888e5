"""MuJoCo Warp as a captured graph. Warp runs CPU kernels on one thread."""

import time

import mujoco
import mujoco_warp
import warp as wp

from benchmarks import twins
from benchmarks.cases import Case, Outcome, Trial


def prepare(case: Case, worlds: int, steps: int, *, iterations: int | None = None) -> Trial:
    """By default the solver runs to its tolerance. With `iterations`, its line search is as short as MJX's."""
    wp.config.log_level = wp.LOG_WARNING
    twin, actions = mujoco.MjModel.from_binary_path(case.mujoco_file), case.actions(worlds, steps)
    if iterations:
        twin.opt.iterations, twin.opt.ls_iterations = iterations, 4
    contacts, qpos = 4 * case.model.topology.contact_capacity, twins.to_qpos(case.model, twin, case.start(worlds))
    model = mujoco_warp.put_model(twin)
    # Printing from a kernel is slow.
    model.opt.warn_overflow &= ~(mujoco_warp.OverflowType.ITERATIONS | mujoco_warp.OverflowType.LS_ITERATIONS)
    data = mujoco_warp.make_data(twin, nworld=worlds, nconmax=contacts, njmax=2 * contacts + 2 * twin.nv)
    forces = actions.joint_f[..., : twin.nv] + twins.constant_force(case.model, twin)
    start, ctrl, forces = (
        wp.array(x, dtype=wp.float32) for x in (qpos, actions.ctrl.swapaxes(0, 1), forces.swapaxes(0, 1))
    )
    began = time.perf_counter()
    mujoco_warp.step(model, data)
    with wp.ScopedCapture() as capture:
        mujoco_warp.step(model, data)

    def run() -> Outcome:
        data.qpos.assign(start)
        data.qvel.zero_()
        for step in range(steps):
            if twin.nu:
                data.ctrl.assign(ctrl[step])
            data.qfrc_applied.assign(forces[step])
            wp.capture_launch(capture.graph)
        return Outcome(data.qpos.numpy().copy())

    return Trial(run, None, time.perf_counter() - began)
