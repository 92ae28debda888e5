"""Six shapes fall onto each other: the boxes come to rest, and round shapes roll away."""

import jax
import numpy as np

import steel_jax as sj
from examples.tutorials import common, scenes
from steel_jax.adapters import model_from_newton

NAMES = ("first box", "first sphere", "capsule", "cylinder", "second box", "second sphere")


def speeds(run: common.Trajectory) -> np.ndarray:
    """[step, body]"""
    return np.linalg.norm(run.joint_qd.reshape(-1, len(NAMES), 6)[..., :3], axis=-1)


def main() -> None:
    folder = common.output_folder(__doc__)
    curves = dict(zip(NAMES, speeds(common.native(scenes.shapes(), 4.0)).T))
    for name, speed in curves.items():
        print(f"{name:14} moves at {speed[-1]:.3f} m/s after 4 s")
    common.plot(folder / "hello.png", {"speed [m/s]": curves})

    def sphere_x(model: sj.Model) -> jax.Array:
        return common.simulate(model, 0.5, sj.Options())[1].body_q[-1, 1, 0]

    slope = jax.jit(jax.grad(sphere_x))(model_from_newton(scenes.shapes().finalize()))
    print(f"d(first sphere's x at 0.5 s) / d(its radius) = {slope.shape_scale[2, 0]:.3f}")


if __name__ == "__main__":
    main()
