"""What a Newton model may hold that we do not simulate, found and refused by name."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import newton
import numpy as np

from steel_jax.adapters.common.physical import IGNORABLE, NOTHING_MOVES, check_names, listed
from steel_jax.adapters.newton.layout import host
from steel_jax.data.topology import JointType, ShapeType, Topology
from steel_jax.rows.closures import CLOSURE_ROWS

_NO_LIMIT = 1e6
"""[m or rad]. Newton stores a missing joint limit as a large number, so one from here on counts as none."""


def _names(labels: Sequence[str], mask: np.ndarray) -> str:
    return listed(labels[i] for i in np.flatnonzero(mask).tolist())


def _joints(model: Any) -> Iterator[tuple[str | None, str, Sequence[str], np.ndarray]]:
    kind, parent, child = (host(model, f"joint_{name}") for name in ("type", "parent", "child"))
    articulation, joints = host(model, "joint_articulation"), model.joint_label
    loop = articulation < 0
    for other in set(kind.tolist()) - set(JointType):
        yield None, f"{newton.JointType(other).name} joints", joints, kind == other
    free = np.isin(kind, (JointType.FREE, JointType.DISTANCE))
    yield None, "a free or distance joint on a parent body", joints, free & (parent >= 0)
    yield None, "disabled tree joints", joints, ~loop & ~host(model, "joint_enabled")
    yield (
        None,
        "loop closures other than ball, revolute and fixed",
        joints,
        loop & ~np.isin(kind, list(CLOSURE_ROWS)),
    )

    owner = np.full(model.body_count + 1, -1)
    owner[child[~loop]] = articulation[~loop]
    inbound = np.bincount(child[~loop], minlength=model.body_count)
    yield None, "bodies without exactly one joint in an articulation", model.body_label, inbound != 1
    yield None, "tree joints between two articulations", joints, ~loop & (parent >= 0) & (owner[parent] != owner[child])
    leader = host(model, "joint_mimic_joint", np.full(len(kind), -1))
    coupled = free | (kind == JointType.BALL)
    yield None, "mimics of ball or free joints", joints, (leader >= 0) & (coupled | coupled[leader])
    yield (
        None,
        "mimics across articulations",
        joints,
        (leader >= 0) & (loop | (articulation != articulation[leader])),
    )

    dof_joint = np.repeat(np.arange(len(kind)), np.diff(host(model, "joint_qd_start")))
    labels = [joints[joint] for joint in dof_joint]
    authored = sum(host(model, f"joint_{name}", 0) != 0 for name in ("stiffness", "target_ke", "target_kd")) > 0
    lower, upper = host(model, "joint_limit_lower", -np.inf), host(model, "joint_limit_upper", np.inf)
    authored = authored | (lower > -_NO_LIMIT) | (upper < _NO_LIMIT)
    ball = (kind == JointType.BALL) & ~loop
    yield (
        "ball_joint_settings",
        "springs, drives or limits on ball joints",
        labels,
        authored & ball[dof_joint],
    )
    yield (
        "loop_joint_settings",
        "springs, drives or limits on loop closures",
        labels,
        authored & loop[dof_joint],
    )


def refuse_barrels(topology: Topology, scales: np.ndarray) -> None:
    """Raise for a colliding cylinder with a barrel radius. `scales` is [world, shape, 3]."""
    barrel = (topology.shape_type == ShapeType.CYLINDER) & np.any(scales[..., 2] != 0, 0)
    if np.any(barrel := barrel & np.isin(np.arange(len(barrel)), topology.shape_pairs)):
        raise NotImplementedError(
            f"cannot collide cylinders with a barrel_radius: {_names(topology.shape_label, barrel)}. Use convex hulls"
        )


def warn_of_joint_settings(model: Any) -> None:
    """Warn of the joint settings that are not simulated, for a solver that goes on without them as Steel does."""
    for key, what, labels, mask in _joints(model):
        if key and np.any(mask):
            warnings.warn(f"ignoring {what}: {_names(labels, mask)}", newton.NewtonWarning, stacklevel=3)


def refuse_unsupported(model: Any, ignore: Collection[str]) -> None:
    """Raise unless `ignore` covers everything in a Newton model that is not simulated."""
    check_names("ignore", ignore)
    if unknown := set(ignore) - set(IGNORABLE):
        raise ValueError(f"cannot ignore {sorted(unknown)}; the choices are {IGNORABLE}")
    if not model.joint_dof_count:
        raise ValueError(NOTHING_MOVES)
    mujoco = getattr(model, "mujoco", None)
    gravcomp = "gravity_compensation", "gravity compensation", model.body_label, host(mujoco, "gravcomp", 0) != 0
    found = [
        (key, f"{what}: {_names(labels, mask)}")
        for key, what, labels, mask in (*_joints(model), gravcomp)
        if np.any(mask)
    ]
    whole_model = [
        (None, "particles", model.particle_count),
        ("tendons", "tendons", model.tendon_count or host(mujoco, "tendon_world", ()).size),
        ("contact_pairs", "explicit contact pairs", host(mujoco, "pair_world", ()).size),
        ("fluid", "fluid forces", np.any(host(mujoco, "density", 0)) or np.any(host(mujoco, "viscosity", 0))),
    ]
    found += [(key, what) for key, what, present in whole_model if present]
    lines = [
        f"- {what}" + (f" (ignore=[{key!r}] goes on without)" if key else "")
        for key, what in found
        if key not in ignore
    ]
    if lines:
        raise NotImplementedError("\n".join(["steel_jax cannot simulate these; remove them from the model:", *lines]))
