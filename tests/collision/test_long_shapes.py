"""Shapes that span many triangles of a terrain, against the height of the terrain under points of their surface."""

import jax
import jax.numpy as jnp
import newton
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.scenes import DT

pytestmark = pytest.mark.slow

SIDE, CELL, WORLDS, STEPS = 6.0, 0.06, 8, 240
SHAPES = {
    "plank": ("box", (0.5, 0.04, 0.005)),
    "lath": ("box", (0.7, 0.01, 0.003)),
    "plate": ("box", (0.3, 0.25, 0.01)),
    "pole": ("capsule", (0.02, 0.5)),
    "dowel": ("cylinder", (0.01, 0.6)),
}
HILLS = scenes.hills(SIDE, CELL, 0.04)


def surface_points(name):
    kind, size = SHAPES[name]
    if kind != "box":
        (radius, half), turn = size, np.linspace(0, 2 * np.pi, 24)[:, None]
        points = np.broadcast_arrays(radius * np.cos(turn), radius * np.sin(turn), np.linspace(-half, half, 41))
        return np.stack(points, -1).reshape(-1, 3)
    grid = np.meshgrid(np.linspace(-1, 1, 41), np.linspace(-1, 1, 9), [-1, 1])
    return np.stack(grid, -1).reshape(-1, 3) * size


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
def released(model, poses, velocities):
    def release(q, qd):
        state = model.state().replace(joint_q=q, joint_qd=qd)
        return sj.rollout(model, state, model.control(), DT, steps=STEPS, record=lambda state: state.joint_q)

    return jax.vmap(release)(poses, jnp.broadcast_to(velocities, (len(poses), 6)))


def alone_on(ground, name):
    scene = scenes.builder()
    scene.add_ground_plane() if ground is None else scenes.add_terrain(scene, ground)
    scenes.add_shape(scene, scene.add_body(), *SHAPES[name])
    return model_from_newton(scene.finalize())


def depths(surface, name, bumpy, poses):
    """[world, step] [m]. Flat ground is the hills scaled down, and so needs no program of its own."""
    model = alone_on(None if surface == "plane" else scenes.terrain(surface, HILLS, SIDE), name)
    model = model.replace(shape_scale=model.shape_scale.at[0, 2].multiply(max(bumpy, 1e-9)))
    last, path = released(model, poses.astype("f"), 0.0)
    path = np.reshape(path, (-1, 7))
    points = path[:, None, :3] + surface_points(name) @ Rotation.from_quat(path[:, 3:]).inv().as_matrix()
    return last, (height_under(bumpy * HILLS, points) - points[..., 2]).reshape(WORLDS, STEPS, -1).max(2)


@pytest.mark.parametrize(
    ("surface", "name"), [*(("hfield", name) for name in SHAPES), ("mesh", "lath"), ("plane", "lath")]
)
def test_dropped_shape_does_not_sink_and_raises_no_flag(surface, name):
    places = np.random.default_rng(0).uniform(-0.5, 0.5, (WORLDS, 2))
    poses = np.c_[places, np.full(WORLDS, 0.8), Rotation.random(WORLDS, rng=0).as_quat()]
    for bumpy, most in ((False, 1e-3), (True, 7e-3))[: 1 if surface == "plane" else 2]:
        last, depth = depths(surface, name, bumpy, poses)
        sj.check(last)
        assert depth.max() < most and np.median(depth.max(1)) < 1e-3


@pytest.mark.parametrize("surface", ["hfield", "mesh"])
def test_end_that_is_under_the_surface_comes_back_up(surface):
    rng, half = np.random.default_rng(0), SHAPES["lath"][1][0]
    pitch, sunk = rng.uniform(0.05, 1.2, WORLDS), rng.uniform(0.01, 0.03, WORLDS)
    turn = Rotation.from_euler("xyz", np.c_[rng.uniform(-3, 3, WORLDS), pitch, rng.uniform(-3, 3, WORLDS)])
    poses = np.c_[np.zeros((WORLDS, 2)), half * np.sin(pitch) - sunk, turn.as_quat()]
    assert depths(surface, "lath", False, poses)[1][:, 60:].max() < 1e-3


def test_plate_slides_over_the_edge_of_a_step_as_on_a_plane():
    """It reaches over the riser, and starts a little sunk and tilted, as a resting shape is."""
    corners = np.array([(x, y, z) for x, z in ((-3, 0), (0, 0), (0, -1)) for y in (-3, 3)], float)
    model = alone_on(newton.Mesh(corners, [0, 2, 3, 0, 3, 1, 2, 4, 5, 2, 5, 3], compute_inertia=False), "plate")
    model, rng = model.replace(shape_material_mu=0 * model.shape_material_mu), np.random.default_rng(0)
    turn = Rotation.from_rotvec(rng.uniform(-3e-4, 3e-4, (WORLDS, 3)))
    poses = np.c_[rng.uniform(0.005, 0.02, WORLDS), rng.uniform(-1, 1, WORLDS), np.full(WORLDS, 0.0098), turn.as_quat()]
    last, _ = released(model, poses.astype("f"), np.array([-1, 0, 0, 0, 0, 0], "f"))
    np.testing.assert_allclose(last.joint_qd[:, 0], -1, atol=0.01)


def test_contact_that_finds_no_room_on_a_terrain_is_flagged():
    """A link keeps six contacts. This one starts pressed onto many peaks, each of another height."""
    heights, scene = np.zeros((21, 21)), scenes.builder()
    heights[::2, ::2] = 0.1 + 0.02 * np.random.default_rng(0).uniform(size=(11, 11))
    scenes.add_terrain(scene, scenes.terrain("hfield", heights, 2.0))
    scenes.add_shape(scene, link := scene.add_link(), "box", (0.9, 0.9, 0.2))
    scene.add_articulation([scene.add_joint_prismatic(-1, link, axis=(0, 0, 1))])
    model = model_from_newton(scene.finalize()).with_contact_capacity(32)

    def overflow(height):
        state = model.state().replace(joint_q=jnp.full(1, height))
        return sj.step(model, state, model.control(), DT).status.overflow

    assert overflow(0.3) and not overflow(0.32)
