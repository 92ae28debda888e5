"""Sensors of distance: along a ray, and between shapes."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.pieces import pieces_of
from steel_jax.data.model import Model
from steel_jax.math.rotations import to_matrix
from steel_jax.sensing.distances import distances
from steel_jax.sensing.rays import raycast
from steel_jax.sensing.sensors.frames import Frame, locate
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


def rangefinder(frame: Frame | str, max_distance: float = math.inf) -> Sensor:
    """[1] in m: the distance along the frame's z axis to a colliding shape of another body, or `max_distance`."""
    return along_ray(frame, max_distance, lambda model: pieces_of(model.topology).shape, exits=False)


def along_ray(frame: Frame | str, max_distance: float, seen: Callable[[Model], np.ndarray], *, exits: bool) -> Sensor:
    """A `rangefinder` for the shapes that are `seen`. See `raycast` for `exits`."""

    def measure(now: Snapshot) -> Array:
        at, topology = locate(frame, now), now.model.topology
        shapes = [shape for shape in seen(now.model).tolist() if topology.shape_body[shape] != at.body]
        if not shapes:
            return jnp.full(1, max_distance, at.lever.dtype)
        direction = to_matrix(at.pose.rotation)[:, 2]
        return raycast(
            now.model, now.state, at.pose.position[None], direction, max_distance, shapes=shapes, exits=exits
        ).distance

    return Sensor(measure)


def distance(first: Sequence[str], second: Sequence[str], max_distance: float = 10.0) -> Sensor:
    """[1] in m: the least signed distance between two sets of shapes, or `max_distance`. They need not collide."""
    if isinstance(first, str) or isinstance(second, str) or not (first and second) or set(first) & set(second):
        raise TypeError('distance takes two lists of different shapes, such as ["hand"], ["cube"]')

    def measure(now: Snapshot) -> Array:
        one, other = (tuple(map(now.model.shape_id, names)) for names in (first, second))
        return distances(now.model, now.state, [(one, other)], max_distance).distance

    return Sensor(measure)
