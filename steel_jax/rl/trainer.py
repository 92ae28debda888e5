"""The training loop, with its trials, checkpoints and learning curve."""

import functools
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from steel_jax import vmap_worlds
from steel_jax.envs import Env
from steel_jax.rl import checkpoint as checkpoints
from steel_jax.rl import trial, updates
from steel_jax.rl.agent import Agent, Learner
from steel_jax.rl.networks import MLP, Network
from steel_jax.rl.policy import Policy
from steel_jax.rl.ppo import PPO
from steel_jax.rl.shac import SHAC
from steel_jax.rl.trial import Trial

METHODS: dict[str, Callable[[], PPO | SHAC]] = {"ppo": PPO, "shac": SHAC}


class Trainer:
    """Trains policies for one environment. It keeps its compiled functions, so a second run starts at once.

    If the observation is a dict, the actor sees its "state". The critic sees its "privileged_state", if it has one.
    Both are normalised by their running means and variances.

    Args:
        env: The environment.
        method: A `PPO` or a `SHAC`, or "ppo" or "shac" for their defaults.
        actor: A network with one output for each action. By default `MLP((128, 64, env.action_size))`.
        critic: A network with one output. By default `MLP((64, 64, 1))`.

    Attributes:
        env: As given.
        method: The `PPO` or `SHAC`.
    """

    def __init__(
        self, env: Env, method: PPO | SHAC | str = "ppo", *, actor: Network | None = None, critic: Network | None = None
    ) -> None:
        if not isinstance(env, Env):
            raise TypeError(f"a Trainer takes an Env, such as Env(task), not {type(env).__name__}")
        if not isinstance(method, PPO | SHAC) and method not in METHODS:
            raise ValueError(f"method must be a PPO(), a SHAC() or one of {list(METHODS)}, not {method!r}")
        self.env, self.method = env, METHODS[method]() if isinstance(method, str) else method
        self._agent = Agent(actor or MLP((128, 64, env.action_size)), critic or MLP((64, 64, 1)))
        self._reset = jax.jit(vmap_worlds(env.reset))
        self._update = jax.jit(functools.partial(self.method.update, env, self._agent))
        self._trial = jax.jit(lambda x: trial.episodes(env, self.policy(x), trial.WORLDS, trial.STEPS, trial.SEED))

    def begin(self, seed: int = 0) -> Learner:
        """An untrained learner."""
        sizes = self.env.observation_size, self.env.action_size
        return self._agent.begin(jax.random.PRNGKey(seed), *sizes, self.method.spread, updates.adam(0, 0))

    def load(self, checkpoint: str | os.PathLike[str]) -> Learner:
        """The learner in a checkpoint of `train`, for the same task and networks."""
        return checkpoints.load(Path(checkpoint), self._fresh(0)).learner

    def policy(self, learner: Learner) -> Policy:
        """The learner's actor, without its noise."""
        return Policy(self._agent.actor, learner.actor.parameters, learner.scaling)

    def trial(self, learner: Learner) -> Trial:
        """`evaluate` at its defaults, which is compiled once for all learners."""
        return jax.device_get(self._trial(jax.device_get(learner)))

    def train(
        self,
        samples: float,
        seed: int = 0,
        *,
        every: int = 20,
        checkpoint: str | os.PathLike[str] | None = None,
        until: Callable[[Trial], Any] = lambda _: False,
        progress: bool = True,
    ) -> tuple[Learner, np.ndarray]:
        """Train a policy.

        Args:
            samples: How many actions to take over all worlds, those of a checkpoint included.
            seed: For the networks, the episodes and the noise.
            every: After this many updates, and at the end, there is a trial and the checkpoint is written.
            checkpoint: A file. If it exists, training carries on from it.
            until: It gets each trial, and may log it. Training stops when it returns true.
            progress: Whether to show a bar.

        Returns:
            The learner, and the curve [trial, 3]: the samples, the seconds with compilation, and the mean return.
        """
        from tqdm.auto import tqdm

        if not (0 < samples < math.inf and every >= 1):
            raise ValueError(f"samples must be above 0 and every from 1, not {samples} and {every}")
        began, worlds, path = time.perf_counter(), self.method.worlds, Path(checkpoint) if checkpoint else None
        (learner, task_states, curve), last = self._fresh(seed), None
        if path and path.exists():
            learner, last, curve = checkpoints.load(path, checkpoints.Run(learner, task_states, curve))
        elif path:
            path.parent.mkdir(parents=True, exist_ok=True)
        batch, (taken, spent, _) = worlds * self.method.horizon, curve[-1]
        states = self._reset(jax.random.split(learner.key, worlds), last)
        # Episodes that ran in step with each other would show the critic only one phase at a time.
        ages = np.random.default_rng(seed).integers(self.env.episode_length, size=worlds)
        states = states.replace(episode=states.episode._replace(steps=ages.astype(states.episode.steps.dtype)))
        count = math.ceil((samples - taken) / batch)
        for number in (bar := tqdm(range(1, count + 1), disable=not progress, unit="update")):
            done = taken + number * batch
            # As NumPy, the inputs look the same to JAX each time, and compile once.
            learner, states = self._update(*jax.device_get((learner, states)), np.float32(min(done / samples, 1)))
            if number % every == 0 or number == count:
                result = self.trial(learner)
                if not all(np.isfinite(x).all() for x in jax.tree.leaves((learner, result.returns))):
                    raise FloatingPointError("the task gave a reward or an observation that is not finite")
                curve.append([done, spent + time.perf_counter() - began, float(result.returns.mean())])
                means = result.means()
                bar.set_postfix({"return": curve[-1][2], **{name: means[name] for name in result.report}})
                if path:
                    checkpoints.save(path, checkpoints.Run(learner, states.episode.task_state, curve))
                if until(result):
                    break
        return learner, np.array(curve[1:])

    def _fresh(self, seed: int) -> checkpoints.Run:
        keys = jax.random.split(jax.random.PRNGKey(0), self.method.worlds)
        shapes = jax.eval_shape(self._reset, keys, None).episode.task_state
        return checkpoints.Run(self.begin(seed), shapes, [[0.0, 0.0, np.nan]])


def plot(curves: dict[str, np.ndarray]) -> Any:
    """A Matplotlib figure of curves from `Trainer.train`. Labels that start with the same word share a colour."""
    from matplotlib.figure import Figure

    figure, kinds = Figure(figsize=(9, 3.4), layout="constrained"), list(dict.fromkeys(x.split()[0] for x in curves))
    for column, (axes, label) in enumerate(zip(figure.subplots(1, 2), ("samples", "seconds, compilation included"))):
        for name, curve in curves.items():
            axes.plot(curve[:, column], curve[:, 2], f"C{kinds.index(name.split()[0])}", label=name)
        axes.set(xlabel=label, ylabel="return")
        axes.legend(fontsize=8)
    return figure
