"""Shapes that go much farther in a step than a wall is thick, by travel or by turning."""

import jax
import mujoco
import newton
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import model_from_mujoco, model_from_newton
from tests import scenes
from tests.running import slow_but


def before_wall(kind, size):
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    scenes.add_shape(scene, -1, "box", (0.005, 50, 50))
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
@pytest.mark.parametrize(
    ("kind", "size"), [("box", (0.01, 0.01, 0.1)), ("capsule", (0.01, 0.1)), ("cylinder", (0.01, 0.1))]
)
def test_wall_stops_a_rod_that_strikes_it_with_one_end(kind, size):
    model, rng = before_wall(kind, size), np.random.default_rng(0)
    for speed, dt in ((20, 1 / 60), (300, 1 / 240)):
        places = np.c_[-0.13 - speed * dt * rng.uniform(size=100), np.zeros((100, 2))]
        q, qd = np.c_[places, Rotation.random(100, rng=rng).as_quat()], np.tile([speed, 0, 0, 0, 0, 0], (100, 1))
        states = paths(model, q, qd, dt)
        # The blow spins it by radians a step, so a corner may dent the wall, which sets `unheld`.
        assert not states.status.overflow.any()
        assert states.joint_q[..., 0].max() < -0.012


@pytest.mark.slow
def test_ball_flies_close_past_another_untouched():
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    for x in (-1, 0):
        scenes.add_shape(scene, scene.add_body(xform=scenes.pose((x, 0, 0))), "sphere", (0.03,))
    model = model_from_newton(scene.finalize())
    for speed, dt, clear in ((20, 1 / 60, 0.05), (5, 1 / 240, 0.002)):
        q, qd = np.tile(model.joint_q, (20, 1)), np.tile([speed] + 11 * [0], (20, 1))
        q[:, 0], q[:, 1] = -speed * dt * np.linspace(2, 3, 20), 0.06 + clear
        np.testing.assert_allclose(paths(model, q, qd, dt).joint_qd[:, -1], qd, atol=1e-3 * speed)


def with_bat(scene, kind, **material):
    """A rod of radius 1 cm and length 1 m, along z, on a hinge about y through its middle at the origin."""
    size = (0.01, 0.01, 0.5) if kind == "box" else (0.01, 0.5)
    scenes.add_shape(scene, bat := scene.add_link(), kind, size, cfg=scenes.Shape(**material))
    scene.add_articulation([scene.add_joint_revolute(-1, bat, axis=newton.Axis.Y)])
    return model_from_newton(scene.finalize())


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "target"), [("capsule", "sphere"), ("box", "box"), ("cylinder", "box")])
def test_spinning_rod_stops_where_it_meets_a_ball_or_a_thin_wall(kind, target):
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    size, height = ((0.02,), 0.4) if target == "sphere" else ((0.002, 1, 0.2), 0.5)
    scenes.add_shape(scene, -1, target, size, xform=scenes.pose((0, 0, height)))
    model = with_bat(scene, kind)
    meets = -np.arcsin(0.03 / 0.4) if target == "sphere" else -np.arcsin(0.01 / 0.3) - np.arctan(0.002 / 0.3)
    for spin, dt in ((50, 1 / 240), (50, 1 / 60), (200, 1 / 240)):
        q = meets - np.linspace(0.01, min(3 * spin * dt, 2.5), 100)[:, None]
        states = paths(model, q, np.full_like(q, spin), dt)
        sj.check(states)
        assert states.joint_q.max() < meets + 3e-3
        assert states.joint_q[:, -1].min() > meets - 3e-3


@pytest.mark.slow
def test_wall_stops_a_shape_in_the_step_in_which_a_spinning_rod_throws_it():
    """The rod's centre is still. The puck, on a rail, is 3 cm from the wall."""
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    scenes.add_shape(scene, -1, "box", (0.002, 1, 0.01), xform=scenes.pose((0.092, 0, 0.45)))
    scenes.add_shape(scene, puck := scene.add_link(), "ellipsoid", (0.025, 0.03, 0.02), cfg=scenes.Shape(mu=0.0))
    rail = scene.add_joint_prismatic(-1, puck, axis=newton.Axis.X, parent_xform=scenes.pose((0.035, 0, 0.45)))
    scene.add_articulation([rail])
    q = np.c_[np.zeros(20), -np.linspace(0, 0.1, 20)]
    states = paths(with_bat(scene, "capsule", mu=0.0), q, np.tile([0, 60], (20, 1)), 1 / 240)
    np.testing.assert_allclose(states.joint_q[..., 0].max(1), 0.03, atol=2e-3)


@pytest.mark.slow
def test_with_steels_options_a_shape_looks_only_as_far_as_its_gap():
    model = before_wall("sphere", (0.02,))
    q, qd = np.array([[-0.3, 0, 0, 0, 0, 0, 1]]), np.array([[100, 0, 0, 0, 0, 0]])
    assert paths(model, q, qd, 1 / 240, sj.Options.steel()).joint_qd[0, -1, 0] == 100


@pytest.mark.slow
def test_rod_that_turns_by_radians_in_a_step_stops_at_a_ball():
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    scenes.add_shape(scene, -1, "sphere", (0.02,), xform=scenes.pose((0, 0, 0.4)))
    model, meets = with_bat(scene, "capsule"), -np.arcsin(0.03 / 0.4)
    q = meets - np.linspace(0.01, 2.9, 100)[:, None]
    for turn in (1.3, 2.9):
        states = paths(model, q, np.full_like(q, 240 * turn), 1 / 240)
        sj.check(states)
        assert states.joint_q.max() < meets + 0.01


@pytest.mark.slow
def test_link_flies_close_past_a_ball_untouched():
    ball = '<geom size=".03"/>'
    slides = '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>'
    model = scenes.mjcf(f'{ball}<body pos="0 .06 0">{slides}{ball}</body>', floor=False, gravity=0)
    for speed, dt, clear in ((20, 1 / 60, 0.05), (5, 1 / 240, 0.002)):
        q, qd = np.c_[-speed * dt * np.linspace(2, 3, 20), np.full(20, clear)], np.tile([speed, 0], (20, 1))
        np.testing.assert_allclose(paths(model, q, qd, dt).joint_qd[:, -1], qd, atol=1e-3 * speed)


@pytest.mark.slow
@pytest.mark.parametrize("concave", [(), ["wall"]], ids=["hull", "triangles"])
def test_ball_at_half_a_metre_a_step_stops_at_a_mesh_of_two_millimetres(concave):
    corners = " ".join(f"{x} {y} {z}" for x in (-0.001, 0.001) for y in (-2, 2) for z in (-2, 2))
    xml = f"""<mujoco><asset><mesh name="wall" vertex="{corners}"/></asset><worldbody><geom type="mesh" mesh="wall"/>
        <body pos="-1 0 0"><freejoint/><geom size=".02"/></body></worldbody></mujoco>"""
    model, rng = model_from_mujoco(mujoco.MjSpec.from_string(xml), concave=concave), np.random.default_rng(0)
    q = model.joint_q + np.pad(rng.uniform(-0.5, 0.5, (128, 3)), ((0, 0), (0, 4)))
    qd = np.c_[np.full(128, 30), rng.normal(0, 1, (128, 5))]
    states = paths(model, q, qd, 1 / 60)
    sj.check(states)
    assert states.joint_q[..., 0].max() < -0.019
