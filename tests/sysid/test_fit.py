"""Against SolverSteel, and against the closed form of a mass on a spring."""

import os
from pathlib import Path

import jax
import newton
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from examples import cube_tosses, identify
from steel_jax import sysid
from steel_jax.adapters import model_from_newton

DT, MASS, STIFFNESS, DELAY, BIAS, NOISE = 1 / 500, 2.0, 50.0, 0.013, 0.3, 2e-3


def slider():
    scene = newton.ModelBuilder(gravity=(0.0, 0.0, 0.0))
    body = scene.add_link(mass=MASS, inertia=np.diag([0.2, 0.3, 0.4]), com=(0.1, 0, 0), label="cart")
    scene.add_articulation([scene.add_joint_prismatic(-1, body, axis=newton.Axis.X, label="rail")])
    return scene.finalize()


def swings(*, outliers=False):
    """Free oscillations of three lengths. The speed is sampled late, off by a bias, and at a rate of its own."""
    random, rate, found = np.random.default_rng(0), np.sqrt(STIFFNESS / MASS), []
    for size, phase, seconds in ((0.3, 0.0, 1.0), (0.2, 1.0, 1.7), (0.4, 2.0, 0.6)):
        fast, slow = np.arange(0, seconds, 1 / 90), np.arange(0, seconds, 1 / 37)
        x = size * np.cos(rate * fast + phase) + random.normal(0, NOISE, len(fast))
        # A symplectic step's velocity is that of half a step before.
        speed = BIAS - size * rate * np.sin(rate * (slow - DELAY - DT / 2) + phase) + random.normal(0, NOISE, len(slow))
        guess = x[:, None].copy()
        x[5:9] = np.nan
        x[20::15] += outliers
        found.append(sysid.Trajectory({"x": (fast, x), "speed": (slow, speed)}, guess, times=fast))
    return found


SENSORS = {"x": sysid.joint_positions("rail", noise=NOISE), "speed": sysid.joint_velocities(noise=NOISE)}
SPRING = sysid.parameter("joint_stiffness", "rail", guess=2 * STIFFNESS)
ERRORS = [sysid.delay("speed", bounds=(0, 0.04)), sysid.bias("speed")]


def problem(parameters, trajectories=None, **keywords):
    return sysid.Problem(model_from_newton(slider()), parameters, SENSORS, trajectories or swings(), DT, **keywords)


@pytest.fixture(scope="module")
def spring():
    parameters = [SPRING, *ERRORS, sysid.parameter("joint_target_qd")]
    return problem(parameters, swings(outliers=True), window=0.25, loss="cauchy")


def test_multiple_shooting_finds_stiffness_delay_and_bias_among_outliers(spring):
    fit = sysid.fit(spring, progress=False, iterations=100)
    for label, truth, within in (("joint_stiffness[rail]", STIFFNESS, 0.1), ("delay[speed]", DELAY, 1e-3)):
        estimate = fit.estimates[label]
        assert estimate.value == pytest.approx(truth, abs=within)
        assert estimate.high - estimate.low < 4 * within
    assert fit.estimates["bias[speed][0]"].value == pytest.approx(BIAS, abs=2e-3)
    # A drive with no gain does nothing, whatever its target.
    assert fit.undetermined == [("joint_target_qd",)]
    assert "cannot determine joint_target_qd" in repr(fit)
    assert [len(x["speed"].times) for x in fit.comparisons] == [35, 61, 21]
    assert len(fit.plot(1).axes) == 2


@pytest.mark.slow
def test_adam_moves_several_starts_at_once(spring):
    fit = sysid.fit(spring, "adam", iterations=400, starts=3, learning_rate=0.3, progress=False)
    assert fit.estimates["joint_stiffness[rail]"].value == pytest.approx(STIFFNESS, rel=0.02)


def test_mass_and_stiffness_cannot_be_separated_in_a_free_swing_and_a_fit_goes_back_to_newton():
    fit = sysid.fit(problem([SPRING, sysid.mass("cart"), *ERRORS], window=0.25), starts=4, progress=False)
    assert fit.undetermined == [("joint_stiffness[rail]", "body_mass[cart]")]
    assert fit.model.joint_stiffness[0] / fit.model.body_mass[0] == pytest.approx(STIFFNESS / MASS, rel=2e-3)
    ((name, ratio),) = fit.combinations.items()
    terms = name.split()
    assert {terms[0], terms[3]} == set(fit.undetermined[0]) and terms[1] == "-"
    assert float(terms[2]) == pytest.approx((STIFFNESS / MASS) ** (1 if "stiffness" in terms[0] else -1), rel=5e-3)
    assert ratio.low < 0 < ratio.high and ratio.high - ratio.low < 0.02 * fit.estimates[terms[0]].value
    # Of all the pairs with that ratio, the priors choose the one midway between the two guesses.
    assert fit.model.body_mass[0] == pytest.approx(MASS * 2**0.5, rel=0.02)
    assert fit.misfit == pytest.approx({"x": 1, "speed": 1}, abs=0.3)
    delay = fit.estimates["delay[speed]"]
    assert delay.low - 2e-4 < DELAY < delay.high + 2e-4
    fit.to_newton(target := slider())
    np.testing.assert_allclose(
        target.body_inertia.numpy()[0, 0, 0], 0.2 * target.body_mass.numpy()[0] / MASS, rtol=1e-5
    )
    np.testing.assert_array_equal(target.joint_stiffness.numpy(), fit.model.joint_stiffness)


def models_at(parameter, raw):
    free = problem([parameter])
    return jax.device_get(jax.jit(jax.vmap(lambda raw: free.system(raw).model))(np.float32(raw)))


