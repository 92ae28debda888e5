"""How well and how soon a robot learns to follow a joystick, and how its ONNX file then does in MuJoCo C."""

import argparse
import functools
import math
from pathlib import Path

import numpy as np

import steel_jax as sj
from steel_jax import envs, rl

WORLDS, STEPS, SEED = 64, 500, 2027
"""Of the final test. Its seed is not that of the trials during training."""
GOAL = {"velocity_error": 0.15, "turning_error": 0.2, "failed": 0, "flagged": 0}
TRIALS = 20


def bent(knee: float) -> dict[str, float]:
    """A stance with level feet, by the names of Unitree's humanoids."""
    angles = {"hip_pitch": -knee / 2, "knee": knee, "ankle_pitch": -knee / 2}
    return {f"{side}_{joint}_joint": angle for side in ("left", "right") for joint, angle in angles.items()}


def scores(trial: rl.Trial) -> str:
    means = trial.means()
    return f"{means['velocity_error']:.3f}, {means['turning_error']:.3f}, {(trial.failed | trial.flagged).sum()}"


def film(env: envs.Env, file: Path) -> None:
    """A GIF, beside a policy's file, of the world that walks furthest in 4 s."""
    joint_q = rl.evaluate(env, rl.load_onnx(file), worlds=16, steps=200, seed=SEED).joint_q
    furthest = joint_q[np.linalg.norm(joint_q[:, -1, :2] - joint_q[:, 0, :2], axis=1).argmax()]
    sj.show(env.task.model, furthest, env.dt, follow=True, width=420, height=300).save(file.with_suffix(".gif"))


def run(trainer: rl.Trainer, tests: list[envs.Env], samples: float, seed: int, file: Path) -> tuple[str, np.ndarray]:
    """A row of the table, and the learning curve."""
    met, every = [], math.ceil(samples / TRIALS / trainer.method.worlds / trainer.method.horizon)

    def note(trial: rl.Trial) -> None:
        met.append(all(trial.means()[name] <= most for name, most in GOAL.items()))

    learner, curve = trainer.train(samples, seed, every=every, until=note, progress=False)
    trainer.policy(learner).save_onnx(file)
    results = [scores(rl.evaluate(env, rl.load_onnx(file), worlds=WORLDS, steps=STEPS, seed=SEED)) for env in tests]
    first = "{:,.0f}, {:.0f}".format(*curve[met.index(True)]) if any(met) else "never"
    return f"| {seed} | {curve[-1, 1]:.0f} | {first} | {' | '.join(results)} |", curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("robot", type=Path)
    parser.add_argument("--method", choices=["ppo", "shac"], default="ppo")
    parser.add_argument("--samples", type=float, default=4e6)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--roughness", type=float, default=0.0, help="in m")
    parser.add_argument("--bend", type=float, help="a humanoid's knee angle [rad], for a file with straight legs")
    parser.add_argument("--action-scale", type=float, default=0.8, help="in rad")
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    name, stance = f"{arguments.robot.stem}_{arguments.method}", bent(arguments.bend) if arguments.bend else None
    task = functools.partial(
        envs.Joystick,
        arguments.robot,
        stance=stance,
        action_scale=arguments.action_scale,
        roughness=arguments.roughness,
    )
    # Each world of the test holds one command. It has noise and a random model, no pushes, and all shapes collide.
    test = envs.Env(task(command_time=math.inf, push=0, feet_only=False))
    trainer, curves = rl.Trainer(envs.Env(task()), arguments.method), {}
    print("The first seed includes compilation. Scores are the errors in m/s and rad/s, and the falls.\n")
    print("| Seed | Seconds | First trial at the goal: samples, seconds | Here | In MuJoCo C |\n|---|---|---|---|---|")
    for seed in arguments.seeds:
        file = arguments.out / f"{name}_{seed}.onnx"
        row, curves[f"{arguments.method} {seed}"] = run(
            trainer, [test, test.on_mujoco()], arguments.samples, seed, file
        )
        print(row, flush=True)
    film(test, file)
    rl.plot(curves).savefig(arguments.out / f"{name}.png")


if __name__ == "__main__":
    main()
