"""The sun, its shadow map, and how bright they make a surface."""

import numpy as np

from steel_jax.viewing.camera import Camera
from steel_jax.viewing.raster import apply, project, rasterize

AMBIENT, SUNLIGHT, HEADLIGHT, GLOSS = 0.42, 0.42, 0.26, 0.2
_SUN_DISTANCE = 200
"""In widths of the shadow map. From so far, its rays are all but parallel."""


def sun_for(offset: np.ndarray) -> np.ndarray:
    """[3]: towards a sun that stands high, to the left of a camera at `offset` from its target."""
    around, height = np.arctan2(offset[1], offset[0]) - np.radians(55), np.radians(55)
    return np.cos(height) * np.array([np.cos(around), np.sin(around), np.tan(height)])


class Shadows:
    """A shadow map, `size` pixels wide, of the `casters` within `reach` of `target`.

    Each caster is vertices [3, vertex] and faces [3, face].
    """

    def __init__(
        self, casters: list[tuple[np.ndarray, np.ndarray]], sun: np.ndarray, target: np.ndarray, reach: float, size: int
    ) -> None:
        axes = Camera.facing(target, sun, 1.0, size, size).axes
        across = np.hstack([apply(axes[:2], vertices) for vertices, _ in casters])
        limits = axes[:2] @ target + [[-reach], [reach]]
        low, high = np.clip([across.min(1), across.max(1)], *limits)
        # Steps in the width, and a grid that is fixed in the world, keep edges from crawling as the bodies move.
        width = 2 ** (np.ceil(4 * np.log2(1.1 * max(*(high - low), reach / 100))) / 4)
        self.texel, self.size = float(width / size), size
        middle = np.round((low + high) / 2 / self.texel) * self.texel @ axes[:2] + (target @ sun) * sun
        self.camera = Camera.facing(middle, _SUN_DISTANCE * width * sun, 1 / _SUN_DISTANCE, size, size)
        self.nearness = np.zeros((size, size), np.float32)
        for vertices, faces in casters:
            seen = rasterize(self.camera, project(self.camera, vertices), faces)
            np.maximum.at(self.nearness.ravel(), seen.pixel, seen.nearness)
        # What lies off the map reads its border.
        self.nearness[[0, -1]] = self.nearness[:, [0, -1]] = 0

    def hard(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """From 0 to 1: the shadow on `points` [3, point], by percentage-closer filtering of the four nearest texels."""
        # The offset along the normal keeps a surface from shading itself.
        x, y, depth = project(self.camera, points + 2 * self.texel * normals)
        x, y = ((v / depth - 0.5).clip(0, self.size - 1.01) for v in (x, y))
        first, limit = y.astype(int) * self.size + x.astype(int), 1 / (depth - self.texel)
        a, b, c, d = (self.nearness.take(first + step) > limit for step in (0, 1, self.size, self.size + 1))
        x, y = x - np.floor(x), y - np.floor(y)
        return (1 - y) * ((1 - x) * a + x * b) + y * ((1 - x) * c + x * d)

    def soft(self, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        """From 0 to 1: the blurred shadow at those places of the map, for a floor that lies behind everything."""
        from scipy import ndimage  # slow to import

        blurred = ndimage.gaussian_filter((self.nearness > 0).astype(np.float32), self.size / 200, truncate=2)
        inside, shadow = (row > 0) & (row < self.size) & (column > 0) & (column < self.size), np.zeros_like(row)
        shadow[inside] = ndimage.map_coordinates(blurred, [row[inside] - 0.5, column[inside] - 0.5], order=1)
        return shadow


def shade(colors: np.ndarray, normals: np.ndarray, sun: np.ndarray, back: np.ndarray, shadow: np.ndarray) -> np.ndarray:
    """[3, point]: Blinn-Phong shading of `colors` and `normals` [3, point], seen from the direction `back` [3]."""
    halfway = (sun + back) / np.linalg.norm(sun + back)
    sunlit, facing, glint = np.maximum(apply(np.stack([sun, back, halfway]), normals), 0)
    sunlit *= 1 - shadow
    light = AMBIENT + 0.1 * normals[2] + SUNLIGHT * sunlit + HEADLIGHT * facing
    for _ in range(4):
        glint *= glint
    # The part that does not depend on the colour shows the form of a black robot.
    return colors * light + GLOSS * glint * (0.3 + 0.7 * sunlit) + 0.05 * light
