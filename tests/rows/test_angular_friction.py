"""Spin and rolling friction against closed forms. Steel's rows need CUDA."""

import jax
import newton
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import approx, start
from tests.scenes import DT

RADIUS, SPIN_ARM, ROLLING_ARM, G = 0.1, 0.01, 0.005, 9.81
Mode = newton.ShapeFrictionMode


@pytest.fixture(scope="module")
def model():
    """Balls: free, on the joints of a tree, and free with sliding friction only."""
    scene = scenes.builder()
    scene.add_ground_plane(cfg=scenes.Shape(mu_torsional=0.0, mu_rolling=0.0))
    still = {"steel:rigid_body_angular_damping": 0.0}
    for i, mode in enumerate((Mode.SLIDING_TORSIONAL_ROLLING, Mode.SLIDING_TORSIONAL_ROLLING, Mode.SLIDING)):
        body = scene.add_link(xform=scenes.pose((0, i, RADIUS)), custom_attributes=still)
        material = scenes.Shape(friction_mode=mode, mu_torsional=SPIN_ARM, mu_rolling=ROLLING_ARM)
        scenes.add_shape(scene, body, "sphere", (RADIUS,), cfg=material)
        joints = [scene.add_joint_free(body)]
        if i == 1:
            joints.append(scene.add_joint_fixed(body, scene.add_link(mass=1e-6, inertia=1e-9 * np.eye(3))))
        scene.add_articulation(joints)
    return model_from_newton(scene.finalize())


@jax.jit
def velocities(model, state):
    return sj.rollout(model, state, model.control(), DT, steps=480, record=lambda s: s.joint_qd.reshape(3, 6))[1]


def stopping_times(speeds):
    return DT * np.sum(np.abs(speeds) > 1e-3, 0)


def test_spinning_ball_stops_on_time(model):
    spin = velocities(model, start(model, qd={5: 20.0, 11: 20.0, 17: 20.0}))[..., 5]
    assert stopping_times(spin)[:2] == approx([0.4 * RADIUS**2 * 20 / (SPIN_ARM * G)] * 2, rel=0.01)
    assert spin[-1, 2] == approx(20, rel=1e-4)


@pytest.mark.slow
def test_rolling_ball_stops_on_time(model):
    rolling = (0.3, 0.4, 0, -0.4 / RADIUS, 0.3 / RADIUS, 0)
    speed = np.linalg.norm(velocities(model, start(model, qd=dict.fromkeys((0, 6, 12), rolling)))[..., :2], axis=-1)
    assert stopping_times(speed)[:2] == approx([1.4 * RADIUS * 0.5 / (ROLLING_ARM * G)] * 2, rel=0.01)
    assert speed[-1, 2] == approx(0.5, rel=1e-3)
