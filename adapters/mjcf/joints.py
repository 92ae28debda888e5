"""Bodies, joints and loop closures. Coordinates and DOFs keep MuJoCo's order, and those of closures follow."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf.parts import BALL, FREE, HINGE, SLIDE, Kind, Labels, Part, is_any, name_of, ranges
from steel_jax.data.topology import JointType
from steel_jax.dynamics.effort import UNBOUNDED

_TYPES = {FREE: JointType.FREE, BALL: JointType.BALL, SLIDE: JointType.PRISMATIC, HINGE: JointType.REVOLUTE}
_AXES = {FREE: (3, 3), BALL: (0, 3), SLIDE: (1, 0), HINGE: (0, 1)}


class Joint(NamedTuple):
    """One of our joints. `X_p` and `X_c` [7] are its frames in the parent and the child, and body -1 is the world."""

    label: str
    type: JointType
    parent: int
    child: int
    X_p: np.ndarray
    X_c: np.ndarray
    dof_dim: tuple[int, int]
    sources: list[int]
    """MuJoCo's joints that it stands for."""
    closes_loop: bool = False
    enabled: bool = True
    equality: int = -1
    """MuJoCo's equality that a closure stands for."""


def _runs(m: Any, body: int) -> list[list[int]]:
    """A body's joints, split where one of ours must end. That has slides, and then hinges about one point."""
    runs: list[list[int]] = []
    for joint in range(m.body_jntadr[body], m.body_jntadr[body] + m.body_jntnum[body]):
        last, kind = m.jnt_type[joint - 1] if runs else FREE, m.jnt_type[joint]
        same_point = last == kind == HINGE and np.array_equal(m.jnt_pos[joint - 1], m.jnt_pos[joint])
        if same_point or (last == SLIDE and kind in (SLIDE, HINGE)):
            runs[-1].append(joint)
        else:
            runs.append([joint])
    return runs or [[]]


def _tree_joints(m: Any, labels: Labels) -> list[Joint]:
    joints = []
    for body in range(1, m.nbody):
        parent, frame = m.body_parentid[body] - 1, poses.pose(m.body_pos[body], m.body_quat[body])
        for run in _runs(m, body):
            kinds = m.jnt_type[run]
            kind = JointType.D6 if len(run) > 1 else _TYPES[kinds[0]] if run else JointType.FIXED
            anchor = poses.pose(m.jnt_pos[run[-1]]) if run and kind != JointType.FREE else poses.IDENTITY
            before = poses.IDENTITY if kind == JointType.FREE else poses.compose(frame, anchor)
            linear, angular = np.sum([(0, 0), *(_AXES[one] for one in kinds)], 0)
            joints.append(
                Joint(labels.joint(body, run), kind, parent, body - 1, before, anchor, (linear, angular), run)
            )
            parent, frame = body - 1, poses.IDENTITY
    return joints


def closure_rows(m: Any) -> tuple[np.ndarray, np.ndarray]:
    """The equalities that are a `connect` or `weld` of something that moves, and MuJoCo's bodies [row, 2] of each."""
    rows = np.flatnonzero(is_any(m.eq_type, mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD))
    bodies, on_sites = np.c_[m.eq_obj1id, m.eq_obj2id][rows], is_any(m.eq_objtype[rows], Kind.mjOBJ_SITE)
    bodies[on_sites] = m.site_bodyid[bodies[on_sites]]
    moves = np.any(m.body_treeid[bodies] >= 0, 1)
    return rows[moves], bodies[moves]


