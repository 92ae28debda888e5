"""A frame of a scene as pixels."""

from typing import NamedTuple

import numpy as np

from steel_jax.viewing.backdrop import CHECKS, backdrop, seen_floors, square_wave
from steel_jax.viewing.camera import FIELD_OF_VIEW, Camera
from steel_jax.viewing.lighting import Shadows, shade, sun_for
from steel_jax.viewing.placing import matrices
from steel_jax.viewing.raster import Fragments, apply, edge_functions, project, rasterize
from steel_jax.viewing.scene import Actor, Scene

SAMPLES = 2
"""Each pixel is the mean of this many samples, squared."""
_CASTERS = ("body", "scenery")


class Layer(NamedTuple):
    """Actors in one frame, as one mesh: `vertices` and `normals` [3, vertex], and `faces` [3, face].

    `ends` [actor] counts the faces up to each actor's last. `casters` are the vertices and faces that cast shadows.
    """

    actors: list[Actor]
    vertices: np.ndarray
    normals: np.ndarray
    faces: np.ndarray
    ends: np.ndarray
    casters: tuple[np.ndarray, np.ndarray]


def _layer(actors: list[Actor], frame: int) -> Layer:
    casters = [actor for actor in actors if actor.role in _CASTERS]
    actors = casters + [actor for actor in actors if actor.role not in _CASTERS]
    sizes = [np.multiply([len(x.mesh.vertices), len(x.mesh.faces)], x.poses.shape[1]) for x in actors]
    starts = np.cumsum([(0, 0), *sizes], 0)
    (vertices, normals), faces = np.empty((2, 3, starts[-1, 0]), np.float32), np.empty((3, starts[-1, 1]), int)
    for actor, (first, first_face), (last, last_face) in zip(actors, starts, starts[1:]):
        mesh, poses = actor.mesh, actor.poses[frame].astype(np.float32)
        turns = matrices(poses)
        stretched = turns if actor.scales is None else turns * actor.scales[frame, :, None].astype(np.float32)
        vertices[:, first:last] = np.hstack(stretched @ mesh.vertices.T + poses[:, :3, None])
        normals[:, first:last] = np.hstack(turns @ mesh.normals.T)
        copies = np.arange(first, last, len(mesh.vertices))[:, None]
        np.add(mesh.faces.T[:, None], copies, out=faces[:, first_face:last_face].reshape(3, len(poses), -1))
    vertex_count, face_count = starts[len(casters)]
    return Layer(actors, vertices, normals, faces, starts[1:, 1], (vertices[:, :vertex_count], faces[:, :face_count]))


def _surface(camera: Camera, layer: Layer, projected: np.ndarray, seen: Fragments) -> tuple[np.ndarray, np.ndarray]:
    """[3, sample] each: the points and their interpolated unit normals."""
    row = seen.pixel // camera.width
    ray = np.array([seen.pixel - row * camera.width + 0.5, row + 0.5, np.ones(len(row))], np.float32)
    points = apply(np.linalg.inv(camera.matrix), ray) / seen.nearness + camera.position.astype(np.float32)[:, None]
    # A normal over the depth is linear in the ray, with coefficients that each face's samples share.
    used = np.zeros(layer.faces.shape[1], bool)
    used[seen.face] = True
    faces, place = layer.faces[:, used], np.empty(len(used), int)
    place[used] = np.arange(faces.shape[1])
    linear = np.einsum("ief,ejf->ijf", layer.normals.take(faces, 1), edge_functions(projected, faces))
    normals = np.einsum("ijn,jn->in", linear.astype(np.float32).take(place.take(seen.face), 2), ray)
    return points, normals / np.sqrt(np.einsum("in,in->n", normals, normals) + 1e-30)


def _blend(image: np.ndarray, samples: np.ndarray, colors: np.ndarray, opacity: np.ndarray) -> None:
    """Lay `colors` [3, sample] over `image` [3, row, column], in place."""
    width = image.shape[2]
    row = samples // (SAMPLES * width)
    pixel = row // SAMPLES * width + (samples - row * SAMPLES * width) // SAMPLES
    for channel, color in zip(image.reshape(3, -1), colors):
        np.add.at(channel, pixel, opacity / SAMPLES**2 * (color - channel.take(pixel)))


def _colors(scene: Scene, layer: Layer, seen: Fragments, points: np.ndarray) -> np.ndarray:
    """[4, sample]. The ground is chequered, so that motion shows while the camera follows it."""
    actor = np.searchsorted(layer.ends, seen.face, "right")
    colors = np.array([actor.color for actor in layer.actors], np.float32).T.take(actor, 1)
    if any(ground := [actor.role == "ground" for actor in layer.actors]):
        # The shift keeps the edges of the squares off walls at round coordinates.
        checks = square_wave(points[:2] / scene.tile + 0.03, 0.02).prod(0)
        colors[:3] *= 1 - np.take(ground, actor) * (0.1 + CHECKS * (1 - checks))
    return colors


def paint(scene: Scene, frame: int) -> np.ndarray:
    """[row, column, 3]: red, green and blue, as bytes.

    Opaque actors are drawn first. The nearest translucent one is laid over them, and then the nearest ghost.
    """
    view, target, distance = scene.view, scene.targets[frame], float(np.linalg.norm(scene.offset))
    camera, sun = Camera.facing(target, scene.offset, FIELD_OF_VIEW, view.width, view.height), sun_for(scene.offset)
    orders = [2 if actor.role == "ghost" else int(actor.color[3] < 1) for actor in scene.actors]
    layers = [_layer([x for x, own in zip(scene.actors, orders) if own == order], frame) for order in sorted({*orders})]
    shadows = Shadows([x.casters for x in layers if x.casters[1].size], sun, target, distance, max(view.height, 64))
    image, fine = backdrop(scene, camera, shadows), camera.finer(SAMPLES)

    nearest = np.zeros(fine.width * fine.height, np.float32)
    for layer in layers:
        projected = project(fine, layer.vertices)
        seen = rasterize(fine, projected, layer.faces)
        points, normals = _surface(fine, layer, projected, seen)
        colors = _colors(scene, layer, seen, points)
        # The margins decide between surfaces that coincide.
        shown = seen.nearness > 1.0005 * nearest.take(seen.pixel)
        for floor in seen_floors(scene, camera):
            shown &= apply(floor.axes.T[2:], points)[0] > floor.axes[:, 2] @ floor.point - 1e-5 * distance
        nearest[seen.pixel[shown]] = seen.nearness[shown]
        lit = shade(colors[:3], normals, sun, scene.offset / distance, shadows.hard(points, normals))
        _blend(image, seen.pixel, np.minimum(lit, 1), colors[3] * shown)
    return np.stack((255 * image + 0.5).clip(0, 255).astype(np.uint8), -1)
