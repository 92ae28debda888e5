"""A `Model` from a URDF. `model_from_urdf` is the table of contents."""

import xml.etree.ElementTree as ElementTree
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np

from steel_jax.adapters.common.start import lift_clear, with_start
from steel_jax.adapters.mjcf import compiling
from steel_jax.adapters.mjcf.convert import build_model
from steel_jax.adapters.urdf import joints, masses, shapes
from steel_jax.adapters.urdf.document import ends, read_document
from steel_jax.data.model import Model
from steel_jax.dynamics.effort import UNBOUNDED

_AS_WRITTEN = '<mujoco><compiler discardvisual="false" fusestatic="false"/></mujoco>'
TIMESTEP = 1 / 240
"""[s]. A URDF states none."""


def model_from_urdf(
    path: Path, *, floating: bool | None, joint_q: Mapping[str, float | Sequence[float]] | None, **keywords: Any
) -> Model:
    """Load a URDF file. The keywords are those of `load_model`."""
    root = read_document(path)
    for link in root.findall("link") if "collision" in keywords.get("ignore", ()) else ():
        link[:] = [x for x in link if x.tag != "collision"]
    scalars, taken = joints.take_joints(root), shapes.take_shapes(root, path)
    floating = joints.join_to_world(root, floating=floating)
    masses.fix_inertials(root)
    root.append(ElementTree.fromstring(_AS_WRITTEN))

    with compiling.parsing():
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"))
    spec.option.timestep = TIMESTEP
    joints.restore_joints(spec, scalars)
    joints.part_neighbours(spec)
    shapes.restore_shapes(spec, taken)
    masses.weigh_massless_parts(spec)

    model, floor = build_model(spec, floating=floating, **keywords)
    model = _with_labels(_with_velocity_limits(model, scalars), root, [body.name for body in spec.bodies[1:]])
    return lift_clear(with_start(model, joint_q or {}), floor)


def _with_velocity_limits(model: Model, scalars: Mapping[str, joints.Scalar]) -> Model:
    """MuJoCo has none."""
    given = [scalars[name].velocity if name in scalars else np.inf for name in model.topology.dof_label]
    return model.replace(joint_velocity_limit=jax.device_put(np.minimum(given, UNBOUNDED).astype(np.float32)))


def _with_labels(model: Model, root: ElementTree.Element, links: list[str]) -> Model:
    """Links and joints are "robot/name". MuJoCo keeps no name for a fixed or planar joint."""
    prefix = f"{root.get('name')}/" if root.get("name") else ""
    joint_of = {ends(joint)[1]: joint.attrib["name"] for joint in root.findall("joint")}
    labels = {
        "body_label": tuple(prefix + link for link in links),
        "joint_label": tuple(prefix + joint_of[links[child]] for child in model.topology.joint_child),
    }
    return model.replace(topology=model.topology.replace(**labels))
