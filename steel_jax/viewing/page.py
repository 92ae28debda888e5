"""A scene as one page of HTML, drawn by viser. The page holds no text from the model."""

import contextlib
import io
from typing import Any

import numpy as np

from steel_jax.viewing.camera import FIELD_OF_VIEW
from steel_jax.viewing.encoding import optional
from steel_jax.viewing.scene import Actor, Scene


def page(scene: Scene, period: float) -> str:
    """The whole page, whose frames are `period` apart [s]."""
    viser = optional("viser", "a 3D replay")
    # viser builds a scene only within a server, which announces itself.
    with contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host="127.0.0.1", port=0, verbose=False)
        try:
            return _recorded(server, scene, period)
        finally:
            server.stop()


def _placement(actor: Actor, frame: int) -> dict[str, np.ndarray]:
    poses = actor.poses[frame].astype(np.float32)
    fields = {"batched_positions": poses[:, :3], "batched_wxyzs": np.roll(poses[:, 3:], 1, -1)}
    return fields if actor.scales is None else fields | {"batched_scales": actor.scales[frame].astype(np.float32)}


def _add(server: Any, name: str, actor: Actor) -> Any:
    *color, opacity = actor.color
    return server.scene.add_batched_meshes_simple(
        name,
        np.ascontiguousarray(actor.mesh.vertices),
        np.ascontiguousarray(actor.mesh.faces),
        **_placement(actor, 0),
        batched_colors=tuple(round(255 * x**2.2) for x in color),  # these are in linear light
        opacity=float(opacity) if opacity < 1 else None,
        cast_shadow=actor.role in ("body", "scenery"),
        lod="off",
    )


def _recorded(server: Any, scene: Scene, period: float) -> str:
    from scipy.spatial.transform import Rotation  # slow to import

    camera, distance = server.initial_camera, float(np.linalg.norm(scene.offset))
    camera.look_at, camera.position, camera.fov = (0, 0, 0), tuple(scene.offset), FIELD_OF_VIEW
    # The camera is the viewer's to turn, so following moves the world instead.
    world = server.scene.add_frame("/world", show_axes=False, position=-scene.targets[0])
    for number, floor in enumerate(scene.floors):
        server.scene.add_grid(
            f"/world/floor{number}",
            position=floor.point,
            wxyz=np.roll(Rotation.from_matrix(floor.axes).as_quat(), 1),
            cell_size=scene.tile,
            section_size=5 * scene.tile,
            fade_distance=8 * distance,
            infinite_grid=True,
        )
    handles = [_add(server, f"/world/actor{number}", actor) for number, actor in enumerate(scene.actors)]
    recording = server.get_scene_serializer()
    for frame, target in enumerate(scene.targets):
        world.position = -target
        for actor, handle in zip(scene.actors, handles):
            for name, value in _placement(actor, frame).items():
                setattr(handle, name, value)
        recording.insert_sleep(period)
    return recording.as_html()
