import numpy as np
import pytest

import steel_jax as sj
from steel_jax.viewing import raster
from steel_jax.viewing.camera import Camera
from steel_jax.viewing.lighting import sun_for
from steel_jax.viewing.meshes import capsule, creased, revolved
from tests.running import approx
from tests.viewing.balls import FOCAL, RADIUS, at, ball, blue, pushed

CAMERA = Camera.facing(np.zeros(3), np.array([2.0, 1, 1]), 0.5, 40, 30)
VIEW = {"width": 200, "height": 100, "distance": 1.0}


def pixel_of(point, target, azimuth=-60, elevation=20):
    """The row and the column, for `VIEW`."""
    around, down = np.radians([azimuth, elevation])
    back = np.array([np.cos(down) * np.cos(around), np.cos(down) * np.sin(around), np.sin(down)])
    right, x = np.array([-np.sin(around), np.cos(around), 0]), np.subtract(point, target)
    return np.array([49.5, 99.5]) + FOCAL * np.array([-x @ np.cross(back, right), x @ right]) / (1 - x @ back)


@pytest.mark.parametrize("chunk", [7, 1 << 15])
def test_rasteriser_agrees_with_rays_even_on_triangles_that_reach_behind_the_camera(chunk, monkeypatch):
    monkeypatch.setattr(raster, "_CHUNK", chunk)
    random = np.random.default_rng(0)
    corners = 0.5 * random.normal(size=(60, 1, 3)) + random.normal(size=(60, 3, 3)) * random.uniform(0, 0.4, (60, 1, 1))
    corners[0] = [[-99, -99, -1], [99, -99, -1], [0, 99, -1]]
    seen = raster.rasterize(CAMERA, raster.project(CAMERA, corners.reshape(-1, 3).T), np.arange(180).reshape(-1, 3).T)

    row, column = np.divmod(np.arange(1200), 40)
    rays = np.c_[(column - 19.5) / CAMERA.focal, (row - 14.5) / CAMERA.focal, np.ones(1200)] @ CAMERA.axes
    a, b, c = corners.swapaxes(0, 1)
    systems = np.stack(np.broadcast_arrays(b - a, c - a, -rays[:, None]), -1)
    u, v, depth = np.linalg.solve(systems, (CAMERA.position - a)[..., None])[..., 0].T
    hits = (u > 0) & (v > 0) & (u + v < 1) & (depth > 0) & (np.cross(b - a, c - a) @ rays.T < 0)
    nearness = np.where(hits, 1 / depth, 0)
    assert seen.pixel.tolist() == np.flatnonzero(hits.any(0)).tolist()
    assert seen.face.tolist() == nearness.argmax(0)[seen.pixel].tolist() and len(set(seen.face)) > 5
    np.testing.assert_allclose(seen.nearness, nearness.max(0)[seen.pixel], rtol=1e-5)


def test_normals_are_smooth_on_a_ball_and_sharp_at_the_rim_of_a_cylinder():
    sphere, cylinder = creased(*capsule(1, 0)), creased(*revolved([(0, -1), (1, -1), (1, 1), (0, 1)]))
    assert np.sum(sphere.normals * sphere.vertices, 1).min() > 0.99
    assert set(cylinder.normals[:, 2].round(4)) == {-1, 0, 1}


def test_ball_is_in_the_middle_at_its_size_wherever_it_goes():
    renderer = sj.Renderer(ball(), **VIEW)
    for x in (0, 7.3):
        rows, columns = blue(renderer(at(x)))
        assert [rows.mean(), columns.mean()] == approx([49.5, 99.5], abs=0.5)
        assert len(rows) == approx(np.pi * (FOCAL * np.tan(np.arcsin(RADIUS))) ** 2, rel=0.05)


def test_fixed_camera_sees_the_ball_and_its_ghost_where_they_project():
    renderer = sj.Renderer(ball(), **VIEW, follow=False)
    alone, both = renderer(at(0.2)), renderer(at(0.2), ghost=at(-0.2))
    assert np.mean(blue(alone), 1) == approx(pixel_of([0.2, 0, 0], [0, 0, 0]), abs=0.7)
    assert np.mean(np.nonzero(np.any(alone != both, -1)), 1) == approx(pixel_of([-0.2, 0, 0], [0, 0, 0]), abs=0.7)


def test_floor_hides_what_is_under_it_and_takes_the_shadow_of_what_is_above():
    renderer = sj.Renderer(ball(), **VIEW, follow=False, elevation=40)
    empty, lifted = renderer(at(0, -0.2)).astype(int), renderer(at(0, 0.35))
    assert not blue(empty)[0].size
    sun = sun_for(np.array([np.cos(np.radians(-60)), np.sin(np.radians(-60)), 1]))
    expected = pixel_of([0, 0, 0.35] - 0.35 * sun / sun[2], [0, 0, RADIUS], elevation=40)
    shaded = lifted[..., 0] < 0.8 * renderer(at(50))[..., 0]
    shaded[:, :108] = shaded[:30] = False  # the ball itself
    assert np.mean(np.nonzero(shaded), 1) == approx(expected, abs=2)


def test_arrow_starts_at_the_contact_and_is_as_long_as_the_force():
    image = sj.Renderer(ball(), **VIEW, contacts=True, force_scale=0.01)(pushed([30, 0, 0], [0.05, 0, 0.3]))
    rows, columns = np.nonzero(image[..., 0] > image[..., 1].astype(int) + 10)
    for end, point in ((columns.argmin(), [0.05, 0, 0.3]), (columns.argmax(), [0.35, 0, 0.3])):
        assert [rows[end], columns[end]] == approx(pixel_of(point, [0, 0, RADIUS]), abs=1.5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"width": 0}, "whole numbers"),
        ({"height": 2.5}, "whole numbers"),
        ({"distance": np.nan}, "distance"),
        ({"elevation": 90}, "between -90 and 90"),
        ({"shapes": "all"}, '"visual" or "collision"'),
        ({"follow": "bal"}, "bal"),
        ({"follow": 0}, "a body's name"),
        ({"force_scale": 1}, "contacts=True"),
    ],
)
def test_wrong_setting_is_refused(keywords, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        sj.Renderer(ball(), **keywords)


def test_wrong_state_is_refused():
    renderer = sj.Renderer(ball(), contacts=True)
    with pytest.raises(ValueError, match="not finite"):
        renderer(at(np.nan))
    with pytest.raises(ValueError, match="several states"):
        renderer(at([0, 1]))
    with pytest.raises(TypeError, match="whole states"):
        renderer(at(0))
