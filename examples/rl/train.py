"""Train a policy on a built-in task, with checkpoints, a learning curve and a replay."""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from matplotlib.figure import Figure
from tqdm.auto import tqdm

import steel_jax as sj
from examples.rl import agent, ppo, shac
from examples.rl.agent import Learner
from steel_jax import envs
from steel_jax.data.files import replacing

METHODS: dict[str, Any] = {"shac": shac, "ppo": ppo}
TRIAL_WORLDS, TRIAL_STEPS = 32, 300
CHECKPOINT_VERSION = 1


class Trial(NamedTuple):
    """Each world's first episode, without action noise, for up to `TRIAL_STEPS`."""

    returns: Array
    terms: dict[str, Array]
    """[world, step]: 0 once the episode has ended."""
    joint_q: Array


def trial(env: envs.Env, learner: Learner, key: Array) -> Trial:
    """For one world."""

    def step(carry: tuple[envs.EnvState, Array], _: None) -> tuple[tuple[envs.EnvState, Array], Any]:
        state, alive = carry
        after = env.step(state, learner.act(state.obs))
        return (after, alive * (1 - after.done)), (
            {name: alive * x for name, x in after.metrics.items()},
            state.data.joint_q,
        )

    terms, joint_q = lax.scan(step, (env.reset(key), jnp.ones(())), length=min(TRIAL_STEPS, env.episode_length))[1]
    return Trial(jnp.sum(jnp.stack(list(terms.values()))), terms, joint_q)


def trial_keys() -> Array:
    return jax.random.split(jax.random.PRNGKey(1234), TRIAL_WORLDS)


def save(path: Path, learner: Learner, curve: list[list[float]]) -> None:
    with replacing(path) as file:
        np.savez(file, *jax.tree.leaves(learner), curve=curve, version=CHECKPOINT_VERSION)


def load(path: Path, like: Learner) -> tuple[Learner, list[list[float]]]:
    leaves, structure = jax.tree.flatten(like)
    with np.load(path) as file:
        saved = [file.get(f"arr_{i}") for i in range(len(leaves))]
        if file.get("version") != CHECKPOINT_VERSION or list(map(np.shape, saved)) != list(map(np.shape, leaves)):
            raise ValueError(f"{path} is of another task or version; choose another --out")
        return jax.tree.unflatten(structure, saved), file["curve"].tolist()


class Trainer:
    """It keeps its compiled functions, so a second run starts at once."""

    def __init__(self, env: envs.Env, method: str) -> None:
        self.env, self.method = env, METHODS[method]
        self._reset, self._update = (
            jax.jit(sj.vmap_worlds(env.reset)),
            jax.jit(functools.partial(self.method.update, env)),
        )
        self._trial = jax.jit(sj.vmap_worlds(functools.partial(trial, env), (None, 0)))

    def begin(self, seed: int) -> Learner:
        sizes = self.env.observation_size, self.env.action_size
        return agent.begin(jax.random.PRNGKey(seed), *sizes, self.method.LOG_SPREAD, self.method.optimiser(0))

    def trial(self, learner: Learner) -> Trial:
        return jax.device_get(self._trial(jax.device_get(learner), trial_keys()))

    def train(
        self,
        samples: float,
        seed: int = 0,
        *,
        every: int = 20,
        checkpoint: Path | None = None,
        until: Callable[[Trial], bool] = lambda _: False,
        progress: bool = True,
    ) -> tuple[Learner, np.ndarray]:
        """The learner, and [trial, (samples, seconds, mean return)]. An existing `checkpoint` is carried on."""
        learner, curve, began = self.begin(seed), [[0.0, 0.0, np.nan]], time.perf_counter()
        if checkpoint and checkpoint.exists():
            learner, curve = load(checkpoint, learner)
        batch, (taken, spent, _) = self.method.WORLDS * self.method.HORIZON, curve[-1]
        states, updates = self._reset(jax.random.split(learner.key, self.method.WORLDS)), int(np.ceil(samples / batch))
        # Episodes that ran in step with each other would show the critic only one phase at a time.
        ages = np.random.default_rng(seed).integers(self.env.episode_length, size=self.method.WORLDS, dtype=np.int32)
        states = states.replace(episode=states.episode._replace(steps=ages))
        for number in (bar := tqdm(range(round(taken / batch) + 1, updates + 1), disable=not progress)):
            # As NumPy, the inputs look the same to JAX each time, and compile once.
            learner, states = self._update(*jax.device_get((learner, states)), np.float32(number / updates))
            if number % every == 0 or number == updates:
                result = self.trial(learner)
                curve.append([number * batch, spent + time.perf_counter() - began, float(result.returns.mean())])
                bar.set_postfix({"return": f"{curve[-1][2]:.1f}"})
                if checkpoint:
                    save(checkpoint, learner, curve)
                if until(result):
                    break
        return learner, np.array(curve[1:])


def plot(curves: dict[str, np.ndarray]) -> Figure:
    """Curves whose labels start with the same word share a colour."""
    figure, kinds = Figure(figsize=(9, 3.4), layout="constrained"), list(dict.fromkeys(x.split()[0] for x in curves))
    for column, (axes, label) in enumerate(zip(figure.subplots(1, 2), ("samples", "seconds, compilation included"))):
        for name, curve in curves.items():
            axes.plot(curve[:, column], curve[:, 2], f"C{kinds.index(name.split()[0])}", label=name)
        axes.set(xlabel=label, ylabel="return")
        axes.legend(fontsize=8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("task", choices=envs.TASKS)
    parser.add_argument("--method", choices=METHODS, default="shac")
    parser.add_argument("--samples", type=float, default=2e6, help="actions, over all worlds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out"), help="a checkpoint there is carried on")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(envs.make(arguments.task), arguments.method)
    stem = arguments.out / f"{arguments.task}_{arguments.method}_{arguments.seed}"
    learner, curve = trainer.train(arguments.samples, arguments.seed, checkpoint=stem.with_suffix(".npz"))
    result = trainer.trial(learner)
    plot({arguments.method: curve}).savefig(stem.with_suffix(".png"))
    sj.show(trainer.env.task.model, result.joint_q[:4], trainer.env.dt).save(stem.with_suffix(".html"))
    terms = ", ".join(f"{name} {values.mean():.2f}" for name, values in result.terms.items())
    print(f"return {result.returns.mean():.1f}; per step: {terms}; wrote {stem}.npz, .png and .html")


if __name__ == "__main__":
    main()