def _closures(m: Any, labels: Labels, placement: np.ndarray, are_soft: bool) -> list[Joint]:
    joints = []
    for row, bodies in zip(*closure_rows(m)):
        ends, data = np.array([m.eq_obj1id[row], m.eq_obj2id[row]]), m.eq_data[row]
        is_weld = m.eq_type[row] == int(mujoco.mjtEq.mjEQ_WELD)
        if m.eq_objtype[row] == int(Kind.mjOBJ_SITE):
            frames = poses.pose(m.site_pos[ends], m.site_quat[ends])
        else:
            frames = poses.pose(data[:6].reshape(2, 3))
            if is_weld:
                frames = np.stack([poses.pose(data[3:6], data[6:10] / np.linalg.norm(data[6:10])), frames[0]])
            frames[bodies == 0] = poses.compose(placement, frames[bodies == 0])
            if is_weld and data[10] and not are_soft:
                # Any point of a rigid weld will do, and at a centre of mass its rows are least coupled.
                side = int(m.body_treeid[bodies[0]] < 0)
                centre = poses.compose(poses.inverse(frames[side]), poses.pose(m.body_ipos[bodies[side]]))
                frames = poses.compose(frames, poses.pose(centre[:3]))
        child, parent = (0, 1) if bodies[0] else (1, 0)
        label = f"{labels.model}/{name_of(m, Kind.mjOBJ_EQUALITY, row) or f'equality_{row}'}"
        # A weld whose torque has no weight is a point.
        kind, dof_dim = (JointType.FIXED, (0, 0)) if is_weld and data[10] else (JointType.BALL, (0, 3))
        ties = bodies[parent] - 1, bodies[child] - 1, frames[parent], frames[child]
        joints.append(Joint(label, kind, *ties, dof_dim, [], True, bool(m.eq_active0[row]), row))
    return joints


def all_joints(m: Any, labels: Labels, placement: np.ndarray, *, are_soft: bool) -> list[Joint]:
    """The joints of the tree, and then the loop closures. `placement` [7] moves the closures' anchors on the world."""
    return _tree_joints(m, labels) + _closures(m, labels, placement, are_soft)


def joint_places(joints: list[Joint]) -> np.ndarray:
    """[MuJoCo's joint]: which of ours has it."""
    return np.repeat(np.arange(len(joints)), [len(joint.sources) for joint in joints])


def _passive_joints(m: Any) -> np.ndarray:
    """[MuJoCo's joint]: the ball and free ones that have more than the plain ones simulate."""

    def has(per_dof: np.ndarray) -> np.ndarray:
        return np.bincount(m.dof_jntid, per_dof != 0, m.njnt) > 0

    either = (m.jnt_stiffness != 0) | has(m.dof_frictionloss)
    return ((m.jnt_type == BALL) & either) | (
        (m.jnt_type == FREE) & (either | has(m.dof_damping) | has(m.dof_armature))
    )


def _dof_leaves(m: Any) -> dict[str, tuple[np.ndarray, Any]]:
    """Each with the value that a closure's DOFs get."""
    joint = m.dof_jntid
    scalar = np.isin(m.jnt_type, (SLIDE, HINGE))[joint]
    fixed_axes = np.eye(3)[(np.arange(m.nv) - m.jnt_dofadr[joint]) % 3]
    # MuJoCo's limits act from their margin on.
    span = m.jnt_range - m.qpos0[m.jnt_qposadr, None] + m.jnt_margin[:, None] * [1, -1]
    span = np.where(span[:, :1] > span[:, 1:], span.mean(1, keepdims=True), span)
    lower, upper = np.clip(ranges(scalar & (m.jnt_limited[joint] != 0), span[joint]), -UNBOUNDED, UNBOUNDED).T
    effort = ranges(scalar & (m.jnt_actfrclimited[joint] != 0), m.jnt_actfrcrange[joint])
    leaves = {
        "joint_axis": (np.where(scalar[:, None], m.jnt_axis[joint], fixed_axes), (0, 0, 1)),
        "joint_armature": (m.dof_armature, 0),
        "joint_damping": (m.dof_damping, 0),
        "joint_stiffness": (m.jnt_stiffness[joint], 0),
        "joint_friction": (m.dof_frictionloss, 0),
        "joint_limit_lower": (lower, -UNBOUNDED),
        "joint_limit_upper": (upper, UNBOUNDED),
        "joint_effort_limit": (np.minimum(np.abs(effort).max(1, initial=0), UNBOUNDED), UNBOUNDED),
        "joint_velocity_limit": (np.full(m.nv, UNBOUNDED), UNBOUNDED),
    }
    if np.any((effort[:, 0] != -effort[:, 1]) | (effort[:, 1] == 0)):
        leaves["joint_effort_range"] = effort, (-np.inf, np.inf)
    return leaves


