"""How soon SHAC and PPO solve the cartpole and make the ant run, and how the ant's policy does in SolverSteel."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import newton
import numpy as np
import warp as wp

import steel_jax as sj
from benchmarks import scenes
from examples.rl.train import FAR_SIGHTED
from steel_jax import envs, rl
from steel_jax.rl.trial import WORLDS

METHODS = ("shac", "ppo")
GOALS: dict[str, tuple[float, int, Callable[[rl.Trial], bool]]] = {
    # In every world, the pole stays within about 11° of upright for the last second.
    "cartpole": (2e6, 10, lambda trial: bool(np.all(trial.terms["upright"][:, -60:] > 0.99))),
    # Over 5 s from rest. An ant that has fallen counts as standing still.
    "ant": (4e6, 5, lambda trial: bool(trial.terms["speed"].mean() > 1)),
}
"""By task: the samples that the learning rate is scheduled over, the updates between trials, and what solves it."""


def return_in_steel(task: envs.Task, policy: rl.Policy) -> float:
    """The same trial, with Newton's pipeline and SolverSteel behind a callback."""
    model, topology = scenes.newton_worlds("ant")(WORLDS), task.model.topology
    solver = newton.solvers.SolverSteel(model, enable_joint_limits=True, articulation_constraint_max=256)
    pipeline, control, before, after = newton.CollisionPipeline(model), model.control(), model.state(), model.state()
    contacts = pipeline.contacts()

    def advance(q: Any, qd: Any, ctrl: Any) -> tuple[np.ndarray, np.ndarray]:
        forces = np.zeros(qd.shape, np.float32)
        forces[:, topology.actuator_dof] = np.asarray(ctrl) * np.asarray(task.model.actuator_gear)
        for array, values in ((before.joint_q, q), (before.joint_qd, qd), (control.joint_f, forces)):
            array.assign(np.ravel(np.array(values)))
        newton.eval_fk(model, before.joint_q, before.joint_qd, before)
        pipeline.collide(before, contacts)
        solver.step(before, after, control, contacts, task.dt)
        return after.joint_q.numpy().reshape(q.shape).copy(), after.joint_qd.numpy().reshape(qd.shape).copy()

    def simulator(_: sj.Model, state: sj.State, control: sj.Control) -> sj.State:
        moving = state.joint_q, state.joint_qd
        q, qd = jax.pure_callback(advance, moving, *moving, control.ctrl, vmap_method="broadcast_all")
        return state.replace(joint_q=q, joint_qd=qd)

    mean = float(rl.evaluate(envs.Env(task, simulator=simulator), policy).returns.mean())
    solver.check_constraint_capacity()
    return mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    wp.config.log_level = wp.LOG_WARNING
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("Seed 0 includes compilation.\n\n| | Samples | Seconds | Return | In SolverSteel |\n|---|---|---|---|---|")
    for task in arguments.tasks:
        env, curves, (samples, every, solved) = envs.make(task), {}, GOALS[task]
        for method in arguments.methods:
            trainer = rl.Trainer(env, FAR_SIGHTED if method == "shac" else method)
            for seed in range(arguments.seeds):
                learner, curve = trainer.train(samples, seed, every=every, until=solved, progress=False)
                curves[f"{method} {seed}"], (taken, seconds, earned), trial = curve, curve[-1], trainer.trial(learner)
                policy = trainer.policy(jax.device_get(learner))
                in_steel = f"{return_in_steel(env.task, policy):.0f}" if (task, method) == ("ant", "shac") else ""
                name = f"{task}, {method}, seed {seed}{'' if solved(trial) else ', not solved'}"
                print(f"| {name} | {taken:,.0f} | {seconds:.0f} | {earned:.0f} | {in_steel} |", flush=True)
                np.save(arguments.out / f"rl_{task}_{method}_{seed}.npy", trial.joint_q)
        rl.plot(curves).savefig(arguments.out / f"rl_{task}.png")


if __name__ == "__main__":
    main()
