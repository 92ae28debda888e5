"""Train a policy on a built-in task, with checkpoints, a learning curve and a replay."""

import argparse
from pathlib import Path

import steel_jax as sj
from steel_jax import envs
from steel_jax.rl import SHAC, Trainer, plot

ROBOT_TASKS = {"joystick": envs.Joystick, "pick_cube": envs.PickCube}
FAR_SIGHTED = SHAC(horizon=32, discount=0.99)
"""For the small tasks, whose actions are short and whose rewards, as of a swing-up, come late."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("task", choices=[*envs.TASKS, *ROBOT_TASKS])
    parser.add_argument("--robot", type=Path, help=f"the robot's file, for {' and '.join(ROBOT_TASKS)}")
    parser.add_argument("--method", choices=["shac", "ppo"], default="shac")
    parser.add_argument("--samples", type=float, default=2e6, help="actions, over all worlds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out"), help="a checkpoint there is carried on")
    parser.add_argument("--onnx", action="store_true", help="also write the policy as ONNX")
    arguments = parser.parse_args()
    if (arguments.task in ROBOT_TASKS) != bool(arguments.robot):
        parser.error(f"give --robot for {' and '.join(ROBOT_TASKS)}, and for no other task")
    env = envs.Env(ROBOT_TASKS[arguments.task](arguments.robot)) if arguments.robot else envs.make(arguments.task)
    name = f"{arguments.task}_{arguments.robot.stem}" if arguments.robot else arguments.task
    method = FAR_SIGHTED if arguments.method == "shac" and not arguments.robot else arguments.method
    trainer, stem = Trainer(env, method), arguments.out / f"{name}_{arguments.method}_{arguments.seed}"
    learner, curve = trainer.train(arguments.samples, arguments.seed, checkpoint=f"{stem}.npz")
    result = trainer.trial(learner)
    plot({arguments.method: curve}).savefig(f"{stem}.png")
    sj.show(env.task.model, result.joint_q[:4], env.dt).save(f"{stem}.html")
    if arguments.onnx:
        trainer.policy(learner).save_onnx(f"{stem}.onnx")
    means = ", ".join(f"{name} {value:.2f}" for name, value in result.means().items())
    print(f"return {result.returns.mean():.1f}; per step: {means}; wrote {stem}.*")


if __name__ == "__main__":
    main()