def convert_joints(m: Any, joints: list[Joint], labels: Labels) -> Part:
    """The joints' tables and leaves, except those in the layout of `joint_q`, which need the finished topology."""
    dofs = np.array([sum(joint.dof_dim) for joint in joints])
    has_quaternion = np.array([joint.type in (JointType.BALL, JointType.FREE) for joint in joints])
    places, extra = joint_places(joints), dofs.sum() - m.nv
    limited_balls = (m.jnt_type == BALL) & (m.jnt_limited != 0)
    closure_labels = [x.label.rpartition("/")[2] for x, n in zip(joints, dofs) if x.closes_loop for _ in range(n)]
    by_body = {joint.child + 1: index for index, joint in enumerate(joints) if not joint.closes_loop}
    mocap_bodies = np.flatnonzero(m.body_mocapid >= 0)
    tables = {
        "joint_label": [joint.label for joint in joints],
        "joint_type": [joint.type for joint in joints],
        "joint_parent": [joint.parent for joint in joints],
        "joint_child": [joint.child for joint in joints],
        "joint_dof_dim": [joint.dof_dim for joint in joints],
        "joint_closes_loop": [joint.closes_loop for joint in joints],
        "joint_q_start": np.cumsum([0, *(dofs + has_quaternion)]),
        "joint_qd_start": np.cumsum([0, *dofs]),
        "dof_label": [labels.dof[joint] for joint in m.dof_jntid] + closure_labels,
        "passive_joints": places[_passive_joints(m)],
        "limited_balls": places[limited_balls],
        "mocap_joints": [by_body[body] for body in mocap_bodies[np.argsort(m.body_mocapid[mocap_bodies])]],
    }
    leaves = {
        "joint_X_p": [joint.X_p for joint in joints],
        "joint_X_c": [joint.X_c for joint in joints],
        "joint_enabled": [joint.enabled for joint in joints],
    }
    leaves |= {
        name: np.concatenate([values, np.broadcast_to(idle, (extra, *values.shape[1:]))])
        for name, (values, idle) in _dof_leaves(m).items()
    }
    if limited_balls.any():
        leaves["ball_limit"] = np.maximum(m.jnt_range.max(1) - m.jnt_margin, 0)[limited_balls]
    return Part(tables, leaves)


def convert_bodies(m: Any, labels: Labels) -> Part:
    """Labels, masses and inertias, with gravity, its compensation and the fluid."""
    principal = np.roll(m.body_iquat[1:], -1, 1)
    axes = poses.axes(principal)
    tables: dict[str, Any] = {"body_label": labels.body[1:], "body_is_kinematic": np.zeros(m.nbody - 1)}
    leaves = {
        "gravity": m.opt.gravity,
        "body_mass": m.body_mass[1:],
        "body_com": m.body_ipos[1:],
        "body_inertia": axes * m.body_inertia[1:, None] @ axes.transpose(0, 2, 1),
    }
    if m.body_gravcomp[1:].any():
        leaves["body_gravcomp"] = m.body_gravcomp[1:]
        tables["gravcomp_dofs"] = np.flatnonzero(m.jnt_actgravcomp[m.dof_jntid])
    if m.opt.density or m.opt.viscosity:
        leaves |= {"fluid_density": m.opt.density, "fluid_viscosity": m.opt.viscosity, "fluid_wind": m.opt.wind}
        leaves["body_fluid_axes"] = principal
    return Part(tables, leaves)
