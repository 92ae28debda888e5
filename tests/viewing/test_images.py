import numpy as np
import pytest

import steel_jax as sj
from steel_jax.viewing.raster import Camera, rasterize
from tests.adapters.texts import BALL, FLOOR, converted
from tests.running import approx


def test_floor_that_reaches_behind_the_camera_has_its_true_depths_and_a_nearer_triangle_hides_it():
    camera = Camera.facing(np.zeros(3), np.array([2.0, 1, 1]), 0.5, 40, 30)
    floor = np.array([[-99.0, -99, 0], [99, -99, 0], [0, 99, 0]])
    patch = floor / 500 + [0, 0, 0.1]
    nearest, nearness = rasterize(camera, np.stack([patch, floor, patch[::-1] + np.array([0, 0, 0.1])]))
    assert set(nearest.ravel()) == {0, 1}
    np.testing.assert_allclose(camera.points(1 / nearness)[..., 2], 0.1 * (nearest == 0), atol=1e-9)


def test_ball_is_in_the_middle_at_its_size_wherever_it_goes():
    model = converted(f'{FLOOR}<body pos="0 0 .1"><freejoint/>{BALL}</body>')
    renderer = sj.Renderer(model, width=200, height=100, distance=1.0)
    for x in (0, 7.3):
        image = renderer(model.state().replace(joint_q=model.joint_q.at[0].set(x))).astype(int)
        rows, columns = np.nonzero(image[..., 2] > 2 * image[..., 0])
        assert [rows.mean(), columns.mean()] == approx([49.5, 99.5], abs=0.5)
        assert len(rows) == approx(np.pi * (50 * np.tan(np.arcsin(0.1)) / np.tan(np.radians(20))) ** 2, rel=0.05)
    with pytest.raises(ValueError, match="not finite"):
        renderer(model.state().replace(joint_q=model.joint_q * np.nan))
