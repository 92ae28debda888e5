"""An `MjModel` with its flags, `ignore=` and placement worked into its numbers, so that later stages need not know."""

import copy
from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf.parts import BALL, FREE

Off = mujoco.mjtDisableBit

_SPRINGS = ("jnt_stiffness", "jnt_stiffnesspoly", "tendon_stiffness", "tendon_stiffnesspoly")
_DAMPERS = tuple(f"{owner}_damping{poly}" for owner in ("dof", "tendon", "actuator") for poly in ("", "poly"))
_BY_CONSTRAINT = {
    Off.mjDSBL_EQUALITY: ("eq_active0",),
    Off.mjDSBL_FRICTIONLOSS: ("dof_frictionloss", "tendon_frictionloss"),
    Off.mjDSBL_LIMIT: ("jnt_limited", "tendon_limited"),
}
_BY_FLAG = {
    Off.mjDSBL_SPRING: _SPRINGS,
    Off.mjDSBL_DAMPER: _DAMPERS,
    Off.mjDSBL_CLAMPCTRL: ("actuator_ctrllimited",),
}


def is_off(m: Any, *flags: Any) -> bool:
    """Whether any of these is disabled."""
    return any(m.opt.disableflags & int(flag) for flag in flags)


def _clear(m: Any, *fields: str) -> None:
    for field in fields:
        getattr(m, field)[...] = 0


def _apply_flags(m: Any) -> None:
    for flag, fields in (_BY_CONSTRAINT | _BY_FLAG).items():
        if is_off(m, flag) or (flag in _BY_CONSTRAINT and is_off(m, Off.mjDSBL_CONSTRAINT)):
            _clear(m, *fields)
    if is_off(m, Off.mjDSBL_ACTUATION):
        # The gravity compensation that motors were to give goes with them.
        m.jnt_actfrclimited, m.jnt_actfrcrange = m.jnt_actgravcomp, 0
    if is_off(m, Off.mjDSBL_GRAVITY):
        m.opt.gravity = 0
    if is_off(m, Off.mjDSBL_SPRING) and is_off(m, Off.mjDSBL_DAMPER):
        m.body_gravcomp, m.opt.density, m.opt.viscosity = 0, 0, 0
    if m.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        m.geom_margin, m.pair_margin = 0.5 * m.opt.o_margin, m.opt.o_margin
        m.geom_friction, m.pair_friction = m.opt.o_friction[[0, 2, 3]], m.opt.o_friction
        m.geom_solref, m.pair_solref, m.geom_solimp, m.pair_solimp = *[m.opt.o_solref] * 2, *[m.opt.o_solimp] * 2


def _leave_out(m: Any, ignore: Collection[str]) -> None:
    """The features that are parts of their own are left out where they are converted."""
    if "collision" in ignore:
        m.opt.disableflags |= int(Off.mjDSBL_CONTACT)
    if "fluid" in ignore:
        m.opt.density = m.opt.viscosity = 0
    if "gravity_compensation" in ignore:
        _clear(m, "body_gravcomp")
    if "ball_joint_settings" in ignore:
        balls = m.jnt_type == BALL
        m.jnt_limited[balls] = m.jnt_stiffness[balls] = m.jnt_stiffnesspoly[balls] = 0


def _place(m: Any, placement: np.ndarray) -> None:
    def move(position: np.ndarray, wxyz: np.ndarray, rows: Any = ...) -> None:
        moved = poses.compose(placement, poses.pose(position[rows], wxyz[rows]))
        position[rows], wxyz[rows] = moved[..., :3], np.roll(moved[..., 3:], 1, -1)

    move(m.body_pos, m.body_quat, 1 + np.flatnonzero(m.body_parentid[1:] == 0))
    move(m.geom_pos, m.geom_quat, m.geom_bodyid == 0)
    move(m.site_pos, m.site_quat, m.site_bodyid == 0)
    move(m.key_mpos.reshape(m.nkey, m.nmocap, 3), m.key_mquat.reshape(m.nkey, m.nmocap, 4))
    for joint in np.flatnonzero(m.jnt_type == FREE):
        coord, dof = m.jnt_qposadr[joint], m.jnt_dofadr[joint]
        for qpos in (m.qpos0, m.qpos_spring, m.key_qpos):
            move(qpos[..., coord : coord + 3], qpos[..., coord + 3 : coord + 7])
        m.key_qvel[:, dof : dof + 3] = poses.rotate(placement, m.key_qvel[:, dof : dof + 3])


def effective(source: Any, ignore: Collection[str], placement: np.ndarray) -> Any:
    """A changed copy. The anchors of equalities on the world are still in the file's own frame."""
    m = copy.copy(source)
    # MuJoCo puts the centre of an empty body as far from its origin as that is from the parent's.
    m.body_ipos[m.body_mass == 0] = 0
    _apply_flags(m)
    _leave_out(m, ignore)
    _place(m, placement)
    return m
