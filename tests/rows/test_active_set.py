"""Stiff chains of joint rows hold, at default options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from benchmarks import arms
from tests import scenes
from tests.running import approx, run
from tests.scenes import DT


def chain(joint, link_mass, tip_mass, servo=None, links=6):
    link = '<body pos="{} 0 0"><joint name="{}" axis="0 1 0" {}/>'
    rod = f'<geom class="ghost" type="capsule" fromto="0 0 0 .2 0 0" size=".02" mass="{link_mass}"/>'
    bodies = "".join(link.format(0.2 * (i > 0), i, joint) + rod for i in range(links))
    tip = f'<geom class="ghost" pos=".2 0 0" size=".03" mass="{tip_mass}"/>'
    servos = "".join(f'<position joint="{i}" {servo}/>' for i in range(links) if servo)
    return scenes.mjcf(bodies + tip + "</body>" * links, floor=False, rest=f"<actuator>{servos}</actuator>")


def rested(model, seconds):
    last = run(model, model.state(), int(seconds / DT))
    sj.check(last)
    return last


def test_force_limit_that_is_never_reached_changes_nothing():
    model = chain("", 0.5, 5, 'kp="1e4" kv="200" forcerange="-1000 1000"')
    last, beyond = rested(model, 10), np.arange(6, 0, -1)
    torque = 9.81 * 0.2 * (5 * beyond + 0.5 * beyond**2 / 2)
    assert last.joint_q == approx(torque / 1e4, rel=1e-3)
    assert last.memory.passes == 1 and last.memory.sweeps <= 2, "the servos are in the mass factor"


def test_brakes_and_limits_hold_a_heavy_load():
    model = chain('frictionloss="500" range="-.17 .17" damping=".01"', 0.1, 10)
    assert np.abs(rested(model, 5).joint_q).max() < 1e-4
    last = rested(model.replace(joint_friction=0 * model.joint_friction), 5)
    assert last.joint_q == approx(np.full(6, 0.17), abs=1e-3)


@pytest.mark.slow
def test_random_arms_follow_a_converged_solve_whatever_lies_beside_them():
    floor = '<geom type="plane" size="0 0 1" pos="0 0 -3" contype="1"/>'
    box = '<body pos="0 0 -2.95"><freejoint/><geom type="box" size=".05 .05 .05" conaffinity="1"/></body>'
    for found in arms.errors(0, 32, "", floor + box):
        assert len(found) >= 28 and found.max() < 0.05


@pytest.mark.slow
def test_gradient_through_the_mass_factor_and_the_retries_matches_differences(x64):
    rng = np.random.default_rng(3)
    model, targets = arms.random_arm(rng).astype(float), rng.uniform(-0.5, 0.5, (8, 3, 6)).repeat(20, 1)
    direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), (model.body_mass, model.joint_friction))

    def loss(shift, ctrl):
        mass, friction = model.body_mass + shift * direction[0], model.joint_friction + shift * direction[1]
        varied = model.replace(body_mass=mass, joint_friction=friction)
        last, states = sj.rollout(varied, model.state(), model.control().replace(ctrl=(1 + shift) * ctrl), DT)
        return jnp.sum(last.joint_q * jnp.arange(1.0, 7)), states.memory

    at = jax.jit(jax.vmap(jax.value_and_grad(loss, has_aux=True), (None, 0)))
    ((low, _), _), ((_, memory), slope), ((high, _), _) = (at(shift, targets) for shift in (-1e-7, 0.0, 1e-7))
    assert memory.passes.max() > 1 and np.any(np.abs(memory.active) == 1)
    assert slope == approx((high - low) / 2e-7, rel=1e-4, abs=1e-6)


@pytest.mark.slow
def test_two_ropes_in_series_do_not_stretch_or_are_flagged():
    body = (
        '<body pos="0 0 {}"><joint type="slide" axis="0 0 1"/><geom class="ghost" size=".03"/><site name="{}"/></body>'
    )
    rope = '<spatial range="0 .5"><site site="{}"/><site site="{}"/></spatial>'
    bodies = '<site name="top"/>' + body.format(-0.5, "a") + body.format(-1, "b")
    model = scenes.mjcf(bodies, floor=False, rest=f"<tendon>{rope.format('top', 'a')}{rope.format('a', 'b')}</tendon>")
    last = rested(model.scale_bodies(mass=jnp.array([1.0, 100.0])), 2)
    assert np.abs(last.joint_q).max() < 1e-5
    last = run(model.scale_bodies(mass=jnp.array([1.0, 1e4])), model.state(), 480)
    assert np.abs(last.joint_q).max() < 4e-3 or last.status.unheld


@pytest.mark.slow
def test_coupled_joints_with_friction_on_one_side_follow_the_closed_form():
    body = '<body><joint name="{}" type="slide" frictionloss="{}"/><geom class="ghost" size=".03" mass="{}"/></body>'
    coupling = '<equality><joint joint1="b" joint2="a" polycoef="0 2 0 0 0"/></equality>'
    model = scenes.mjcf(body.format("a", 0, 20) + body.format("b", 3, 0.1), floor=False, gravity=0, rest=coupling)
    for force in (5.0, 10.0):
        last = run(model, model.state(), 240, model.control().replace(joint_f=jnp.array([force, 0])))
        assert last.joint_qd == approx(max(force - 2 * 3, 0) / (20 + 4 * 0.1) * np.array([1, 2]), abs=1e-5)
