"""Shapes that span many triangles of a terrain, against the height of the terrain under points of their surface."""

import functools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.scenes import DT

pytestmark = pytest.mark.slow

SIDE, CELL, WORLDS, STEPS = 6.0, 0.06, 16, 360
HEIGHT = 0.8
SIZES = {"plank": (0.5, 0.04, 0.005), "lath": (0.7, 0.01, 0.003), "plate": (0.3, 0.25, 0.01), "pole": (0.02, 0.5)}


def surface_points(name):
    if name == "pole":
        (radius, half), turn = SIZES[name], np.linspace(0, 2 * np.pi, 24)[:, None]
        points = np.broadcast_arrays(radius * np.cos(turn), radius * np.sin(turn), np.linspace(-half, half, 41))
        return np.stack(points, -1).reshape(-1, 3)
    grid = np.meshgrid(np.linspace(-1, 1, 41), np.linspace(-1, 1, 9), [-1, 1])
    return np.stack(grid, -1).reshape(-1, 3) * SIZES[name]


def height_under(heights, points):
    (column, row), (x, y) = np.moveaxis(np.divmod((points[..., :2] + SIDE / 2) / CELL, 1), -1, 1)
    column, row = column.astype(int), row.astype(int)
    between = np.where(x > y, heights[row, column + 1], heights[row + 1, column])
    return (
        (1 - np.maximum(x, y)) * heights[row, column]
        + np.abs(x - y) * between
        + np.minimum(x, y) * heights[row + 1, column + 1]
    )


@jax.jit
def dropped(model, poses):
    def drop(pose):
        return sj.rollout(
            model,
            model.state().replace(joint_q=pose),
            model.control(),
            DT,
            steps=STEPS,
            record=lambda state: state.joint_q,
        )

    return jax.vmap(drop)(poses)


@functools.cache
def depths(name, bumps):
    """[world, step] [m], of drops in random poses."""
    heights, scene = scenes.hills(SIDE, CELL, bumps), scenes.builder()
    scenes.add_terrain(scene, scenes.terrain("hfield", heights, SIDE))
    scenes.add_shape(scene, scene.add_body(), "capsule" if name == "pole" else "box", SIZES[name])
    poses = np.c_[np.zeros((WORLDS, 2)), np.full(WORLDS, HEIGHT), Rotation.random(WORLDS, rng=0).as_quat()]
    last, path = dropped(model_from_newton(scene.finalize()), poses.astype("f"))
    sj.check(last)
    path = np.reshape(path, (-1, 7))
    points = path[:, None, :3] + surface_points(name) @ Rotation.from_quat(path[:, 3:]).inv().as_matrix()
    return (height_under(heights, points) - points[..., 2]).reshape(WORLDS, STEPS, -1).max(2)


@pytest.mark.parametrize("name", ["plate", "pole"])
def test_dropped_shape_does_not_sink_into_flat_ground(name):
    assert depths(name, 0.0).max() < 1e-3


@pytest.mark.parametrize("bumps", [0.0, 0.04])
@pytest.mark.parametrize("name", SIZES)
def test_part_that_a_step_takes_under_the_surface_comes_back_up(name, bumps):
    depth = depths(name, bumps)
    assert depth.max() < np.sqrt(2 * 9.81 * HEIGHT) * DT
    assert depth[:, -1].max() < 1e-3
