"""A model's tendons, couplings and actuators, into an `MjSpec`.

Our lengths count a joint from MuJoCo's `ref`, and the spec's joints have none. So each length's offset moves into the
numbers that are compared with it.
"""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from steel_jax.adapters.mjcf.actuators import ACTIVATIONS, TRANSMISSIONS
from steel_jax.data.topology import Transmission
from steel_jax.dynamics.drives import NO_EFFORT_LIMIT

_TRANSMISSIONS = {ours: mujoco.mjtTrn(theirs) for theirs, ours in TRANSMISSIONS.items()}
_ACTIVATIONS = {ours: mujoco.mjtDyn(theirs) for theirs, ours in ACTIVATIONS.items()}
_AFFINE = {"gaintype": mujoco.mjtGain.mjGAIN_AFFINE, "biastype": mujoco.mjtBias.mjBIAS_AFFINE}
_NARROWEST = 1e-9
"""MuJoCo takes a range of no width for no limit, or refuses it."""


def limited(ends: ArrayLike) -> np.ndarray:
    """A range [2] as MuJoCo's `autolimits` reads it: zeros for none."""
    low, high = np.clip(ends, -NO_EFFORT_LIMIT, NO_EFFORT_LIMIT)
    return np.zeros(2) if high - low >= 2 * NO_EFFORT_LIMIT else np.array([low, max(high, low + _NARROWEST)])


def softness_of(model: Any, kind: str, row: int | np.integer) -> dict[str, np.ndarray]:
    """The `solref` and `solimp` of one constraint, or nothing if its `kind` has none."""
    return {name: x[row] for name in ("solref", "solimp") if (x := getattr(model, f"{kind}_{name}")) is not None}


def _tendon_offsets(model: Any) -> np.ndarray:
    offsets = np.zeros(model.topology.tendon_count)
    if model.topology.term_count:
        np.add.at(offsets, model.topology.tendon_terms[:, 0], model.tendon_term_weight * model.tendon_term_ref)
    return offsets


def add_tendons(spec: Any, model: Any) -> None:
    """Each segment of a spatial tendon is a branch of its own, behind a pulley that has its weight."""
    topology = model.topology
    for index, offset in enumerate(_tendon_offsets(model)):
        tendon = spec.add_tendon(name=f"tendon{index}", frictionloss=model.tendon_friction[index])
        tendon.stiffness[0], tendon.damping[0] = model.tendon_stiffness[index], model.tendon_damping[index]
        tendon.springlength = model.tendon_rest_length[index] - offset
        tendon.range = limited(model.tendon_range[index] - offset)
        tendon.armature = 0 if model.tendon_armature is None else model.tendon_armature[index]
        if soft := softness_of(model, "tendon_limit", index):
            tendon.solref_limit, tendon.solimp_limit = soft.values()
        if soft := softness_of(model, "tendon_friction", index):
            tendon.solref_friction, tendon.solimp_friction = soft.values()
        if model.tendon_effort_range is not None:
            tendon.actfrcrange = limited(model.tendon_effort_range[index])
        for term in np.flatnonzero(topology.tendon_terms[:, 0] == index):
            tendon.wrap_joint(f"dof{topology.tendon_terms[term, 1]}", model.tendon_term_weight[term])
        for segment in np.flatnonzero(topology.tendon_segments[:, 0] == index):
            first, last, obstacle, side = (f"shape{x}" if x >= 0 else "" for x in topology.tendon_segments[segment, 1:])
            tendon.wrap_pulley(1 / model.tendon_segment_weight[segment])
            tendon.wrap_site(first)
            if obstacle:
                tendon.wrap_geom(obstacle, side)
            tendon.wrap_site(last)


def add_couplings(spec: Any, model: Any) -> None:
    """Mimic joints and tendon equalities. Both count from the pose with all joints at 0, as MuJoCo's do."""
    topology = model.topology
    curves = np.zeros((topology.mimic_count, 3)) if model.mimic_curve is None else model.mimic_curve
    kinds = [("JOINT", "dof", topology.mimic_dofs, np.c_[model.mimic_coeffs, curves], model.mimic_enabled)]
    if topology.tendon_equality_count:
        kinds.append(
            (
                "TENDON",
                "tendon",
                topology.tendon_equalities,
                model.tendon_equality_coeffs,
                model.tendon_equality_enabled,
            )
        )
    for kind, prefix, *rows in kinds:
        types = {"type": getattr(mujoco.mjtEq, f"mjEQ_{kind}"), "objtype": getattr(mujoco.mjtObj, f"mjOBJ_{kind}")}
        for row, ((follower, leader), coefficients, enabled) in enumerate(zip(*rows)):
            names = {"name1": f"{prefix}{follower}", "name2": f"{prefix}{leader}" * int(leader != follower)}
            soft = softness_of(model, "mimic" if kind == "JOINT" else "tendon_equality", row)
            spec.add_equality(active=bool(enabled), **types, **names, **soft).data[:5] = coefficients


