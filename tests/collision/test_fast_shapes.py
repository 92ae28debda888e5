"""Shapes that go much farther in a step than a wall is thick."""

import jax
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import slow_but


def before_wall(kind, size):
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    scenes.add_shape(scene, -1, "box", (0.005, 5, 5))
    scenes.add_shape(scene, scene.add_body(), kind, size)
    return model_from_newton(scene.finalize())


def paths(model, q, qd, dt, options=None):
    def path(q, qd):
        return sj.rollout(model, model.state().replace(joint_q=q, joint_qd=qd), model.control(), dt, options, steps=6)[
            1
        ]

    return jax.jit(jax.vmap(path))(q.astype("f"), qd.astype("f"))


@pytest.mark.parametrize("kind", slow_but(["sphere", "box", "capsule", "cylinder"], "sphere"))
def test_wall_stops_a_shape_from_any_start(kind):
    model = before_wall(kind, (0.02, 0.02, 0.02))
    for speed, dt in ((20, 1 / 60), (100, 1 / 240)):
        q, qd = np.tile(model.joint_q, (20, 1)), np.tile([speed, 0, 0, 0, 0, 0], (20, 1))
        q[:, 0] = -0.03 - speed * dt * np.linspace(1, 2, 20)
        states = paths(model, q, qd, dt)
        sj.check(states)
        assert states.joint_q[..., 0].max() < -0.024


@pytest.mark.slow
def test_with_steels_options_a_shape_looks_only_as_far_as_its_gap():
    model = before_wall("sphere", (0.02,))
    q, qd = np.array([[-0.3, 0, 0, 0, 0, 0, 1]]), np.array([[100, 0, 0, 0, 0, 0]])
    assert paths(model, q, qd, 1 / 240, sj.Options.steel()).joint_qd[0, -1, 0] == 100
