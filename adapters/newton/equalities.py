"""Mimic rows, from Newton's mimic joints and from an MJCF's joint equalities."""

from typing import Any, NamedTuple

import numpy as np

from steel_jax.adapters.newton.layout import Layout, host, same_in_all_worlds

_JOINT_EQUALITY = 2
_AS_LOOP_JOINT = 1


class Mimics(NamedTuple):
    """The rows in Steel's order: equalities, then each DOF of each following joint."""

    dofs: np.ndarray
    """[row, 2], within a world."""
    equalities: np.ndarray
    """[world, row]: the sources of the leading rows."""
    joints: np.ndarray
    """[world, row]: the sources of the others."""


def find_mimics(model: Any, layout: Layout) -> Mimics:
    """The mimic rows of the worlds in `layout`. An active equality that is not supported is an error."""
    starts = host(model, "joint_qd_start")
    equalities, pairs = _joint_equalities(model, layout)
    leaders = host(model, "joint_mimic_joint", np.full(model.joint_count, -1))
    follows = same_in_all_worlds("mimic joints", layout.local("joint", leaders[layout.joint])) >= 0
    columns = []
    for column in np.flatnonzero(follows):
        joint = layout.joint[0, column]
        for i in range(starts[joint + 1] - starts[joint]):
            pairs.append((starts[joint] + i, starts[leaders[joint]] + i))
            columns.append(column)
    return Mimics(layout.local("dof", np.array(pairs, int).reshape(-1, 2)), equalities, layout.joint[:, columns])


def _joint_equalities(model: Any, layout: Layout) -> tuple[np.ndarray, list[tuple[int, int]]]:
    if not layout.equality.size:
        return layout.equality, []
    starts, articulation = host(model, "joint_qd_start"), host(model, "joint_articulation")
    scalar = np.diff(host(model, "joint_q_start")) == np.diff(starts)
    names = ("type", "target_kind", "enabled", "polycoef", "joint1", "joint2", "joint1_dof", "joint2_dof")
    fields = {name: host(model.mujoco, f"equality_constraint_{name}") for name in names}
    columns, pairs = [], []
    for column, row in enumerate(layout.equality[0]):
        this = {name: values[row] for name, values in fields.items()}
        joints = [this["joint1"], this["joint2"]]
        if this["type"] != _JOINT_EQUALITY:
            if this["target_kind"] == _AS_LOOP_JOINT:
                continue
            fault = "was not imported as a loop joint"
        elif min(joints) < 0 or articulation[joints[0]] != articulation[joints[1]] or not scalar[joints].all():
            fault = "does not couple two hinges or slides of one articulation"
        elif np.any(this["polycoef"][2:]):
            fault = "is not linear"
        else:
            first, second = (max(this[f"joint{i + 1}_dof"], starts[joint]) for i, joint in enumerate(joints))
            columns.append(column)
            pairs.append((first, second))
            continue
        if this["enabled"]:
            name = model.mujoco.equality_constraint_label[row] or int(row)
            raise NotImplementedError(f"equality {name!r} {fault}. Remove it, or make it inactive")
    return layout.equality[:, columns], pairs


def mimic_leaves(model: Any, mimics: Mimics) -> dict[str, np.ndarray]:
    """`mimic_coeffs` [world, row, 2] and `mimic_enabled` [world, row]."""
    mujoco = getattr(model, "mujoco", None)
    linear = host(mujoco, "equality_constraint_polycoef", np.zeros((0, 5))).reshape(-1, 5)[:, :2]
    owned = host(model, "joint_mimic_coeffs", np.zeros((0, 2)))[mimics.joints]
    enabled = host(mujoco, "equality_constraint_enabled", np.zeros(0))[mimics.equalities]
    return {
        "mimic_coeffs": np.concatenate([linear[mimics.equalities], owned], 1),
        "mimic_enabled": np.concatenate([enabled, np.ones(mimics.joints.shape)], 1),
    }


def mimic_writes(model: Any, mimics: Mimics, leaves: dict[str, np.ndarray]) -> list[tuple[Any, np.ndarray, np.ndarray]]:
    """`mimic_leaves` backwards, as (Warp array, index, values)."""
    split = mimics.equalities.shape[1]
    coeffs, enabled = leaves["mimic_coeffs"], leaves["mimic_enabled"] > 0
    if not enabled[:, split:].all():
        raise ValueError("Newton cannot store a disabled mimic joint; set mimic_enabled to 1")
    writes = [(model.joint_mimic_coeffs, mimics.joints, coeffs[:, split:])]
    if split:
        polynomial = np.pad(coeffs[:, :split], ((0, 0), (0, 0), (0, 3)))
        writes.append((model.mujoco.equality_constraint_polycoef, mimics.equalities, polynomial))
        writes.append((model.mujoco.equality_constraint_enabled, mimics.equalities, enabled[:, :split]))
    return writes
