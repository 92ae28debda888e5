"""Drives as rows: whether velocity iterations solve them again, and two ways to limit a joint's speed."""

from typing import Any

import jax

import steel_jax as sj
from examples.tutorials import common, scenes
from steel_jax.adapters import model_from_newton

PUSHER: dict[str, Any] = {"drive_mode": "rows", "iterations": 3, "velocity_iterations": 2, "baumgarte": 0.8}
FLYWHEEL: dict[str, Any] = {
    "drive_mode": "rows",
    "enable_joint_velocity_limits": True,
    "velocity_limit_activation_fraction": 0.9,
}


def main() -> None:
    folder = common.output_folder(__doc__)
    pusher = {
        mode: common.native(scenes.pusher(), 1.0, velocity_drive_mode=mode, **PUSHER).joint_qd[:, 0]
        for mode in ("freeze", "active")
    }
    wheel = {
        name: common.native(scenes.flywheel(), 2.0, fuse_joint_velocity_limits=fused, **FLYWHEEL).joint_qd[:, 0]
        for name, fused in (("fused", True), ("rows", False))
    }
    print(*(f"pusher, {mode}: {speed[-1]:.4f} m/s" for mode, speed in pusher.items()), sep="\n")
    print(*(f"flywheel, {name}: {speed[-1]:.4f} rad/s" for name, speed in wheel.items()), sep="\n")
    common.plot(folder / "drive_rows.png", {"pusher speed [m/s]": pusher, "flywheel speed [rad/s]": wheel})

    def speed(model: sj.Model) -> jax.Array:
        return common.simulate(model, 1.0, sj.Options(**PUSHER))[1].joint_qd[-1, 0]

    slope = jax.jit(jax.grad(speed))(model_from_newton(scenes.pusher().finalize()))
    print(f"d(pusher speed) / d(friction of ground and box) = {slope.shape_material_mu[::2].sum():.3f} m/s")


if __name__ == "__main__":
    main()
