"""The rows solved last win. A loaded joint limit and a grasp hold only if contacts take turns with them."""

from typing import Any

import jax
import numpy as np

import steel_jax as sj
from examples.tutorials import common, scenes
from steel_jax.adapters import model_from_newton

SCHEDULES = ("interleaved", "phased", "contact_then_internal")
ARM: dict[str, Any] = {"enable_joint_limits": True, "iterations": 4}
GRASP: dict[str, Any] = ARM | {"drive_mode": "rows"}
GRASP_SECONDS = 7.0
TARGETS = scenes.gripper_targets(round(GRASP_SECONDS / common.DT), common.DT)


def degrees_past_stop(run: common.Trajectory) -> Any:
    return (-scenes.ARM_STOP - run.joint_q[:, 0]).clip(0) * 180 / np.pi


def slip_mm(run: common.Trajectory) -> Any:
    return 1e3 * (run.body_q[:, 0, 2] - run.body_q[:, -1, 2] - scenes.GRIP_HEIGHT)


def main() -> None:
    folder = common.output_folder(__doc__)
    past, slip = {}, {}
    for schedule in SCHEDULES:
        arm = common.native(scenes.arm(), 2.0, row_schedule=schedule, **ARM)
        past[schedule] = degrees_past_stop(arm)
        slip[schedule] = slip_mm(
            common.native(scenes.gripper(), GRASP_SECONDS, TARGETS, row_schedule=schedule, **GRASP)
        )
        print(
            f"{schedule:22} arm {past[schedule][-1]:.3f} deg past its stop, "
            f"box at {arm.body_q[-1, 1, 2]:.3f} m; grasp slips {slip[schedule][-1]:.1f} mm"
        )
    common.plot(folder / "row_schedule.png", {"arm past its stop [deg]": past, "slip in the grasp [mm]": slip})

    def overshoot(model: sj.Model) -> jax.Array:
        return degrees_past_stop(common.simulate(model, 1.0, sj.Options(**ARM))[1])[-1]

    slope = jax.jit(jax.grad(overshoot))(model_from_newton(scenes.arm().finalize()))
    print(f"d(overshoot) / d(hinge armature) = {slope.joint_armature[0]:.1f} deg per kg m^2")


if __name__ == "__main__":
    main()
