"""Triangles for each kind of shape, in its own frame."""

import itertools
from typing import NamedTuple

import numpy as np

from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind

Triangles = tuple[np.ndarray, np.ndarray]
"""Vertices [vertex, 3] and faces [face, 3], anticlockwise from outside."""

CREASE = np.radians(35)
"""Faces that meet at a larger angle show an edge between them."""

_SIDES = 32
_TILTS = np.linspace(0, np.pi / 2, 9)
_DOME = np.stack([np.cos(_TILTS).round(12), np.sin(_TILTS)], 1)


class Mesh(NamedTuple):
    """`Triangles` with a unit normal for each vertex. A vertex on a crease is repeated for each side."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray


def _grid_faces(rows: int, columns: int) -> np.ndarray:
    first = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    return (first + np.array([0, 1, columns + 1, 0, columns + 1, columns])).reshape(-1, 3)


def revolved(profile: np.ndarray | list[tuple[float, float]]) -> Triangles:
    """The surface of revolution about z of `profile` [point, 2]: radii and heights, from the bottom to the top."""
    (radius, height), around = np.transpose(profile)[..., None], np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    vertices = np.stack(np.broadcast_arrays(radius * np.cos(around), radius * np.sin(around), height), -1)
    row, column = np.divmod(_grid_faces(len(radius), _SIDES + 1), _SIDES + 1)
    return vertices.reshape(-1, 3), row * _SIDES + column % _SIDES


def capsule(radius: float, half: float) -> Triangles:
    """About z. With `half` 0 it is a sphere."""
    top = radius * _DOME + [0, half]
    return revolved(np.r_[top[::-1] * [1, -1], top if half else top[1:]])


def height_grid(heights: np.ndarray, half_x: float, half_y: float) -> Triangles:
    """Rows of `heights` run along y."""
    rows, columns = heights.shape
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    return np.stack([x, y, heights], -1).reshape(-1, 3), _grid_faces(rows, columns)


def _hull(points: np.ndarray) -> Triangles:
    from scipy.spatial import ConvexHull  # slow to import

    points = np.unique(points, axis=0)
    if len(points) < 4:
        return points, np.zeros((0, 3), int)
    hull = ConvexHull(points, qhull_options="QJ")
    a, b, c = points[hull.simplices.T]
    outward = np.sum(np.cross(b - a, c - a) * hull.equations[:, :3], 1) > 0
    return points, np.where(outward[:, None], hull.simplices, hull.simplices[:, ::-1])


def primitive(kind: int, scale: np.ndarray) -> list[Triangles]:
    """A shape that its `scale` [3] describes. Nothing for any other kind, or for an endless plane."""
    radius, half, _ = scale
    match kind:
        case Kind.PLANE if radius > 0 and half > 0:
            return [height_grid(np.zeros((2, 2)), *scale[:2] / 2)]
        case Kind.SPHERE | Kind.CAPSULE:
            return [capsule(radius, half if kind == Kind.CAPSULE else 0)]
        case Kind.ELLIPSOID:
            vertices, faces = capsule(1, 0)
            return [(scale * vertices, faces)]
        case Kind.CYLINDER:
            return [revolved([(0, -half), (radius, -half), (radius, half), (0, half)])]
        case Kind.CONE:
            return [revolved([(0, -half), (radius, -half), (0, half)])]
        case Kind.BOX:
            return [_hull(scale * np.array(list(itertools.product((-1, 1), repeat=3))))]
    return []


def triangles(model: Model, shape: int) -> list[Triangles]:
    """A shape as it collides. Nothing for an endless plane, or a mesh that the model does not hold."""
    topology, scale = model.topology, np.asarray(model.shape_scale, float)[shape]
    kind, terrain = topology.shape_type[shape], topology.shape_terrain[shape]
    if terrain >= 0 and kind == Kind.HFIELD:
        rows, columns = topology.hfield_size[terrain]
        heights = np.asarray(model.hfield_heights)[terrain, :rows, :columns]
        vertices, faces = height_grid(heights, *topology.shape_mesh_extent[shape, :2])
        return [(vertices * scale, faces)]
    if terrain >= 0:
        return [(topology.mesh_vertices * scale, topology.mesh_triangles[slice(*topology.mesh_start[terrain:][:2])])]
    hulls = scale * np.asarray(model.hull_vertices)[topology.hull_shape == shape]
    return primitive(kind, scale) or [_hull(hull) for hull in hulls]


def creased(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    """Normals weighted by area, which the corners of two faces share where those meet within `CREASE`."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    a, b, c = vertices[faces.T]
    areas = np.cross(b - a, c - a)
    sizes = np.linalg.norm(areas, axis=1)
    kept = sizes > 0
    faces, areas, facing = faces[kept].astype(int), areas[kept], areas[kept] / sizes[kept, None]
    # Each corner starts an edge. Sorting brings the two uses of an edge together, which run in opposite directions.
    start, following = faces.ravel(), np.roll(np.arange(faces.size).reshape(-1, 3), -1, 1).ravel()
    edges = np.minimum(start, start[following]) * len(vertices) + np.maximum(start, start[following])
    order = np.argsort(edges)
    twins = np.flatnonzero(np.diff(edges[order]) == 0)
    one, other = order[twins], order[twins + 1]
    smooth = (np.sum(facing[one // 3] * facing[other // 3], 1) > np.cos(CREASE)) & (start[one] != start[other])
    links = np.r_[one[smooth], other[smooth]], following[np.r_[other[smooth], one[smooth]]]
    graph = coo_array((np.ones(len(links[0]), bool), links), shape=(faces.size,) * 2)
    count, vertex = csgraph.connected_components(graph, directed=False)
    source = np.empty(count, int)
    source[vertex] = start
    normals = np.stack([np.bincount(vertex, np.repeat(x, 3), count) for x in areas.T], 1)
    normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    # The rasteriser reads each column whole.
    arrays = (vertices[source], np.float32), (vertex.reshape(-1, 3), int), (normals, np.float32)
    return Mesh(*(np.asfortranarray(*array) for array in arrays))
