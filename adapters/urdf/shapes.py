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
from steel_jax.adapters.urdf.visuals import Piece, colored_pieces, material_color

_SIZES = {
    "box": {"size": "0 0 0"},
    "sphere": {"radius": "0"},
    "cylinder": {"radius": "0", "length": "0"},
    "capsule": {"radius": "0", "length": "0"},
}
_LEAST_SIZE = 1e-6
"""[m]: MuJoCo has no flat shapes."""
_SEEN, _HIDDEN = 0, 3
"""MuJoCo's geom groups."""
_UNREADABLE = (ValueError, FileNotFoundError, ImportError)


class Shape(NamedTuple):
    """What MuJoCo's parser is not given."""

    name: str
    rgba: np.ndarray
    mesh: tuple[np.ndarray, np.ndarray] | None
    """Vertices, scaled, and triangles."""
    group: int = _SEEN


def mesh_file(name: str, path: Path) -> Path:
    """Where the mesh is that the URDF at `path` calls `name`."""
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


def _read_mesh(file: Path, colored: bool) -> list[Piece]:
    """The whole mesh, or if `colored` a piece for each colour that its file gives it."""
    try:
        import trimesh

        scene = trimesh.load_scene(file, skip_materials=not colored)
        # Collada files state their unit.
        scene = scene.convert_units("meters") if scene.units else scene
        meshes = colored_pieces(scene) if colored else [(scene.to_mesh(), None)]
    except ImportError as error:
        raise ImportError(f'{file}, which needs steel_jax installed with its extra, ".[meshes]" ({error})') from error
    except Exception as error:  # each format's reader has errors of its own
        raise ValueError(f"{file}, which cannot be read ({error})") from error
    for mesh, _ in meshes:
        mesh.merge_vertices(merge_tex=True, merge_norm=True)
    if not (meshes := [(mesh, color) for mesh, color in meshes if len(mesh.vertices) >= 4 and mesh.area > 0]):
        raise ValueError(f"{file}, which has no area or fewer than 4 vertices")
    return [Piece(np.asarray(mesh.vertices), np.asarray(mesh.faces), color) for mesh, color in meshes]


def take_shapes(root: Element, path: Path) -> list[Shape]:
    """Leaves each shape with a name of its own, and a sphere in place of a mesh. Looks that cannot be read go."""
    palette = {x.get("name"): x for x in root.iter("material") if x.find("color") is not None}
    read, shapes = functools.cache(_read_mesh), dict[str, Shape]()

    def take(link: Element, part: Element) -> list[str]:
        geometry, given, rgba = part.find("geometry/*"), part.get("name"), material_color(part, palette)
        pieces: list[tuple[np.ndarray, Any]] = [(rgba, None)]
        if geometry is None or geometry.tag not in (*_SIZES, "mesh"):
            raise ValueError(f"something that is none of {', '.join(_SIZES)} and mesh")
        if geometry.tag == "mesh":
            scale = numbers(geometry, ".", "scale", "1 1 1")
            pieces = [
                (rgba if own is None else own, (vertices * scale, faces[:, ::-1] if scale.prod() < 0 else faces))
                for vertices, faces, own in read(mesh_file(geometry.get("filename", ""), path), part.tag == "visual")
            ]
            geometry.tag, geometry.attrib = "sphere", {"radius": "1"}
        sizes = np.concatenate([numbers(geometry, ".", *size) for size in _SIZES[geometry.tag].items()])
        if not np.all((sizes >= 0) & (sizes < np.inf)):
            raise ValueError(f"a shape of size {sizes}; give it finite sizes from 0")
        if not sizes.any():
            return []
        for size, text in _SIZES[geometry.tag].items():
            geometry.set(size, " ".join(map(str, np.maximum(numbers(geometry, ".", size, text), _LEAST_SIZE))))
        names = itertools.chain([given], (f"{link.get('name')}_{part.tag}_{n}" for n in itertools.count()))
        for piece in pieces:
            name = next(name for name in names if name and name not in shapes)
            shapes[name] = Shape(name, *piece)
            link.append(Element(part.tag, name=name))
            link[-1].extend([*part.findall("origin"), *part.findall("geometry")])
        return list(shapes)[-len(pieces) :]

    for link in root.findall("link"):
        collisions, visuals = link.findall("collision"), link.findall("visual")
        link[:] = link.findall("inertial")
        colliders, looks, lost = [], [], []
        for part in collisions:
            try:
                colliders += take(link, part)
            except _UNREADABLE as error:
                raise type(error)(
                    f"link {link.get('name')!r} collides as {error}. ignore=['collision'] goes without"
                ) from error
        for part in visuals:
            try:
                looks += take(link, part)
            except _UNREADABLE:
                lost.append(part)
        # The colliders stand in for a visual that is lost, in its colour.
        for name in colliders:
            if lost:
                with contextlib.suppress(ValueError):
                    shapes[name] = shapes[name]._replace(rgba=material_color(lost[0], palette))
            elif looks:
                shapes[name] = shapes[name]._replace(group=_HIDDEN)
    root[:] = [x for x in root if x.tag != "material"]
    return list(shapes.values())


def restore_shapes(spec: Any, shapes: list[Shape]) -> None:
    """Add the colours and meshes that `take_shapes` removed to the parsed `MjSpec`."""
    for shape in shapes:
        geom = spec.geom(shape.name)
        geom.rgba, geom.group = shape.rgba, shape.group
        if shape.mesh is not None:
            vertices, faces = shape.mesh
            # A shell's inertia exists for an open or flat mesh too.
            mesh = spec.add_mesh(name=shape.name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
            mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
            geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, shape.name
