"""Robot files, MuJoCo and Newton, in and out. Each name loads what it needs when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {
    "newton.comparison": ("Replay", "record", "replay"),
    "loading": ("example_path", "load_model"),
    "mjcf.convert": ("model_from_mujoco",),
    "mjcf.data": ("control_from_mujoco", "control_to_mujoco", "state_from_mujoco", "state_to_mujoco"),
    "newton.models": ("WorldGroup", "batch_from_newton", "groups_from_newton", "model_from_newton"),
    "newton.solver": ("SolverSteelJax",),
    "newton.states": (
        "contacts_from_newton",
        "contacts_to_newton",
        "control_from_newton",
        "control_to_newton",
        "state_from_newton",
        "state_to_newton",
    ),
    "newton.write_back": ("model_to_newton",),
}
__all__ = [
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
    "model_to_newton",
    "record",
    "replay",
    "state_from_mujoco",
    "state_from_newton",
    "state_to_mujoco",
    "state_to_newton",
]


def __dir__() -> list[str]:
    return __all__


if TYPE_CHECKING:
    from steel_jax.adapters.loading import example_path, load_model
    from steel_jax.adapters.mjcf.convert import model_from_mujoco
    from steel_jax.adapters.mjcf.data import control_from_mujoco, control_to_mujoco, state_from_mujoco, state_to_mujoco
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
else:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
