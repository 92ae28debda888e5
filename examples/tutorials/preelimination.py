"""Two sweeps cannot hold a fast four-bar linkage closed, unless its closure is solved before them."""

from typing import Any

import jax
import jax.numpy as jnp

import steel_jax as sj
from examples.tutorials import common, scenes
from steel_jax.adapters import model_from_newton
from steel_jax.math.rotations import Pose

ELIMINATE: dict[str, Any] = {"iterations": 2, "enable_bilateral_preelimination": True}
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {"iterations": 2},
    "nine rows, over Steel's cap": ELIMINATE,
    "closure only": ELIMINATE | {"bilateral_preelimination_include_mimics": False},
    "nine rows, no cap": ELIMINATE | {"steel_preelimination_limits": False},
}


def gap_mm(run: common.Trajectory) -> jax.Array:
    end = Pose.unpack(jnp.asarray(run.body_q[:, scenes.ROCKER])).point(jnp.array([-0.5 * scenes.ROCKER_LENGTH, 0, 0]))
    return 1e3 * jnp.linalg.norm(end - scenes.ROCKER_PIVOT, axis=-1)


def largest_gap_mm(run: common.Trajectory) -> float:
    """Over the 30 Hz frames at which Steel's page samples it."""
    return float(gap_mm(run)[7::8].max())


def main() -> None:
    folder = common.output_folder(__doc__)
    runs = {name: common.native(scenes.four_bar(), 3.0, **options) for name, options in VARIANTS.items()}
    for name, run in runs.items():
        print(f"{name:28} gap up to {largest_gap_mm(run):.2f} mm")
    gaps: dict[str, Any] = {name: gap_mm(run) for name, run in runs.items()}
    common.plot(
        folder / "preelimination.png",
        {"gap [mm]": gaps, "gap, pre-eliminated [mm]": dict(list(gaps.items())[2:])},
    )

    def mean_gap(model: sj.Model) -> jax.Array:
        return gap_mm(common.simulate(model, 1.0, sj.Options(**ELIMINATE))[1]).mean()

    slope = jax.jit(jax.grad(mean_gap))(model_from_newton(scenes.four_bar().finalize()))
    print(f"d(mean gap) / d(crank speed) = {slope.joint_target_qd[0]:.4f} mm per rad/s")


if __name__ == "__main__":
    main()
