"""Checks and wording that every source of models shares."""

from collections.abc import Collection, Iterable

import numpy as np

from steel_jax.data.model import OPTIONAL_LEAVES, Model
from steel_jax.data.record import field_kinds
from steel_jax.data.topology import Topology

IGNORABLE = (
    "actuators",
    "ball_joint_settings",
    "contact_pairs",
    "fluid",
    "gravity_compensation",
    "loop_joint_settings",
    "tendons",
)
"""Features without which a model still runs. SolverSteel leaves them out too, on a CPU."""

NOTHING_MOVES = "the model has nothing that moves. Give it a joint, or load it with floating=True"

_FROM_ZERO = (
    "body_mass",
    "joint_armature",
    "joint_friction",
    "joint_friction_load_coefficient",
    "shape_material_mu",
    "shape_torsion_radius",
    "tendon_friction",
)


def listed(names: Iterable[str]) -> str:
    """The first three distinct names and a count of the rest, for a message."""
    found = list(dict.fromkeys(names))
    return ", ".join(map(repr, found[:3])) + (f" and {len(found) - 3} more" if len(found) > 3 else "")


def refuse_unphysical(topology: Topology, leaves: dict[str, np.ndarray]) -> None:
    """Raise `ValueError` for a NaN, or a mass or friction that is negative or infinite. `leaves` are [world, ...]."""
    kinds = field_kinds(Model) | OPTIONAL_LEAVES
    for name, values in leaves.items():
        bad = np.isnan(values)
        if name in _FROM_ZERO:
            bad |= (values < 0) | np.isinf(values)
        if bad.any():
            place, names = tuple(np.argwhere(bad)[0]), getattr(topology, f"{kinds.get(name)}_label", None)
            owner = f" of {names[place[1]]!r}" if names else ""
            raise ValueError(f"{name}{owner} is {values[place]}; give it a physical value")


def check_names(keyword: str, names: Collection[str]) -> None:
    """Refuse one string in place of a list, which would be read letter by letter."""
    if isinstance(names, str):
        raise TypeError(f"{keyword} takes a list of names, such as [{names!r}]")
