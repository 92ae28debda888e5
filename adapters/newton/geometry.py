"""A Newton model's meshes and height fields, as hulls and terrains."""

from collections.abc import Callable
from typing import Any, NamedTuple

import newton
import numpy as np

from steel_jax.adapters.common.hulls import (
    MOST_HULL_VERTICES,
    convex_parts,
    hull_of,
    joined_meshes,
    padded_grids,
    padded_hulls,
)
from steel_jax.adapters.newton.layout import Layout, host, same_in_all_worlds
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of

NO_GEOMETRY: dict[str, Any] = {
    "hull_shape": (),
    "hull_vertex_count": 0,
    "hfield_size": np.zeros((0, 2)),
    "mesh_vertices": np.zeros((0, 3)),
    "mesh_velocity_count": 0,
    "mesh_triangles": np.zeros((0, 3)),
    "mesh_start": (0,),
}


def half_extent(source: Any) -> np.ndarray:
    """[3]: half the size of a mesh's or height field's bounding box, before scaling. Zeros for any other source."""
    if isinstance(source, newton.Heightfield):
        return np.array([source.hx, source.hy, 0.5 * abs(source.max_z - source.min_z)])
    return 0.5 * np.ptp(source.vertices, axis=0) if isinstance(source, newton.Mesh) else np.zeros(3)


def middle(source: Any) -> np.ndarray:
    """[3]: the centre of a mesh's bounding box, before scaling. Zeros for any other source."""
    return 0.5 * (source.vertices.min(0) + source.vertices.max(0)) if isinstance(source, newton.Mesh) else np.zeros(3)


def _heights(field: Any) -> np.ndarray:
    return field.min_z + field.data * (field.max_z - field.min_z)


def terrain_of(ground: Any) -> tuple[Kind, np.ndarray, tuple[np.ndarray, np.ndarray] | None, np.ndarray | None]:
    """Of a value of `ground=`: the kind, the half extent, and the mesh or the heights."""
    if isinstance(ground, newton.Heightfield):
        return Kind.HFIELD, half_extent(ground), None, _heights(ground)
    if isinstance(ground, newton.Mesh):
        return Kind.MESH, half_extent(ground), (ground.vertices, ground.indices), None
    raise TypeError(f"ground must be True, False, a newton.Heightfield or a newton.Mesh, not {ground!r}")


def _convex_parts(mesh: Any, label: str, *, concave: bool) -> list[np.ndarray]:
    most = min(mesh.maxhullvert, MOST_HULL_VERTICES) if mesh.maxhullvert >= 4 else MOST_HULL_VERTICES
    vertices = np.asarray(mesh.vertices, float)
    return convex_parts(vertices, mesh.indices, label, most) if concave else [hull_of(vertices, most)]


class Geometry(NamedTuple):
    """The hulls and terrains of worlds that share a structure. The arrays have a leading axis of worlds."""

    topology: Topology
    hull_vertices: np.ndarray
    hfield_heights: np.ndarray
    moving: list[list[Any]]
    """[world, mesh]: Warp's meshes that have a surface velocity."""

    def leaves(self) -> dict[str, np.ndarray]:
        """The model's leaves [world, ...], with the surface velocities as they are now."""
        velocity = [np.concatenate([np.zeros((0, 3)), *(host(m, "velocities") for m in row)]) for row in self.moving]
        return {
            "hull_vertices": self.hull_vertices,
            "hfield_heights": self.hfield_heights,
            "mesh_velocity": np.stack(velocity),
        }


def _sources(model: Any, layout: Layout, shapes: np.ndarray) -> list[list[Any]]:
    """[world, shape]: Newton's meshes or height fields."""
    return [[model.shape_source[shape] for shape in world] for world in layout.shape[:, shapes]]


def _read_each(sources: list[list[Any]], read: Callable[[Any], Any]) -> list[list[Any]]:
    """[world, shape]. Worlds mostly share their sources, and each is read once."""
    distinct = {id(source): source for world in sources for source in world}
    results = {key: read(source) for key, source in distinct.items()}
    return [[results[id(source)] for source in world] for world in sources]


