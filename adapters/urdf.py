"""A URDF, cut down to what physics needs."""

import xml.etree.ElementTree as ElementTree
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def document(path: Path) -> ElementTree.Element:
    """The file without its looks, with the whole path of each collision mesh, and with a link for `world`."""
    root = ElementTree.parse(path).getroot()
    for parent in (root, *root.findall("link")):
        for looks in (*parent.findall("visual"), *parent.findall("material")):
            parent.remove(looks)
    for link in root.findall("link"):
        for mesh in link.findall("collision/geometry/mesh"):
            mesh.set("filename", str(_mesh_file(mesh.get("filename", ""), path, link.get("name"))))
    if root.find("joint/parent[@link='world']") is not None and root.find("link[@name='world']") is None:
        root.insert(0, ElementTree.Element("link", name="world"))
    return root


def _mesh_file(name: str, path: Path, link: str | None) -> Path:
    """Newton would only warn of a mesh that it cannot find, and leave the link without a collider."""
    address, folder = urlsplit(name), path.resolve().parent
    places = [folder / name]
    if address.scheme == "file":
        places = [folder / url2pathname(address.netloc + address.path)]
    if address.scheme in ("package", "model"):
        inside = address.path.lstrip("/")
        places = [up / part for part in (f"{address.netloc}/{inside}", inside) for up in (folder, *folder.parents)]
    for place in places:
        if place.is_file():
            return place
    raise FileNotFoundError(
        f"link {link!r} of {path} collides as {name!r}, which is not there. Put the mesh or its package in the "
        "URDF's folder, or in one above it."
    )
