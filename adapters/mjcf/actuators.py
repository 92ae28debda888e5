"""Actuators, with their transmissions and activations."""

from typing import Any

import mujoco
import numpy as np

from steel_jax.adapters.mjcf.effective import Off, is_off
from steel_jax.adapters.mjcf.parts import HINGE, ON_JOINTS, SLIDE, Kind, Part, is_any, name_of, ranges
from steel_jax.data.topology import Activation, Transmission
from steel_jax.dynamics.effort import UNBOUNDED

Trn, Dyn = mujoco.mjtTrn, mujoco.mjtDyn
TRANSMISSIONS = {
    int(Trn.mjTRN_JOINT): Transmission.JOINT,
    int(Trn.mjTRN_JOINTINPARENT): Transmission.JOINT_IN_PARENT,
    int(Trn.mjTRN_TENDON): Transmission.TENDON,
    int(Trn.mjTRN_SITE): Transmission.SITE,
    int(Trn.mjTRN_BODY): Transmission.BODY,
}
ACTIVATIONS = {
    int(Dyn.mjDYN_INTEGRATOR): Activation.INTEGRATOR,
    int(Dyn.mjDYN_FILTER): Activation.FILTER,
    int(Dyn.mjDYN_FILTEREXACT): Activation.EXACT_FILTER,
    int(Dyn.mjDYN_MUSCLE): Activation.MUSCLE,
}


def actuator_dofs(m: Any) -> np.ndarray:
    """[actuator]: the DOF of its hinge or slide, or -1."""
    on_joint = is_any(m.actuator_trntype, *ON_JOINTS)
    joint = np.where(on_joint, m.actuator_trnid[:, 0], 0)
    return np.where(on_joint & np.isin(m.jnt_type[joint], (SLIDE, HINGE)), m.jnt_dofadr[joint], -1)


def reflect_rotors(m: Any, kept: np.ndarray) -> None:
    """Add the actuators' own damping and armature to what they drive, times the square of the gear."""
    dof, on_tendon = actuator_dofs(m)[kept], is_any(m.actuator_trntype[kept], Trn.mjTRN_TENDON)
    square = m.actuator_gear[m.actuator_outadr[kept], 0] ** 2
    damping, armature = square * m.actuator_damping[kept], square * m.actuator_armature[kept]
    np.add.at(m.dof_damping, dof[dof >= 0], damping[dof >= 0])
    np.add.at(m.dof_armature, dof[dof >= 0], armature[dof >= 0])
    np.add.at(m.tendon_damping, m.actuator_trnid[kept[on_tendon], 0], damping[on_tendon])
    np.add.at(m.tendon_armature, m.actuator_trnid[kept[on_tendon], 0], armature[on_tendon])


def is_disabled(m: Any) -> np.ndarray:
    """[actuator]: whether a flag or its group switches it off."""
    group = m.actuator_group
    by_group = (group >= 0) & (group <= 30) & (m.opt.disableactuator >> np.clip(group, 0, 30) & 1 != 0)
    return by_group | is_off(m, Off.mjDSBL_ACTUATION)


def _activations(m: Any, kept: np.ndarray) -> Part:
    places = np.flatnonzero(m.actuator_actnum[kept])
    if not len(places):
        return Part({}, {})
    stateful = kept[places]
    frozen = is_disabled(m)[stateful]
    tables = {
        "activation_actuator": places,
        "activation_type": np.where(frozen, Activation.FILTER, [ACTIVATIONS[x] for x in m.actuator_dyntype[stateful]]),
        "activation_is_early": m.actuator_actearly[stateful],
    }
    leaves = {
        "activation_time": np.where(frozen, UNBOUNDED, m.actuator_dynprm[stateful, 0]),
        "activation_range": ranges(m.actuator_actlimited, m.actuator_actrange)[stateful],
        "key_act": m.key_act[:, m.actuator_actadr[stateful]],
    }
    if Activation.MUSCLE in tables["activation_type"]:
        leaves["activation_muscle"] = m.actuator_dynprm[stateful, 1:3]
    return Part(tables, leaves)


def _muscles(m: Any, kept: np.ndarray) -> Part:
    parts = {
        "gain": is_any(m.actuator_gaintype, mujoco.mjtGain.mjGAIN_MUSCLE) & ~is_disabled(m),
        "bias": is_any(m.actuator_biastype, mujoco.mjtBias.mjBIAS_MUSCLE) & ~is_disabled(m),
    }
    if not len(places := np.flatnonzero((parts["gain"] | parts["bias"])[kept])):
        return Part({"muscles": places}, {})
    own, leaves = kept[places], {}
    for name, is_muscle in parts.items():
        numbers = leaves[f"muscle_{name}"] = getattr(m, f"actuator_{name}prm")[own, :9] * is_muscle[own, None]
        by_scale = numbers[:, 3] / np.maximum(m.actuator_acc0[m.actuator_outadr[own]], mujoco.mjMINVAL)
        numbers[:, 2] = np.where(numbers[:, 2] < 0, by_scale, numbers[:, 2])
    return Part({"muscles": places}, leaves | {"muscle_length_range": m.actuator_lengthrange[m.actuator_outadr[own]]})