def has_drives(model: Any) -> bool:
    """Whether the spec has an actuator for each hinge and slide, after the model's own."""
    return bool(np.any(model.joint_target_ke) or np.any(model.joint_target_kd))


def _make_muscle(actuator: Any, model: Any, muscle: np.integer, offset: float) -> None:
    actuator.lengthrange = model.muscle_length_range[muscle] - offset
    for part, kind in (("gain", mujoco.mjtGain.mjGAIN_MUSCLE), ("bias", mujoco.mjtBias.mjBIAS_MUSCLE)):
        if (numbers := getattr(model, f"muscle_{part}")[muscle]).any():
            if getattr(actuator, f"{part}prm").any():
                raise NotImplementedError(f"MuJoCo cannot add an affine {part} to a muscle's; set actuator_{part} to 0")
            setattr(actuator, f"{part}type", kind)
            getattr(actuator, f"{part}prm")[:9] = numbers


def add_actuators(spec: Any, model: Any) -> None:
    """The model's actuators, and then its PD drives."""
    topology = model.topology
    rows = {row[0]: row[1:] for row in topology.actuator_rows}
    for index, dof in enumerate(topology.actuator_dof):
        actuator, gear = spec.add_actuator(**_AFFINE), model.actuator_gear[index]
        kind, target, reference = rows.get(index, (Transmission.DOF, dof, -1))
        actuator.trntype, actuator.gear[0], offset = _TRANSMISSIONS.get(kind, mujoco.mjtTrn.mjTRN_JOINT), gear, 0.0
        if kind == Transmission.DOF:
            actuator.target, offset = f"dof{target}", gear * model.actuator_ref[index]
        elif kind == Transmission.TENDON:
            actuator.target, offset = f"tendon{target}", gear * _tendon_offsets(model)[target]
        elif kind == Transmission.BODY:
            actuator.target = f"body{target}"
        else:
            actuator.target = f"shape{target}" if kind == Transmission.SITE else f"dof{topology.joint_qd_start[target]}"
            actuator.gear, actuator.refsite = (
                gear * model.actuator_wrench[index],
                f"shape{reference}" * int(reference >= 0),
            )
        slope = np.zeros(2) if model.actuator_gain_slope is None else model.actuator_gain_slope[index]
        actuator.gainprm[:3], actuator.biasprm[:3] = (model.actuator_gain[index], *slope), model.actuator_bias[index]
        for terms in (actuator.gainprm, actuator.biasprm):
            terms[0] += terms[1] * offset
        if not slope.any():
            actuator.gaintype = mujoco.mjtGain.mjGAIN_FIXED
        for muscle in np.flatnonzero(topology.muscles == index):
            _make_muscle(actuator, model, muscle, offset)
        if model.actuator_delay is not None:
            actuator.delay, actuator.nsample = model.actuator_delay[index], topology.sample_count
            actuator.interp = topology.delay_is_linear[index]
        actuator.ctrlrange, actuator.forcerange = (
            limited(model.actuator_ctrlrange[index]),
            limited(model.actuator_forcerange[index]),
        )
        for own in np.flatnonzero(topology.activation_actuator == index):
            actuator.dyntype, actuator.dynprm[0] = (
                _ACTIVATIONS[topology.activation_type[own]],
                model.activation_time[own],
            )
            if model.activation_muscle is not None:
                actuator.dynprm[1:3] = model.activation_muscle[own]
            actuator.actrange, actuator.actearly = (
                limited(model.activation_range[own]),
                bool(topology.activation_is_early[own]),
            )
    for dof in np.flatnonzero(topology.dof_is_scalar & has_drives(model)):
        drive = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_JOINT, target=f"dof{dof}", biastype=_AFFINE["biastype"])
        drive.biasprm[1:3] = -model.joint_target_ke[dof], -model.joint_target_kd[dof]
