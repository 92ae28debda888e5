"""Logged inputs, motors' errors and predictions, against the exact motion of a pushed mass on a spring."""

import numpy as np
import pytest
from scipy import signal

from steel_jax import sysid
from steel_jax.adapters import load_model, model_from_newton
from steel_jax.sysid import slopes
from steel_jax.sysid.data import Samples
from steel_jax.sysid.starts import period_of
from tests.sysid.test_fit import DT, MASS, STIFFNESS, slider

DAMPING, GAIN, OFFSET, LATE, NOISE, FINE = 3.0, 1.2, 0.7, 0.017, 1e-4, 1e-4
SENSORS = {"x": sysid.joint_positions(noise=NOISE)}
MOTOR = [sysid.motor_gain(), sysid.motor_offset("rail", prior=1), sysid.motor_delay(bounds=(0, 0.05))]


def sprung():
    return model_from_newton(slider()).replace(
        joint_stiffness=np.float32([STIFFNESS]), joint_damping=np.float32([DAMPING])
    )


def pushed(seed, seconds=4.0, gain=GAIN, offset=OFFSET, late=LATE):
    """Forces at uneven times, each held until the next. The position has a clock of its own."""
    random, fine = np.random.default_rng(seed), np.arange(0, seconds, FINE)
    stamps = np.r_[0, np.sort(random.uniform(0, seconds, int(30 * seconds))), seconds]
    forces = random.normal(0, 5, len(stamps))
    acting = gain * forces[np.maximum(np.searchsorted(stamps, fine - late, "right") - 1, 0)] + offset
    x = signal.lfilter(
        *(np.ravel(x) for x in signal.cont2discrete(([1], [MASS, DAMPING, STIFFNESS]), FINE)[:2]), acting
    )
    measured = fine[::50], x[::50] + random.normal(0, NOISE, len(x[::50]))
    return sysid.Trajectory({"x": measured}, inputs={("joint_f", "rail"): (stamps, forces)})


def test_gain_offset_and_delay_are_found_at_the_defaults_and_predict_another_run():
    fit = sysid.fit(sysid.Problem(sprung(), MOTOR, SENSORS, [pushed(0), pushed(1, 3)], DT), progress=False)
    gain, offset, late = (x.value for x in fit.estimates.values())
    # A symplectic step that starts from rest runs half a step ahead of the exact motion.
    assert (gain, offset, late) == (
        pytest.approx(GAIN, rel=0.01),
        pytest.approx(OFFSET, abs=0.01),
        pytest.approx(LATE, abs=DT),
    )
    unseen = fit.predict([pushed(2)], horizon=1, every=0.5)
    # The starts' speeds are differences over 30 ms of a jerky motion, which is worth about 2 mm.
    assert unseen.errors["x"] < 3e-3 < 0.01 < unseen.guess_errors["x"]
    assert unseen.joint_q.shape == (6, 501, 1) and "before the fit" in repr(unseen) and len(unseen.plot().axes) == 1
    with pytest.raises(ValueError, match="needs a horizon"):
        fit.predict([pushed(2)], every=0.5)


@pytest.mark.slow
def test_cross_validation_predicts_each_run_from_the_other_alone():
    runs = [pushed(0, gain=gain, offset=0, late=0) for gain in (1.5, 0.5)]
    scores = sysid.cross_validate(sysid.Problem(sprung(), MOTOR[:1], SENSORS, runs, DT), progress=False)
    # The motion is linear in the gain, and the other run's is twice as far off as the guess of 1.
    assert [x.errors["x"] / x.guess_errors["x"] for x in scores] == pytest.approx([2, 2], rel=0.05)
    with pytest.raises(ValueError, match="two trajectories"):
        sysid.cross_validate(sysid.Problem(sprung(), MOTOR[:1], SENSORS, runs[:1], DT))


def steps_of(**keywords):
    run = sysid.Trajectory({"x": ([0, 4 * DT], [0, 0])}, **keywords)
    return sysid.Problem(sprung(), MOTOR[:1], SENSORS, [run], DT).windows.stacked.controls.joint_f[0, :, 0]


