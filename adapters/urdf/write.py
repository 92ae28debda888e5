"""A model's numbers, into the text of its URDF."""

import copy
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from steel_jax.adapters.common import changes
from steel_jax.adapters.common.changes import Change, Unwritable
from steel_jax.adapters.common.xml_text import Document, child, path_from, set_numbers
from steel_jax.adapters.urdf.document import lacks_world, numbers
from steel_jax.adapters.urdf.shapes import mesh_file
from steel_jax.data.topology import Topology
from steel_jax.dynamics.effort import UNBOUNDED

_JOINT_ATTRIBUTES = {
    "joint_damping": ("dynamics", "damping"),
    "joint_friction": ("dynamics", "friction"),
    "joint_effort_limit": ("limit", "effort"),
    "joint_velocity_limit": ("limit", "velocity"),
    "joint_limit_lower": ("limit", "lower"),
    "joint_limit_upper": ("limit", "upper"),
}
_LACKS = {
    "gravity": "gravity",
    "joint_armature": "armature",
    "joint_stiffness": "springs",
    "joint_rest_q": "springs",
    "joint_target_": "drives",
    "shape_material_mu": "contact friction",
    "shape_material_restitution": "restitution",
}
"""By the start of a field's name."""


class UrdfWriter:
    """Edits the URDF at `path`, which loads with `topology`."""

    def __init__(self, path: Path, topology: Topology) -> None:
        self.document, self.topology = Document(path), topology

    def write(self, change: Change) -> None:
        """Make one change, or raise `Unwritable`."""
        if change.field in ("body_mass", "body_com", "body_inertia"):
            self._write_inertial(change)
        elif change.field in _JOINT_ATTRIBUTES:
            self._write_joint(change)
        elif change.field == "shape_scale":
            self._write_size(change)
        else:
            lacks = (f"URDF has no {what}" for start, what in _LACKS.items() if change.field.startswith(start))
            raise Unwritable(next(lacks, changes.NOT_HANDLED))

    def files(self, target: Path) -> dict[Path, bytes]:
        """The edited text, naming its meshes and textures so that they are found from `target`."""
        document = copy.deepcopy(self.document)
        if document.edited() != document.text and lacks_world(document.root):
            # Some programs take this link as given, but MuJoCo refuses a file without it.
            document.root.append(Element("link", name="world"))
        for element in document.root.iterfind(".//*[@filename]"):
            found, from_target = (_found(element.attrib["filename"], path) for path in (document.path, target))
            if found and found != from_target:
                element.set("filename", path_from(target.parent, found))
        return {target: document.edited()}

    def _link(self, body: int) -> Element:
        root = self.document.root
        prefix = f"{root.get('name')}/" if root.get("name") else ""
        return next(x for x in root.findall("link") if prefix + x.attrib["name"] == self.topology.body_label[body])

    def _write_inertial(self, change: Change) -> None:
        link = self._link(change.row)
        # A link without mass is loaded without the rest of its <inertial>.
        is_new, inertial = not numbers(link, "inertial/mass", "value", "0")[0], child(link, "inertial")
        if is_new and not change.of("body_mass"):
            raise Unwritable("the link has no mass")
        if is_new or change.field == "body_com":
            set_numbers(child(inertial, "origin"), "xyz", change.of("body_com"))
        if is_new or change.field == "body_mass":
            set_numbers(child(inertial, "mass"), "value", change.of("body_mass"))
        if is_new or change.field == "body_inertia":
            axes = Rotation.from_euler("xyz", numbers(inertial, "origin", "rpy", "0 0 0")).as_matrix()
            inertia = axes.T @ changes.loadable_inertia(change.of("body_inertia"), link.attrib["name"]) @ axes
            for i, j in sorted(zip(*changes.INERTIA_ENTRIES)):
                name = f"i{'xyz'[i]}{'xyz'[j]}"
                set_numbers(child(inertial, "inertia"), name, inertia[i, j], changes.INERTIA_NOISE * inertia.trace())

    def _write_joint(self, change: Change) -> None:
        joints = {joint.get("name"): joint for joint in self.document.root.findall("joint")}
        joint = joints.get(self.topology.dof_label[change.row])
        if joint is None or joint.get("type") not in ("revolute", "continuous", "prismatic"):
            raise Unwritable("URDF has this only for revolute, continuous and prismatic joints")
        tag, name = _JOINT_ATTRIBUTES[change.field]
        # The specification requires these two, and 0 loads as no limit.
        element = child(joint, tag, **({"effort": "0", "velocity": "0"} if tag == "limit" else {}))
        if name in ("lower", "upper"):
            joint.set("type", joint.attrib["type"].replace("continuous", "revolute"))
            for end in ("lower", "upper"):
                set_numbers(element, end, change.of(f"joint_limit_{end}"))
        else:
            value = change.value.max()  # of an effort's range, the upper end
            set_numbers(element, name, value if value < UNBOUNDED else 0)

    def _write_size(self, change: Change) -> None:
        if (body := self.topology.shape_body[change.row]) < 0:
            raise Unwritable("the world's shapes are not written")
        shapes = np.flatnonzero(self.topology.shape_body == body).tolist()
        geometries = self._link(body).findall("collision/geometry/*")
        if len(geometries) != len(shapes):
            raise Unwritable("its link has a collision shape of size 0; remove that")
        geometry, size = geometries[shapes.index(change.row)], change.value
        if geometry.tag == "mesh":
            raise Unwritable("a mesh's scale is not written")
        sizes = {"box": {"size": 2 * size}, "sphere": {"radius": size[0]}}
        for name, value in sizes.get(geometry.tag, {"radius": size[0], "length": 2 * size[1]}).items():
            set_numbers(geometry, name, value)


def _found(name: str, path: Path) -> Path | None:
    try:
        return mesh_file(name, path).resolve()
    except FileNotFoundError:
        return None
