import itertools

import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import run, start

LYING = (np.pi / 2, 0, 0)
# size, attitude, and the height of the centre over what it rests on
TOPS = {
    "sphere": ((0.04,), (0, 0, 0), 0.04),
    "capsule": ((0.03, 0.05), LYING, 0.03),
    "box": ((0.05, 0.04, 0.03), (0, 0, 0.4), 0.03),
    "cylinder": ((0.04, 0.03), (0, 0, 0), 0.03),
    "cylinder lying": ((0.04, 0.05), LYING, 0.04),
    "cone": ((0.04, 0.03), (0, 0, 0), 0.03),
    "ellipsoid": ((0.05, 0.04, 0.02), (0, 0, 0.4), 0.02),
    "hull": ((0.05, 0.04, 0.03), (0, 0, 0.4), 0.03),
}
BASES = {
    "sphere": ((0.3,), (0, 0, 0), 0.3),
    "capsule": ((0.3, 0.2), LYING, 0.3),
    "box": ((0.3, 0.2, 0.1), (0, 0, 0), 0.1),
    "cylinder": ((0.3, 0.1), (0, 0, 0), 0.1),
    "cylinder lying": ((0.3, 0.2), LYING, 0.3),
    "cone": ((0.3, 0.2), (np.pi, 0, 0), 0.2),
    "ellipsoid": ((0.5, 0.4, 0.1), (0, 0, 0), 0.1),
    "hull": ((0.3, 0.3, 0.1), (0, 0, 0), 0.1),
    "ground": None,
    "hfield": None,
    "mesh": None,
}
ROUND = ("sphere", "capsule", "cylinder lying", "ellipsoid")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Heightfield-vs-heightfield")
def test_every_shape_lands_on_every_shape_and_flat_bases_hold_it():
    scene, cases = scenes.builder(), list(itertools.product(BASES, TOPS))
    for group, (base, top) in enumerate(cases, 1):
        material = scenes.Shape(collision_group=group)
        if base == "ground":
            scene.add_ground_plane(cfg=material)
        elif base in ("hfield", "mesh"):
            scenes.add_terrain(scene, scenes.terrain(base, np.zeros((12, 14)), 0.5), cfg=material)
        else:
            size, attitude, height = BASES[base]
            scenes.add_shape(
                scene, -1, base.split()[0], size, xform=scenes.pose((0, 0, -height), attitude), cfg=material
            )
        size, attitude, height = TOPS[top]
        scenes.add_shape(
            scene,
            scene.add_body(xform=scenes.pose((0, 0, height + 0.02), attitude)),
            top.split()[0],
            size,
            cfg=material,
        )
    model = model_from_newton(scene.finalize())
    expected = np.array([TOPS[top][2] for _, top in cases])
    landed = run(model, model.state(), 40)
    np.testing.assert_allclose(landed.joint_q[2::7], expected, atol=1e-3)

    later, flat = (
        run(model, landed, 440),
        np.array([base not in ROUND for base, _ in cases]),
    )
    sj.check(later)
    np.testing.assert_allclose(later.joint_q[2::7][flat], expected[flat], atol=1e-3)
    assert np.abs(later.joint_qd.reshape(-1, 6)[flat, :3]).max() < 5e-3


@pytest.mark.slow
def test_wheel_rolls_along_a_box_and_falls_off_its_end():
    scene = scenes.builder()
    scenes.add_shape(scene, -1, "box", (0.5, 0.5, 0.1), xform=scenes.pose((0, 0, -0.1)))
    scenes.add_shape(scene, scene.add_body(xform=scenes.pose((0, 0, 0.1), LYING)), "cylinder", (0.1, 0.02))
    model = model_from_newton(scene.finalize())
    rolling = run(model, start(model, qd={0: 1.0}), 120)
    # A sliding disc ends up rolling at two thirds of its speed.
    np.testing.assert_allclose(rolling.joint_qd, [2 / 3, 0, 0, 0, 20 / 3, 0], rtol=0.02, atol=0.01)
    assert run(model, rolling, 180).joint_q[2] < -0.3


def test_margins_hold_shapes_apart_and_a_sized_plane_ends():
    scene = scenes.builder()
    scene.add_shape_plane(width=1.0, length=1.0, cfg=scenes.Shape(margin=0.01))
    scenes.add_shape(
        scene, scene.add_body(xform=scenes.pose((0, 0, 0.2))), "sphere", (0.1,), cfg=scenes.Shape(margin=0.02)
    )
    model = model_from_newton(scene.finalize())
    np.testing.assert_allclose(run(model, model.state(), 100).joint_q[2], 0.13, atol=1e-4)
    assert run(model, start(model, q={0: 0.7}), 100).joint_q[2] < -0.5
