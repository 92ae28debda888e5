"""Meshes as convex hulls, and the padded tables that hold hulls and height fields."""

from collections.abc import Sequence

import numpy as np

MOST_HULL_VERTICES = 64
"""A hull with more corners is simplified."""
CONVEX_ENOUGH = 0.97
"""A mesh that fills this part of its hull is not decomposed."""


def hull_of(vertices: np.ndarray, most: int = MOST_HULL_VERTICES) -> np.ndarray:
    """The corners of the hull. Where there are too many, Qhull stops after the `most` that stand out farthest."""
    from scipy.spatial import ConvexHull  # slow to import

    vertices = np.unique(vertices, axis=0)
    if len(vertices) <= most:
        return vertices
    # Joggling lets a flat mesh have a hull too.
    return vertices[ConvexHull(vertices, qhull_options=f"QJ Q9 TA{most - 4}").vertices]


def convex_parts(
    vertices: np.ndarray, triangles: np.ndarray, label: str, most: int = MOST_HULL_VERTICES
) -> list[np.ndarray]:
    """A convex decomposition by CoACD: the vertices [vertex, 3] of each hull. `label` names the mesh in errors."""
    vertices, welded = np.unique(np.asarray(vertices, float), axis=0, return_inverse=True)
    triangles = welded.ravel()[triangles].reshape(-1, 3)
    if _fill(vertices, triangles) >= CONVEX_ENOUGH:
        return [hull_of(vertices, most)]
    try:
        import coacd
    except ImportError as error:
        raise ImportError(
            f"the mesh {label!r} is concave and moves. To cut it into convex parts, install steel_jax with its "
            'extra, ".[meshes]"; to collide it as one hull, leave it out of concave=, or use add_shape_convex_hull.'
        ) from error
    coacd.set_log_level("error")
    # CoACD's preprocessing closes a mesh but thickens it, so a closed one goes without.
    edges = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), 1)
    preprocess = "off" if np.all(np.unique(edges, axis=0, return_counts=True)[1] == 2) else "on"
    parts = coacd.run_coacd(
        coacd.Mesh(vertices, triangles), preprocess_mode=preprocess, mcts_iterations=40, mcts_max_depth=2
    )
    return [hull_of(corners, most) for corners, _ in parts]


def _fill(vertices: np.ndarray, triangles: np.ndarray) -> float:
    """The part of its hull that a mesh encloses."""
    from scipy.spatial import ConvexHull

    volume = abs(np.linalg.det(vertices[triangles] - vertices.mean(0)).sum()) / 6
    return volume / ConvexHull(vertices, qhull_options="QJ").volume


def padded_hulls(hulls: Sequence[np.ndarray]) -> np.ndarray:
    """Stack hulls as [hull, vertex, 3]. The padding is a point inside the hull."""
    table = np.zeros((len(hulls), max(map(len, hulls), default=0), 3))
    for padded, hull in zip(table, hulls):
        padded[:], padded[: len(hull)] = hull.mean(0), hull
    return table


def padded_grids(grids: Sequence[np.ndarray]) -> np.ndarray:
    """Stack height fields as [grid, row, column], padded with zeros."""
    table = np.zeros((len(grids), *np.max([(0, 0), *(grid.shape for grid in grids)], 0)), np.float32)
    for padded, grid in zip(table, grids):
        padded[: len(grid), : grid.shape[1]] = grid
    return table


def joined_meshes(meshes: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """The tables `mesh_vertices`, `mesh_triangles` and `mesh_start`, from each mesh's vertices and triangles."""
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    triangles = [faces.reshape(-1, 3) + start for (_, faces), start in zip(meshes, starts)]
    return {
        "mesh_vertices": np.concatenate([np.zeros((0, 3)), *(vertices for vertices, _ in meshes)]),
        "mesh_triangles": np.concatenate([np.zeros((0, 3)), *triangles]),
        "mesh_start": np.cumsum([0, *map(len, triangles)]),
    }
