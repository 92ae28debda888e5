"""A recording of states as one page of HTML, drawn by viser."""

import contextlib
import dataclasses
import html
import io
import math
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from steel_jax.data import validate
from steel_jax.data.files import replacing
from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.sensing.poses import forward_kinematics
from steel_jax.viewing.meshes import color, drawn

FRAME_RATE = 30


@dataclasses.dataclass(frozen=True, repr=False)
class Animation:
    """A 3D replay from `show`. A notebook shows it inline. It needs no kernel, server or network.

    Attributes:
        html: The whole web page.
        height: Its height in a notebook, in pixels.
    """

    html: str
    height: int

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" width="100%" height="{self.height}" style="border:0"></iframe>'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path`, which ends in ".html". An existing file is replaced only by a complete one."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"a replay is a web page, so end its name in .html in place of {Path(path).name!r}")
        with replacing(path) as file:
            file.write(self.html.encode())


def _poses(model: Model, joint_q: np.ndarray, mocap_q: np.ndarray | None = None) -> np.ndarray:
    """[world, frame, shape, 7]. A world that is not finite stays where it last was."""
    blank = model.state()

    def place(q: jax.Array, mocap_q: jax.Array | None) -> jax.Array:
        state = blank.replace(joint_q=q, mocap_q=blank.mocap_q if mocap_q is None else mocap_q)
        return forward_kinematics(model, state).shape_q

    joint_q = np.concatenate([np.broadcast_to(blank.joint_q, joint_q[:, :1].shape), joint_q], 1)
    latest = np.maximum.accumulate(np.isfinite(joint_q).all(2) * np.arange(joint_q.shape[1]), 1)[:, 1:]
    return np.array(jax.jit(jax.vmap(jax.vmap(place)))(np.take_along_axis(joint_q, latest[..., None], 1), mocap_q))


def show(model: Model, states: State | Any, dt: float, *, spacing: float | None = None, height: int = 450) -> Animation:
    """Make a 3D replay of the model's shapes, which can be played and scrubbed. It needs the `viewer` extra.

    Args:
        model: One world's model.
        states: A rollout's states, or only their `joint_q`: [step, coord], or [world, step, coord] for a grid.
        dt: The time from one state to the next [s].
        spacing: The distance between the worlds of a grid [m]. By default they start clear of each other.
        height: The replay's height in a notebook, in pixels.

    Returns:
        The replay, at about 30 frames a second or the states' own rate if that is less.
    """
    try:
        import viser
    except ImportError as error:
        raise ImportError('show needs steel_jax installed with its extra, ".[viewer]"') from error
    validate.check_model(model)
    validate.check_dt(dt)
    joint_q, topology = np.asarray(getattr(states, "joint_q", states)), model.topology
    if joint_q.ndim > 3 or joint_q.shape[-1:] != (topology.coord_count,) or not joint_q.size:
        raise ValueError(
            f"joint_q has shape {joint_q.shape}, and needs [world, step, {topology.coord_count}] or fewer axes"
        )
    meshes, planes = drawn(model)
    moving = [(shape, vertices) for shape, vertices, _ in meshes if topology.shape_body[shape] >= 0]
    skip = max(round(1 / (FRAME_RATE * dt)), 1)
    mocap_q = None if (x := getattr(states, "mocap_q", None)) is None else np.array(x, ndmin=4)[:, ::skip]
    poses = _poses(model, np.array(joint_q, ndmin=3)[:, ::skip], mocap_q)
    shapes, reach = [shape for shape, _ in moving], max(np.linalg.norm(x, axis=1).max() for _, x in moving)
    side, width = math.ceil(math.sqrt(len(poses))), np.ptp(poses[:, 0, shapes, :2], axis=1).max() + 2 * reach
    grid = np.stack(np.divmod(np.arange(len(poses)), side), 1)
    poses[..., :2] += ((1.3 * width if spacing is None else spacing) * (grid - grid.mean(0)))[:, None, None]

    # viser builds a scene only within a server, which announces itself.
    with contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host="127.0.0.1", port=0, verbose=False)
        try:
            _frame_camera(server, poses[:, :, shapes, :3].reshape(-1, 3), reach)
            return Animation(_recorded(server, model, meshes, planes, poses, skip * dt), height)
        finally:
            server.stop()


def _frame_camera(server: Any, points: np.ndarray, reach: float) -> None:
    # Percentiles keep one world that flies off from shrinking the rest.
    low, high = np.percentile(points, [1, 99], 0)
    middle, radius = (low + high) / 2, np.linalg.norm(high - low) / 2 + reach
    server.initial_camera.look_at = tuple(middle)
    server.initial_camera.position = tuple(middle + radius * np.array([0.5, -1.2, 0.75]))


def _recorded(
    server: Any, model: Model, meshes: list[Any], planes: np.ndarray, poses: np.ndarray, period: float
) -> str:
    topology, moving = model.topology, []
    positions, turns = poses[..., :3], np.roll(poses[..., 3:], 1, -1)
    for shape in planes:
        place = {"position": positions[:, 0, shape].mean(0), "wxyz": turns[0, 0, shape]}
        server.scene.add_grid(f"/plane{shape}", infinite_grid=True, **place)
    for number, (shape, vertices, faces) in enumerate(meshes):
        body = topology.shape_body[shape]
        handle = server.scene.add_batched_meshes_simple(
            f"/shape{number}",
            vertices,
            faces,
            turns[:, 0, shape],
            positions[:, 0, shape],
            batched_colors=tuple(color(body).tolist()),
            flat_shading=True,
            lod="off",
        )
        moving += [(shape, handle)] * int(body >= 0)
    recording = server.get_scene_serializer()
    for frame in range(poses.shape[1]):
        for shape, handle in moving:
            handle.batched_positions, handle.batched_wxyzs = positions[:, frame, shape], turns[:, frame, shape]
        recording.insert_sleep(period)
    return recording.as_html()
