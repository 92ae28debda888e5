"""Environments for reinforcement learning: pure, differentiable `reset` and `step` for one world."""

import importlib
from typing import Any

from steel_jax.envs.context import Imu, TaskContext
from steel_jax.envs.env import Env, EnvState
from steel_jax.envs.motors import TorqueSpeed
from steel_jax.envs.task import Task

TASKS = ("ant", "cartpole", "hopper", "push", "quadruped")


def make(name: str, **keywords: Any) -> Env:
    """One of `TASKS`, with the keywords of `Env`. Loading its model needs Newton."""
    if name not in TASKS:
        raise KeyError(f"no task is named {name!r}; there are {TASKS}. For your own, use Env(YourTask())")
    return Env(getattr(importlib.import_module(f"steel_jax.envs.tasks.{name}"), name.title())(), **keywords)


__all__ = ["TASKS", "Env", "EnvState", "Imu", "Task", "TaskContext", "TorqueSpeed", "make"]
