import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import approx, start
from tests.scenes import DT


@pytest.fixture(scope="module")
def pendulum():
    return model_from_newton(scenes.pendulum())


def test_truncation_cuts_the_gradient_and_clipping_bounds_it_per_world(pendulum):
    def angle(torque, weight, **keywords):
        last, _ = sj.rollout(pendulum, pendulum.state(), pendulum.control().replace(joint_f=torque), DT, **keywords)
        return weight * last.joint_q[0]

    torque, weights = jnp.zeros((12, 1)), jnp.array([0.1, 1e6])
    cut, clipped = (
        jax.vmap(jax.grad(lambda *args, k=k: angle(*args, **k)), (None, 0))(torque, weights)[..., 0]
        for k in ({"truncate": 8}, {"clip_gradient": 1.0})
    )
    inertia = pendulum.body_inertia[0, 1, 1] + 0.25 * pendulum.body_mass[0]
    exact = np.arange(12, 0, -1) * DT**2 / inertia
    np.testing.assert_allclose(cut[0], np.where(np.arange(12) < 8, 0, 0.1 * exact), rtol=0.02)
    np.testing.assert_allclose(clipped[0], 0.1 * exact, rtol=0.02)
    np.testing.assert_allclose(clipped[1, :-1], exact[:-1], rtol=0.02)


def test_backward_memory_is_a_state_per_step_and_then_grows_with_the_root_of_the_horizon(pendulum):
    def kept_per_world(steps):
        def loss(state):
            return sj.rollout(pendulum, state, pendulum.control(), DT, steps=steps)[0].joint_q[0]

        residuals = jax.eval_shape(lambda state: jax.vjp(loss, state)[1], pendulum.state())
        return sum(x.size for x in jax.tree.leaves(residuals))

    state = sum(x.size for x in jax.tree.leaves(pendulum.state()))
    assert kept_per_world(256) - kept_per_world(32) <= (256 - 32) * (state + 5)
    assert kept_per_world(2048) - kept_per_world(32) <= 2048 + 64 * state


@pytest.mark.slow
def test_optimiser_updates_leave_no_arrays_behind(pendulum):
    update = jax.jit(
        lambda x: (
            x
            - jax.grad(lambda x: sj.step(pendulum, x, pendulum.control(), DT).joint_q[0] ** 2)(
                pendulum.state().replace(joint_q=x)
            ).joint_q
        )
    )
    angle, counts = jnp.ones(1), []
    for number in range(200):
        angle = update(angle)
        if number in (10, 199):
            gc.collect()
            counts.append(len(jax.live_arrays()))
    assert counts[0] == counts[1]


@pytest.mark.slow
def test_linearisation_predicts_nearby_steps(x64):
    model = model_from_newton(scenes.dropped("box", (0.1, 0.07, 0.05), 2.0)).astype(float)
    rng = np.random.default_rng(0)
    state = sj.perturb(model, model.state(), rng.normal(0, 0.5, 12))
    after, a, b = sj.linearize(model, state, model.control(), DT)
    change, push = rng.normal(0, 1e-6, 12), rng.normal(0, 1e-6, 6)
    moved = sj.step(model, sj.perturb(model, state, change), model.control().replace(joint_f=push), DT)
    np.testing.assert_allclose(sj.difference(model, moved, after), a @ change + b @ push, atol=1e-11)
    np.testing.assert_allclose(
        sj.difference(model, sj.perturb(model, state, 1e6 * change / 2), state), 1e6 * change / 2, atol=1e-12
    )


def test_gradient_check_confirms_a_gradient_and_names_a_switch():
    model = model_from_newton(scenes.dropped("sphere", (0.125,), 0.125))

    def loss(numbers):
        state = model.state().replace(joint_qd=jnp.zeros(6, float).at[2].set(numbers["up"]).at[0].set(numbers["along"]))
        last, states = sj.rollout(model, state, model.control(), 1 / 256, steps=1)
        return last.joint_qd[2] + jax.lax.stop_gradient(numbers["hidden"]) + numbers["along"] ** 2, states

    # At this speed the ball just lifts off.
    report = sj.check_gradient(loss, {"along": 1.0, "hidden": 1.0, "up": -float(model.gravity[2]) / 256})
    assert [leaf.verdict for leaf in report.leaves] == ["ok", "mismatch", "switch"]
    assert not report.ok
    assert "shapes 0 and 1 touch or part at step 0" in str(report)


@pytest.mark.slow
def test_observed_forces_and_their_gradients_follow_statics(x64):
    model = model_from_newton(scenes.pendulum(wall=True)).astype(float)
    model = model.replace(
        joint_target_ke=jnp.array([50.0]), joint_target_kd=jnp.array([10.0]), joint_target_q=jnp.array([-0.6])
    )
    resting, _ = sj.rollout(model, start(model, {0: -0.29}), model.control(), DT, steps=200)

    def observed(ke):
        return sj.observe(model.replace(joint_target_ke=ke), resting, model.control(), DT)[1]

    seen, slope = jax.jvp(observed, (model.joint_target_ke,), (jnp.ones(1),))
    weight = model.body_mass[0] * 9.81
    assert (seen.joint_motor_f[0], slope.joint_motor_f[0]) == approx((-15, -0.3), rel=1e-3)
    # The wall is smooth, so its force along x balances the other torques about the pivot.
    assert abs(seen.body_contact_f[0, 0]) * 0.5 * np.cos(0.3) == approx(15 - weight * 0.5 * np.sin(0.3), rel=1e-3)
    assert abs(slope.body_contact_f[0, 0]) * 0.5 * np.cos(0.3) == approx(0.3, rel=1e-3)
    np.testing.assert_allclose((seen.body_parent_f + seen.body_contact_f)[0, :3], [0, 0, weight], atol=1e-3)
    np.testing.assert_allclose(seen.body_qdd, 0, atol=1e-3)
    assert seen.residual < 1e-6
    np.testing.assert_allclose(sj.contact_forces(model, resting), seen.body_contact_f[:, :3], atol=1e-3)