def test_every_inertia_that_the_optimiser_can_reach_is_physical():
    models = models_at(
        sysid.inertia("cart"), np.r_[np.zeros((1, 10)), np.random.default_rng(0).normal(0, 2, (100, 10))]
    )
    np.testing.assert_allclose(models.body_inertia[0, 0], np.diag([0.2, 0.3, 0.4]), atol=1e-6)
    least, middle, most = np.linalg.eigvalsh(np.asarray(models.body_inertia[:, 0], float)).T
    assert np.all((models.body_mass[:, 0] > 0) & (least > 0) & (least + middle > most))
    numbers = np.c_[models.body_mass, models.body_com[:, 0], models.body_inertia.reshape(-1, 9)]
    assert np.linalg.matrix_rank(numbers - numbers[0]) == 10


def test_one_moment_spans_what_the_triangle_inequalities_leave_and_the_others_stay():
    models = models_at(sysid.inertia("cart", "ixx"), [[-8], [8]])
    np.testing.assert_allclose(models.body_inertia[:, 0], [np.diag([x, 0.3, 0.4]) for x in (0.1, 0.7)], atol=1e-3)
    assert np.all(models.body_mass == MASS)


def test_payload_adds_to_a_body_by_the_parallel_axis_theorem():
    models, radius = models_at(sysid.payload("cart", guess=MASS), [[0, 0, 1, 0]]), (0.45 / MASS) ** 0.5
    np.testing.assert_allclose(
        np.r_[models.body_mass[0], models.body_com[0, 0]], [2 * MASS, 0.1, radius / 2, 0], atol=1e-6
    )
    added = 2 * MASS * (radius / 2) ** 2
    np.testing.assert_allclose(models.body_inertia[0, 0], np.diag([0.2 + added, 0.3, 0.4 + added]), atol=1e-6)


def test_gyration_keeps_within_its_bounds_and_keeps_the_mass():
    models = models_at(sysid.gyration("cart", bounds=(0.4, 0.6)), [[-20], [20]])
    np.testing.assert_allclose(
        np.trace(models.body_inertia[:, 0], 0, 1, 2) / 2, MASS * np.square([0.4, 0.6]), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: problem([sysid.parameter("joint_damping", "rail", guess=0)]), "give guess="),
        (lambda: problem([sysid.parameter("joint_damping", prior=0)]), "standard deviation"),
        (lambda: problem([sysid.inertia("cart", "Ixx")]), "no ..Ixx"),
        (lambda: problem([sysid.motor_delay(bounds=(0, 0.1))]), "inputs that change"),
        (lambda: problem([SPRING], window="short"), "above 0"),
        (lambda: problem([SPRING], [sysid.Trajectory({"x": ([1.7e9, 1.7e9 + 1], [0, 0])})]), "starts at time 0"),
        (lambda: problem([sysid.parameter("body_mass", "card")]), "near it"),
        (lambda: problem([sysid.parameter("mass")]), "no field 'mass'"),
        (lambda: problem([sysid.mass("cart"), sysid.inertia("cart")]), "same entries"),
        (lambda: problem([sysid.bias("gyro")]), "no sensor is named"),
        (lambda: problem([SPRING], [sysid.Trajectory({"x": ([0, 1], np.zeros((2, 3)))})]), "3 channels"),
        (lambda: problem([SPRING], [sysid.Trajectory({"y": ([0, 1], [0, 0])})]), "have no sensor"),
        (
            lambda: problem([SPRING], [sysid.Trajectory({"speed": ([0, 1], [0, 0])})], window=0.1),
            "a guess over `times`",
        ),
    ],
)
def test_bad_problem_is_refused(build, message):
    with pytest.raises((KeyError, ValueError), match=message):
        build()


@pytest.mark.slow
def test_arm_is_recovered_from_steel():
    fit = sysid.fit(identify.arm_problem([360, 400, 440, 480]), progress=False)
    assert identify.worst_error(fit, identify.ARM) < 0.02
    truth = np.concatenate(list(identify.ARM.values()))
    assert sum(x.low < value < x.high for x, value in zip(fit.estimates.values(), truth)) >= 16


@pytest.mark.slow
def test_box_is_recovered_from_steel():
    assert identify.worst_error(sysid.fit(identify.box_problem(), progress=False), identify.BOX) < 0.02


@pytest.mark.skipif("STEEL_JAX_DATA" not in os.environ, reason="STEEL_JAX_DATA is not set")
def test_tosses_read_alike_packed_and_as_published(tmp_path):
    torch, folder = pytest.importorskip("torch"), Path(os.environ["STEEL_JAX_DATA"]) / "cube_tosses"
    with np.load(folder / "tosses.npz") as x:
        rows = np.c_[np.roll(x["quat_xyzw"], 1, -1), x["position"], x["angular_velocity_body"], x["linear_velocity"]]
        for number in range(11):
            torch.save(torch.tensor(rows[number, : x["length"][number]]), tmp_path / f"{number}.pt")
    for found, expected in zip(cube_tosses.read_tosses(tmp_path), cube_tosses.read_tosses(folder)[:11], strict=True):
        np.testing.assert_allclose(np.c_[found], np.c_[expected], atol=1e-5)
    q, qd = found
    # The data's velocities are backward differences, which checks their frames.
    turns = Rotation.from_quat(q[:, 3:])
    differences = cube_tosses.RATE * np.c_[np.diff(q[:, :3], axis=0), (turns[1:] * turns[:-1].inv()).as_rotvec()]
    assert np.median(np.abs(differences - qd[1:])[:40], 0).max() < 0.1
