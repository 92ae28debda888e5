"""Tendons, and the equalities between joints and between tendons."""

from typing import Any

import mujoco
import numpy as np

from steel_jax.adapters.mjcf.parts import Kind, Part, is_any, name_of, ranges
from steel_jax.adapters.mjcf.shapes import OBSTACLES, Shapes

Wrap = mujoco.mjtWrap


def wrap_tendons(m: Any) -> np.ndarray:
    """[wrap]: the tendon that each element of a path belongs to."""
    return np.repeat(np.arange(m.ntendon), m.tendon_num)


def _segments(m: Any, shapes: Shapes) -> Part:
    tendon, is_site = wrap_tendons(m), is_any(m.wrap_type, Wrap.mjWRAP_SITE)
    weight = np.ones(m.nwrap)
    for pulley in np.flatnonzero(is_any(m.wrap_type, Wrap.mjWRAP_PULLEY)):
        weight[pulley:][tendon[pulley:] == tendon[pulley]] = 1 / m.wrap_prm[pulley]
    here = np.flatnonzero(is_site)
    first, last = here[:-1], here[1:]
    bends = is_any(m.wrap_type[first + 1], *OBSTACLES)
    joined = (tendon[first] == tendon[last]) & (last == first + 1 + bends)
    first, last, bends = first[joined], last[joined], bends[joined]
    if not len(first):
        return Part({}, {})
    of_site, of_geom = np.append(shapes.of_site, -1), np.append(shapes.of_geom, -1)
    obstacle, side = (np.where(bends, x[first + 1], -1).astype(int) for x in (m.wrap_objid, m.wrap_prm))
    table = np.c_[tendon[first], of_site[m.wrap_objid[np.c_[first, last]]], of_geom[obstacle], of_site[side]]
    return Part({"tendon_segments": table}, {"tendon_segment_weight": weight[first]})


def convert_tendons(m: Any, shapes: Shapes) -> Part:
    """Fixed and spatial tendons, with their springs, limits and equalities."""
    tables, leaves = _segments(m, shapes)
    terms = np.flatnonzero(is_any(m.wrap_type, Wrap.mjWRAP_JOINT))
    joints, owners = m.wrap_objid[terms], wrap_tendons(m)[terms]
    shortest, longest = m.tendon_lengthspring.T
    tables |= {
        "tendon_label": [name_of(m, Kind.mjOBJ_TENDON, tendon) for tendon in range(m.ntendon)],
        "tendon_terms": np.c_[owners, m.jnt_dofadr[joints]],
        "tendon_is_cable": ~np.isin(np.arange(m.ntendon), owners) & (shortest == 0) & (longest > 0),
    }
    leaves |= {
        "tendon_stiffness": m.tendon_stiffness,
        "tendon_rest_length": m.tendon_lengthspring,
        "tendon_damping": m.tendon_damping,
        "tendon_friction": m.tendon_frictionloss,
        "tendon_range": ranges(m.tendon_limited, m.tendon_range + m.tendon_margin[:, None] * [1, -1]),
    }
    if len(terms):
        leaves |= {"tendon_term_weight": m.wrap_prm[terms], "tendon_term_ref": m.qpos0[m.jnt_qposadr[joints]]}
    if m.tendon_armature.any():
        leaves["tendon_armature"] = m.tendon_armature
    if m.tendon_actfrclimited.any():
        leaves["tendon_effort_range"] = ranges(m.tendon_actfrclimited, m.tendon_actfrcrange)
    ends, coeffs, enabled = _couplings(m, mujoco.mjtEq.mjEQ_TENDON)
    if len(ends):
        tables["tendon_equalities"] = ends
        leaves |= {
            "tendon_equality_coeffs": coeffs,
            "tendon_equality_ref": m.tendon_length0[ends],
            "tendon_equality_enabled": enabled,
        }
    return Part(tables, leaves)


def _couplings(m: Any, kind: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The follower and leader, the polynomial, and whether it acts. With no leader, one follows a constant."""
    rows = np.flatnonzero(is_any(m.eq_type, kind))
    follower, leader, coeffs = m.eq_obj1id[rows], m.eq_obj2id[rows], m.eq_data[rows, :5]
    coeffs[leader < 0, 1:] = 0
    return np.c_[follower, np.where(leader < 0, follower, leader)], coeffs, m.eq_active0[rows]


def convert_mimics(m: Any) -> Part:
    """Joint equalities, as mimic rows."""
    ends, coeffs, enabled = _couplings(m, mujoco.mjtEq.mjEQ_JOINT)
    curve = {"mimic_curve": coeffs[:, 2:]} if coeffs[:, 2:].any() else {}
    return Part({"mimic_dofs": m.jnt_dofadr[ends]}, {"mimic_coeffs": coeffs[:, :2], "mimic_enabled": enabled} | curve)