def _delays(m: Any, kept: np.ndarray) -> Part:
    if not (delays := m.actuator_delay[kept]).any():
        return Part({}, {})
    samples, interpolation = m.actuator_history[kept].T
    tables = {"sample_count": samples[delays > 0].max() + 1, "delay_is_linear": interpolation != 0}
    return Part(tables, {"actuator_delay": delays})


def _rows(m: Any, kept: np.ndarray, swept: np.ndarray, joint_places: np.ndarray, site_shapes: np.ndarray) -> list[Any]:
    rows, dofs = [], actuator_dofs(m)
    for place in np.flatnonzero(swept):
        kind, (target, reference) = TRANSMISSIONS[m.actuator_trntype[kept[place]]], m.actuator_trnid[kept[place]]
        if dofs[kept[place]] >= 0:
            rows.append((place, Transmission.DOF, dofs[kept[place]], -1))
        elif kind == Transmission.SITE:
            rows.append((place, kind, site_shapes[target], site_shapes[reference] if reference >= 0 else -1))
        elif kind == Transmission.BODY:
            rows.append((place, kind, (target - 1) % m.nbody, -1))
        else:
            rows.append((place, kind, target if kind == Transmission.TENDON else joint_places[target], -1))
    return rows


def convert_actuators(m: Any, kept: np.ndarray, joint_places: np.ndarray, site_shapes: np.ndarray) -> Part:
    """Convert the actuators `kept`, each of which has one control and one force."""
    dof, gear, control = actuator_dofs(m)[kept], m.actuator_gear[m.actuator_outadr[kept]], m.actuator_ctrladr[kept]
    acts, joint = ~is_disabled(m)[kept], m.dof_jntid[dof]
    affine_gain = is_any(m.actuator_gaintype[kept], mujoco.mjtGain.mjGAIN_AFFINE)
    fixed_gain = is_any(m.actuator_gaintype[kept], mujoco.mjtGain.mjGAIN_FIXED)
    gain = m.actuator_gainprm[kept, :3] * (
        acts[:, None] & (affine_gain[:, None] | fixed_gain[:, None] & [True, False, False])
    )
    bias = (
        m.actuator_biasprm[kept, :3] * (acts & is_any(m.actuator_biastype[kept], mujoco.mjtBias.mjBIAS_AFFINE))[:, None]
    )
    has_wrench = (dof < 0) & ~is_any(m.actuator_trntype[kept], Trn.mjTRN_TENDON, Trn.mjTRN_BODY)
    # A limit on a damped servo's force would make it chatter, were it not solved with the constraints.
    limited = (m.actuator_forcelimited[kept] != 0) | (m.jnt_actfrclimited[joint] != 0)
    swept = (dof < 0) | (limited & ((bias[:, 2] != 0) | (gain[:, 2] != 0)))
    parts = _activations(m, kept), _muscles(m, kept), _delays(m, kept)
    tables, leaves = ({name: value for one in fields for name, value in one.items()} for fields in zip(*parts))
    swept[tables["muscles"]] = True
    tables |= {
        "actuator_label": [name_of(m, Kind.mjOBJ_ACTUATOR, actuator) for actuator in kept],
        "actuator_dof": dof,
        "actuator_rows": np.reshape(_rows(m, kept, swept, joint_places, site_shapes), (-1, 4)),
    }
    leaves |= {
        "actuator_gear": np.where(has_wrench, 1, gear[:, 0]),
        "actuator_gain": gain[:, 0],
        "actuator_bias": bias,
        "actuator_ref": np.where(dof < 0, 0, m.qpos0[m.jnt_qposadr[joint]]),
        "actuator_ctrlrange": ranges(m.actuator_ctrllimited, m.actuator_ctrlrange)[control],
        "actuator_forcerange": ranges(acts & (m.actuator_forcelimited[kept] != 0), m.actuator_forcerange[kept]),
        "key_ctrl": m.key_ctrl[:, control],
    }
    if has_wrench.any():
        leaves["actuator_wrench"] = gear * has_wrench[:, None]
    if gain[:, 1:].any():
        leaves["actuator_gain_slope"] = gain[:, 1:]
    return Part(tables, leaves)
