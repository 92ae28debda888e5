"""What pictures and web pages both draw: meshes with a pose in each frame, floors and a camera."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.viewing import meshes, runs
from steel_jax.viewing.camera import View, most
from steel_jax.viewing.looks import Color, Geom, looks
from steel_jax.viewing.meshes import Mesh
from steel_jax.viewing.placing import matrices, placed, turn_from_z

GHOST_COLOR, POINT_COLOR, FORCE_COLOR = (0.0, 0.75, 0.7, 0.4), (1.0, 0.8, 0.0, 1.0), (0.8, 0.0, 0.85, 1.0)
SEE_THROUGH = 0.5
"""The bodies' opacity while contacts are shown, most of which lie within them."""
STEADYING = 0.4
"""[s]: a camera that follows a run averages over so long, so that it does not bob with each stride."""


class Actor(NamedTuple):
    """Copies of a mesh, with `poses` [frame, copy, 7] and any `scales` [frame, copy, 3]. A scale of 0 hides one.

    Its `role` is "body", "scenery", "ground", "ghost" or "marker".
    """

    mesh: Mesh
    color: Color
    role: str
    poses: np.ndarray
    scales: np.ndarray | None = None


class Floor(NamedTuple):
    """An endless plane through `point` [3], whose normal is the last column of `axes` [3, 3]."""

    point: np.ndarray
    axes: np.ndarray
    color: Color


class Scene(NamedTuple):
    """The camera looks at `targets` [frame, 3] from `offset` [3] away. The floor's squares are `tile` wide [m]."""

    actors: list[Actor]
    floors: list[Floor]
    targets: np.ndarray
    offset: np.ndarray
    tile: float
    view: View


