"""Gradients against closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.integrate import solve_ivp

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import all_finite, approx, gradient, run, start
from tests.scenes import DT

pytestmark = pytest.mark.usefixtures("x64")
G = 9.81


def ball(**keywords):
    return model_from_newton(scenes.dropped("sphere", (0.1,), 1.0, **keywords)).astype(float)


def coast(loss, model, state, seconds, dt=DT, options=None):
    return gradient(loss, model, state, [model.control()] * round(seconds / dt), dt, options)


def height(state):
    return state.joint_q[2]


@pytest.mark.parametrize("above", np.linspace(1.0, 1.01, 7))
def test_bounce_reverses_the_slopes_at_every_start_height(above):
    model = ball(gravity=0.0, restitution=1.0)
    value, _, slope, _ = coast(height, model, start(model, {2: above}, {2: -2.0}), 1.0)
    assert value == approx(2.2 - above, abs=1e-6)
    assert (slope.joint_q[2], slope.joint_qd[2]) == approx((-1, -1), rel=0.01)


def oblique_bounce(start_height, forward, down, restitution, mu, seconds=0.6):
    """Where a ball ends that slips throughout one bounce."""
    arrival = jnp.sqrt(down**2 + 2 * G * (start_height - 0.1))
    rest = seconds - (arrival + down) / G
    slowed = mu * (1 + restitution) * arrival
    return jnp.array([forward * seconds - slowed * rest, 0.1 + restitution * arrival * rest - 0.5 * G * rest**2])


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
def test_oblique_bounce_with_friction_converges_under_gravity(axis):
    model, errors = ball(restitution=0.8, mu=0.1), []
    for dt in (1 / 240, 1 / 1920):
        worst = 0
        for above in (1.0, 1.003, 1.007):
            _, of_model, slope, _ = coast(
                lambda state: state.joint_q[2 * axis],
                model,
                start(model, {2: above}, {0: 4.0, 2: -2.0}),
                0.6,
                dt,
            )
            found = [
                slope.joint_q[2],
                slope.joint_qd[0],
                slope.joint_qd[2],
                of_model.shape_material_restitution.sum(),
                of_model.shape_material_mu.sum(),
            ]
            expected = np.array(jax.jacfwd(oblique_bounce, range(5))(above, 4.0, -2.0, 0.8, 0.1))[:, axis]
            worst = max(worst, np.abs(found - expected).max() / np.abs(expected).max())
        errors.append(worst)
    assert errors[0] < 0.02
    assert errors[1] < errors[0] / 4


def test_final_height_is_continuous_in_the_start_height():
    model = ball(restitution=0.8)
    starts = np.linspace(1.0, 1.05, 400)
    ends = [height(run(model, start(model, {2: above}), 144)) for above in starts]
    slopes = np.diff(ends) / np.diff(starts)
    # Steel's rule has jumps here that make this about 100.
    assert np.abs(np.diff(slopes)).max() < 0.01


@pytest.mark.slow
def test_gradient_through_a_pendulums_bounce_converges():
    model = model_from_newton(scenes.pendulum(wall=True)).astype(float)
    arm = model.body_mass[0] * G * 0.5 / (model.body_inertia[0, 1, 1] + model.body_mass[0] * 0.25)

    def exact(angle):
        def swing(_, y):
            return y[1], -arm * np.sin(y[0])

        def wall(_, y):
            return y[0] + 0.3

        wall.terminal = True
        hit = solve_ivp(swing, (0, 1), (angle, 0), events=wall, rtol=1e-11, atol=1e-12)
        return solve_ivp(swing, (hit.t[-1], 0.7), hit.y[:, -1] * (1, -0.8), rtol=1e-11, atol=1e-12).y[0, -1]

    for dt, tolerance in ((1 / 240, 0.04), (1 / 1920, 0.005)):
        for angle in (1.0, 1.004, 1.009):
            slope = coast(lambda state: state.joint_q[0], model, start(model, {0: angle}), 0.7, dt)[2].joint_q[0]
            assert slope == approx((exact(angle + 1e-5) - exact(angle - 1e-5)) / 2e-5, rel=tolerance)


@pytest.mark.slow
def test_one_ball_learns_to_knock_another_to_the_origin():
    """Zhong, Han and Brikis, arXiv 2207.05060."""
    scene, dt = scenes.builder(gravity=(0.0, 0.0, 0.0)), 1 / 480
    for place in (-2, -1):
        material = scenes.Shape(density=1 / (4 / 3 * np.pi * 0.2**3), restitution=1.0, mu=0.0)
        scene.add_shape_sphere(scene.add_body(xform=scenes.pose((place, place, 0))), radius=0.2, cfg=material)
    model = model_from_newton(scene.finalize()).astype(float)

    @jax.jit
    @jax.value_and_grad
    def loss(args):
        force, state = args
        last, _ = sj.rollout(model, state, model.control().replace(joint_f=jnp.pad(force, ((0, 0), (0, 10)))), dt)
        return jnp.sum(last.joint_q[7:9] ** 2) + 0.1 * dt * jnp.sum(force**2)

    force = jnp.full((480, 2), 3.0)
    value, (_, slope) = loss((force, model.state()))
    assert value == approx(2.059, rel=0.02)
    assert [*slope.joint_q[::7], *slope.joint_qd[::6]] == approx([-0.3987, -0.3213, -0.4978, -0.2221], rel=0.02)
    for _ in range(200):
        value, (downhill, _) = loss((force, model.state()))
        force -= 100 * downhill
    assert value == approx(1.3965, rel=0.01)


def box(**keywords):
    return model_from_newton(scenes.dropped("box", (0.1, 0.1, 0.05), 0.05, **keywords)).astype(float)


@pytest.mark.slow
def test_sliding_box_has_the_friction_and_mass_gradients_of_the_closed_form():
    model, seconds, push = box(mu=0.3), 0.25, 20.0
    mass, sliding = model.body_mass[0], start(model, qd={0: 3.0})

    def per_mass(slope):
        return slope.body_mass[0] + np.sum(slope.body_inertia * model.body_inertia) / mass

    _, slope, _, _ = coast(lambda state: state.joint_qd[0], model, sliding, seconds)
    assert slope.shape_material_mu.sum() == approx(-G * seconds, rel=1e-3)
    assert per_mass(slope) == approx(0, abs=1e-5)
    pushed = [model.control().replace(joint_f=jnp.array([push, 0, 0, 0, 0, 0]))] * 60
    assert per_mass(gradient(lambda state: state.joint_qd[0], model, sliding, pushed)[1]) == approx(
        -push * seconds / mass**2, rel=1e-3
    )


def test_friction_can_be_learnt_from_exactly_zero():
    model = box(mu=0.0)
    _, slope, _, _ = coast(lambda state: state.joint_qd[0], model, start(model, qd={0: 3.0}), 0.25)
    assert all_finite(slope)
    assert slope.shape_material_mu.sum() == approx(-G * 0.25, rel=1e-3)


@pytest.mark.slow
def test_smoothing_teaches_a_pusher_to_reach_its_box_and_changes_no_value():
    scene = scenes.builder()
    scene.add_ground_plane(cfg=scenes.Shape(mu=0.3))
    finger = scene.add_link()
    scenes.add_shape(scene, finger, "ellipsoid", (0.02, 0.03, 0.02))
    scene.add_articulation(
        [
            scene.add_joint_prismatic(
                -1,
                finger,
                axis=(1.0, 0.0, 0.0),
                parent_xform=scenes.pose((-0.08, 0, 0.025)),
                target_ke=500.0,
                target_kd=60.0,
            )
        ]
    )
    scene.add_shape_box(
        scene.add_body(xform=scenes.pose((0, 0, 0.025))), hx=0.05, hy=0.05, hz=0.025, cfg=scenes.Shape(mu=0.3)
    )
    model = model_from_newton(scene.finalize()).astype(float)

    @functools.partial(jax.jit, static_argnums=1)
    @jax.value_and_grad
    def attempt(reach, smoothing):
        control = model.control().replace(joint_target_q=model.joint_target_q.at[0].set(reach))
        options = sj.Options(contact_smoothing=smoothing)
        return (sj.rollout(model, model.state(), control, DT, options, steps=120)[0].joint_q[1] - 0.1) ** 2

    assert attempt(jnp.zeros(()), 0.0)[1] == 0
    optimizer, reach = optax.adam(optax.cosine_decay_schedule(0.01, 50), eps=1e-20), jnp.zeros(())
    moments = optimizer.init(reach)
    for _ in range(50):
        value, slope = attempt(reach, 0.03)
        update, moments = optimizer.update(slope, moments)
        reach += update
    assert np.sqrt(value) < 5e-3
    for target in (jnp.zeros(()), reach):
        assert attempt(target, 0.03)[0] == attempt(target, 0.0)[0]


@pytest.mark.slow
def test_rotor_that_strikes_its_limit_sooner_is_driven_back_farther():
    rotor = '<body><joint axis="0 0 1" range="-9 1"/><inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01"/></body>'
    model, speeds = scenes.mjcf(rotor, floor=False), np.linspace(5.5, 6.5, 16, dtype="f")

    def angle(speed):
        start, control = (
            model.state().replace(joint_qd=speed[None]),
            model.control().replace(joint_f=jnp.array([-0.08])),
        )
        return sj.rollout(model, start, control, 1 / 240, steps=240)[0].joint_q[0]

    arrival = np.sqrt(speeds**2 - 16)
    right = (1 - (speeds - arrival) / 8) * (1 - speeds / arrival)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(angle)))(speeds), right, rtol=0.02)
