"""Starts that overlap or break a limit, and what a flag tells the user."""

import re

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters, envs, rl
from tests import scenes
from tests.running import approx
from tests.scenes import DT


@pytest.mark.parametrize("by_hand", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_overlap_comes_apart_slowly_and_throws_nothing(by_hand):
    model = scenes.mjcf('<body pos="0 0 .1"><freejoint/><geom size=".1"/></body>')
    start = sj.step(model, model.state(), model.control(), DT) if by_hand else model.state()
    last, path = sj.rollout(model, start.replace(joint_q=start.joint_q.at[2].set(0.04)), model.control(), DT, steps=240)
    sj.check(last)
    assert 0.09 < path.joint_qd[:, 2].max() < 0.1 and path.joint_q[:, 2].max() < 0.101
    assert last.joint_q[2] == approx(0.1, abs=1e-4)


@pytest.mark.slow
def test_mocap_body_still_pushes_at_its_own_speed_after_such_a_start():
    paddle = '<body mocap="true" pos="-.3 0 .1"><geom type="box" size=".1 1 1"/></body>'
    model = scenes.mjcf(f'{paddle}<body pos="0 0 .09"><freejoint/><geom type="box" size=".1 .1 .1"/></body>')
    places = model.control().mocap_q + np.outer(0.4 * DT * np.arange(240), np.eye(7)[0])[:, None]
    last, _ = sj.rollout(model, model.state(), model.control().replace(mocap_q=places), DT)
    assert last.joint_q[0] - places[-1, 0, 0] == approx(0.2, abs=0.01) and not sj.flagged(last)


@pytest.mark.slow
def test_start_that_is_wedged_stays_where_it_is():
    lid = '<geom type="box" size="1 1 .1" pos="0 0 .25"/>'
    model = scenes.mjcf(f'{lid}<body pos="0 0 .08"><freejoint/><geom size=".1"/></body>')
    last, path = sj.rollout(model, model.state(), model.control(), DT, steps=240)
    sj.check(last)
    assert np.abs(path.joint_q[:, :3] - model.joint_q[:3]).max() < 1e-2


@pytest.mark.slow
def test_start_that_no_solve_can_hold_is_flagged_as_buried():
    ball = '<body pos="0 0 {}"><freejoint/><geom size=".1" mass="{}"/></body>'
    model = scenes.mjcf(ball.format(0.1, 1e-3) + ball.format(0.3, 1e4) + ball.format(0, 1).replace("0 0 0", "1 0 0"))
    with pytest.raises(sj.SimulationError, match=r"cannot move apart.*ground=True"):
        sj.check(sj.rollout(model, model.state(), model.control(), 1 / 20, steps=5)[0])


def test_default_start_meets_limits_couplings_and_closures_together():
    def link(name, place, end, joint=""):
        return f"""<body name="{name}" pos="{place}"><joint name="{name}" axis="0 1 0" {joint}/>
            <geom type="capsule" fromto="0 0 0 {end}" size=".01" contype="0"/>"""

    bodies = link("crank", "0 0 0", "0 0 .1", 'range="20 60"') + link("coupler", "0 0 .1", ".3 0 .1") + "</body></body>"
    bodies += link("rocker", ".3 0 0", "0 0 .2") + "</body>" + link("dial", "1 0 0", "0 0 .1") + "</body>"
    ties = '<connect body1="coupler" body2="rocker" anchor=".3 0 .1"/>'
    ties += '<joint joint1="dial" joint2="rocker" polycoef="0 2 0 0 0"/>'
    m = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody><equality>{ties}</equality></mujoco>")
    for named, crank in (({}, np.radians(20)), ({"crank": 0.9}, 0.9)):
        model, data = adapters.model_from_mujoco(m, joint_q=named), mujoco.MjData(m)
        adapters.state_to_mujoco(model, model.state(), data)
        mujoco.mj_forward(m, data)
        assert data.qpos[0] == approx(crank, abs=1e-4) and np.abs(data.efc_pos).max() < 3e-5


@pytest.mark.slow
def test_error_of_an_overflow_gives_a_capacity_that_holds():
    balls = "".join(f'<geom size=".05" pos="{x} {y} 0"/>' for x in (-0.3, -0.1, 0.1, 0.3) for y in (-0.1, 0.1))
    loose = "".join(f'<body pos="{i} 1 .05"><freejoint/><geom size=".05"/></body>' for i in range(3))

    def run(model):
        sj.check(sj.rollout(model, model.state(), model.control(), DT, steps=10)[0])

    model = scenes.mjcf(f'<body pos="0 0 .05"><freejoint/>{balls}</body>{loose}').with_contact_capacity(2)
    with pytest.raises(sj.SimulationError, match="with_contact_capacity") as error:
        run(model)
    capacity = int(re.search(r"capacity\((\d+)\)", str(error.value))[1])
    assert capacity == 11
    run(model.with_contact_capacity(capacity))


class Blowing(envs.Task):
    """It blows up if the action is above 0, and fails at its third step."""

    model = scenes.mjcf(
        '<body><joint name="j"/><geom size=".1"/></body>', floor=False, rest='<actuator><motor joint="j"/></actuator>'
    )

    def control(self, model, state, action):
        return model.control().replace(ctrl=jnp.where(action > 0, jnp.nan, action))

    def observe(self, now):
        return now.state.joint_q

    def reward(self, now):
        return {}

    def failed(self, now):
        return now.time > 2.5 * now.dt


@pytest.mark.slow
def test_env_warns_once_when_flags_end_more_than_a_few_episodes(recwarn):
    env = envs.Env(Blowing())
    step, state = jax.jit(jax.vmap(env.step)), jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 16))
    for flagged, warnings in ((0, 0), (6, 0), (6, 1), (16, 1)):
        state = step(state, jnp.where(jnp.arange(16) < flagged, 1.0, -1.0)[:, None])
        jax.effects_barrier()
        assert len(said := [str(x.message) for x in recwarn if "flags" in str(x.message)]) == warnings
    assert "12 episodes so far (nonfinite in 12)" in said[0]


@pytest.mark.slow
@pytest.mark.parametrize(("action", "ends"), [(-1.0, (1, 0)), (1.0, (0, 1))])
def test_trial_counts_flags_apart_from_failures(action, ends):
    means = rl.evaluate(envs.Env(Blowing()), lambda _: jnp.array([action]), worlds=4, steps=5).means()
    assert (means["failed"], means["flagged"]) == ends
