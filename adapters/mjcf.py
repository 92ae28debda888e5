"""What an MJCF says that Newton's importer does not keep: its joints' own names, and its elements in order."""

import xml.etree.ElementTree as ElementTree
from collections.abc import Iterator
from pathlib import Path

from steel_jax.topology import JointType, Topology

Element = ElementTree.Element


def elements(path: Path, main: Path | None = None) -> Iterator[Element]:
    """The file's elements in order, with included files in their places."""
    for element in ElementTree.parse(path).iter():
        yield element
        if element.tag == "include":
            places = [folder / element.attrib["file"] for folder in ((main or path).parent, path.parent)]
            yield from elements(next(place for place in places if place.exists()), main or path)


def name_of(element: Element) -> str:
    """As Newton spells it."""
    return element.get("name", "").replace("-", "_")


def with_dof_names(topology: Topology, found: list[Element]) -> Topology:
    """Newton makes one joint of all on a body, with its slides first. This gives each DOF its name back."""
    groups = [body.findall("joint") for body in found if body.tag == "body"]
    by_label = {"_".join(map(name_of, group)): group for group in groups}
    labels = list(topology.dof_label)
    for joint, (kind, label) in enumerate(zip(topology.joint_type, topology.joint_label)):
        group = by_label.get(label.rpartition("/")[2])
        if kind == JointType.D6 and group:
            # A type that comes from a default class is not seen here; such files list slides first.
            if sum(element.get("type") == "slide" for element in group) == topology.joint_dof_dim[joint, 0]:
                group = sorted(group, key=lambda element: element.get("type") != "slide")
            for dof, element in zip(topology.dofs(joint), group):
                labels[dof] = name_of(element)
    return topology.replace(dof_label=labels)
