"""Bounces keep their energy, and landings have the gradient of the real motion."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from benchmarks.mechanics import mechanics
from tests.running import approx, run, slow_but, start
from tests.scenes import DT, mjcf

G = 9.81
ELASTIC = {
    "ball": '<body pos="0 0 .7"><freejoint/><geom size=".03"/></body>',
    "capsule": '<body pos="0 0 1" euler="1 2 0"><freejoint/><geom class="slick" type="capsule" size=".03 .2"/></body>',
    "box": '<body pos="0 0 1" euler=".3 .5 .1"><freejoint/><geom class="slick" type="box" size=".1 .07 .05"/></body>',
    "pendulum": '<body pos="0 0 .4"><joint axis="0 1 0"/><geom class="slick" size=".05" pos=".5 0 .3"/></body>',
    "double pendulum": """<body pos="0 0 .6"><joint axis="0 1 0"/><geom class="ghost" size=".05" pos=".4 0 .1"/>
        <body pos=".4 0 .1"><joint axis="0 1 0"/><geom class="slick" size=".05" pos=".4 0 .1"/></body></body>""",
}


def energies(model, starts, dt, steps):
    def one(state):
        last, found = sj.rollout(model, state, model.control(), dt, steps=steps, record=lambda x: mechanics(model, x))
        return last, jax.vmap(lambda x: x.energy(model, dt))(found) / mechanics(model, state).energy(model, dt)

    last, found = jax.jit(jax.vmap(one))(starts)
    sj.check(last)
    return np.asarray(found), last


@pytest.mark.parametrize("rate", [60, 240])
def test_elastic_ball_comes_back_to_its_height(rate):
    model = mjcf(ELASTIC["ball"], restitution=1.0)
    for height in (0.33, 0.7, 1.9):
        _, states = sj.rollout(model, start(model, {2: height}), model.control(), 1 / rate, steps=10 * rate)
        # Between two steps, an apex can be missed by an eighth of g dt squared.
        assert states.joint_q[-2 * rate :, 2].max() == approx(height, abs=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ELASTIC)
def test_elastic_bodies_keep_their_energy_over_ten_seconds(name):
    model = mjcf(ELASTIC[name], restitution=1.0)
    spins = np.random.default_rng(0).uniform(0, 2, (8, model.topology.dof_count)).astype("f")
    spins[:, :3] *= model.topology.dof_count < 6
    found, _ = energies(model, sj.replicate(model.state(), 8).replace(joint_qd=spins), DT, 2400)
    # A contact that is slower than the threshold of restitution rightly loses its energy.
    assert found.max() < 1.005 and found.min() > 0.98 and np.median(found[:, -1]) > 0.995


@pytest.mark.slow
def test_bounce_with_friction_adds_no_energy():
    """Newton's law alone adds up to a tenth here, as in Kane's example."""
    model = mjcf(ELASTIC["box"].replace('class="slick"', ""), mu=1.0, restitution=0.95)
    speeds = np.random.default_rng(0).normal(0, [1, 1, 1, 5, 5, 5], (256, 6)).astype("f")
    found, _ = energies(model, sj.replicate(model.state(), 256).replace(joint_qd=speeds), DT, 720)
    assert (found - np.minimum.accumulate(found, 1)).max() < 0.005


def slopes(model, state, coord, heights, seconds, dt):
    """[height, coord]: of the last pose, with respect to the start's `coord`."""

    def last(height):
        return run(
            model, state.replace(joint_q=state.joint_q.at[coord].add(height)), round(seconds / dt), dt=dt
        ).joint_q

    return jax.jit(jax.vmap(lambda x: jax.jvp(last, (x,), (jnp.ones_like(x),))))(jnp.asarray(heights))


LANDERS = {
    # A tree lands within one solve, and a loose box in passes.
    "slider": """<body pos="0 0 .25"><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
        <geom size=".05"/></body>""",
    "box": '<body pos="0 0 .25"><freejoint/><geom type="box" size=".1 .1 .05"/></body>',
}


@pytest.mark.parametrize("name", slow_but(LANDERS, "slider"))
@pytest.mark.parametrize(("forward", "mu"), [(0.5, 0.5), (0.9, 0.8)])
def test_landing_that_sticks_moves_with_its_height_as_the_closed_form_says(name, forward, mu):
    model, heights = mjcf(LANDERS[name], mu=mu), np.linspace(-0.1, 0.3, 96, dtype="f")
    found = slopes(model, start(model, qd={0: forward}), 1 if name == "slider" else 2, heights, 0.5, DT)[1][:, 0]
    expected = forward / np.sqrt(2 * G * (0.2 + heights))
    sticks = expected < 0.9 * mu
    assert sticks.sum() > 80
    np.testing.assert_allclose(found[sticks], expected[sticks], rtol=0.05)


LEG = """<body pos="0 0 .55"><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
    <geom class="ghost" size=".08" mass="4"/>
    <body euler="0 .7 0"><joint axis="0 1 0" stiffness="30" damping=".5" armature=".01"/>
    <geom class="ghost" type="capsule" fromto="0 0 0 0 0 -.21" size=".02" mass="1"/>
    <body pos="0 0 -.21" euler="0 -1.4 0"><joint axis="0 1 0" stiffness="30" damping=".5" armature=".01"/>
    <geom class="ghost" type="capsule" fromto="0 0 0 0 0 -.21" size=".01" mass=".2"/>
    <geom pos="0 0 -.21" size=".022" mass=".03"/></body></body></body>"""
CUBE = '<body pos="0 0 .3" euler=".9 .3 .1"><freejoint/><geom type="box" size=".05 .05 .05"/></body>'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bodies", "mu", "coord", "speeds", "seconds", "rate", "bounds"),
    [
        (LEG, 1.0, 1, (0.6,), 0.35, 240, (0.04, 0.12)),
        (CUBE, 1.0, 2, (1, 0, 0, 2, 4, 1), 0.24, 960, (0.02, 0.02)),
        (CUBE, 0.3, 2, (1, 0, 0, 2, 4, 1), 0.25, 3840, (0.02, 0.05)),
        (CUBE, 0.0, 2, (1, 0, 0, 2, 4, 1), 0.25, 960, (0.02, 0.05)),
    ],
    ids=["leg", "cube", "sliding cube", "cube without friction"],
)
def test_gradient_of_a_landing_is_the_slope_of_the_finely_stepped_motion(
    x64, bodies, mu, coord, speeds, seconds, rate, bounds
):
    """Without landings at their time, the first two median errors are 34% and 110%."""
    model, heights = mjcf(bodies, mu=mu), np.linspace(0, 0.009, 32)
    state = start(model, qd={0: speeds})
    curve = np.polyfit(heights, slopes(model, state, coord, heights, seconds, 1 / 96_000)[0], 2)
    expected = 2 * curve[0] * heights[:, None] + curve[1]
    found = slopes(model, state, coord, heights, seconds, 1 / rate)[1]
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(errors) < bounds[0] and errors.max() < bounds[1]