def test_a_step_gets_the_mean_of_the_inputs_that_are_held_during_it():
    times, forces = DT * np.array([0, 0.5, 2, 2.5, 3.25]), np.array([2, 4, 8, np.nan, 0])
    np.testing.assert_allclose(steps_of(inputs={"joint_f": (times, forces)}), [3, 4, 8, 2])
    logged = sprung().control().replace(joint_f=np.array([[2.0], [4], [8]]))
    np.testing.assert_allclose(steps_of(times=times[:3], controls=logged), [3, 4, 8, 8])
    np.testing.assert_allclose(steps_of(controls=logged, control_dt=2 * DT), [2, 2, 4, 4])
    np.testing.assert_allclose(steps_of(controls=logged), [2, 4, 8, 8])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": {"joint_f": (np.arange(0, 2, 0.01), np.ones(200))}}, "runs from 0 to 1.99 s"),
        ({"inputs": {"joint_f": (np.arange(1, 4, 0.01), np.ones(300))}}, "runs from 1 to"),
        ({"controls": lambda: sprung().control().replace(joint_f=np.ones((400, 1)))}, "Give its own times"),
        ({"inputs": {"joint_f": ([0, 4], np.ones((2, 2)))}}, "2 channels"),
        ({"inputs": {"torque": ([0, 4], [1, 1])}}, "has the fields"),
        ({"inputs": dict.fromkeys(["joint_f", ("joint_f", "rail")], ([0, 4], [1, 1]))}, "given twice"),
    ],
)
def test_bad_inputs_are_refused(given, message):
    run = sysid.Trajectory({"x": ([0, 4], [0, 0])}, **{name: x() if callable(x) else x for name, x in given.items()})
    with pytest.raises((KeyError, ValueError), match=message):
        sysid.Problem(sprung(), MOTOR, SENSORS, [run], DT)


def test_starts_of_a_tumbling_body_come_from_its_poses_whatever_the_quaternions_signs(tmp_path):
    (file := tmp_path / "ball.xml").write_text(
        '<mujoco><worldbody><body name="ball"><freejoint/><geom size=".1"/></body></worldbody></mujoco>'
    )
    times, velocity, axis = np.arange(0, 1, 0.007), np.array([1, 2, 3]), np.array([0.6, 0, 0.8])
    turns = np.c_[np.sin(2 * times)[:, None] * axis, np.cos(2 * times)] * (-1) ** np.arange(len(times))[:, None]
    sensors = {"at": sysid.body_position("ball", noise=1), "turn": sysid.body_orientation("ball", noise=1)}
    run = sysid.Trajectory({"at": (times, times[:, None] * velocity), "turn": (times, turns)})
    windows = sysid.Problem(load_model(file), [sysid.mass()], sensors, [run], DT, window=0.25).windows
    np.testing.assert_allclose(windows.stacked.joint_q[:, :3], windows.start[:, None] * velocity, atol=1e-6)
    np.testing.assert_allclose(windows.stacked.joint_qd, np.tile(np.r_[velocity, 4 * axis], (4, 1)), atol=2e-3)


def test_period_of_a_swing_is_found_under_noise_and_travel():
    times, noise = np.arange(0, 60, 0.002), np.random.default_rng(0).normal(0, 2e-3, 30000)
    swing = 0.3 * np.sin(2 * np.pi * times / 0.8) + noise
    assert period_of([Samples(times, swing), Samples(times, 5 * np.sin(times / 20) + times)]) == pytest.approx(
        0.8, rel=0.05
    )
    assert period_of([Samples(times, 0 * times)]) is None


@pytest.mark.slow
def test_a_tight_prior_holds_its_number_and_a_sketch_ends_where_the_jacobian_does(monkeypatch):
    parameters = [sysid.motor_gain(prior=1e-6), *MOTOR[1:], sysid.parameter("joint_damping")]
    problem = sysid.Problem(sprung(), parameters, SENSORS, [pushed(0, 20, gain=1.02)], DT, window=0.2, fit_starts=False)
    exact = sysid.fit(problem, progress=False).estimates
    assert exact["motor_gain[rail]"].value == pytest.approx(1, abs=1e-5)
    monkeypatch.setattr(slopes, "TANGENTS_PER_PASS", 0)
    monkeypatch.setattr(problem, "jacobian", None)
    for x, y in zip(exact.values(), sysid.fit(problem, progress=False).estimates.values()):
        assert y.value == pytest.approx(x.value, abs=0.2 * (x.high - x.low))
        assert y.high - y.low == pytest.approx(x.high - x.low, rel=0.5)
