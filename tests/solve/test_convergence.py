"""Hard loads are held, or flagged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from benchmarks import behaviours, hard
from examples.tutorials import common, warm_start
from examples.tutorials import scenes as tutorials
from steel_jax.adapters import model_from_mujoco, model_from_newton
from steel_jax.math.rotations import Pose
from tests import scenes
from tests.running import approx, data_file, run
from tests.scenes import DT

pytestmark = pytest.mark.slow
CUBE, SLAB = ".05 .05 .05", ".15 .1 .05"


def stack(*sizes):
    box = '<body pos="0 0 {}"><freejoint/><geom mass="1" type="box" size="{}"/></body>'
    return scenes.mjcf("".join(box.format(0.05 + 0.1 * i, size) for i, size in enumerate(sizes)))


def heavier(model, ratio):
    """The last body."""
    return model.scale_bodies(mass=jnp.ones_like(model.body_mass).at[-1].set(ratio))


@pytest.mark.parametrize(("sizes", "warm"), [((CUBE, CUBE), False), ((CUBE, CUBE, SLAB), True)], ids=["cube", "slab"])
def test_heavy_body_lies_still_on_light_ones_or_is_flagged(sizes, warm):
    model, options = stack(*sizes), sj.Options(contact_warmstart=warm)

    @jax.jit
    @jax.vmap
    def settle(ratio, offset):
        start = model.state().replace(joint_q=model.joint_q.at[-7:-4].add(offset))
        _, states = sj.rollout(heavier(model, ratio), start, model.control(), DT, options, steps=720)
        speed = jnp.abs(states.joint_qd[480:].reshape(240, -1, 6)[..., :3]).max()
        return model.joint_q[-5] - states.joint_q[:, -5].min(), speed, sj.flagged(states)[-1]

    offsets = np.random.default_rng(0).uniform([-0.02, -0.02, 0], [0.02, 0.02, 0.02], (8, 3)).astype("f")
    offsets[0] = 0
    for ratio in (7.0, 100.0):
        sag, speed, flagged = settle(jnp.full(8, ratio), offsets)
        assert sag.max() < 1e-3 and speed.max() < (5e-3 if warm else 2e-2) and not flagged.any()
    for ratio in (1e3, 1e4, 1e6):
        sag, _, flagged = settle(jnp.full(8, ratio), offsets)
        assert np.all((sag < 5e-3) | flagged)


def test_light_ball_is_not_squeezed_through_a_wall_without_a_flag():
    ball = '<body pos="{} 0 0"><freejoint/><geom mass="1" size="{}"/></body>'
    bodies = '<geom type="box" size=".005 1 1"/>' + ball.format(0.025, 0.02) + ball.format(0.2, 0.1)
    model = scenes.mjcf(bodies, floor=False, gravity=0)

    @jax.jit
    @jax.vmap
    def squeeze(ratio, speed):
        start = model.state().replace(joint_qd=model.joint_qd.at[6].set(-speed))
        return sj.rollout(heavier(model, ratio), start, model.control(), DT, steps=60)

    ratio, speed = (x.ravel() for x in np.meshgrid([10.0, 100.0, 1e3, 1e4, 1e6], [1.0, 3.0, 10.0]))
    last, states = squeeze(ratio, speed)
    held = (states.joint_q[..., 0] > 0.021).all(1) & (states.joint_q[..., 7] - states.joint_q[..., 0] > 0.116).all(1)
    assert np.all(held | (last.status.unheld > 0))
    assert np.all(held[ratio <= 100]) and not sj.flagged(last)[ratio <= 100].any()
    with pytest.raises(sj.SimulationError, match="extra_iterations"):
        sj.check(last)


def test_closure_holds_a_heavy_load_or_is_flagged():
    link = '<body name="{}" pos="{} 0 0"><joint axis="0 1 0"/><geom class="ghost" size=".02" pos=".1 0 0" mass="1"/>'
    load = '<body name="load" pos=".3 0 -.2"><freejoint/><geom class="ghost" size=".05" mass="1"/></body>'
    model = scenes.mjcf(
        f"{link.format('first', 0)}{link.format('second', 0.2)}</body></body>{load}",
        floor=False,
        rest='<equality><connect body1="load" body2="second" anchor="0 0 .2"/></equality>',
    )
    options = sj.Options(enable_bilateral_preelimination=False)

    @jax.jit
    @jax.vmap
    def swing(ratio):
        def gap(state):
            second, load = sj.forward_kinematics(model, state).body_q[1:]
            ends = (Pose.unpack(x).point(jnp.array(y)) for x, y in ((second, [0.1, 0, 0]), (load, [0, 0, 0.2])))
            return jnp.linalg.norm(next(ends) - next(ends))

        return sj.rollout(heavier(model, ratio), model.state(), model.control(), DT, options, steps=240, record=gap)

    last, gaps = swing(jnp.array([1.0, 10.0, 100.0, 1e4]))
    assert np.all((gaps.max(1) < 0.012) | (last.status.unheld > 0)) and not sj.flagged(last)[:2].any()


def test_gradient_through_the_further_sweeps_matches_differences(x64):
    model = stack(".08 .05 .05", ".06 .045 .05")

    @jax.jit
    @jax.value_and_grad
    def loss(ratio):
        start = model.state().replace(joint_q=model.joint_q.at[7:9].add(jnp.array([0.01, 0.002])))
        return sj.rollout(heavier(model, ratio), start, model.control(), DT, steps=24)[0].joint_q[9]

    assert 0.15 - loss(100.0)[0] > 3e-4, "the tolerance is reached"
    assert loss(100.0)[1] == approx((loss(100.0001)[0] - loss(99.9999)[0]) / 2e-4, rel=1e-3)


@pytest.mark.parametrize("name", ["ant", "humanoid"])
def test_robot_under_random_actions_stays_out_of_the_floor_and_raises_no_flag(name):
    """Where friction could make the sweeps cycle, the ant's feet went in by 5 cm."""
    model = scenes.robot(name)
    actions = np.random.default_rng(0).uniform(-1, 1, (64, 60, model.topology.actuator_count)).astype("f")

    def flail(actions):
        controls = model.control().replace(ctrl=jnp.repeat(actions, 8, 0))
        return sj.rollout(model, model.state(), controls, DT, record=lambda state: state.memory.gap.min())

    last, gaps = jax.jit(jax.vmap(flail))(actions)
    sj.check(last)
    assert np.percentile(-gaps, 99) < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("matching", ["latest", "sticky"])
