"""Kinematic bodies, moving surfaces and mixed worlds, against SolverSteel."""

import newton
import numpy as np
import pytest
import warp as wp

import steel_jax as sj
from steel_jax import adapters
from tests import scenes
from tests.running import approx, run
from tests.scenes import DT


def turntable():
    """A kinematic plate, which carries a box and swings a pendulum."""
    scene = scenes.builder()
    plate, bob = scene.add_link(xform=scenes.pose((0, 0, 1)), is_kinematic=True), scene.add_link()
    scenes.add_shape(scene, plate, "box", (0.5, 0.5, 0.05))
    scenes.add_shape(scene, bob, "sphere", (0.05,))
    hinge = {
        "axis": (1.0, 0.0, 0.0),
        "parent_xform": scenes.pose((0.7, 0, 0)),
        "child_xform": scenes.pose((0, 0.1, 0.3)),
    }
    scene.add_articulation([scene.add_joint_free(plate), scene.add_joint_revolute(plate, bob, **hinge)])
    scene.joint_qd[:6] = [0.3, 0, 0, 0, 0, 0.5]
    scenes.add_shape(scene, scene.add_body(xform=scenes.pose((0.1, 0, 1.09))), "box", (0.07, 0.05, 0.04))
    return scene


def on_a_belt(belt):
    scene = scenes.builder()
    scenes.add_terrain(scene, belt, xform=scenes.pose((0.5, 0, 1)))
    scenes.add_shape(scene, scene.add_body(xform=scenes.pose((0, 0, 1.049))), "sphere", (0.05,))
    return scene


@pytest.fixture(scope="module")
def mixed():
    scene, belt = scenes.builder(), scenes.terrain("mesh", np.zeros((2, 2)), 2.0, enable_surface_velocity=True)
    for world in (turntable(), on_a_belt(belt), turntable()):
        scene.add_world(world)
    model = scene.finalize()
    belt.mesh.velocities.fill_(wp.vec3(0.0, 0.7, 0.0))
    return model


@pytest.mark.slow
def test_worlds_of_different_structure_step_as_steel_does(mixed):
    result = adapters.replay(mixed, 60, DT)
    assert np.median(result.one_step) < 1e-4 and result.one_step.max() < 1e-2
    np.testing.assert_allclose(result.ours.joint_q[-1], result.steel.joint_q[-1], atol=2e-3)


@pytest.mark.slow
def test_worlds_of_different_structure_convert_to_groups(mixed):
    with pytest.raises(NotImplementedError, match="groups_from_newton"):
        adapters.batch_from_newton(mixed)
    (tables, batch), (belts, belt) = adapters.groups_from_newton(mixed)
    assert (tables.tolist(), belts.tolist()) == ([0, 2], [1])
    np.testing.assert_allclose(belt.mesh_velocity[0], [[0, 0.7, 0]] * 4)

    state = adapters.state_from_newton(batch, mixed, mixed.state(), worlds=tables)
    last = sj.vmap_worlds(lambda model, state: run(model, state, 60))(batch, state)
    out = adapters.state_to_newton(batch, mixed, last, worlds=tables)
    expected = adapters.record(mixed, newton.solvers.SolverSteel(mixed), 60, DT).joint_q[-1]
    np.testing.assert_allclose(np.delete(out.joint_q.numpy() - expected, slice(15, 22)), 0, atol=3e-3)
    assert out.joint_qd.numpy()[:6] == approx([0.3, 0, 0, 0, 0, 0.5])
