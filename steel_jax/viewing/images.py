"""Pictures of one state at a time, with no display, browser or OpenGL."""

from typing import Any

import numpy as np

from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.viewing import runs
from steel_jax.viewing.camera import View
from steel_jax.viewing.meshes import capsule
from steel_jax.viewing.painting import paint
from steel_jax.viewing.scene import Stage

_ONLY = np.zeros(1, int)


class Renderer:
    """Draws one state at a time, on the CPU. For a whole run, use `show`.

    Args:
        model: One world's model.
        width: In pixels.
        height: In pixels.
        distance: The camera's, in m. By default the bodies fill the picture, as the model starts.
        azimuth: Where the camera stands, in degrees about z from the x axis.
        elevation: How far it looks down, in degrees.
        follow: True follows the centre of mass, and a name follows that body. False stays where the model starts.
        shapes: "visual" for the file's own looks, or "collision" for the shapes that collide.
        contacts: Whether to draw contact points and forces, with the bodies translucent.
        force_scale: The length of a force's arrow, in m/N. By default the model's weight gives 3/4 of its size.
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
        follow: bool | str = True,
        shapes: str = "visual",
        contacts: bool = False,
        force_scale: float | None = None,
    ) -> None:
        view = View(width, height, distance, azimuth, elevation)
        self._stage = stage = Stage(model, view, follow, shapes, contacts, force_scale)
        # The motion is not known yet, so the camera takes in the bodies however they turn.
        radius = np.linalg.norm(stage.outline(stage.start) - stage.anchors(stage.start), axis=-1).max()
        self._offset = view.offset(radius * capsule(1, 0)[0][None])

    def __call__(self, state: State | Any, ghost: State | Any | None = None) -> np.ndarray:
        """Draw one world's `state`, or its `joint_q`, and a translucent `ghost` in the same form.

        Returns:
            [height, width, 3]: red, green and blue, as bytes.
        """
        stage, poses = self._stage, self._poses(state, "state")
        targets = stage.anchors(poses if stage.follow else stage.start)
        other = None if ghost is None else self._poses(ghost, "ghost")
        return paint(stage.scene(poses, other, stage.markers(state, _ONLY, np.zeros(7)), targets, self._offset), 0)

    def _poses(self, state: State | Any, name: str) -> np.ndarray:
        joint_q = runs.coordinates(self._stage.model, state, name)
        if joint_q.shape[:2] != (1, 1):
            raise ValueError(f"{name} holds several states; pick one, or give them all to show")
        if not np.isfinite(joint_q).all():
            raise ValueError(f"this {name} is not finite")
        return runs.body_poses(self._stage.model, state, _ONLY)
