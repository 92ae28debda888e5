"""The sky and the endless floors. Each pixel's ray meets them in closed form, so they need no triangles."""

import numpy as np

from steel_jax.viewing.camera import Camera
from steel_jax.viewing.lighting import Shadows
from steel_jax.viewing.scene import Floor, Scene

SKY, CHECKS, SHADOW = np.array([0.91, 0.935, 0.965], np.float32), 0.06, 0.36
HAZE = 5
"""A floor fades into the sky at about so many times the camera's distance."""


def _over_pixels(camera: Camera, linear: np.ndarray) -> np.ndarray:
    """[row, column]: `linear` [3] times (column, row, 1), at the pixels' centres."""
    column, row = np.arange(camera.width) + 0.5, np.arange(camera.height)[:, None] + 0.5
    return (linear[0] * column).astype(np.float32) + (linear[1] * row + linear[2]).astype(np.float32)


def square_wave(x: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    """The mean over `width` about `x` of a wave that changes between -1 and 1 at each whole number."""
    ahead, behind = (x + width / 2) / 2, (x - width / 2) / 2
    return 2 * (np.abs(ahead - np.rint(ahead)) - np.abs(behind - np.rint(behind))) / width


def _nearness(camera: Camera, floor: Floor) -> np.ndarray:
    """[3]: 1 over the floor's depth is this times (column, row, 1)."""
    normal = floor.axes[:, 2]
    return normal @ np.linalg.inv(camera.matrix) / (normal @ (floor.point - camera.position))


def seen_floors(scene: Scene, camera: Camera) -> list[Floor]:
    """A floor is not drawn from below."""
    return [floor for floor in scene.floors if floor.axes[:, 2] @ (camera.position - floor.point) > 0]


def backdrop(scene: Scene, camera: Camera, shadows: Shadows) -> np.ndarray:
    """[3, row, column]: red, green and blue from 0 to 1."""
    rays, far = np.linalg.inv(camera.matrix), HAZE * float(np.linalg.norm(scene.offset))
    image = np.tile(SKY[:, None, None], (1, camera.height, camera.width))
    nearest = np.full(image.shape[1:], 0.1 / far, np.float32)
    for floor in seen_floors(scene, camera):
        linear = _nearness(camera, floor)
        nearness = _over_pixels(camera, linear)
        wins, nearest = nearness > nearest, np.maximum(nearness, nearest)
        depth, checks = 1 / nearest, np.ones_like(nearest)
        for axis in floor.axes.T[:2] / scene.tile:
            along = axis @ rays
            x, (a, b), (c, d) = _over_pixels(camera, along) * depth, along[:2].tolist(), linear[:2].tolist()
            footprint = (np.abs(a - c * x) + np.abs(b - d * x)) * depth + 1e-3
            checks *= square_wave(x + float(axis @ (camera.position - floor.point) % 2), footprint)
        # The ray times the depth is a point, and the sun's view of it is a ratio of two linear functions.
        sun = shadows.camera
        lines = sun.matrix @ (rays + np.outer(camera.position - sun.position, linear))
        x, y, w = (_over_pixels(camera, line) for line in lines)
        w = np.where(wins & (w > 0), w, np.inf)
        shadow = shadows.soft(x / w, y / w) if floor.axes[:, 2] @ sun.axes[2] < 0 else 1
        clear = wins * floor.color[3] * np.exp(-np.square(depth / far))
        light = (1 - CHECKS + CHECKS * checks) * (1 - SHADOW * shadow)
        for channel, sky, color in zip(image, SKY, floor.color):
            np.copyto(channel, sky + clear * (color * light - sky), where=wins)
    return image
