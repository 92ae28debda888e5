"""Environments for reinforcement learning: pure, differentiable `reset` and `step` for one world."""

import importlib
from typing import Any

from steel_jax.envs.context import Imu, TaskContext
from steel_jax.envs.env import Env, EnvState
from steel_jax.envs.motors import TorqueSpeed
from steel_jax.envs.task import Task
from steel_jax.envs.tasks.joystick import Joystick
from steel_jax.envs.tasks.pick_cube import PickCube

TASKS = ("ant", "cartpole", "hopper", "push", "quadruped")
"""The names that `make` takes."""


def make(name: str, **keywords: Any) -> Env:
    """The environment of a built-in task.

    MuJoCo compiles its model. The files of "ant" and "quadruped" ship with Newton, which is not imported.

    Args:
        name: One of `TASKS`.
        **keywords: Those of `Env`.
    """
    if name not in TASKS:
        others = "Env(Joystick(path)), Env(PickCube(path)) or Env(YourTask())"
        raise KeyError(f"no task is named {name!r}; there are {TASKS}. For a robot file, use {others}")
    return Env(getattr(importlib.import_module(f"steel_jax.envs.tasks.{name}"), name.title())(), **keywords)


__all__ = ["TASKS", "Env", "EnvState", "Imu", "Joystick", "PickCube", "Task", "TaskContext", "TorqueSpeed", "make"]
