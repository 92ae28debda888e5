"""Triangles to pixels, with a depth buffer, in NumPy."""

from typing import NamedTuple

import numpy as np

_CHUNK = 1 << 20
"""About this many pixels are tested at once, which bounds the memory."""


class Camera(NamedTuple):
    """A pinhole camera. Its `axes` [3, 3] are the rows right, down and forward, and `focal` is in pixels."""

    position: np.ndarray
    axes: np.ndarray
    focal: float
    width: int
    height: int

    @classmethod
    def facing(cls, target: np.ndarray, offset: np.ndarray, field: float, width: int, height: int) -> "Camera":
        """From `target + offset`, with z up and the vertical `field` of view in rad."""
        forward = -offset / np.linalg.norm(offset)
        right = np.cross(forward, [0, 0, 1])
        right /= np.linalg.norm(right)
        return cls(
            target + offset,
            np.stack([right, np.cross(forward, right), forward]),
            height / 2 / np.tan(field / 2),
            width,
            height,
        )

    def project(self, points: np.ndarray) -> np.ndarray:
        """[..., 3]: the column and the row, each times the depth, and then the depth [m]."""
        local = (points - self.position) @ self.axes.T
        return local * [self.focal, self.focal, 1] + local[..., 2:] * [self.width / 2, self.height / 2, 0]

    def points(self, depth: np.ndarray) -> np.ndarray:
        """[row, column, 3]: where each pixel's ray has that `depth`, in the world."""
        row, column = np.indices(depth.shape) + 0.5
        rays = np.stack([column - self.width / 2, row - self.height / 2, np.full(depth.shape, self.focal)], -1)
        return self.position + depth[..., None] / self.focal * rays @ self.axes


def rasterize(camera: Camera, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[row, column]: the nearest of `triangles` [n, 3, 3] that faces the camera or -1, and 1 over its depth or 0.

    The edge functions are homogeneous, so a triangle that reaches behind the camera needs no clipping.
    """
    corners, size = camera.project(triangles), np.array([camera.width, camera.height])
    edges, depth = np.cross(np.roll(corners, -1, 1), np.roll(corners, -2, 1)), corners[..., 2:]
    volume = np.sum(edges[:, 0] * corners[:, 0], 1)
    beyond = np.concatenate([corners[..., :2] < 0, corners[..., :2] > size * depth, depth <= 0], -1)
    outside = np.any(np.all(beyond, 1), 1)
    seen = np.flatnonzero((volume < 0) & ~outside)
    edges, ahead = edges[seen] / volume[seen, None, None], depth[seen].min(1) > 0
    places = corners[seen, :, :2] / np.where(ahead[:, None], depth[seen], 1)
    low = np.where(ahead, np.clip(np.round(places.min(1)), 0, size), 0).astype(int)
    spans = np.where(ahead, np.clip(np.round(places.max(1)), 0, size), size).astype(int) - low
    counts, nearest, nearness = spans.prod(1), np.full(size.prod(), -1), np.zeros(size.prod())
    for chunk in np.split(np.arange(len(seen)), 1 + np.flatnonzero(np.diff(np.cumsum(counts) // _CHUNK))):
        owner = np.repeat(chunk, counts[chunk])
        within = np.arange(len(owner)) - np.repeat(np.cumsum(counts[chunk]) - counts[chunk], counts[chunk])
        row, column = np.divmod(within, spans[owner, 0]) + low[owner, ::-1].T
        weights = np.einsum("nij,jn->ni", edges[owner], [column + 0.5, row + 0.5, np.ones(len(row))])
        inside = (weights >= 0).all(1)
        pixel, owner, near = (row * camera.width + column)[inside], owner[inside], weights[inside].sum(1)
        np.maximum.at(nearness, pixel, near)
        wins = near == nearness[pixel]
        nearest[pixel[wins]] = seen[owner[wins]]
    return nearest.reshape(size[::-1]), nearness.reshape(size[::-1])
