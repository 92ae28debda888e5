"""Triangles to pixels: scanline rasterisation with a depth buffer, in NumPy.

Edge functions are homogeneous (Olano and Greer, 1997), so a triangle that reaches behind the camera needs no clipping.
The long axis of each array comes last, where NumPy is fastest.
"""

from typing import NamedTuple

import numpy as np

from steel_jax.viewing.camera import Camera

_CHUNK = 1 << 15
"""About this many pixels are tested at once, so that they stay in the cache."""


class Fragments(NamedTuple):
    """The `pixel`s that are covered, as flat indices, each with its nearest `face` and 1 over its depth [1/m]."""

    pixel: np.ndarray
    face: np.ndarray
    nearness: np.ndarray


def project(camera: Camera, vertices: np.ndarray) -> np.ndarray:
    """[3, vertex]: `Camera.matrix` applied to `vertices` [3, vertex]."""
    return apply(camera.matrix, vertices - camera.position.astype(vertices.dtype)[:, None])


def apply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`matrix @ vectors` in the vectors' precision. BLAS would start threads, which cost more than they save here."""
    return np.einsum("ij,jn->in", matrix.astype(vectors.dtype), vectors)


def edge_functions(projected: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """[edge, 3, face]. Times (column, row, 1), each gives the weight of the opposite corner over the depth."""
    x, y, w = projected.take(faces, 1).astype(float)
    edges = np.empty((3, 3, faces.shape[1]))
    for edge, (a, b) in enumerate([(1, 2), (2, 0), (0, 1)]):
        edges[edge] = y[a] * w[b] - w[a] * y[b], w[a] * x[b] - x[a] * w[b], x[a] * y[b] - y[a] * x[b]
    # A face that turns away or is seen edge-on gets functions that are negative everywhere.
    volume = edges[0, 0] * x[0] + edges[0, 1] * y[0] + edges[0, 2] * w[0]
    edges *= 1 / np.where(volume < 0, volume, np.inf)
    edges[:, 2] -= volume >= 0
    return edges


def _candidates(camera: Camera, projected: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The faces that may cover a pixel's centre, with their first rows and numbers of rows. Few of a fine mesh do."""
    ahead = projected[2] > 1e-6
    x, y = projected[:2] / np.where(ahead, projected[2], 1)
    column, row = (np.rint(v.clip(0, size)).astype(np.int16) for v, size in ((x, camera.width), (y, camera.height)))
    columns, rows = column.take(faces), row.take(faces)
    top, bottom = rows.min(0), rows.max(0)
    kept = np.flatnonzero((bottom > top) & (columns.max(0) > columns.min(0)))
    corners = faces.take(kept, 1)
    (ax, bx, cx), (ay, by, cy) = x.take(corners), y.take(corners)
    kept = kept[(bx - ax) * (cy - ay) <= (by - ay) * (cx - ax)]
    if not ahead.all():
        count = ahead.take(faces).sum(0)
        crossing = np.flatnonzero((count > 0) & (count < 3))
        kept, top[crossing], bottom[crossing] = np.r_[kept[count[kept] == 3], crossing], 0, camera.height
    return kept, top[kept].astype(int), (bottom[kept] - top[kept]).astype(int)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All those ranges in a row: which one each entry belongs to, and its value."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts + counts - np.cumsum(counts)).take(owner)


def rasterize(camera: Camera, projected: np.ndarray, faces: np.ndarray) -> Fragments:
    """Of the `faces` [3, face] that turn to the camera, the nearest at each pixel's centre. See `project`."""
    seen, top, heights = _candidates(camera, projected, faces)
    edges = edge_functions(projected, faces.take(seen, 1))
    owner, row = _ranges(top, heights)
    slope, level = edges[:, 0].take(owner, 1), edges[:, 1].take(owner, 1) * (row + 0.5) + edges[:, 2].take(owner, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = -level / np.abs(slope)
    left = np.rint(np.fmax.reduce(np.where(slope >= 0, crossing, 0), initial=0).clip(0, camera.width)).astype(int)
    right = np.rint(np.where(slope < 0, -crossing, camera.width).min(0).clip(0, camera.width)).astype(int)
    spans = np.flatnonzero(right > left)
    left, widths, face = left[spans], (right - left)[spans], seen.take(owner[spans])
    slope, start = slope.sum(0)[spans], row[spans] * camera.width + left
    first = level.sum(0)[spans] + slope * (left + 0.5 - start)

    # Positive floats sort as their bits do, so one maximum over depth and face finds both.
    buffer = np.zeros(camera.width * camera.height, np.int64)
    cuts = np.searchsorted(np.cumsum(widths), np.arange(0, widths.sum() + _CHUNK, _CHUNK), "right")
    for part in map(slice, cuts, cuts[1:]):
        span, pixel = _ranges(start[part], widths[part])
        nearness = (first[part].take(span) + slope[part].take(span) * pixel).astype(np.float32)
        np.maximum.at(buffer, pixel, nearness.view(np.int32).astype(np.int64) << 32 | face[part].take(span))
    pixel = np.flatnonzero(buffer > 0)
    keys = buffer.take(pixel)
    return Fragments(pixel, keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32).view(np.float32))
