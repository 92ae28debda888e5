"""Robot files, with MuJoCo as the oracle for what Steel leaves out."""

import chex
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import example_path, load_model
from tests import scenes
from tests.adapters.texts import BALL
from tests.running import approx, run, start

ARM = """<mujoco model="bras é">
  <option timestep="0.0005" integrator="implicitfast"><flag contact="disable"/></option>
  <default><geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.03"/><joint damping="0.05"/></default>
  <worldbody>
    <body pos="0 0 1"><joint name="shoulder" axis="0 1 0" ref="20"/><geom/>
      <body pos="0.2 0 0"><joint name="elbow" axis="0 0 1" actuatorfrcrange="-0.6 0.6"/>
        <joint name="slide" type="slide" axis="0 0 1" stiffness="80"/><geom/>
        <body pos="0.2 0 0"><joint name="wrist" axis="0 1 0"/><geom/>
          <body pos="0.2 0 0"><joint name="hand" type="ball"/><geom/></body></body></body></body>
    <body name="thrown" pos="1 0 1" euler="10 20 30"><freejoint/><geom/></body>
  </worldbody>
  <actuator>
    <velocity name="spin" joint="wrist" kv="0.5" gear="2"/>
    <position joint="shoulder" kp="20" dampratio="0.7" gear="1.5" ctrlrange="-1 1"/>
    <motor joint="elbow" gear="3" ctrlrange="-0.1 0.1"/>
    <position joint="elbow" kp="2" kv="0.1"/>
    <general joint="slide" gainprm="10" biastype="affine" biasprm="1 -30 -2" forcerange="-4 6"/>
  </actuator>
  <include file="keys.xml"/>
</mujoco>"""
KEYS = """<mujoco><keyframe><key name="toss" qpos="0.5 0.2 0.03 -0.3  0.8 0.6 0 0  1 2 3 0.6 0 0.8 0"
  qvel="1 0.5 0.1 -1  1 2 3  0.3 0.2 0.1 2 1 3" ctrl="0.5 2 1 0.4 0.9"/></keyframe></mujoco>"""


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modèle à part")
    (folder / "keys.xml").write_text(KEYS)
    (folder / "arm.xml").write_text(ARM, encoding="utf-8")
    return folder / "arm.xml"


def assert_same_motion(model, state, spec, data, tolerance):
    mujoco.mj_forward(spec, data)
    bodies = sj.forward_kinematics(model, state)
    np.testing.assert_allclose(bodies.body_q[:, :3], data.xpos[1:], atol=tolerance)
    np.testing.assert_allclose(np.abs(np.sum(bodies.body_q[:, [6, 3, 4, 5]] * data.xquat[1:], 1)), 1, atol=tolerance)
    for body, twist in enumerate(np.asarray(bodies.body_qd), 1):
        expected = np.zeros(6)
        mujoco.mj_objectVelocity(spec, data, mujoco.mjtObj.mjOBJ_BODY, body, expected, 0)
        np.testing.assert_allclose(twist, np.roll(expected, 3), atol=30 * tolerance)


def test_keyframe_and_actuators_act_as_in_mujoco(arm):
    model, spec = load_model(arm, self_collisions=False), mujoco.MjModel.from_xml_path(str(arm))
    data = mujoco.MjData(spec)
    mujoco.mj_resetDataKeyframe(spec, data, 0)
    assert_same_motion(model, model.state("toss"), spec, data, 1e-5)
    mujoco.mj_step(spec, data, 600)
    assert_same_motion(model, run(model, model.state("toss"), 600, model.control("toss"), dt=5e-4), spec, data, 3e-3)
    assert model.actuator_id("spin") == 0
    assert not len(model.topology.shape_pairs)  # the file disables contacts


def test_start_is_set_by_the_name_of_one_of_a_bodys_joints(arm):
    model = load_model(arm, joint_q={"slide": 0.01})
    assert model.joint_q[model.coords("slide")] == approx([0.01])


def test_file_with_a_byte_order_mark_and_crlf_loads_alike(arm):
    windows = arm.with_name("Arm Copy.XML")
    windows.write_text(ARM, encoding="utf-8-sig", newline="\r\n")
    chex.assert_trees_all_equal(load_model(windows), load_model(arm))


@pytest.mark.slow
@pytest.mark.parametrize("name", scenes.ROBOTS)
def test_robot_starts_clear_of_a_level_floor_and_does_not_fly_away(name):
    model = scenes.robot(name)
    highest = sj.forward_kinematics(model, model.state()).body_q[:, 2].max()
    state = model.state()
    for _ in range(10):
        state = run(model, state, 24)
        assert 0 < sj.forward_kinematics(model, state).body_q[:, 2].max() < highest + 0.05
    sj.check(state)


