"""A Newton model's meshes and height fields, as hulls and terrains."""

from typing import Any, NamedTuple

import newton
import numpy as np
from scipy.spatial import ConvexHull

from steel_jax.adapters.layout import Layout, host, same_in_all_worlds
from steel_jax.dynamics.tree import tree_of
from steel_jax.topology import ShapeType as Kind
from steel_jax.topology import Topology

MOST_HULL_VERTICES = 64
CONVEX_ENOUGH = 0.97
"""A mesh that fills this part of its hull is not decomposed."""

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
    if isinstance(source, newton.Heightfield):
        return np.array([source.hx, source.hy, 0.5 * abs(source.max_z - source.min_z)])
    return 0.5 * np.ptp(source.vertices, axis=0) if isinstance(source, newton.Mesh) else np.zeros(3)


def hull_of(vertices: np.ndarray, most: int) -> np.ndarray:
    """The corners of the hull. Where there are too many, Qhull stops after the `most` that stand out farthest."""
    vertices = np.unique(vertices, axis=0)
    if len(vertices) <= most:
        return vertices
    # Joggling lets a flat mesh have a hull too.
    return vertices[ConvexHull(vertices, qhull_options=f"QJ Q9 TA{most - 4}").vertices]


def convex_parts(mesh: Any, label: str, *, concave: bool) -> list[np.ndarray]:
    most = min(mesh.maxhullvert, MOST_HULL_VERTICES) if mesh.maxhullvert >= 4 else MOST_HULL_VERTICES
    vertices, welded = np.unique(np.asarray(mesh.vertices, float), axis=0, return_inverse=True)
    triangles = welded.ravel()[mesh.indices].reshape(-1, 3)
    if not concave or _fill(vertices, triangles) >= CONVEX_ENOUGH:
        return [hull_of(vertices, most)]
    try:
        import coacd
    except ImportError as error:
        raise ImportError(
            f"the mesh {label!r} is concave and moves. To cut it into convex parts, install steel_jax with its "
            'extra, ".[meshes]"; to collide it as one hull, use add_shape_convex_hull.'
        ) from error
    coacd.set_log_level("error")
    # Mending a mesh thickens it, and a closed one needs none.
    mending = "off" if mesh.is_watertight else "on"
    parts = coacd.run_coacd(
        coacd.Mesh(vertices, triangles), preprocess_mode=mending, mcts_iterations=40, mcts_max_depth=2
    )
    return [hull_of(corners, most) for corners, _ in parts]


def _fill(vertices: np.ndarray, triangles: np.ndarray) -> float:
    """The part of its hull that a mesh encloses."""
    volume = abs(np.linalg.det(vertices[triangles] - vertices.mean(0)).sum()) / 6
    return volume / ConvexHull(vertices, qhull_options="QJ").volume


class Geometry(NamedTuple):
    topology: Topology
    hull_vertices: np.ndarray
    hfield_heights: np.ndarray
    moving: list[list[Any]]
    """[world, mesh]: Warp's meshes that have a surface velocity."""

    def leaves(self) -> dict[str, np.ndarray]:
        velocity = [np.concatenate([np.zeros((0, 3)), *(host(m, "velocities") for m in row)]) for row in self.moving]
        return {
            "hull_vertices": self.hull_vertices,
            "hfield_heights": self.hfield_heights,
            "mesh_velocity": np.stack(velocity),
        }


def read_geometry(model: Any, layout: Layout, topology: Topology) -> Geometry:
    """For the shapes that collide. A mesh that an impulse can move becomes hulls, and any other stays triangles."""
    kind, colliding = topology.shape_type, np.isin(np.arange(topology.shape_count), topology.shape_pairs)
    yields = tree_of(topology).body_yields[topology.shape_body]
    hulls = np.flatnonzero(colliding & ((kind == Kind.CONVEX_MESH) | ((kind == Kind.MESH) & yields)))
    fields, meshes = (np.flatnonzero(colliding & ~yields & (kind == one)) for one in (Kind.HFIELD, Kind.MESH))

    def sources(shapes: np.ndarray) -> list[list[Any]]:
        return [[model.shape_source[shape] for shape in world] for world in layout.shape[:, shapes]]

    def each(shapes: np.ndarray, read: Any) -> list[list[Any]]:
        """[world, shape]. Worlds mostly share their sources, and each is read once."""
        seen: dict[tuple[int, int], Any] = {}
        for world in sources(shapes):
            for shape, source in zip(shapes, world):
                if (id(source), kind[shape]) not in seen:
                    seen[id(source), kind[shape]] = read(source, shape)
        return [[seen[id(source), kind[shape]] for shape, source in zip(shapes, world)] for world in sources(shapes)]

    def alike(name: str, values: list[list[Any]]) -> np.ndarray:
        return same_in_all_worlds(name, np.array(values, int).reshape(layout.world_count, -1))

    parts = each(
        hulls, lambda mesh, shape: convex_parts(mesh, topology.shape_label[shape], concave=kind[shape] == Kind.MESH)
    )
    counts = alike("the number of convex parts", [list(map(len, world)) for world in parts])
    parts = [[part for shape in world for part in shape] for world in parts]
    vertices = np.zeros((len(parts), counts.sum(), max((len(part) for world in parts for part in world), default=0), 3))
    for table, world in zip(vertices, parts):
        for padded, part in zip(table, world):
            padded[:], padded[: len(part)] = part.mean(0), part

    grids = each(fields, lambda field, _: field.min_z + field.data * (field.max_z - field.min_z))
    sizes = alike("the size of a height field", [[grid.shape for grid in world] for world in grids]).reshape(-1, 2)
    same_in_all_worlds("the extent of a height field", np.array(each(fields, lambda field, _: (field.hx, field.hy))))
    heights = np.zeros((len(grids), len(fields), *sizes.max(0, initial=0)), np.float32)
    for table, world in zip(heights, grids):
        for padded, grid in zip(table, world):
            padded[: len(grid), : grid.shape[1]] = grid

    alike("a static mesh", each(meshes, lambda mesh, _: hash(mesh) % 2**62 + mesh.enable_surface_velocity))
    first = dict(zip(meshes, sources(meshes)[0]))
    # Shapes can share a still mesh. Each conveyor has its own, and those come first.
    keys = {shape: (0, shape) if mesh.enable_surface_velocity else (1, hash(mesh)) for shape, mesh in first.items()}
    distinct = dict(sorted({key: shape for shape, key in keys.items()}.items(), key=lambda item: (item[0][0], item[1])))
    listed, conveyors = [first[shape] for shape in distinct.values()], [s for key, s in distinct.items() if not key[0]]
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in listed)])
    triangles = [mesh.indices.reshape(-1, 3) + start for mesh, start in zip(listed, starts)]
    terrain = np.full(topology.shape_count, -1)
    terrain[fields], terrain[meshes] = np.arange(len(fields)), [list(distinct).index(key) for key in keys.values()]

    topology = topology.replace(
        shape_terrain=terrain,
        hull_shape=np.repeat(hulls, counts),
        hull_vertex_count=vertices.shape[2],
        hfield_size=sizes,
        mesh_vertices=np.concatenate([np.zeros((0, 3)), *(mesh.vertices for mesh in listed)]),
        mesh_velocity_count=starts[len(conveyors)],
        mesh_triangles=np.concatenate([np.zeros((0, 3)), *triangles]),
        mesh_start=np.cumsum([0, *map(len, triangles)]),
    )
    moving = [[mesh.mesh for mesh in world] for world in sources(np.array(conveyors, int))]
    return Geometry(topology, vertices, heights, moving)
