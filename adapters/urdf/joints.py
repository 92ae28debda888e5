"""Limits, mimics, the base, and which neighbours collide."""

import graphlib
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement

import mujoco
import numpy as np

from steel_jax.adapters.urdf.document import ends, numbers, root_link

_NARROWEST_RANGE = 1e-12
"""[m or rad]: what a joint with equal limits gets, since MuJoCo's ranges cannot be empty."""


class Scalar(NamedTuple):
    """A revolute, continuous or prismatic joint. Its coordinate is `offset + multiplier * leader's`, if it has one."""

    lower: float
    upper: float
    effort: float
    velocity: float
    leader: str | None
    multiplier: float
    offset: float


def _scalar(joint: Element) -> Scalar:
    def number(tag: str, name: str, default: float = 0) -> float:
        return float(numbers(joint, tag, name, str(default))[0])

    lower, upper = number("limit", "lower"), number("limit", "upper")
    has_ends = joint.find("limit[@lower]") is not None or joint.find("limit[@upper]") is not None
    # Files leave out both ends, or swap them, to say that there are none.
    if joint.get("type") == "continuous" or not has_ends or lower > upper:
        lower, upper = -np.inf, np.inf
    effort, velocity = (x if (x := number("limit", name)) > 0 else np.inf for name in ("effort", "velocity"))
    leader = next((x.get("joint", "") for x in joint.findall("mimic")), None)
    return Scalar(lower, upper, effort, velocity, leader, number("mimic", "multiplier", 1), number("mimic", "offset"))


def take_joints(root: Element) -> dict[str, Scalar]:
    """The scalar joints, each after the one that it mimics. The file keeps no limit or mimic."""
    scalars = {}
    for joint in root.findall("joint"):
        if joint.get("type") in ("revolute", "continuous", "prismatic"):
            scalars[joint.attrib["name"]] = _scalar(joint)
        elif joint.get("type") != "fixed" and joint.find("mimic") is not None:
            raise ValueError(f"the {joint.get('type')} joint {joint.get('name')!r} cannot mimic; remove its <mimic>")
        used = () if joint.get("type") in ("fixed", "floating") else ("axis", "dynamics")
        # Of a repeated element, urdfdom reads the first.
        joint[:] = [x for tag in ("parent", "child", "origin", *used) for x in joint.findall(tag)[:1]]
    for name, scalar in scalars.items():
        if scalar.leader is not None and scalar.leader not in scalars:
            raise ValueError(f"joint {name!r} mimics {scalar.leader!r}, which is no revolute or prismatic joint here")
    leaders = {name: [scalar.leader] if scalar.leader else [] for name, scalar in scalars.items()}
    try:
        return {name: scalars[name] for name in graphlib.TopologicalSorter(leaders).static_order()}
    except graphlib.CycleError as error:
        raise ValueError(f"the joints {error.args[1]} mimic each other; remove one <mimic>") from None


def restore_joints(spec: Any, scalars: Mapping[str, Scalar]) -> None:
    """Add the limits and mimics that `take_joints` removed to the parsed `MjSpec`."""
    for name, scalar in scalars.items():
        joint = spec.joint(name)
        if np.isfinite([scalar.lower, scalar.upper]).any():
            joint.limited, joint.range = True, (scalar.lower, max(scalar.upper, scalar.lower + _NARROWEST_RANGE))
        if np.isfinite(scalar.effort):
            joint.actfrclimited, joint.actfrcrange = True, (-scalar.effort, scalar.effort)
        if scalar.leader:
            data = np.pad([scalar.offset, scalar.multiplier], (0, mujoco.mjNEQDATA - 2))
            spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=scalar.leader, data=data)


def welded(body: Any) -> list[Any]:
    """`body`, and the links below it that only fixed joints hold."""
    return [body, *(part for child in body.bodies if not child.joints for part in welded(child))]


def part_neighbours(spec: Any) -> None:
    """Links on the two sides of a joint do not collide. MuJoCo leaves out that rule where one side is fixed."""
    for fixed in ([spec.worldbody], *(welded(base) for base in spec.worldbody.bodies if not base.joints)):
        for child in (child for link in fixed for child in link.bodies if child.joints):
            if child.joints[0].type != mujoco.mjtJoint.mjJNT_FREE:
                for one, other in itertools.product(fixed, welded(child)):
                    spec.add_exclude(bodyname1=one.name, bodyname2=other.name)


def join_to_world(root: Element, *, floating: bool | None) -> bool | None:
    """Gives the tree `world` as its root. Returns what is left to do of `floating`, where the file has its own base."""
    base = root_link(root)
    name, joints = base.attrib["name"], root.findall("joint")
    if name == "world" or any(joint.get("type") == "floating" and ends(joint)[0] == name for joint in joints):
        base.set("name", "world")
        for parent in root.findall("joint/parent"):
            parent.set("link", "world" if parent.get("link") == name else parent.attrib["link"])
        return floating
    kind = "floating" if floating else "fixed"
    SubElement(root, "link", name="world")
    joint = SubElement(root, "joint", name=f"{kind}_base", type=kind)
    joint.extend([Element("parent", link="world"), Element("child", link=name)])
    return None
