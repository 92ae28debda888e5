"""A training run on disk, as an `.npz` file.

It has the `Learner`'s arrays in order as "arr_0" and so on, the learning "curve" and the "version". Version 2 adds the
worlds' task states as "task_0" and so on, so that a curriculum carries on.
"""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from steel_jax.data.files import replacing
from steel_jax.rl.agent import Learner

VERSION = 2


class Run(NamedTuple):
    """What a checkpoint holds."""

    learner: Learner
    task_states: Any
    curve: list[list[float]]


def save(path: Path, run: Run) -> None:
    """An existing file is replaced only by a complete one."""
    tasks = {f"task_{i}": x for i, x in enumerate(jax.tree.leaves(run.task_states))}
    with replacing(path) as file:
        np.savez(file, *jax.tree.leaves(run.learner), curve=run.curve, version=VERSION, **tasks)


def load(path: Path, like: Run) -> Run:
    """The run at `path`, which must have the shapes of `like`."""
    with np.load(path) as file:
        if (version := file.get("version", 0)) not in range(1, VERSION + 1) or "curve" not in file:
            raise ValueError(f"{path} is no checkpoint that this release reads: its version is {version}")

        def read(prefix: str, tree: Any, shape_from: int, advice: str) -> Any:
            leaves, structure = jax.tree.flatten(tree)
            saved = [file[f"{prefix}_{i}"] for i in range(sum(name.startswith(f"{prefix}_") for name in file))]
            if [x.shape[shape_from:] for x in saved] != [x.shape[shape_from:] for x in leaves]:
                raise ValueError(f"{path} is of {advice}. Give the same as before, or another path")
            return jax.tree.unflatten(structure, saved)

        learner = read("arr", like.learner, 0, "another task, or has other networks")
        saved = read("task", like.task_states, 1, "a task with another state")
        # With more worlds than before, some share a past.
        tasks = jax.tree.map(lambda x, like: np.resize(x, like.shape), saved, like.task_states)
        return Run(learner, tasks, file["curve"].tolist())
