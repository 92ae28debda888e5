"""`floating=`: free or fix a robot's base where it stands, and nothing else in the file."""

from typing import Any

import mujoco
import numpy as np

from steel_jax.adapters.mjcf.compiling import compiled
from steel_jax.adapters.mjcf.parts import COORD_COUNTS, DOF_COUNTS, FREE, ON_JOINTS, is_any


def _bases(m: Any) -> list[int]:
    """The roots of the trees that have motors on joints; failing that any joint but a free one; or the only tree."""
    roots = [body for body in range(1, m.nbody) if m.body_parentid[body] == 0 and m.body_mocapid[body] < 0]
    inner, joint_root = m.jnt_type != FREE, m.body_rootid[m.jnt_bodyid]
    driven = np.zeros(m.njnt, bool)
    driven[m.actuator_trnid[is_any(m.actuator_trntype, *ON_JOINTS), 0]] = True
    driven[m.wrap_objid[is_any(m.wrap_type, mujoco.mjtWrap.mjWRAP_JOINT)]] = True
    for joints in (inner & driven, inner):
        if found := [root for root in roots if root in joint_root[joints]]:
            return found
    if len(roots) != 1:
        raise ValueError(
            f"floating= is for a robot's base, and none of these {len(roots)} bodies is one. Leave it out, and give "
            "a <freejoint/> to each body that is to be free"
        )
    return roots


def set_base(spec: Any, *, floating: bool) -> None:
    """Make each robot's base free or fixed, in the keyframes too."""
    # A fixed base would be fused into the world.
    fuses, spec.compiler.fusestatic = spec.compiler.fusestatic, False
    m = compiled(spec)
    spec.compiler.fusestatic = fuses
    roots = _bases(m)
    bases = {body.id: body for body in spec.worldbody.bodies if body.id in roots}
    qpos, qvel = m.key_qpos, m.key_qvel
    for index, body in sorted(bases.items(), reverse=True):
        joints = list(body.joints)
        is_free = bool(joints) and int(joints[0].type) == FREE
        earlier = m.jnt_bodyid < index
        coord, dof = (int(np.choose(m.jnt_type[earlier], sizes).sum()) for sizes in (COORD_COUNTS, DOF_COUNTS))
        if floating and joints and not is_free:
            raise ValueError(
                f"floating=True finds no base to free: the joint {joints[0].name!r} ties {body.name!r} straight to "
                "the world. Put that body inside a <body> that has a mass, or leave floating= out"
            )
        if floating and not is_free:
            # Alignment would move the body's frame to its centre of mass.
            body.add_freejoint().align = False
            qpos = np.insert(qpos, [coord] * 7, np.r_[m.body_pos[index], m.body_quat[index]], 1)
            qvel = np.insert(qvel, [dof] * 6, 0, 1)
        elif is_free and not floating:
            if np.any(is_any(m.actuator_trntype, *ON_JOINTS) & (m.actuator_trnid[:, 0] == m.body_jntadr[index])):
                raise ValueError(f"floating=False cannot fix {body.name!r}: an actuator drives its free joint")
            spec.delete(joints[0])
            qpos, qvel = np.delete(qpos, np.s_[coord : coord + 7], 1), np.delete(qvel, np.s_[dof : dof + 6], 1)
    for key, q, qd in zip(spec.keys, qpos, qvel):
        key.qpos, key.qvel = q, qd