def test_tutorials_warm_stack_stands_for_good_under_our_defaults(matching):
    options = sj.Options(iterations=4, contact_warmstart=True, contact_matching=matching)
    last, trajectory = common.simulate(model_from_newton(tutorials.stack().finalize()), 30.0, options)
    sj.check(last)
    np.testing.assert_allclose(warm_start.sag_mm(trajectory)[480:], 0.69, atol=0.1)


def test_state_that_is_set_by_hand_forgets_its_warm_start():
    model = heavier(stack(CUBE, CUBE), 30.0)
    rested = run(model, model.state(), 60)
    nudged, moved = (rested.replace(joint_q=rested.joint_q.at[7].add(x)) for x in (1e-5, 0.01))
    for state, forgets in ((nudged, False), (moved, True)):
        fresh = model.state().replace(joint_q=state.joint_q, joint_qd=state.joint_qd)
        assert np.array_equal(run(model, state, 2).joint_qd, run(model, fresh, 2).joint_qd) == forgets


def test_easy_step_takes_few_sweeps_and_a_hard_one_more():
    model = stack(CUBE, CUBE)
    flying = model.state().replace(joint_q=model.joint_q.at[2].add(1).at[9].add(2))
    assert run(model, flying, 2).memory.sweeps == 0
    assert run(model, model.state(), 60).memory.sweeps < 12 < run(heavier(model, 1e3), model.state(), 60).memory.sweeps


def test_own_rows_that_contradict_each_other_are_flagged():
    model = scenes.mjcf('<body><joint type="slide"/><geom size=".1"/></body>', floor=False)

    def rows(now, speed):
        ends = jnp.stack([speed, 0 * speed])
        return sj.extensions.SpeedRows(jnp.ones((2, 1)), ends, ends)

    for speed, flagged in ((0.0, False), (5.0, True)):
        options = sj.Options(extensions=[sj.extensions.RowFamily(rows, jnp.float32(speed))])
        assert run(model, model.state(), 1, options=options).status.unheld == flagged


@pytest.mark.parametrize("name", ["go2", "g1", "panda", "2f85"])
def test_real_robot_that_thrashes_is_not_flagged(name):
    data_file("README.md")
    behaviour = behaviours.MAKERS[name]()
    model = model_from_mujoco(behaviour.twin)

    def thrash(state, ctrl):
        return sj.rollout(model, state, model.control().replace(ctrl=ctrl), DT, record=lambda x: x.memory.gap.min())

    starts, ctrl = jax.tree.map(lambda x: x[:16], (hard.starts(model, behaviour), behaviour.ctrl[:, :480].astype("f")))
    last, gaps = jax.jit(jax.vmap(thrash))(starts, ctrl)
    sj.check(last)
    assert np.percentile(-gaps, 95) < 3e-3
