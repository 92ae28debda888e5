"""A pinhole camera, and where it stands."""

import dataclasses
import numbers
from typing import NamedTuple

import numpy as np

FIELD_OF_VIEW = np.radians(40)
"""From the top of a picture to its bottom."""
_MARGIN = 1.1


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
        axes = np.stack([right, np.cross(forward, right), forward])
        return cls(target + offset, axes, height / 2 / np.tan(field / 2), width, height)

    @property
    def matrix(self) -> np.ndarray:
        """[3, 3]: from a point less `position` to its column and row, each times the depth, and then the depth [m]."""
        return np.array([[self.focal, 0, self.width / 2], [0, self.focal, self.height / 2], [0, 0, 1]]) @ self.axes

    def finer(self, factor: int) -> "Camera":
        """The same view, with `factor` times as many rows and columns."""
        return self._replace(focal=factor * self.focal, width=factor * self.width, height=factor * self.height)


@dataclasses.dataclass(frozen=True)
class View:
    """The arguments of `show` and `Renderer` that set the camera."""

    width: int
    height: int
    distance: float | None
    azimuth: float
    elevation: float

    def __post_init__(self) -> None:
        if not all(isinstance(x, numbers.Integral) and x > 0 for x in (self.width, self.height)):
            raise ValueError(f"width and height must be whole numbers above 0, not {self.width} and {self.height}")
        if self.distance is not None and not 0 < self.distance < np.inf:
            raise ValueError(f"distance must be a finite number of metres above 0, or None, not {self.distance}")
        if not (abs(self.elevation) < 90 and np.isfinite(self.azimuth)):
            raise ValueError(f"elevation must be between -90 and 90 degrees, and azimuth finite; this is {self}")

    def offset(self, points: np.ndarray) -> np.ndarray:
        """[3]: from the target to a camera that sees `points` [world, point, 3] about it."""
        around, down = np.radians([self.azimuth, self.elevation])
        back = np.cos(down) * np.array([np.cos(around), np.sin(around), np.tan(down)])
        if self.distance is not None:
            return self.distance * back
        camera = Camera.facing(np.zeros(3), back, FIELD_OF_VIEW, self.width, self.height)
        local = points @ camera.axes.T
        spread = np.max(np.abs(local[..., :2]) / [self.width, self.height], -1)
        return most(np.max(2 * _MARGIN * camera.focal * spread - local[..., 2], 1)) * back


def most(values: np.ndarray) -> np.ndarray:
    """The largest of `values` [world, ...], but for a few, so that a world that flies off does not shrink the rest."""
    return np.quantile(values, 0.95, axis=0, method="nearest")
