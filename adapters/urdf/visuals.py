"""The colours of visuals: those of a URDF's materials, and those within its mesh files."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from steel_jax.adapters.urdf.document import numbers


class Piece(NamedTuple):
    """The part of a mesh file that has one colour, or that has none."""

    vertices: np.ndarray
    faces: np.ndarray
    rgba: np.ndarray | None


def material_color(part: Element, palette: Mapping[str | None, Element]) -> np.ndarray:
    """[4]: the colour of a `<visual>`'s material, which it states or which has its name in the `palette`."""
    material = next(iter(part.findall("material")), Element("material"))
    painted = material if material.find("color") is not None else palette.get(material.get("name"), material)
    return numbers(painted, "color", "rgba", "0.5 0.5 0.5 1")


def _own_color(mesh: Any) -> tuple[int, ...] | None:
    """A textured material has no one colour, and trimesh gives a texture to a mesh that names no material."""
    material: Any = getattr(mesh.visual, "material", None)
    if hasattr(material, "baseColorFactor"):
        color = material.baseColorFactor if material.baseColorTexture is None else None
    else:
        color = material.diffuse if material is not None and material.image is None else None
    return None if color is None else tuple(color[:3])


def colored_pieces(scene: Any) -> list[tuple[Any, np.ndarray | None]]:
    """A trimesh scene as one mesh for each colour. Exporters disagree about opacity, so all are opaque."""
    import trimesh  # an extra

    groups = defaultdict(list)
    for mesh in scene.dump():
        if isinstance(mesh, trimesh.Trimesh):
            groups[_own_color(mesh)].append(trimesh.Trimesh(mesh.vertices, mesh.faces, process=False))
    return [
        (trimesh.util.concatenate(meshes), None if color is None else np.array([*color, 255]) / 255)
        for color, meshes in groups.items()
    ]
