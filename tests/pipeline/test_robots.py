"""Real robots, loaded as they are."""

import functools
from pathlib import Path

import jax.numpy as jnp
import mujoco.mjx
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import example_path, load_model
from tests import scenes
from tests.running import all_finite, approx, data_file, gradient, run, slow_but

MJX_DATA = Path(mujoco.mjx.__file__).parent / "test_data"
FILES = {"go2": "go2/go2.xml", "g1": "g1/g1_29dof.xml"}


@functools.cache
def unitree(name, ground):
    terrain = scenes.terrain("hfield", scenes.hills(6.0, 0.1, 0.06), 6.0)
    return load_model(data_file(FILES[name]), ground=terrain if ground == "hills" else True)


def assert_finite_gradient(model, state, control):
    _, *slopes = gradient(lambda last: last.joint_q.sum(), model, state, [control] * 16)
    assert all_finite(slopes) and np.any(slopes[0].body_mass)


def test_go2_stands_for_ten_seconds_under_pd_control():
    model = unitree("go2", "plane")
    hinges = model.topology.dof_is_scalar
    model = model.replace(joint_target_ke=jnp.float32(60) * hinges, joint_target_kd=jnp.float32(2) * hinges)
    state = model.state("home")
    last = run(model, state, 2400, model.control().replace(joint_target_q=state.joint_q))
    sj.check(last)
    assert last.joint_q[:7] == approx([0, 0, 0.27, 0, 0, 0, 1], abs=0.04)
    assert np.abs(last.joint_qd).max() < 0.01
    assert sj.contact_forces(model, last)[:, 2].sum() == approx(9.81 * model.body_mass.sum(), rel=0.01)


@pytest.mark.parametrize("seed", slow_but(range(3), 0))
@pytest.mark.parametrize("ground", slow_but(["plane", "hills"], "plane"))
@pytest.mark.parametrize("name", slow_but(FILES, "go2"))
def test_robot_falls_and_lies_still(name, ground, seed):
    model = unitree(name, ground)
    push = np.random.default_rng(seed).normal(size=model.joint_qd.shape).astype("f")
    last = run(model, model.state().replace(joint_qd=push), 1440, model.control())
    sj.check(last)
    later = run(model, last, 240, model.control())
    poses = [sj.forward_kinematics(model, state).body_q[:, :3] for state in (last, later)]
    assert np.abs(poses[1] - poses[0]).max() < 0.01
    assert -0.06 < last.joint_q[2] < 0.3 and last.memory.gap.min() > -3e-3


@pytest.mark.slow
def test_fallen_robot_has_a_finite_gradient():
    model = unitree("g1", "hills")
    assert_finite_gradient(model, run(model, model.state(), 240, model.control()), model.control())


@pytest.mark.slow
def test_shadow_hand_holds_its_ball_where_mujoco_does():
    path = MJX_DATA / "shadow_hand/scene_right.xml"
    model, spec = load_model(path), mujoco.MjModel.from_xml_path(str(path))
    curls = [not name.endswith(("J4", "WRJ1", "WRJ2")) for name in model.topology.actuator_label]
    ctrl, data = 0.2 * jnp.minimum(model.actuator_ctrlrange[:, 1], 1.5) * np.array(curls), mujoco.MjData(spec)
    data.ctrl = ctrl
    mujoco.mj_step(spec, data, 3000)
    last = run(model, model.state(), 720, model.control().replace(ctrl=ctrl))
    sj.check(last)
    ball = sj.forward_kinematics(model, last).body_q[model.body_id("object"), :3]
    assert ball == approx(data.body("object").xpos, abs=2e-3) and ball[2] > 0


@pytest.mark.slow
def test_barkour_stands_on_its_height_field():
    model = load_model(MJX_DATA / "barkour_v0/assets/barkour_v0_mjx.xml")
    assert model.hfield_heights.shape == (1, 240, 280)
    # The keyframe is for a flat floor.
    state = model.state(0).replace(joint_q=model.key_q[0].at[2].add(0.06))
    last = run(model, state, 720, model.control(0))
    sj.check(last)
    assert 0.12 < last.joint_q[2] < 0.35 and np.abs(last.joint_qd[:3]).max() < 0.02


@pytest.mark.slow
def test_usd_robot_loads():
    model = load_model(example_path("ant.usda"), ground=True, self_collisions=False)
    last = run(model, model.state(), 480, model.control())
    sj.check(last)
    assert model.topology.dof_count == 14 and 0.2 < last.joint_q[2] < 0.8