class Stage:
    """A model's meshes and the settings of `show` or `Renderer`, from which scenes are made."""

    def __init__(
        self, model: Model, view: View, follow: bool | str, shapes: str, contacts: bool, force_scale: float | None
    ) -> None:
        validate.check_model(model)
        if shapes not in ("visual", "collision"):
            raise ValueError(f'shapes must be "visual" or "collision", not {shapes!r}')
        if not isinstance(follow, bool | np.bool_ | str):
            raise TypeError(f"follow must be True, False or a body's name, not {follow!r}")
        if force_scale is not None and not (contacts and 0 < force_scale < math.inf):
            raise ValueError(
                f"force_scale needs contacts=True, and a finite number of m/N above 0; it is {force_scale}"
            )
        if not model.topology.body_count:
            raise ValueError("this model has no body to draw")
        self.model, self.view, self.follow, self.contacts = model, view, follow, contacts
        self.followed = model.body_id(follow) if isinstance(follow, str) else None
        self.parts, self.planes = looks(model, shapes)
        self.start = runs.body_poses(model, model.joint_q, np.zeros(1, int))
        self.size = float(np.ptp(self.outline(self.start), axis=(0, 1, 2)).max())
        weight = 9.81 * float(np.sum(np.asarray(model.body_mass)))
        self.force_scale = force_scale or 0.75 * self.size / (weight or 1)

    def outline(self, poses: np.ndarray) -> np.ndarray:
        """[frame, world, point, 3]: the corners of each body's boxes."""
        parts = [part for part in self.parts if part.body >= 0 and not part.ground]
        boxes = [list(itertools.product(*zip(x.mesh.vertices.min(0), x.mesh.vertices.max(0)))) for x in parts]
        corners = placed(poses[:, :, [part.body for part in parts], None], np.array(boxes))
        return corners.reshape(*poses.shape[:2], -1, 3)

    def anchors(self, poses: np.ndarray) -> np.ndarray:
        """[frame, 3]: the centre of mass of the followed body or of all, as a median over the worlds."""
        centers, mass = placed(poses[:, :, :-1], np.asarray(self.model.body_com)), np.asarray(self.model.body_mass)
        if self.followed is not None:
            return np.median(centers[:, :, self.followed], 1)
        return np.median(np.average(centers, 2, mass if mass.sum() > 0 else None), 1)

    def framing(self, shown: list[np.ndarray], period: float) -> tuple[np.ndarray, np.ndarray]:
        """The camera's targets [frame, 3] and offset [3], which keep those runs of body poses in view."""
        frames = len(shown[0])
        targets = _steadied(self.anchors(shown[0]), period) if self.follow else np.zeros((frames, 3))
        # A sample of the frames bounds the memory that a large grid takes.
        some = np.unique(np.linspace(0, frames - 1, max(4000 // shown[0].shape[1], 8)).astype(int))
        points = np.concatenate([self.outline(poses[some]) - targets[some, None, None] for poses in shown])
        points = points.swapaxes(0, 1).reshape(points.shape[1], -1, 3)
        middle = np.zeros(3) if self.followed is not None else (most(points.max(1)) - most(-points.min(1))) / 2
        return targets + middle, self.view.offset(points - middle)

    def grid(self, poses: np.ndarray, spacing: float | None) -> np.ndarray:
        """[world, 1, 7]: what to add to each world's poses, so that they stand in rows."""
        worlds = poses.shape[1]
        if spacing is None:
            spacing = max(1.3 * np.median(np.ptp(self.outline(poses[:1])[0, ..., :2], axis=1).max(1)), 0.7 * self.size)
        places = np.stack(np.divmod(np.arange(worlds), math.ceil(math.sqrt(worlds))), 1)
        return np.pad(spacing * (places - places.mean(0)), ((0, 0), (0, 5)))[:, None]

    def markers(self, states: State | Any, steps: np.ndarray, grid: np.ndarray) -> list[Actor]:
        """A ball at each contact that pushes, and an arrow for its force, which is cut to twice the robot's size."""
        if not self.contacts:
            return []
        points, forces = runs.contact_forces(self.model, states, steps)
        points, forces = (points + grid[..., :3]).reshape(len(steps), -1, 3), forces.reshape(len(steps), -1, 3)
        acts = np.any(forces != 0, -1)
        first = np.argsort(~acts, 1, kind="stable")[:, : acts.sum(1).max(), None]
        if not first.size:
            return []
        points, forces = np.take_along_axis(points, first, 1), np.take_along_axis(forces, first, 1)
        size, turns = np.linalg.norm(forces, axis=-1, keepdims=True), turn_from_z(forces)
        length, radius = np.minimum(self.force_scale * size, 2 * self.size), self.size / 120 * (size > 0)
        head = np.minimum(length, 7 * radius)
        neck = points + (length - head) * forces / np.where(size > 0, size, 1)
        return [
            Actor(meshes.creased(*shape), color, "marker", np.dstack([place, turns]), np.dstack([wide, wide, long]))
            for shape, color, place, wide, long in (
                (meshes.capsule(1, 0), POINT_COLOR, points, 2 * radius, 2 * radius),
                (meshes.revolved([(0, 0), (1, 0), (1, 1)]), FORCE_COLOR, points, radius, length - head),
                (meshes.revolved([(0, 0), (1, 0), (0, 1)]), FORCE_COLOR, neck, 0.35 * head, head),
            )
        ]

    def scene(
        self, poses: np.ndarray, ghost: np.ndarray | None, markers: list[Actor], targets: np.ndarray, offset: np.ndarray
    ) -> Scene:
        """Put the parts at the bodies' `poses` [frame, world, body + 1, 7], and again at the `ghost`'s."""
        actors = []
        for body, color, ground, mesh in self.parts:
            role = "ground" if ground else "scenery" if body < 0 else "body"
            opacity = color[3] * (SEE_THROUGH if self.contacts and role == "body" else 1)
            actors.append(Actor(mesh, (*color[:3], opacity), role, poses[:, :, body]))
            if ghost is not None and role == "body" and not np.array_equal(ghost[:, :, body], poses[:, :, body]):
                actors.append(Actor(mesh, GHOST_COLOR, "ghost", ghost[:, :, body]))
        floors = [_floor(plane, poses[0, :, plane.body]) for plane in self.planes]
        tile = min((0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5), key=lambda x: abs(np.log(2.5 * x / self.size)))
        return Scene(actors + markers, floors, targets, offset, tile, self.view)


def _floor(plane: Geom, poses: np.ndarray) -> Floor:
    """All worlds share one, in their middle. `poses` [world, 7] are its body's."""
    return Floor(
        placed(poses, plane.transform[:3]).mean(0), matrices(poses[0]) @ matrices(plane.transform), plane.color
    )


def _steadied(path: np.ndarray, period: float) -> np.ndarray:
    """A moving average of `path` [frame, 3]. Its ends are reflected through their points, so that it does not lag."""
    reach = min(round(STEADYING / period), len(path) - 1)
    padded, weights = np.pad(path, ((reach, reach), (0, 0)), "reflect", reflect_type="odd"), np.hanning(2 * reach + 3)
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, 0) @ (weights[1:-1] / weights.sum())
