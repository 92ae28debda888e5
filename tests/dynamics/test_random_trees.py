"""What must hold for any tree: each seed is another structure, and each world another motion."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import run, slow_but

SEEDS = slow_but(range(3), 0)


def random_tree(seed, *, ground):
    rng, scene, joints = np.random.default_rng(seed), scenes.builder(), []
    if ground:
        scene.add_ground_plane()
    for number in range(rng.integers(4, 7)):
        link = scene.add_link(custom_attributes={"steel:rigid_body_angular_damping": 0.0})
        apart = scenes.Shape(collision_group=-2)
        scenes.add_shape(scene, link, "capsule", rng.uniform(0.03, 0.08, 2), cfg=apart)
        frames = {
            f"{end}_xform": scenes.pose(*rng.uniform(-1, 1, (2, 3)) * [[0.1], [3]]) for end in ("parent", "child")
        }
        if number:
            kind = rng.choice(["revolute", "revolute", "prismatic", "ball", "fixed"])
            joints.append(getattr(scene, f"add_joint_{kind}")(int(rng.integers(number)), link, **frames))
        else:
            joints.append(scene.add_joint_free(link))
    scene.add_articulation(joints)
    scene.joint_q[2] = 0.4
    return model_from_newton(scene.finalize())


def conserved(model, state):
    """Energy, and the linear and angular momentum about the centre of mass, less what gravity adds."""
    bodies = jax.device_get(sj.forward_kinematics(model, state))
    turn, mass = Rotation.from_quat(bodies.body_q[:, 3:]), np.asarray(model.body_mass)
    center, (velocity, spin) = bodies.body_q[:, :3] + turn.apply(np.array(model.body_com)), np.hsplit(bodies.body_qd, 2)
    own = turn.apply(np.einsum("bij,bj->bi", model.body_inertia, turn.inv().apply(np.array(spin))))
    energy = 0.5 * (mass @ np.sum(velocity**2, 1) + np.sum(own * spin)) - mass @ center @ np.asarray(model.gravity)
    return np.r_[energy, mass @ velocity, own.sum(0) + mass @ np.cross(center - mass @ center / mass.sum(), velocity)]


@pytest.mark.parametrize("seed", SEEDS)
def test_drift_of_energy_and_momentum_vanishes_with_the_step(seed, x64):
    model, time = random_tree(seed, ground=False).astype(float), 0.2
    weight = np.r_[0, model.body_mass.sum() * model.gravity, 0, 0, 0]
    for motion in range(5):
        state = model.state().replace(joint_qd=np.random.default_rng(motion).normal(0, 2, model.joint_qd.shape))
        expected = conserved(model, state) + time * weight
        coarse, fine = (conserved(model, run(model, state, steps, dt=time / steps)) - expected for steps in (200, 2000))
        # Euler's error is in proportion to the step. That of a wrong or missing term would stay.
        assert np.all(np.abs(fine - coarse / 10) < 2e-5 * np.abs(expected).max())
        assert np.abs(fine).max() < 1e-3 * np.abs(expected).max()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_empty_slots_change_nothing_and_runs_repeat(seed):
    model = random_tree(seed, ground=True)
    tight, padded = (model.with_contact_capacity(2 * model.topology.body_count + more) for more in (0, 9))
    for motion in range(5):
        qd = np.random.default_rng(motion).normal(size=model.joint_qd.shape).astype("f")
        qd[2] = -abs(qd[2])
        first, again, other = (run(x, x.state().replace(joint_qd=qd), 100) for x in (tight, tight, padded))
        assert first.joint_qd[2] > qd[2] - 9.81 * 100 * scenes.DT + 1  # it has met the ground
        np.testing.assert_array_equal(first.joint_q, again.joint_q)
        np.testing.assert_allclose(first.joint_q, other.joint_q, atol=1e-3)
