"""How well and how soon an arm learns to pick up a cube, and how its policy then does in MuJoCo C."""

import argparse
from pathlib import Path

from steel_jax import envs, rl

WORLDS, SEED = 128, 2027
"""Of the final test. Its seed is not that of the trials during training."""
NEAR = 0.05
"""[m]: an episode succeeds if it ends with the cube this near to the target."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("robot", type=Path)
    parser.add_argument("--samples", type=float, default=2e6)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    env = envs.Env(envs.PickCube(arguments.robot))
    trainer = rl.Trainer(env, rl.PPO(worlds=256, discount=0.95))
    for seed in arguments.seeds:
        learner, curve = trainer.train(arguments.samples, seed, every=50, progress=False)
        for name, test in (("here", env), ("in MuJoCo C", env.on_mujoco())):
            trial = rl.evaluate(test, trainer.policy(learner), worlds=WORLDS, seed=SEED)
            held = (trial.report["lifted"][:, -1] > 0) & (trial.report["distance"][:, -1] < NEAR)
            print(f"Seed {seed}, after {curve[-1, 1]:.0f} s: {held.sum()} of {WORLDS} succeed {name}", flush=True)


if __name__ == "__main__":
    main()
