"""A file's `solref` and `solimp`. A kind of constraint gets their leaves only if one of its kind is soft."""

from typing import Any, Literal, get_args

import mujoco
import numpy as np

from steel_jax.adapters.mjcf.joints import Joint, closure_rows
from steel_jax.adapters.mjcf.parts import Part, is_any
from steel_jax.adapters.mjcf.shapes import Shapes
from steel_jax.rows.impedance import Softness

Mode = Literal["auto", "mujoco", "rigid"]
DEFAULT = Softness(np.array([0.02, 1]), np.array([0.9, 0.95, 0.001, 0.5, 2]))
"""MuJoCo's, for the parts that a file gives none."""


def check_mode(softness: str) -> None:
    """Raise unless `softness` is a `Mode`."""
    if softness not in get_args(Mode):
        raise ValueError(f"softness must be one of {get_args(Mode)}, not {softness!r}")


def _any_soft(mode: Mode, numbers: Softness) -> bool:
    return mode != "rigid" and bool(np.any(numbers.is_meant() | (mode == "mujoco")))


def has_soft_closures(m: Any, mode: Mode) -> bool:
    """Whether any `connect` or `weld` is soft."""
    rows, bodies = closure_rows(m)
    ties_mocap = mode != "rigid" and np.any(m.body_mocapid[m.body_rootid[bodies]] >= 0)
    return bool(ties_mocap) or _any_soft(mode, Softness(m.eq_solref[rows], m.eq_solimp[rows]))


def _leaves(name: str, solref: np.ndarray, solimp: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Those of these `rows`, where -1 stands for the default."""
    return {f"{name}_{x}": np.vstack(both)[rows] for x, both in zip(DEFAULT._fields, zip((solref, solimp), DEFAULT))}


def _contacts(m: Any, mode: Mode, shapes: Shapes) -> dict[str, Any]:
    tables = shapes.part.tables
    geoms = np.full(len(tables["shape_type"]), -1)
    geoms[shapes.of_geom[shapes.of_geom >= 0]] = np.flatnonzero(shapes.of_geom >= 0)
    leaves: dict[str, Any] = _leaves("shape", m.geom_solref, m.geom_solimp, geoms)
    used = [Softness(*(x[np.unique(tables["shape_pairs"])] for x in leaves.values()))]
    if len(shapes.pairs):
        leaves |= _leaves("pair", m.pair_solref, m.pair_solimp, shapes.pairs)
        used.append(Softness(leaves["pair_solref"], leaves["pair_solimp"]))
    if not any(_any_soft(mode, numbers) for numbers in used):
        return {}
    if np.ptp(getattr(m, "geom_solmix", 1)):
        raise NotImplementedError(
            'soft geoms that differ in solmix are not simulated. Remove it, or use softness="rigid"'
        )
    if m.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL:
        leaves["pyramid_impratio"] = m.opt.impratio
    return leaves | {"body_invweight": m.body_invweight0[1:]}


def convert_softness(m: Any, mode: Mode, shapes: Shapes, joints: list[Joint], *, tendons: bool) -> Part:
    """The leaves of what is soft in this `mode`."""
    leaves, spare = _contacts(m, mode, shapes), sum(sum(joint.dof_dim) for joint in joints) - m.nv
    of_dofs = {"joint_invweight": np.pad(m.dof_invweight0, (0, spare))}
    of_tendons, equalities = {"tendon_invweight": m.tendon_invweight0}, (m.eq_solref, m.eq_solimp)
    mimics, couplings = (
        np.flatnonzero(is_any(m.eq_type, x)) for x in (mujoco.mjtEq.mjEQ_JOINT, mujoco.mjtEq.mjEQ_TENDON)
    )
    limits = np.pad(m.dof_jntid, (0, spare), constant_values=-1)
    kinds = [("joint_limit", (m.jnt_solref, m.jnt_solimp), limits, np.flatnonzero(m.jnt_limited), of_dofs)]
    kinds.append(("mimic", equalities, mimics, mimics, of_dofs))
    if tendons:
        numbers = m.tendon_solref_lim, m.tendon_solimp_lim
        kinds.append(("tendon_limit", numbers, np.arange(m.ntendon), np.flatnonzero(m.tendon_limited), of_tendons))
        kinds.append(("tendon_equality", equalities, couplings, couplings, of_tendons))
    if mode == "mujoco":
        every = np.pad(np.arange(m.nv), (0, spare), constant_values=-1)
        kinds.append(("joint_friction", (m.dof_solref, m.dof_solimp), every, np.arange(m.nv), of_dofs))
        if tendons:
            every, numbers = np.arange(m.ntendon), (m.tendon_solref_fri, m.tendon_solimp_fri)
            kinds.append(("tendon_friction", numbers, every, every, of_tendons))
    for name, (solref, solimp), rows, used, weights in kinds:
        if _any_soft(mode, Softness(solref[used], solimp[used])):
            leaves |= _leaves(name, solref, solimp, rows) | weights
    if has_soft_closures(m, mode):
        rows = np.array([joint.equality for joint in joints])
        leaves |= _leaves("closure", *equalities, rows) | {"body_invweight": m.body_invweight0[1:]}
        leaves["closure_torquescale"] = np.append(m.eq_data[:, 10], 1)[rows]
    return Part({"is_all_soft": mode == "mujoco", "mixes_in_series": getattr(m.opt, "solmix", 0)}, leaves)
