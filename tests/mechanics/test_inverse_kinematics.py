"""MuJoCo's forward kinematics judges each result."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.test_util import check_grads

import steel_jax as sj
from steel_jax.adapters import model_from_mujoco, state_to_mujoco
from tests.running import approx, data_file

LINK = '<geom type="capsule" size="0.02" fromto="0 0 0 1 0 0" contype="0" conaffinity="0"/>'


def planar(first="", second="", rest=""):
    return f"""<mujoco><compiler angle="radian"/><worldbody><body name="upper"><joint name="a" {first}/>{LINK}
        <body name="lower" pos="1 0 0"><joint name="b" {second}/>{LINK}<site name="tip" pos="1 0 0"/></body></body>
        </worldbody>{rest}</mujoco>"""


def load(text, **keywords):
    m = mujoco.MjModel.from_xml_string(text)
    return m, model_from_mujoco(m, **keywords)


def in_mujoco(m, model, state):
    d = mujoco.MjData(m)
    state_to_mujoco(model, state, d)
    mujoco.mj_forward(m, d)
    return d


def test_two_links_give_the_closed_form_or_come_as_near_as_their_limits_allow():
    _, model = load(planar(second='range="0.1 2"'), joint_q={"b": 0.5})
    targets = jnp.array([[1, 1, 0], [0, 1.5, 0], [3, 0, 0], [0.1, 0, 0.0]])
    found = jax.vmap(lambda x: sj.inverse_kinematics(model, model.state(), sites={"tip": x}))(targets)
    elbow = np.array([np.pi / 2, 2 * np.arccos(0.75), 0.1, 2])
    assert found.state.joint_q[:, 1] == approx(elbow, abs=1e-4)
    assert found.state.joint_q[:3, 0] == approx(np.array([np.pi / 4, np.pi / 2, 0]) - elbow[:3] / 2, abs=1e-3)
    assert found.position_error == approx([0, 0, 3 - 2 * np.cos(0.05), 2 * np.cos(1) - 0.1], abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "error"),
    [
        (
            '<equality><joint joint1="b" joint2="a" polycoef="0 2 0.5 0 0"/></equality>',
            lambda a, b: b - 2 * a - a * a / 2,
        ),
        (
            '<tendon><fixed range="-1 0.5"><joint joint="a" coef="1"/><joint joint="b" coef="1"/></fixed></tendon>',
            lambda a, b: a + b - 0.5,
        ),
    ],
    ids=["coupling", "tendon limit"],
)
def test_a_constraint_holds_before_a_target_that_it_rules_out(rest, error):
    _, model = load(planar(rest=rest))
    found = sj.inverse_kinematics(model, model.state(), sites={"tip": [0.3, 1.7, 0]})
    a, b = np.asarray(found.state.joint_q)
    assert abs(error(a, b)) < 1e-4 and found.constraint_error < 1e-4
    along = a + np.linspace(-0.5, 0.5, 4001)  # the search is local
    other = -error(along, 0)
    best = np.hypot(np.cos(along) + np.cos(along + other) - 0.3, np.sin(along) + np.sin(along + other) - 1.7).min()
    assert found.position_error == approx(best, abs=1e-3) and best > 0.05


@pytest.mark.slow
def test_a_gripper_with_closed_loops_reaches_with_them_closed():
    m = mujoco.MjModel.from_xml_path(str(data_file("robotiq_2f85/2f85.xml")))
    model, d = model_from_mujoco(m), mujoco.MjData(m)
    d.ctrl = 150
    mujoco.mj_step(m, d, 1000)
    found = sj.inverse_kinematics(model, model.state(), bodies={"right_pad": d.body("right_pad").xpos})
    ours = in_mujoco(m, model, found.state)
    assert ours.body("right_pad").xpos == approx(d.body("right_pad").xpos, abs=2e-4)
    assert np.abs(ours.efc_pos[: ours.ne]).max() < 2e-5
    assert np.all((ours.qpos > m.jnt_range[:, 0] - 1e-6) & (ours.qpos < m.jnt_range[:, 1] + 1e-6))


@pytest.mark.slow
def test_an_arm_reaches_random_poses_within_its_limits():
    m = mujoco.MjModel.from_xml_path(str(data_file("panda/panda.xml")))
    model, rng = model_from_mujoco(m), np.random.default_rng(0)
    start, hand = model.state("home"), model.body_id("hand")
    low, high = m.jnt_range.T
    goals = jnp.asarray(np.clip(start.joint_q + rng.normal(0, 0.7, (64, m.nq)), low, high), jnp.float32)
    targets = jax.vmap(lambda q: sj.forward_kinematics(model, start.replace(joint_q=q)).body_q[hand])(goals)
    found = jax.vmap(lambda x: sj.inverse_kinematics(model, start, bodies={"hand": x}))(targets)
    reached = np.asarray((found.position_error < 1e-4) & (found.rotation_error < 1e-4))
    assert reached.mean() > 0.9
    assert np.all((found.state.joint_q >= low - 1e-6) & (found.state.joint_q <= high + 1e-6))
    for world in np.flatnonzero(reached):
        frame = in_mujoco(m, model, jax.tree.map(lambda x: x[world], found.state)).body("hand")  # noqa: B023
        assert frame.xpos == approx(targets[world, :3], abs=2e-4)
        assert sj.quaternions.angle_between(sj.quaternions.from_wxyz(frame.xquat), targets[world, 3:]) < 2e-4


@pytest.mark.slow
def test_a_floating_base_crouches_over_feet_that_stay():
    m = mujoco.MjModel.from_xml_path(str(data_file("go2/go2.xml")))
    model = model_from_mujoco(m)
    start, feet = model.state("home"), [f"{x}_foot" for x in ("FL", "FR", "RL", "RR")]
    poses = sj.forward_kinematics(model, start).body_q
    targets = {name: poses[model.body_id(name), :3] for name in feet}
    base = jnp.r_[0.02, 0, 0.2, sj.quaternions.from_euler(jnp.array([0.1, -0.1, 0.2]))]
    found = sj.inverse_kinematics(model, start, bodies=targets | {"base_link": base}, floating=True)
    d = in_mujoco(m, model, found.state)
    np.testing.assert_allclose([d.body(name).xpos for name in feet], list(targets.values()), atol=1e-4)
    assert found.state.joint_q[:7] == approx(base, abs=1e-4)


@pytest.mark.slow
def test_the_result_has_gradients_for_the_target_and_the_model(x64):
    model = load(planar(), joint_q={"b": 1.0})[1].astype(float)

    @jax.jit
    def solved(target, frames):
        return sj.inverse_kinematics(
            model.replace(joint_X_p=frames), model.state(), sites={"tip": target}
        ).state.joint_q

    check_grads(solved, (jnp.array([1.0, 1.2, 0]), model.joint_X_p), 1, modes=["rev"], eps=1e-6)


def test_bad_arguments_are_named():
    _, model = load(planar())
    with pytest.raises(ValueError, match="3, 4 or 7"):
        sj.inverse_kinematics(model, model.state(), sites={"tip": [1, 2]})
    with pytest.raises(ValueError, match="no joint is left"):
        sj.inverse_kinematics(model, model.state(), sites={"tip": [1, 1, 0]}, fixed=["a", "b"])
    with pytest.raises(KeyError, match="tip"):
        sj.inverse_kinematics(model, model.state(), sites={"top": [1, 1, 0]})
