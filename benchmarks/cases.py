"""A benchmark scene as files, which open without Newton, and the actions that every engine is given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import steel_jax as sj

DT = 1 / 240
HELD = 8
"""Steps per random action."""

SETTINGS: dict[str, dict[str, Any]] = {
    "warm_stack": {"iterations": 4, "contact_warmstart": True, "contact_warmstart_decay": 1.0},
    "flywheel": {"drive_mode": "rows", "enable_joint_velocity_limits": True},
}
"""Where a tutorial's subject is an option. Both we and SolverSteel get these."""


class Actions(NamedTuple):
    ctrl: np.ndarray
    """[world, step, actuator]"""
    joint_f: np.ndarray
    """[world, step, dof]"""


class Case(NamedTuple):
    name: str
    model: sj.Model
    starts: np.ndarray
    """[start, coord]: poses reached under random actions. The worlds take them in turn, at rest."""
    push: np.ndarray
    """[dof]: the size of the random forces in a scene with no actuators."""
    folder: Path
    commands: np.ndarray | None = None
    """[2, actuator]: the range of the random `ctrl`, if not from -1 to 1."""

    @classmethod
    def load(cls, folder: Path, name: str) -> "Case":
        with np.load(folder / f"{name}.inputs.npz") as inputs:
            return cls(
                name, sj.load(folder / f"{name}.npz"), inputs["starts"], inputs["push"], folder, inputs.get("commands")
            )

    def save(self) -> None:
        sj.save(self.folder / f"{self.name}.npz", self.model)
        commands: dict[str, Any] = {} if self.commands is None else {"commands": self.commands}
        np.savez(self.folder / f"{self.name}.inputs.npz", starts=self.starts, push=self.push, **commands)

    @property
    def mujoco_file(self) -> str:
        return str(self.folder / f"{self.name}.mjb")

    @property
    def settings(self) -> dict[str, Any]:
        return SETTINGS.get(self.name, {})

    def start(self, worlds: int) -> np.ndarray:
        return self.starts[np.arange(worlds) % len(self.starts)].astype(np.float32)

    def actions(self, worlds: int, steps: int) -> Actions:
        random = np.random.default_rng(0)

        def held(size: int) -> np.ndarray:
            return np.repeat(random.uniform(-1, 1, (worlds, -(-steps // HELD), size)), HELD, 1)[:, :steps]

        ctrl, joint_f = held(self.model.topology.actuator_count), held(len(self.push)) * self.push
        if self.commands is not None:
            ctrl = self.commands.mean(0) + 0.5 * ctrl * np.diff(self.commands, axis=0)
        return Actions(ctrl.astype(np.float32), joint_f.astype(np.float32))


def saved_names(folder: Path) -> list[str]:
    return sorted(path.name.removesuffix(".inputs.npz") for path in folder.glob("*.inputs.npz"))


class Outcome(NamedTuple):
    joint_q: np.ndarray
    """[world, coord] at the end. For a gradient, that of the loss with respect to the start."""
    seconds: float | None = None
    """If only a part of the rollout counts."""


class Trial(NamedTuple):
    """An engine made ready for some number of worlds."""

    run: Callable[[], Outcome]
    """One rollout from the start."""
    compiled: Any = None
    compile_seconds: float | None = None