def test_base_pose_and_filters_follow_the_keywords():
    path = example_path("quadruped.urdf")
    fixed, free = (
        load_model(path),
        load_model(path, floating=True, position=(1, 2, 3), joint_q={"LF_KFE": 0.4}, self_collisions=False),
    )
    assert free.topology.dof_count == fixed.topology.dof_count + 6
    np.testing.assert_allclose(sj.forward_kinematics(free, free.state()).body_q[0, :3], [1, 2, 3])
    assert free.joint_q[free.coords("LF_KFE")] == approx(0.4)
    assert (len(fixed.topology.shape_pairs) > 0, len(free.topology.shape_pairs)) == (True, 0)
    # The file's own floor is no part of the robot.
    assert len(load_model(example_path("nv_ant.xml"), self_collisions=False).topology.shape_pairs) == 13


TWO = """<body name="a"><joint name="j" axis="0 1 0"/><geom size=".1" pos="1 0 0"/>{}</body>
  <body name="b" pos="3 0 0"><joint name="k"/>{}</body>"""


@pytest.mark.parametrize(
    ("message", "inside"),
    [
        ("mass and inertia.*'b'", '<inertial pos="0 0 0" mass="-1" diaginertia="1 1 1"/>'),
        ("size 1 must be positive.*line 2", '<geom type="capsule" size=".1 -.1"/>'),
        ("mass and inertia.*'b'", '<geom size=".1" density="nan"/>'),
        ("robot.xml cannot be loaded.*'mass'.*line 2", '<geom size=".1" mass="heavy"/>'),
        ("'blob'", '<geom type="blob" size=".1"/>'),
        ("mesh 'other' not found", '<geom type="mesh" mesh="other"/>'),
        ("'b' collides as .*lost.stl", '<geom type="mesh" mesh="lost"/>'),
        ("'b' has no <inertial>, and weighs .*lost.stl", '<geom type="mesh" mesh="lost" contype="0" conaffinity="0"/>'),
        ("unrecognized attribute: 'sise'", '<geom sise=".1"/>'),
    ],
)
def test_what_mujoco_refuses_is_refused_with_the_cause(tmp_path, message, inside):
    assets = '<asset><mesh file="lost.stl"/></asset>'
    (tmp_path / "robot.xml").write_text(f"<mujoco>{assets}<worldbody>{TWO.format('', inside)}</worldbody></mujoco>")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_model(tmp_path / "robot.xml")


def test_part_that_names_what_is_not_there_is_refused(tmp_path):
    motors = '<actuator><motor joint="jj"/><motor joint="j"/></actuator>'
    (tmp_path / "robot.xml").write_text(f"<mujoco><worldbody>{TWO.format('', BALL)}</worldbody>{motors}</mujoco>")
    with pytest.raises(ValueError, match="unknown transmission target 'jj'"):
        load_model(tmp_path / "robot.xml")


def test_missing_and_malformed_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_model(tmp_path / "absent.xml")
    (tmp_path / "cut.xml").write_text(ARM[:200])
    with pytest.raises(ValueError, match="not well-formed"):
        load_model(tmp_path / "cut.xml")


def test_two_free_bodies_that_are_connected_share_their_momentum(tmp_path):
    bodies = "".join(f'<body name="{name}" pos="{x} 0 0"><freejoint/>{BALL}</body>' for x, name in enumerate("ab"))
    tie = '<equality><connect body1="a" body2="b" anchor="0.5 0 0"/></equality>'
    (tmp_path / "pair.xml").write_text(f"<mujoco><worldbody>{bodies}</worldbody>{tie}</mujoco>")
    model = load_model(tmp_path / "pair.xml")
    last = run(model, start(model, qd={0: 1.0}), 60)
    assert last.joint_qd[np.array([0, 6])] == approx([0.5, 0.5], abs=1e-3)


def test_mjcf_connect_weld_and_joint_equalities_hold(tmp_path):
    link = """<body name="{0}" pos="{1}"><joint name="{0}" {2}/>
      <geom type="capsule" fromto="0 0 0 .3 0 0" size=".02"/>{3}</body>"""
    hinge = 'axis="0 1 0"'
    chain = link.format("b", ".3 0 0", hinge, link.format("c", ".3 0 0", hinge, ""))
    others = link.format("d", "0 1 0", hinge, "") + link.format("e", "0 2 0", 'type="ball"', "")
    (tmp_path / "linkage.xml").write_text(f"""<mujoco><worldbody>
      <body name="base">{link.format("a", "0 0 0", hinge, chain)}{others}</body></worldbody>
      <equality><connect body1="c" anchor="0 0 0"/><joint joint1="d" joint2="c" polycoef="0.1 -0.5 0 0 0"/>
      <weld body1="e" body2="base"/></equality></mujoco>""")
    model = load_model(tmp_path / "linkage.xml", self_collisions=False)
    last = run(model, model.state(), 80)
    bodies, (c,), (d,) = (
        sj.forward_kinematics(model, last).body_q,
        last.joint_q[model.coords("c")],
        last.joint_q[model.coords("d")],
    )
    np.testing.assert_allclose(bodies[model.body_id("c"), :3], [0.6, 0, 0], atol=3e-3)
    np.testing.assert_allclose(bodies[model.body_id("e")], [0, 2, 0, 0, 0, 0, 1], atol=2e-3)
    assert c > 0.5 and d == approx(0.1 - 0.5 * c, abs=5e-3)