def _alike(name: str, values: list[list[Any]]) -> np.ndarray:
    return same_in_all_worlds(name, np.array(values, int).reshape(len(values), -1))


def _read_hulls(topology: Topology, shapes: np.ndarray, sources: list[list[Any]]) -> tuple[np.ndarray, np.ndarray]:
    """The shape of each hull, and the vertices [world, hull, vertex, 3]."""
    known: dict[tuple[int, bool], list[np.ndarray]] = {}

    def parts_of(shape: int, mesh: Any) -> list[np.ndarray]:
        concave = topology.shape_type[shape] == Kind.MESH
        if (id(mesh), concave) not in known:
            known[id(mesh), concave] = _convex_parts(mesh, topology.shape_label[shape], concave=concave)
        return known[id(mesh), concave]

    parts = [list(map(parts_of, shapes, world)) for world in sources]
    counts = _alike("the number of convex parts", [list(map(len, world)) for world in parts])
    vertices = padded_hulls([part for world in parts for shape in world for part in shape])
    return np.repeat(shapes, counts), vertices.reshape(len(parts), counts.sum(), *vertices.shape[1:])


def _read_height_fields(sources: list[list[Any]]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns [field, 2], and the heights [world, field, row, column]."""
    grids = _read_each(sources, _heights)
    sizes = _alike("the size of a height field", [[grid.shape for grid in world] for world in grids]).reshape(-1, 2)
    same_in_all_worlds("the extent of a height field", np.array(_read_each(sources, lambda x: (x.hx, x.hy))))
    return sizes, np.stack([padded_grids(world) for world in grids])


def _read_static_meshes(shapes: np.ndarray, sources: list[list[Any]]) -> tuple[list[Any], list[int], list[int]]:
    """The distinct meshes, the place among them of each of `shapes`, and the shapes that are conveyors."""
    _alike("a static mesh", _read_each(sources, lambda mesh: hash(mesh) % 2**62 + mesh.enable_surface_velocity))
    first = dict(zip(shapes, sources[0]))
    # Shapes can share a still mesh. Each conveyor has its own, and those come first.
    keys = {shape: (0, shape) if mesh.enable_surface_velocity else (1, hash(mesh)) for shape, mesh in first.items()}
    distinct = dict(sorted({key: shape for shape, key in keys.items()}.items(), key=lambda item: (item[0][0], item[1])))
    places = [list(distinct).index(key) for key in keys.values()]
    return [first[shape] for shape in distinct.values()], places, [s for key, s in distinct.items() if not key[0]]


def read_geometry(model: Any, layout: Layout, topology: Topology) -> Geometry:
    """Read the shapes that collide. A mesh that an impulse can move becomes hulls, and any other stays triangles."""
    kind, colliding = topology.shape_type, np.isin(np.arange(topology.shape_count), topology.shape_pairs)
    yields = tree_of(topology).body_yields[topology.shape_body]
    hulls = np.flatnonzero(colliding & ((kind == Kind.CONVEX_MESH) | ((kind == Kind.MESH) & yields)))
    fields, meshes = (np.flatnonzero(colliding & ~yields & (kind == one)) for one in (Kind.HFIELD, Kind.MESH))

    hull_shape, vertices = _read_hulls(topology, hulls, _sources(model, layout, hulls))
    sizes, heights = _read_height_fields(_sources(model, layout, fields))
    distinct, places, conveyors = _read_static_meshes(meshes, _sources(model, layout, meshes))
    terrain = np.full(topology.shape_count, -1)
    terrain[fields], terrain[meshes] = np.arange(len(fields)), places

    topology = topology.replace(
        shape_terrain=terrain,
        hull_shape=hull_shape,
        hull_vertex_count=vertices.shape[2],
        hfield_size=sizes,
        mesh_velocity_count=sum(len(mesh.vertices) for mesh in distinct[: len(conveyors)]),
        **joined_meshes([(mesh.vertices, mesh.indices) for mesh in distinct]),
    )
    moving = [[mesh.mesh for mesh in world] for world in _sources(model, layout, np.array(conveyors, int))]
    return Geometry(topology, vertices, heights, moving)
