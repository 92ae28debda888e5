"""The same scene in MuJoCo: a model for those that come with none, and coordinates both ways."""

from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

import steel_jax as sj
from benchmarks.cases import DT
from steel_jax.data.topology import JointType, ShapeType


def _inverse(pose: np.ndarray) -> np.ndarray:
    back = Rotation.from_quat(pose[..., 3:]).inv()
    return np.concatenate([-back.apply(pose[..., :3]), back.as_quat()], -1)


def _composed(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for pose in others:
        turn = Rotation.from_quat(first[..., 3:])
        first = np.concatenate(
            [first[..., :3] + turn.apply(pose[..., :3]), (turn * Rotation.from_quat(pose[..., 3:])).as_quat()], -1
        )
    return first


def _free_joints(model: sj.Model) -> list[tuple[slice, np.ndarray, np.ndarray]]:
    starts, frames = model.topology.joint_q_start, np.array([model.joint_X_p, model.joint_X_c], float)
    joints = np.flatnonzero(model.topology.joint_type == JointType.FREE)
    return [(slice(starts[j], starts[j] + 7), frames[0, j], frames[1, j]) for j in joints]


def to_qpos(model: sj.Model, twin: Any, joint_q: np.ndarray) -> np.ndarray:
    """[world, nq]. MuJoCo has a free body's own pose, with w first, and no coordinate for a loop closure."""
    qpos = np.array(joint_q, float)[:, : twin.nq]
    for coords, parent, child in _free_joints(model):
        qpos[:, coords] = _composed(parent, qpos[:, coords], _inverse(child))[:, [0, 1, 2, 6, 3, 4, 5]]
    return qpos


def from_qpos(model: sj.Model, qpos: np.ndarray) -> np.ndarray:
    """The inverse of `to_qpos`. A world that is not finite stays so."""
    joint_q = np.pad(np.array(qpos, float), ((0, 0), (0, model.topology.coord_count - qpos.shape[1])))
    finite = np.isfinite(joint_q).all(1)
    for coords, parent, child in _free_joints(model):
        joint_q[finite, coords] = _composed(_inverse(parent), joint_q[finite, coords][:, [0, 1, 2, 4, 5, 6, 3]], child)
    return joint_q


def constant_force(model: sj.Model, twin: Any) -> np.ndarray:
    """[nv]: with the damping that `spec_of` adds, this makes a velocity drive."""
    return np.asarray(model.joint_target_kd * model.joint_target_qd)[: twin.nv]


def penetration(model: sj.Model, twin: Any, joint_q: np.ndarray) -> float:
    """[m]: the mean over the finite worlds of their deepest contact, by MuJoCo's collision for every engine."""
    data, depths = mujoco.MjData(twin), []
    for data.qpos in to_qpos(model, twin, joint_q[np.isfinite(joint_q).all(1)]):
        mujoco.mj_kinematics(twin, data)
        mujoco.mj_collision(twin, data)
        depths.append(-data.contact.dist.min(initial=0))
    return float(np.mean(depths))


def spec_of(model: sj.Model) -> Any:
    """Free bodies, hinges and primitives, with closures and mimics. MuJoCo has no velocity limits."""
    topology, spec = model.topology, mujoco.MjSpec()
    m: Any = type("Arrays", (), {name: np.array(x, float) for name, x in vars(model).items() if name != "topology"})
    spec.compiler.degree, bodies = False, {-1: spec.worldbody}
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP
    for joint, kind in enumerate(topology.joint_type):
        parent, child, dof = topology.joint_parent[joint], topology.joint_child[joint], topology.joint_qd_start[joint]
        anchor = m.joint_X_c[joint]
        if topology.joint_closes_loop[joint]:
            names = {"name1": f"body{child}", "name2": f"body{parent}", "objtype": mujoco.mjtObj.mjOBJ_BODY}
            spec.add_equality(
                type=mujoco.mjtEq.mjEQ_CONNECT, data=np.pad(anchor[:3], (0, mujoco.mjNEQDATA - 3)), **names
            )
            continue
        pose = _composed(m.joint_X_p[joint], _inverse(anchor))
        body = bodies[child] = bodies[parent].add_body(name=f"body{child}", pos=pose[:3], quat=np.roll(pose[3:], 1))
        if m.body_mass[child]:
            body.explicitinertial, body.mass, body.ipos = True, m.body_mass[child], m.body_com[child]
            body.fullinertia = m.body_inertia[child][[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        if kind == JointType.FREE:
            body.add_freejoint()
        elif kind == JointType.REVOLUTE:
            hinge = body.add_joint(name=f"dof{dof}", pos=anchor[:3], damping=m.joint_target_kd[dof])
            # As Steel does, so that the constraints feel a stiff drive. MuJoCo's own implicit damping comes after them.
            hinge.armature = DT * m.joint_target_kd[dof]
            hinge.axis = Rotation.from_quat(anchor[3:]).apply(m.joint_axis[dof])
            if m.joint_limit_upper[dof] < 1e6:
                hinge.range = m.joint_limit_lower[dof], m.joint_limit_upper[dof]
    for (follower, leader), coefficients in zip(topology.mimic_dofs, m.mimic_coeffs):
        names = {"name1": f"dof{follower}", "name2": f"dof{leader}", "objtype": mujoco.mjtObj.mjOBJ_JOINT}
        spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, data=np.pad(coefficients, (0, mujoco.mjNEQDATA - 2)), **names)
    for shape in np.unique(topology.shape_pairs):
        body, pose = topology.shape_body[shape], m.shape_transform[shape]
        bodies[body].add_geom(
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{ShapeType(topology.shape_type[shape]).name}"),
            size=m.shape_scale[shape] if body >= 0 else (0, 0, 1),
            pos=pose[:3],
            quat=np.roll(pose[3:], 1),
            friction=(m.shape_material_mu[shape], 0, 0),
        )
    return spec
