"""Newton in and out. Importing this loads Newton and Warp; the core never does."""

from steel_jax.adapters.loading import example_path, load_model
from steel_jax.adapters.models import WorldGroup, batch_from_newton, groups_from_newton, model_from_newton
from steel_jax.adapters.replay import Replay, record, replay
from steel_jax.adapters.solver import SolverSteelJax
from steel_jax.adapters.states import (
    contacts_from_newton,
    contacts_to_newton,
    control_from_newton,
    control_to_newton,
    state_from_newton,
    state_to_newton,
)
from steel_jax.adapters.write_back import model_to_newton

__all__ = [
    "Replay",
    "SolverSteelJax",
    "WorldGroup",
    "batch_from_newton",
    "contacts_from_newton",
    "contacts_to_newton",
    "control_from_newton",
    "control_to_newton",
    "example_path",
    "groups_from_newton",
    "load_model",
    "model_from_newton",
    "model_to_newton",
    "record",
    "replay",
    "state_from_newton",
    "state_to_newton",
]
