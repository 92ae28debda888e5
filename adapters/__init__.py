"""Robot files, MuJoCo and Newton, in and out. Each name loads what it needs when it is first used."""

import ast
import functools
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

__all__ = [
    "MujocoSimulator",
    "Replay",
    "SolverSteelJax",
    "WorldGroup",
    "batch_from_newton",
    "contacts_from_newton",
    "contacts_to_newton",
    "control_from_mujoco",
    "control_from_newton",
    "control_to_mujoco",
    "control_to_newton",
    "example_path",
    "groups_from_newton",
    "load_model",
    "model_from_mujoco",
    "model_from_newton",
    "model_to_mujoco",
    "model_to_newton",
    "options_from_mujoco",
    "record",
    "replay",
    "state_from_mujoco",
    "state_from_newton",
    "state_to_mujoco",
    "state_to_newton",
    "write_changes",
]


def __dir__() -> list[str]:
    return __all__


if TYPE_CHECKING:
    from steel_jax.adapters.loading import example_path, load_model
    from steel_jax.adapters.mjcf.convert import model_from_mujoco
    from steel_jax.adapters.mjcf.data import control_from_mujoco, control_to_mujoco, state_from_mujoco, state_to_mujoco
    from steel_jax.adapters.mjcf.export import model_to_mujoco
    from steel_jax.adapters.mjcf.options import options_from_mujoco
    from steel_jax.adapters.mjcf.simulator import MujocoSimulator
    from steel_jax.adapters.newton.comparison import Replay, record, replay
    from steel_jax.adapters.newton.models import WorldGroup, batch_from_newton, groups_from_newton, model_from_newton
    from steel_jax.adapters.newton.solver import SolverSteelJax
    from steel_jax.adapters.newton.states import (
        contacts_from_newton,
        contacts_to_newton,
        control_from_newton,
        control_to_newton,
        state_from_newton,
        state_to_newton,
    )
    from steel_jax.adapters.newton.write_back import model_to_newton
    from steel_jax.adapters.writing import write_changes
else:

    @functools.cache
    def _modules() -> dict[str, str]:
        """The module of each name, read from the imports above, which only type checkers and the manual follow."""
        nodes = ast.walk(ast.parse(Path(__file__).read_bytes()))
        return {alias.name: node.module for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_modules()[name]), name)
