"""Fit a real cube to some of its tosses onto a table, and score it on the others.

The data are the DAIR Lab's (BSD-3): the folder assets/contactnets_cube of https://github.com/DAIRLab/dair_pll.
Reading its .pt files needs PyTorch. A folder with the same tosses packed as tosses.npz will also do.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import newton
import numpy as np
import warp as wp
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax import sysid
from steel_jax.adapters import model_from_newton

RATE, SUBSTEPS = 148, 4
DT = 1 / (RATE * SUBSTEPS)
EDGE = 0.1048


class Toss(NamedTuple):
    joint_q: np.ndarray
    """[sample, 7]"""
    joint_qd: np.ndarray


def _toss(position: np.ndarray, xyzw: np.ndarray, velocity: np.ndarray, body_spin: np.ndarray) -> Toss:
    turn = Rotation.from_quat(xyzw)
    return Toss(np.c_[position, turn.as_quat()], np.c_[velocity, turn.apply(body_spin)])


def read_tosses(folder: Path) -> list[Toss]:
    if (folder / "tosses.npz").exists():
        with np.load(folder / "tosses.npz") as data:
            fields = [data[name] for name in ("position", "quat_xyzw", "linear_velocity", "angular_velocity_body")]
            return [_toss(*(x[i, :length] for x in fields)) for i, length in enumerate(data["length"])]
    if not (files := sorted(folder.glob("[0-9]*.pt"), key=lambda file: int(file.stem))):
        raise SystemExit(f"{folder} has neither 0.pt, 1.pt, ... nor tosses.npz.\n\n{__doc__}")
    import torch

    # A row is the wxyz quaternion, position, angular velocity in the body's axes, and velocity.
    rows = [torch.load(file, weights_only=True).detach().numpy().astype(float) for file in files]
    return [_toss(x[:, 4:7], x[:, [1, 2, 3, 0]], x[:, 10:13], x[:, 7:10]) for x in rows]


def published_cube() -> sj.Model:
    scene, material = newton.ModelBuilder(), newton.ModelBuilder.ShapeConfig(mu=0.18, restitution=0.125, density=0)
    scene.add_ground_plane(cfg=material)
    body = scene.add_body(mass=0.37, inertia=wp.mat33(8.1e-4 * np.eye(3)), label="cube")
    scene.add_shape_box(body, hx=EDGE / 2, hy=EDGE / 2, hz=EDGE / 2, cfg=material, label="cube")
    return model_from_newton(scene.finalize())


def problem(model: sj.Model, tosses: list[Toss], options: sj.Options) -> sysid.Problem:
    trajectories = []
    for q, qd in tosses:
        times = np.arange(len(q)) / RATE
        trajectories.append(sysid.Trajectory({"position": (times, q[:, :3]), "turn": (times, q[:, 3:])}, q[0], qd[0]))
    parameters = [
        sysid.parameter("shape_material_mu", shared=True),
        sysid.parameter("shape_material_restitution", shared=True),
        sysid.size("cube", bounds=(0.9, 1.1)),
        # Its mass lies between that of a solid cube and that of a hollow one.
        sysid.gyration("cube", bounds=(EDGE / 2, EDGE * (5 / 12) ** 0.5)),
        # The tracker's lengths read short, and its table need not be level.
        sysid.parameter("gravity", bounds=(-11, 1.2)),
    ]
    sensors = {
        "position": sysid.body_position("cube", noise=0.001),
        "turn": sysid.body_orientation("cube", noise=0.02),
    }
    return sysid.Problem(model, parameters, sensors, trajectories, DT, options, fit_starts=False, loss="soft_l1")


@jax.jit(static_argnums=4)
def _poses(model: sj.Model, options: sj.Options, q: Any, qd: Any, steps: int) -> Any:
    def one(q: jax.Array, qd: jax.Array) -> Any:
        start, control = model.state().replace(joint_q=q, joint_qd=qd), model.control()
        return sj.rollout(
            model, start, control, DT, options, steps=steps, substeps=SUBSTEPS, record=lambda s: s.joint_q
        )[1]

    return sj.vmap_worlds(one)(q, qd)


def score(model: sj.Model, options: sj.Options, tosses: list[Toss]) -> tuple[float, float]:
    """From each toss's first sample, the mean error of position in % of the edge, and of orientation in degrees."""
    q, qd = (np.array([x[0] for x in part], np.float32) for part in zip(*tosses))
    poses = np.concatenate([q[:, None], _poses(model, options, q, qd, max(len(x.joint_q) for x in tosses) - 1)], 1)
    errors = []
    for (real, _), simulated in zip(tosses, poses):
        simulated = simulated[: len(real)]
        turn = Rotation.from_quat(simulated[:, 3:]) * Rotation.from_quat(real[:, 3:]).inv()
        errors.append([np.linalg.norm(simulated[:, :3] - real[:, :3], axis=1).mean() / EDGE, turn.magnitude().mean()])
    position, angle = np.mean(errors, 0)
    return 100 * position, np.degrees(angle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fitted", type=int, default=128, help="how many tosses to fit; the rest are scored")
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    tosses = read_tosses(arguments.folder)
    if not 0 < arguments.fitted < len(tosses):
        parser.error(f"--fitted must leave some of the {len(tosses)} tosses to score")
    order = np.random.default_rng(0).permutation(len(tosses))
    fitted, others = ([tosses[i] for i in part] for part in np.split(order, [arguments.fitted]))
    model, options = published_cube(), sj.Options()
    fit = sysid.fit(problem(model, fitted, options), "adam", iterations=30, learning_rate=0.05)
    print(fit)
    for name, (position, angle) in {
        "published, with Steel's options": score(model, sj.Options.steel(), others),
        "published": score(model, options, others),
        "fitted": score(fit.model, options, others),
    }.items():
        print(f"{name}: {position:.1f}% of the edge and {angle:.1f}°, on {len(others)} other tosses")
    arguments.out.mkdir(parents=True, exist_ok=True)
    fit.plot().savefig(arguments.out / "cube_toss.png")


if __name__ == "__main__":
    main()
