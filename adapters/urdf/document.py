"""A URDF's XML, cut down to its links and joints and checked."""

import graphlib
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from steel_jax.adapters.common.xml_text import trimmed

XACRO_ADVICE = "it is a xacro file that has not been expanded. Run `xacro FILE > robot.urdf`, and load that"


def read_document(path: Path) -> Element:
    """Only the links, joints and materials, with a link for `world` where a joint names it."""
    root = ElementTree.fromstring(trimmed(path.read_bytes()))
    has_macros = any("xacro" in x.tag for x in root.iter())
    root[:] = [x for x in root if x.tag in ("link", "joint", "material")]
    # An expanded file may still have `$(find package)` in a file's name.
    values = (value for x in root.iterfind("*//*") for name, value in x.items() if name != "filename")
    if has_macros or any(re.search(r"\$[{(]", value) for value in values):
        raise ValueError(XACRO_ADVICE)
    for kind in ("link", "joint"):
        if not all(x.get("name") for x in root.findall(kind)):
            raise ValueError(f"a <{kind}> has no name; give it one")
    if lacks_world(root):
        root.insert(0, Element("link", name="world"))
    _check_tree(root)
    return root


def lacks_world(root: Element) -> bool:
    """Whether a joint names the link `world`, and the file does not declare it."""
    return root.find("joint/parent[@link='world']") is not None and root.find("link[@name='world']") is None


def _check_tree(root: Element) -> None:
    links, parents = [link.attrib["name"] for link in root.findall("link")], dict[str, str]()
    for joint in root.findall("joint"):
        name, (parent, child) = joint.get("name"), ends(joint)
        for link in {parent, child} - set(links):
            raise ValueError(f"joint {name!r} names the link {link!r}, which the file does not have")
        if child in parents:
            raise ValueError(f"link {child!r} is the child of two joints. A URDF is a tree; close a loop in an MJCF")
        parents[child] = parent
    if not links:
        raise ValueError("it has no <link>")
    if len(roots := [link for link in links if link not in parents]) != 1:
        raise ValueError(f"a URDF has one link that is no joint's child, and this has {roots or 'none'}")
    try:
        graphlib.TopologicalSorter({child: [parent] for child, parent in parents.items()}).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"the links {error.args[1]} form a loop. A URDF is a tree; close a loop in an MJCF") from None


def ends(joint: Element) -> tuple[str, str]:
    """The names of a joint's parent and child."""
    parent, child = (next((x.get("link", "") for x in joint.findall(end)), "") for end in ("parent", "child"))
    return parent, child


def root_link(root: Element) -> Element:
    """The link that is no joint's child."""
    children = {ends(joint)[1] for joint in root.findall("joint")}
    return next(link for link in root.findall("link") if link.get("name") not in children)


def numbers(owner: Element, path: str, name: str, default: str) -> np.ndarray:
    """An attribute of the element at `path` in a link or joint. It must have as many numbers as `default`."""
    text = next((x.get(name, default) for x in owner.findall(path)), default)
    try:
        values = np.array(text.split(), float)
    except ValueError:
        values = np.zeros(0)
    if len(values) != len(default.split()) or np.isnan(values).any():
        raise ValueError(f"{owner.get('name')!r} has {name}={text!r}; give it {len(default.split())} number(s)")
    return values
