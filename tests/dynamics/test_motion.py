import jax
import newton
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import run, start


def test_poses_and_velocities_match_newton():
    source = scenes.zoo()
    model, expected = model_from_newton(source), source.state()
    for seed in range(5):
        state = sj.perturb(
            model,
            model.state(),
            np.random.default_rng(seed).normal(size=2 * source.joint_dof_count).astype("f"),
        )
        expected.joint_q.assign(np.asarray(state.joint_q))
        expected.joint_qd.assign(np.asarray(state.joint_qd))
        newton.eval_fk(source, expected.joint_q, expected.joint_qd, expected)
        bodies = sj.forward_kinematics(model, state)
        np.testing.assert_allclose(bodies.body_q, expected.body_q.numpy(), atol=1e-5)
        np.testing.assert_allclose(bodies.body_qd, expected.body_qd.numpy(), atol=1e-4)


def test_site_velocity_is_the_rate_of_its_position(x64):
    model = scenes.robot("humanoid").astype(float)
    qd = np.random.default_rng(0).normal(size=model.topology.dof_count)
    # A free joint's linear velocity is that of the centre of mass, so a turn alone would not keep it still.
    qd[3:6] = 0
    state = model.state().replace(joint_qd=qd)
    low, high = (sj.forward_kinematics(model, sj.perturb(model, state, np.r_[h * qd, 0 * qd])) for h in (-1e-6, 1e-6))
    np.testing.assert_allclose((high.site_q - low.site_q)[:, :3] / 2e-6, low.site_qd[:, :3], atol=1e-4)
    assert model.site_id("left_ankle") != model.site_id("right_ankle")


@pytest.mark.parametrize("speed", [10.0, 600.0])
def test_tumbling_brick_keeps_its_energy_and_spin(speed):
    model = model_from_newton(scenes.dropped("box", (0.1, 0.05, 0.02), 5.0, gravity=0.0))
    inertia = np.asarray(model.body_inertia[0])

    def invariants(state):
        spin = Rotation.from_quat(state.joint_q[3:]).inv().apply(np.array(state.joint_qd[3:]))
        return spin @ inertia @ spin, np.linalg.norm(inertia @ spin)

    before = start(model, qd={3: speed * np.array([0.5, 0.7, 0.5])})
    after = run(model, before, 480)
    np.testing.assert_allclose(invariants(after), invariants(before), rtol=2e-3)
    assert np.abs(after.joint_qd - before.joint_qd).max() > 0.01 * speed


@pytest.mark.slow
def test_floating_humanoid_keeps_its_momentum_under_its_own_torques():
    model = scenes.robot("humanoid").replace(gravity=np.zeros(3, "f"))
    model = model.replace(joint_stiffness=model.joint_stiffness.at[:6].set(0))  # the file ties its root to a spring
    control = model.control().replace(ctrl=np.random.default_rng(0).uniform(-0.1, 0.1, 21).astype("f"))
    after = run(model, start(model, q={2: 5.0}, qd={0: 1.0}), 400, control, dt=1e-3)
    velocity = jax.device_get(
        model.body_mass @ sj.forward_kinematics(model, after).body_qd[:, :3] / model.body_mass.sum()
    )
    np.testing.assert_allclose(velocity, [1, 0, 0], atol=1e-2)  # Euler's first-order error
    assert np.abs(after.joint_q[7:]).max() > 0.3
