"""Collision and visual shapes. trimesh reads the meshes, since MuJoCo knows neither Collada nor text STL."""

import contextlib
import functools
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from steel_jax.adapters.urdf.document import numbers

_SIZES = {
    "box": {"size": "0 0 0"},
    "sphere": {"radius": "0"},
    "cylinder": {"radius": "0", "length": "0"},
    "capsule": {"radius": "0", "length": "0"},
}
_LEAST_SIZE = 1e-6
"""[m]: MuJoCo has no flat shapes."""


class Shape(NamedTuple):
    """What MuJoCo's parser is not given."""

    name: str
    rgba: np.ndarray
    mesh: tuple[np.ndarray, np.ndarray] | None
    """Vertices, scaled, and triangles."""


def _mesh_file(name: str, path: Path) -> Path:
    address, folder = urlsplit(re.sub(r"^(file://)?\$\(find (.+?)\)", r"package://\2", name)), path.resolve().parent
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
        f"{name!r}, which is not there. Put the mesh or its package in the URDF's folder, or in one above it"
    )


def _read_mesh(file: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        import trimesh

        scene = trimesh.load_scene(file, skip_materials=True)
        # Collada files state their unit.
        mesh = (scene.convert_units("meters") if scene.units else scene).to_mesh()
    except ImportError as error:
        raise ImportError(f'{file}, which needs steel_jax installed with its extra, ".[meshes]" ({error})') from error
    except Exception as error:  # each format's reader has errors of its own
        raise ValueError(f"{file}, which cannot be read ({error})") from error
    mesh.merge_vertices(merge_tex=True, merge_norm=True)
    if len(mesh.vertices) < 4 or not mesh.area > 0:
        raise ValueError(f"{file}, which has no area or fewer than 4 vertices")
    return np.asarray(mesh.vertices), np.asarray(mesh.faces)


def take_shapes(root: Element, path: Path) -> list[Shape]:
    """Leaves each shape with a name of its own, and a sphere in place of a mesh. Looks that cannot be read go."""
    palette = {x.get("name"): x for x in root.iter("material") if x.find("color") is not None}
    read, shapes = functools.cache(_read_mesh), dict[str, Shape]()

    def take(link: Element, part: Element) -> None:
        geometry, given, mesh = part.find("geometry/*"), part.get("name"), None
        if geometry is None or geometry.tag not in (*_SIZES, "mesh"):
            raise ValueError(f"something that is none of {', '.join(_SIZES)} and mesh")
        if geometry.tag == "mesh":
            vertices, faces = read(_mesh_file(geometry.get("filename", ""), path))
            scale = numbers(geometry, ".", "scale", "1 1 1")
            mesh = vertices * scale, faces[:, ::-1] if scale.prod() < 0 else faces
            geometry.tag, geometry.attrib = "sphere", {"radius": "1"}
        sizes = np.concatenate([numbers(geometry, ".", *size) for size in _SIZES[geometry.tag].items()])
        if not np.all((sizes >= 0) & (sizes < np.inf)):
            raise ValueError(f"a shape of size {sizes}; give it finite sizes from 0")
        if not sizes.any():
            return
        for size, text in _SIZES[geometry.tag].items():
            geometry.set(size, " ".join(map(str, np.maximum(numbers(geometry, ".", size, text), _LEAST_SIZE))))
        names = itertools.chain([given], (f"{link.get('name')}_{part.tag}_{n}" for n in itertools.count()))
        name = next(name for name in names if name and name not in shapes)
        material = next(iter(part.findall("material")), Element("material"))
        painted = material if material.find("color") is not None else palette.get(material.get("name"), material)
        shapes[name] = Shape(name, numbers(painted, "color", "rgba", "0.5 0.5 0.5 1"), mesh)
        link.append(Element(part.tag, name=name))
        link[-1].extend([*part.findall("origin"), *part.findall("geometry")])

    for link in root.findall("link"):
        collisions, visuals = link.findall("collision"), link.findall("visual")
        link[:] = link.findall("inertial")
        for part in collisions:
            try:
                take(link, part)
            except (ValueError, FileNotFoundError, ImportError) as error:
                raise type(error)(f"link {link.get('name')!r} collides as {error}") from error
        for part in visuals:
            with contextlib.suppress(ValueError, FileNotFoundError, ImportError):
                take(link, part)
    root[:] = [x for x in root if x.tag != "material"]
    return list(shapes.values())


def restore_shapes(spec: Any, shapes: list[Shape]) -> None:
    """Add the colours and meshes that `take_shapes` removed to the parsed `MjSpec`."""
    for shape in shapes:
        geom = spec.geom(shape.name)
        geom.rgba = shape.rgba
        if shape.mesh is not None:
            vertices, faces = shape.mesh
            # A shell's inertia exists for an open or flat mesh too.
            mesh = spec.add_mesh(name=shape.name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
            mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
            geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, shape.name
