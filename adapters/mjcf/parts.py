"""What each stage of the conversion gives, and the labels of a file's parts."""

import collections
from typing import Any, NamedTuple

import mujoco
import numpy as np

Kind = mujoco.mjtObj
FREE, BALL, SLIDE, HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{x}")) for x in ("FREE", "BALL", "SLIDE", "HINGE"))
COORD_COUNTS, DOF_COUNTS = (7, 4, 1, 1), (6, 3, 1, 1)
"""Of a joint, by MuJoCo's number for its type."""
ON_JOINTS = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
"""The transmissions whose target is a joint."""


class Part(NamedTuple):
    """What one stage of the conversion adds to the model."""

    tables: dict[str, Any]
    """Fields of the `Topology`."""
    leaves: dict[str, Any]
    """Fields of the `Model`, in NumPy."""


def is_any(values: np.ndarray, *members: Any) -> np.ndarray:
    """Whether each of an `MjModel`'s codes is one of these enum members."""
    return np.isin(values, [int(member) for member in members])


def ranges(limited: np.ndarray, given: np.ndarray) -> np.ndarray:
    """[item, 2]: the `given` range where an item is `limited`, and (-inf, inf) elsewhere."""
    return np.where(limited[:, None] != 0, given, (-np.inf, np.inf))


def name_of(m: Any, kind: Any, index: int | np.integer) -> str:
    """The name of one of MuJoCo's objects, or "" if it has none."""
    return mujoco.mj_id2name(m, kind, index) or ""


class Labels:
    """Paths such as "ant/worldbody/torso/hip", by MuJoCo's indices. A part with no name is named for its body."""

    def __init__(self, m: Any) -> None:
        self.model = m.names.split(b"\0")[0].decode(errors="replace")
        self.body, self._own = [f"{self.model}/worldbody"], ["world"]
        for body in range(1, m.nbody):
            self._own.append(name_of(m, Kind.mjOBJ_BODY, body) or f"body_{body - 1}")
            self.body.append(f"{self.body[m.body_parentid[body]]}/{self._own[-1]}")
        self.dof = self._names(m, Kind.mjOBJ_JOINT, m.jnt_bodyid, np.where(m.jnt_type == FREE, "freejoint", "joint"))
        """By joint, and without the path."""
        roles = np.where(m.geom_contype | m.geom_conaffinity, "geom", "visual")
        self.geom = self._paths(m.geom_bodyid, self._names(m, Kind.mjOBJ_GEOM, m.geom_bodyid, roles))
        self.site = self._paths(m.site_bodyid, self._names(m, Kind.mjOBJ_SITE, m.site_bodyid, ["site"] * m.nsite))

    def _names(self, m: Any, kind: Any, bodies: np.ndarray, roles: Any) -> list[str]:
        names: list[str] = []
        seen: collections.Counter[str] = collections.Counter()
        for index, (body, role) in enumerate(zip(bodies, roles)):
            stem = f"{self._own[body]}_{role}"
            names.append(name_of(m, kind, index) or (stem if role == "freejoint" else f"{stem}_{seen[stem]}"))
            seen[stem] += 1
        return names

    def _paths(self, bodies: np.ndarray, names: list[str]) -> list[str]:
        return [f"{self.body[body]}/{name}" for body, name in zip(bodies, names)]

    def joint(self, body: int, joints: list[int]) -> str:
        """The label of the one joint of ours that these `joints` of a body become."""
        return f"{self.body[body]}/{'_'.join(self.dof[joint] for joint in joints) or self._own[body] + '_joint'}"
