"""Pictures of a state, with no display, browser or OpenGL."""

import jax.numpy as jnp
import numpy as np

from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.math.rotations import to_matrix
from steel_jax.sensing.poses import forward_kinematics
from steel_jax.viewing.meshes import color, drawn, height_grid
from steel_jax.viewing.raster import Camera, rasterize

FIELD_OF_VIEW = np.radians(40)
SKY, SUN = np.array([225, 233, 243]), np.array([0.3, -0.2, 1]) / np.sqrt(1.13)
ENDLESS = 1e3
"""[m]: half the edge of an endless plane."""
SUN_DISTANCE, SHADOW_PIXELS = 20, 256
"""The shadow map's camera is so many times as far away as ours, and so many pixels wide."""
TILE = 0.5
"""[m]: fixed shapes are chequered, so that motion shows while the camera follows it."""


class Renderer:
    """Draws a model's shapes on the CPU. The camera follows the middle of the bodies.

    Args:
        model: One world's model.
        width: In pixels.
        height: In pixels.
        distance: The camera's, in m. By default the bodies fill the picture, as the model starts.
        azimuth: Where the camera stands, in degrees about z from the x axis.
        elevation: How far it looks down, in degrees.
    """

    def __init__(
        self,
        model: Model,
        *,
        width: int = 480,
        height: int = 360,
        distance: float | None = None,
        azimuth: float = -60,
        elevation: float = 20,
    ) -> None:
        validate.check_model(model)
        if min(width, height) < 1 or not abs(elevation) < 90 or not (distance is None or distance > 0):
            raise ValueError("width, height and distance must be above 0, and elevation between -90 and 90")
        topology, self._model, self._size = model.topology, model, (width, height)
        meshes, planes = drawn(model)
        meshes += [(shape, *height_grid(np.zeros((2, 2)), ENDLESS, ENDLESS)) for shape in planes]
        self._parts = [(shape, vertices[faces]) for shape, vertices, faces in meshes]
        bodies = np.concatenate([np.full(len(faces), topology.shape_body[shape]) for shape, _, faces in meshes])
        self._colors, self._moves = color(bodies), bodies >= 0
        extent = np.linalg.norm(np.ptp(self._placed(model.state())[self._moves], axis=(0, 1)))
        self._distance = distance or 0.75 * extent / np.tan(FIELD_OF_VIEW / 2)
        around, down = np.radians([azimuth, elevation])
        self._offset = self._distance * np.cos(down) * np.array([np.cos(around), np.sin(around), np.tan(down)])

    def __call__(self, state: State) -> np.ndarray:
        """[height, width, 3]: red, green and blue, as bytes."""
        placed = self._placed(state)
        if not np.isfinite(placed).all():
            raise ValueError("this state is not finite")
        target = (placed[self._moves].min((0, 1)) + placed[self._moves].max((0, 1))) / 2
        camera = Camera.facing(target, self._offset, FIELD_OF_VIEW, *self._size)
        nearest, nearness = rasterize(camera, placed)
        depth = 1 / np.maximum(nearness, 1 / ENDLESS)
        points = camera.points(depth)
        normals = np.cross(placed[:, 1] - placed[:, 0], placed[:, 2] - placed[:, 0])
        sunlit = np.maximum(normals @ SUN, 0) / np.maximum(np.linalg.norm(normals, axis=1), 1e-20)
        light = 0.55 + 0.45 * sunlit[nearest] * ~self._in_shadow(placed[self._moves], target, points)
        light *= 1 - 0.12 * ~self._moves[nearest] * (np.floor(points[..., :2] / TILE + 0.5).sum(-1) % 2)
        haze = np.where(nearest < 0, 1, 1 - np.exp(-((depth / (8 * self._distance)) ** 2)))[..., None]
        return ((1 - haze) * light[..., None] * self._colors[nearest] + haze * SKY).astype(np.uint8)

    def _placed(self, state: State) -> np.ndarray:
        poses = np.array(forward_kinematics(self._model, state).shape_q, float)
        turns = np.asarray(to_matrix(jnp.asarray(poses[:, 3:])))
        return np.concatenate([poses[shape, :3] + corners @ turns[shape].T for shape, corners in self._parts])

    def _in_shadow(self, casters: np.ndarray, target: np.ndarray, points: np.ndarray) -> np.ndarray:
        offset = SUN_DISTANCE * self._distance * SUN
        sun = Camera.facing(target, offset, 1.5 * FIELD_OF_VIEW / SUN_DISTANCE, SHADOW_PIXELS, SHADOW_PIXELS)
        nearness, seen = np.pad(rasterize(sun, casters)[1], 1), sun.project(points)
        column, row = np.moveaxis(np.clip(seen[..., :2] / seen[..., 2:] + 1, 0, SHADOW_PIXELS + 1).astype(int), -1, 0)
        # The allowance keeps a surface from shading itself.
        return (seen[..., 2] - 0.02 * self._distance) * nearness[row, column] > 1
