"""A run as a 3D replay, a video or an image."""

import functools
import html
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from steel_jax.data import validate
from steel_jax.data.files import replacing
from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.viewing import encoding, runs
from steel_jax.viewing.camera import View
from steel_jax.viewing.page import page
from steel_jax.viewing.painting import paint
from steel_jax.viewing.scene import Scene, Stage

FRAME_RATE = 30


class Animation:
    """A run from `show`. A notebook shows it as a 3D replay, which needs no kernel, server or network.

    Attributes:
        period: The time from one frame to the next [s].
        height: Its height in pixels.
    """

    def __init__(self, scene: Scene, period: float) -> None:
        self._scene, self.period, self.height = scene, period, scene.view.height

    @functools.cached_property
    def html(self) -> str:
        """The 3D replay, as a whole web page."""
        return page(self._scene, self.period)

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" width="100%" height="{self.height}" style="border:0"></iframe>'
        )

    def frames(self) -> Iterator[np.ndarray]:
        """Draw each frame in turn: [height, width, 3] of red, green and blue, as bytes. It needs no extra."""
        return (paint(self._scene, frame) for frame in range(len(self._scene.targets)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, in the format that its ending names. An existing file is replaced only by a complete one.

        Args:
            path: ".html" is the 3D replay, ".mp4" and ".gif" are videos, and ".png" and ".jpg" are the last frame.
        """
        path = Path(path)
        writers: dict[str, Callable[[BinaryIO], object]] = {
            ".html": lambda file: file.write(self.html.encode()),
            ".mp4": lambda file: encoding.write_mp4(file, self._scene, self.period),
            ".gif": lambda file: encoding.write_gif(file, self._scene, self.period),
            ".png": lambda file: encoding.write_still(file, self._scene, "PNG"),
            ".jpg": lambda file: encoding.write_still(file, self._scene, "JPEG"),
        }
        ending = {".htm": ".html", ".jpeg": ".jpg"}.get(path.suffix.lower(), path.suffix.lower())
        if ending not in writers:
            raise ValueError(f"{path.name!r} names no known format; end it in one of {', '.join(writers)}")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"there is no folder {path.parent} to save {path.name!r} in; make it first")
        with replacing(path) as file:
            writers[ending](file)


def show(
    model: Model,
    states: State | Any,
    dt: float | None = None,
    *,
    ghost: State | Any | None = None,
    follow: bool | str = False,
    shapes: str = "visual",
    contacts: bool = False,
    force_scale: float | None = None,
    spacing: float | None = None,
    width: int = 600,
    height: int = 450,
    distance: float | None = None,
    azimuth: float = -60,
    elevation: float = 20,
) -> Animation:
    """Make a replay of a run, to see in a notebook or to `save` as a page, a video or an image.

    Those need the `viewer` extra.

    Args:
        model: One world's model.
        states: A rollout's states, or only their `joint_q`: [step, coord], or [world, step, coord] for a grid.
            One state gives a still.
        dt: The time from one state to the next [s]. A still needs none.
        ghost: A second run at the same times, which is drawn translucent. One world's is shown in every world.
        follow: False keeps the whole run in view. True follows the centre of mass, and a name follows that body.
        shapes: "visual" for the file's own looks, or "collision" for the shapes that collide.
        contacts: Whether to draw contact points and forces, with the bodies translucent. It needs whole states.
        force_scale: The length of a force's arrow, in m/N. By default the model's weight gives 3/4 of its size.
        spacing: The distance between the worlds of a grid [m]. By default they start clear of each other.
        width: A picture's, in pixels. The 3D replay fills the page, and is framed for this shape.
        height: A picture's, and the 3D replay's in a notebook.
        distance: The camera's, in m. By default the bodies fill the picture.
        azimuth: Where the camera stands, in degrees about z from the x axis.
        elevation: How far it looks down, in degrees.

    Returns:
        The replay, at about 30 frames a second or the states' own rate if that is less.
    """
    validate.check_model(model)
    view, (worlds, count, _) = (
        View(width, height, distance, azimuth, elevation),
        runs.coordinates(model, states, "states").shape,
    )
    if dt is None and count > 1:
        raise ValueError(f"these are {count} steps, so give dt, the time from one to the next")
    dt = 1 / FRAME_RATE if dt is None else dt
    validate.check_dt(dt if np.ndim(dt) else float(dt))
    if ghost is not None and (own := runs.coordinates(model, ghost, "ghost").shape[:2]) not in (
        (1, count),
        (worlds, count),
    ):
        raise ValueError(
            f"ghost has [world, step] = {list(own)}, and states {[worlds, count]}; sample both at the same times"
        )
    if spacing is not None and not 0 <= spacing < np.inf:
        raise ValueError(f"spacing must be a finite number of metres from 0, not {spacing}")

    stage, skip = Stage(model, view, follow, shapes, contacts, force_scale), max(round(1 / (FRAME_RATE * float(dt))), 1)
    steps, period = np.arange((count - 1) % skip, count, skip), skip * float(dt)
    poses = [runs.body_poses(model, run, steps) for run in (states, ghost) if run is not None]
    grid = stage.grid(poses[0], spacing)
    poses = [run + grid for run in poses]
    markers, other = stage.markers(states, steps, grid), None if ghost is None else poses[1]
    return Animation(stage.scene(poses[0], other, markers, *stage.framing(poses, period)), period)
