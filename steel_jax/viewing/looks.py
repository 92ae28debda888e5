"""What a model looks like: which of its geoms are drawn, and in which colours."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.viewing import meshes
from steel_jax.viewing.meshes import Mesh, Triangles
from steel_jax.viewing.placing import IDENTITY, matrices, turn_from_z

Color = tuple[float, ...]
"""Red, green, blue and opacity, from 0 to 1."""

PALETTE = np.array([(66, 133, 200), (240, 150, 50), (80, 170, 110), (210, 85, 80), (150, 110, 190), (70, 180, 190)])
GROUND_COLOR, SCENERY_COLOR = (0.8, 0.84, 0.9), (0.68, 0.66, 0.63)
_UNSET = (0.5, 0.5, 0.5)
"""The colour of a geom that states none."""
_FIRST_HIDDEN_GROUP = 3


class Geom(NamedTuple):
    """Triangles at the pose `transform` [7] in a body, which is -1 for the world. An endless plane has none."""

    body: int
    kind: int
    transform: np.ndarray
    triangles: list[Triangles]
    color: Color = (*_UNSET, 1.0)
    hidden: bool = False
    is_shape: bool = True


class Part(NamedTuple):
    """A body's geoms of one colour, in its frame. `ground` marks terrain and finite planes."""

    body: int
    color: Color
    ground: bool
    mesh: Mesh


def _geoms(model: Model, shapes: str) -> list[Geom]:
    """The model's shapes, with their visuals' looks, and then the visuals that are not shapes."""
    topology, transforms = model.topology, np.asarray(model.shape_transform, float)
    geoms = {
        shape: Geom(int(body), kind, transforms[shape], meshes.triangles(model, shape))
        for shape, (body, kind) in enumerate(zip(topology.shape_body, topology.shape_type))
        if shape not in topology.site_shape
    }
    if model.extras is None or shapes == "collision":
        return list(geoms.values())
    extras, catalog = model.extras, model.extras.catalog
    own = [np.asarray(x, float) for x in (extras.visual_transform, extras.visual_scale, extras.visual_rgba)]
    for visual, (transform, scale, rgba) in enumerate(zip(*own)):
        shape, mesh, kind = catalog.visual_shape[visual], catalog.visual_mesh[visual], catalog.visual_type[visual]
        if shape >= 0:
            geom, scale = geoms[shape], np.asarray(model.shape_scale, float)[shape]
        else:
            body = int(catalog.visual_body[visual])
            geom = Geom(body, kind, transform, meshes.primitive(kind, scale), is_shape=False)
        if mesh >= 0:
            faces = catalog.mesh_triangles[catalog.mesh_start[mesh] : catalog.mesh_start[mesh + 1]]
            first, last = faces.min(), faces.max()
            geom = geom._replace(triangles=[(catalog.mesh_vertices[first : last + 1] * scale, faces - first)])
        if shape >= 0 and kind == Kind.PLANE:
            # A floor's colour is usually meant for a texture, which the model does not hold.
            rgba = np.r_[_UNSET, rgba[3]]
        hidden = catalog.visual_group[visual] >= _FIRST_HIDDEN_GROUP
        geoms[shape if shape >= 0 else -1 - visual] = geom._replace(color=tuple(rgba.clip(0, 1)), hidden=hidden)
    return [geom for geom in geoms.values() if geom.color[3] > 0]


def _skeleton(model: Model) -> list[Geom]:
    """A stick from each body's origin to its centre of mass, which has a ball, and to the joints that it carries."""
    parents, anchors = model.topology.joint_parent, np.asarray(model.joint_X_p, float)[:, :3]
    centers = list(enumerate(np.asarray(model.body_com, float)))
    ends = centers + [(int(body), anchor) for body, anchor in zip(parents, anchors) if body >= 0]
    radius = max((np.linalg.norm(end) for _, end in ends), default=0) / 25 or 0.02
    balls = [Geom(body, Kind.SPHERE, np.r_[x, IDENTITY[3:]], [meshes.capsule(2.5 * radius, 0)]) for body, x in centers]
    return balls + [
        Geom(body, Kind.CAPSULE, np.r_[x / 2, turn_from_z(x)], [meshes.capsule(radius, float(np.linalg.norm(x)) / 2)])
        for body, x in ends
    ]


def _painted(geoms: list[Geom]) -> list[Geom]:
    """Where a file colours no body, each gets one of the palette."""
    plain = all(geom.color[:3] == _UNSET for geom in geoms if geom.body >= 0)

    def color(geom: Geom) -> Color:
        if geom.color[:3] != _UNSET:
            return geom.color
        if geom.body < 0 or _is_ground(geom):
            return (*(GROUND_COLOR if _is_ground(geom) else SCENERY_COLOR), geom.color[3])
        return (*PALETTE[geom.body % len(PALETTE)] / 255, geom.color[3]) if plain else geom.color

    return [geom._replace(color=color(geom)) for geom in geoms]


def _is_ground(geom: Geom) -> bool:
    return geom.kind in (Kind.PLANE, Kind.HFIELD) or (geom.kind == Kind.MESH and geom.is_shape and geom.body < 0)


def _merged(geoms: list[Geom]) -> Mesh:
    vertices, faces, count = [], [], 0
    for geom in geoms:
        for points, corners in geom.triangles:
            vertices.append(geom.transform[:3] + points @ matrices(geom.transform).T)
            faces.append(corners + count)
            count += len(points)
    return meshes.creased(np.concatenate(vertices), np.concatenate(faces))


def looks(model: Model, shapes: str) -> tuple[list[Part], list[Geom]]:
    """The parts to draw, and the endless planes. `shapes` is "visual" or "collision".

    As in MuJoCo, groups 0 to 2 are seen. A body that has nothing in those shows its shapes.
    """
    geoms = [geom for geom in _geoms(model, shapes) if geom.triangles or geom.kind == Kind.PLANE]
    dressed = {geom.body for geom in geoms if not geom.hidden}
    geoms = [geom for geom in geoms if not geom.hidden or (geom.is_shape and geom.body not in dressed)]
    if all(geom.body < 0 or _is_ground(geom) for geom in geoms):
        geoms += _skeleton(model)
    geoms, groups = _painted(geoms), defaultdict(list)
    for geom in geoms:
        if geom.triangles:
            groups[geom.body, geom.color, _is_ground(geom)].append(geom)
    parts = [Part(*key, _merged(group)) for key, group in groups.items()]
    return [part for part in parts if len(part.mesh.faces)], [geom for geom in geoms if not geom.triangles]
