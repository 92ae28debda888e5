"""How a model and a state print."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from steel_jax.data.topology import JointType, ShapeType


def _known(*leaves: Any) -> bool:
    """JAX also builds these records around tracers and placeholders."""
    return all(isinstance(x, jax.Array | np.ndarray) and not isinstance(x, jax.core.Tracer) for x in leaves)


def _listed(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "") or "none"


def _names(labels: Sequence[str]) -> str:
    names = [name for label in labels if (name := label.rpartition("/")[2])]
    if not (unnamed := len(labels) - len(names)):
        return _listed(names)
    return f"{_listed(names)}; {unnamed} unnamed" if names else f"{unnamed} unnamed"


def _tally(kinds: np.ndarray, names: Any) -> str:
    return _listed([f"{n} {names(kind).name.lower()}" for kind, n in zip(*np.unique(kinds, return_counts=True))])


def _batch(shape: tuple[int, ...]) -> str:
    return f", a batch of {' x '.join(map(str, shape))}" if shape else ""


def of_model(model: Any) -> str:
    """A model's mass, and a line for each kind of part."""
    topology, mass = model.topology, model.body_mass

    lines = {
        "bodies": _names(topology.body_label),
        "joints": f"{_tally(topology.joint_type, JointType)}; {topology.dof_count} DOFs",
        "shapes": f"{_tally(topology.shape_type, ShapeType)}; {topology.slot_count} contact slots",
        "actuators": _names(topology.actuator_label),
        "keyframes": _names(topology.key_label),
    }
    if topology.tendon_count:
        lines["tendons"] = _names(topology.tendon_label)
    head = (
        f"Model{_batch(mass.shape[:-1])}, {mass.dtype}, {np.mean(np.sum(mass, -1)):.4g} kg" if _known(mass) else "Model"
    )
    return "\n".join([head, *(f"  {name:10} {text}" for name, text in lines.items())])


def of_state(state: Any) -> str:
    """A state's coordinates, its number of loaded contacts and its flags."""
    if not _known(*jax.tree.leaves(state)) or state.joint_q is None:
        return f"State({', '.join(f'{name}={value!r}' for name, value in vars(state).items())})"
    worlds = state.joint_q.shape[:-1]

    def numbers(values: Any) -> str:
        return np.array2string(
            np.asarray(values), 110, 4, True, prefix=" " * 12, threshold=60, edgeitems=2 if worlds else 8
        )

    pressing = np.any(np.asarray(state.memory.impulse) != 0, -1).sum(-1)
    raised = {name: np.count_nonzero(flag) for name, flag in vars(state.status).items()}
    lines = {
        "joint_q": numbers(state.joint_q),
        "joint_qd": numbers(state.joint_qd),
        "contacts": f"{pressing.mean():.3g} bear load{' on average' if worlds else ''}",
        "flags": _listed([f"{name} in {count}" if worlds else name for name, count in raised.items() if count]),
    }
    return "\n".join([f"State{_batch(worlds)}", *(f"  {name:9} {text}" for name, text in lines.items())])
