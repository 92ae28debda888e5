"""Triangles to draw for each shape, in its own frame."""

import itertools

import numpy as np

from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind

Triangles = tuple[np.ndarray, np.ndarray]
"""Vertices [vertex, 3] and faces [face, 3], anticlockwise from outside."""

COLORS = np.array([(66, 133, 200), (240, 150, 50), (80, 170, 110), (210, 85, 80), (150, 110, 190), (70, 180, 190)])
FIXED_COLOR = (190, 190, 190)

_AROUND = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_RING = np.stack([np.cos(_AROUND), np.sin(_AROUND), 0 * _AROUND], 1)
_UP = np.array([0.0, 0.0, 1.0])
_BALL = np.concatenate([np.cos(tilt) * _RING + np.sin(tilt) * _UP for tilt in np.linspace(-np.pi / 2, np.pi / 2, 13)])


def color(body: np.ndarray) -> np.ndarray:
    """[..., 3]: red, green and blue from 0 to 255, for the shapes of each `body`."""
    return np.where(np.less(body, 0)[..., None], FIXED_COLOR, COLORS[body % len(COLORS)])


def _hull(points: np.ndarray) -> Triangles:
    from scipy.spatial import ConvexHull  # slow to import

    hull = ConvexHull(points, qhull_options="QJ")
    a, b, c = points[hull.simplices.T]
    outward = np.sum(np.cross(b - a, c - a) * hull.equations[:, :3], 1) > 0
    return points, np.where(outward[:, None], hull.simplices, hull.simplices[:, ::-1])


def height_grid(heights: np.ndarray, half_x: float, half_y: float) -> Triangles:
    """Rows of `heights` run along y."""
    rows, columns = heights.shape
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    first = np.arange(x.size).reshape(x.shape)[:-1, :-1].reshape(-1, 1)
    faces = first + np.array([0, 1, columns + 1, 0, columns + 1, columns])
    return np.stack([x, y, heights], -1).reshape(-1, 3), faces.reshape(-1, 3)


def triangles(model: Model, shape: int) -> list[Triangles]:
    """Nothing for a site, an endless plane, or a mesh that the model does not hold."""
    topology, scale = model.topology, np.asarray(model.shape_scale[shape], float)
    kind, terrain, (radius, half, _) = topology.shape_type[shape], topology.shape_terrain[shape], scale
    if shape in topology.site_shape:
        return []
    if kind == Kind.PLANE:
        return [height_grid(np.zeros((2, 2)), *scale[:2] / 2)] if np.all(scale[:2] > 0) else []
    if terrain >= 0 and kind == Kind.HFIELD:
        rows, columns = topology.hfield_size[terrain]
        heights = np.asarray(model.hfield_heights)[terrain, :rows, :columns]
        vertices, faces = height_grid(heights, *topology.shape_mesh_extent[shape, :2])
        return [(vertices * scale, faces)]
    if terrain >= 0:
        return [(topology.mesh_vertices * scale, topology.mesh_triangles[slice(*topology.mesh_start[terrain:][:2])])]
    points = {
        Kind.SPHERE: radius * _BALL,
        Kind.ELLIPSOID: scale * _BALL,
        Kind.CAPSULE: np.r_[radius * _BALL + half * _UP, radius * _BALL - half * _UP],
        Kind.CYLINDER: np.r_[radius * _RING + half * _UP, radius * _RING - half * _UP],
        Kind.CONE: np.r_[radius * _RING - half * _UP, [half * _UP]],
        Kind.BOX: scale * np.array(list(itertools.product((-1, 1), repeat=3))),
    }
    hulls = [points[kind]] if kind in points else scale * np.asarray(model.hull_vertices)[topology.hull_shape == shape]
    return [_hull(hull) for hull in hulls]


def drawn(model: Model) -> tuple[list[tuple[int, np.ndarray, np.ndarray]], np.ndarray]:
    """Each mesh as its shape, vertices and faces, and the endless planes' shapes. Some body must have a mesh."""
    topology = model.topology
    meshes = [(shape, *mesh) for shape in range(topology.shape_count) for mesh in triangles(model, shape)]
    shapes = [shape for shape, *_ in meshes]
    if not np.any(topology.shape_body[shapes] >= 0):
        raise ValueError("no body of this model has a shape to draw; add some, which need not collide")
    return meshes, np.setdiff1d(np.flatnonzero(topology.shape_type == Kind.PLANE), shapes)
