import difflib
import os
import re
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import load_model, write_changes
from tests.adapters.texts import BALL, FLOOR, link, mjcf

ARM = """<?xml version="1.0"?>
<!-- An arm -- with a comment that is not XML: <joint name="elbow"/> -->
<mujoco model='arm'>
  <default><joint axis="0 1 0" damping="0.10"/><geom friction="0.4 0.02 0.01"/></default>
  <worldbody>
    <body name="upper" pos="0 0 1">
      <inertial pos="0.0 0 -.2" euler="0 30 0" mass = '1.50' diaginertia="0.020 0.030 0.040"/>
      <joint name="shoulder" ref="10" range="-90  90" margin="0.01"/>
      <body pos="0 0 -.4"> <!-- the forearm -->
        <joint/>
        <geom type="capsule" size="0.03" fromto="0 0 0 0 0 -.3"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed name="belt" stiffness="1"><joint joint="shoulder" coef="1"/></fixed></tendon>
  <actuator>
    <motor name="motor" joint="shoulder" gear="2" armature="0.01"></motor>
    <position name="servo" joint="shoulder" kp="10" kv="1"/>
    <velocity joint="shoulder" kv="0.5"/>
    <general tendon="belt" gainprm="3" biastype="affine" biasprm="0.1 -2 -0.2"/>
  </actuator>
</mujoco>
"""
URDF = """<robot name="r">
  <link name="base"/>
  <link name="arm">
    <inertial> <!-- from CAD -->
      <origin xyz="0 0 -2.0E-1" rpy="0.3 0.2 0.1" />
      <mass value="1.0" />
      <inertia ixx="0.02" ixy="0.0" ixz="0.0" iyy="0.03" iyz="0.0" izz="0.04" />
    </inertial>
    <collision><geometry><cylinder radius="0.10" length="0.4"/></geometry></collision>
  </link>
  <link name="tool"/>
  <joint name="hinge" type="continuous">
    <parent link="base"/><child link="arm"/><axis xyz="0 1 0"/>
  </joint>
  <joint name="flange" type="fixed"><parent link="arm"/><child link="tool"/></joint>
</robot>
"""
TENSOR = np.array([[0.03, 0.002, -0.001], [0.002, 0.04, 0.003], [-0.001, 0.003, 0.05]])
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def changed(model, **entries):
    """Each keyword is a field, with `(index, value)`. It uses NumPy, so that nothing is compiled."""
    fields = {name: np.array(getattr(model, name)) for name in entries}
    for name, (index, value) in entries.items():
        fields[name][index] = value
    return model.replace(**fields)


def scaled(model, factor, *fields):
    return model.replace(**{name: np.float32(factor) * np.asarray(getattr(model, name)) for name in fields})


def saved(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder / next(iter(files))


@pytest.fixture
def write(tmp_path):
    """Gives the new text, MuJoCo's model of it, and what was left out."""

    def write(text, edit, **keywords):
        source, target = saved(tmp_path, {"source.xml": text}), tmp_path / "target.xml"
        before = load_model(source, **keywords)
        left_out = write_changes(before, edit(before), source, target)
        return target.read_bytes().decode(), mujoco.MjModel.from_xml_path(str(target)), left_out

    return write


def new_lines(old, new):
    return [line[2:].strip() for line in difflib.ndiff(old.splitlines(), new.splitlines()) if line[0] == "+"]


def inertia_of(m, body):
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, m.body_iquat[body])
    return axes.reshape(3, 3) * m.body_inertia[body] @ axes.reshape(3, 3).T


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6 * np.abs(expected).max())


def fitted_arm(model):
    model = scaled(model, 0.8, "actuator_gain", "actuator_bias")
    return changed(
        model,
        body_mass=(1, 0.7),
        body_com=(..., [[0.01, 0, -0.25], [0, 0.02, -0.1]]),
        body_inertia=(..., [TENSOR, TENSOR / 4]),
        joint_damping=(1, 0.3),
        joint_armature=(0, 0.2),
        joint_stiffness=(0, 2),
        joint_rest_q=(0, 0.5),
        joint_limit_upper=(0, 2),
        joint_effort_limit=(0, 50),
        actuator_gear=(0, 3),
        tendon_damping=(0, 0.05),
        tendon_term_weight=(0, 1.5),
        gravity=(2, -9.7),
    )


@pytest.mark.parametrize("text", [ARM, URDF], ids=["mjcf", "urdf"])
def test_no_change_keeps_every_byte(write, text):
    assert write(text, lambda model: model)[::2] == (text, [])


def test_only_the_changed_numbers_change(write):
    def edit(model):
        return changed(model, body_mass=(0, 1.6), body_com=((0, 1), 0.01), joint_damping=(1, 0.25))

    windows = ARM.replace("\n", "\r\n")
    expected = windows.replace("'1.50'", "'1.6'").replace("0.0 0 -.2", "0.0 0.01 -.2")
    assert write(windows, edit, ground=True)[::2] == (expected.replace("<joint/>", '<joint damping="0.25"/>'), [])


def test_mujoco_reads_the_fitted_numbers(write):
    text, m, left_out = write(ARM, fitted_arm)
    assert not left_out
    assert_close(m.body_mass[1:], [1.5, 0.7])
    assert_close([inertia_of(m, 1), inertia_of(m, 2)], [TENSOR, TENSOR / 4])
    assert_close(m.jnt_actfrcrange[0], [-50, 50])
    assert_close(m.dof_armature[0], 0.2 - 0.01 * 3**2)
    assert_close([m.qpos_spring[0], m.jnt_range[0, 1]], np.radians(10) + np.array([0.5, 2.01]))
    assert_close(m.actuator_gainprm[:, 0], 0.8 * np.array([1, 10, 0.5, 3]))
    assert_close(m.actuator_biasprm[:, :3], 0.8 * np.array([[0, 0, 0], [0, -10, -1], [0, 0, -0.5], [0.1, -2, -0.2]]))
    assert 'range="-90  125.16' in text and 'kp="8" kv="0.8"' in text and 'kv="0.4"' in text
    assert '<!-- the forearm -->\n        <inertial pos="0 0.02 -0.1" mass="0.7" fullinertia="0.0075 ' in text


@pytest.mark.slow
@pytest.mark.parametrize("text", [ARM, URDF], ids=["mjcf", "urdf"])
def test_mujoco_moves_like_the_fitted_model(write, tmp_path, text):
    def edit(model):
        if text == ARM:
            return fitted_arm(model)
        return changed(model, body_mass=(2, 0.3), body_com=(2, [0.2, 0, 0]), body_inertia=(np.s_[1:], TENSOR))

    _, m, _ = write(text, edit)
    model, data = edit(load_model(tmp_path / "source.xml")), mujoco.MjData(m)
    m.opt.timestep, data.ctrl = 1e-4, 0.3
    mujoco.mj_step(m, data, 3000)
    control = model.control().replace(ctrl=np.full(m.nu, 0.3, np.float32))
    state = jax.lax.fori_loop(0, 3000, lambda _, state: sj.step(model, state, control, 1e-4), model.state())
    assert np.abs(state.joint_q).max() > 0.1
    np.testing.assert_allclose(state.joint_q, data.qpos - m.qpos0, atol=1e-3)


def test_size_of_a_geom_leaves_its_bodys_inertia(write):
    def edit(model):
        return changed(model, shape_scale=(0, [0.04, 0.2, 0]), shape_material_mu_torsional=(0, 0.05))

    old, (_, m, left_out) = mujoco.MjModel.from_xml_string(ARM), write(ARM, edit)
    assert not left_out
    assert_close(
        [m.geom_size[0], m.geom_friction[0], m.geom_pos[0]], [[0.04, 0.2, 0], [0.4, 0.05, 0.01], [0, 0, -0.15]]
    )
    assert_close(inertia_of(m, 2), inertia_of(old, 2))
    assert_close(m.body_mass, old.body_mass)


@pytest.mark.parametrize("setting", ['inertiafromgeom="true"', 'settotalmass="7"', 'fusestatic="true"'])
def test_compiler_setting_does_not_override_a_mass_or_move_the_others(write, setting):
    stale = '<inertial pos="0 0 0" mass="9" diaginertia="1 1 1"/>'
    inside = f'<body pos=".3 0 0">{BALL}</body>' + link(name="b", inside=stale)
    text = mjcf(link(inside=inside), f"<compiler {setting}/>")
    old, (_, m, left_out) = mujoco.MjModel.from_xml_string(text), write(text, lambda x: changed(x, body_mass=(0, 2)))
    assert not left_out
    assert_close(m.body_mass[1:], [2, *old.body_mass[2:]])
    assert_close(m.body_ipos[1], old.body_ipos[1])
    assert_close([inertia_of(m, i) for i in range(m.nbody)], [inertia_of(old, i) for i in range(m.nbody)])


def test_numbers_that_mujoco_derives_stay_as_they_were(write):
    world = link('range="-30 30"') + link('springdamper="0.1 1"', name="b", pos="1 0 0")
    text = mjcf(world, '<actuator><position joint="a" kp="5" dampratio="1" inheritrange="1"/></actuator>')
    _, m, left_out = write(text, lambda x: scaled(x, 2, "body_mass", "body_inertia", "joint_limit_upper"))
    assert not left_out
    for field in ("actuator_biasprm", "actuator_ctrlrange", "jnt_stiffness", "dof_damping"):
        assert_close(getattr(m, field), getattr(mujoco.MjModel.from_xml_string(text), field))


def test_shortcut_that_becomes_general_takes_nothing_new_from_its_class(write):
    actuators = '<motor joint="a"/><position joint="a" timeconst="0.1"/><damper joint="a" kv="2" ctrlrange="0 1"/>'
    text = mjcf(link(), f'<default><position kp="7" kv="1"/></default><actuator>{actuators}</actuator>')
    _, m, left_out = write(text, lambda x: changed(scaled(x, 2, "actuator_gain"), actuator_bias=((2, 0), 0.5)))
    assert not left_out
    assert m.actuator_biastype.tolist() == [0, 1, 1] and m.actuator_dyntype.tolist() == [0, 3, 0]
    assert_close(m.actuator_gainprm[:, :3], [[2, 0, 0], [14, 0, 0], [0, 0, -2]])
    assert_close(m.actuator_biasprm[1:, :3], [[0, -7, -1], [0.5, 0, 0]])


def test_flat_body_loads_despite_rounding(write):
    axes = np.linalg.qr(TENSOR)[0]
    flat = axes * [0.01, 0.02, 0.03 + 1e-8] @ axes.T
    _, m, left_out = write(ARM, lambda x: changed(x, body_inertia=(0, flat)))
    assert not left_out
    np.testing.assert_allclose(inertia_of(m, 1), flat, atol=1e-6)


def test_what_an_mjcf_cannot_hold_is_named(write):
    copies = f'<replicate count="2" offset="1 0 0">{link(name="copy")}</replicate>'
    text = mjcf(link('type="ball"') + copies, '<compiler boundmass="1"/>')

    def edit(model):
        damping, restitution = ([0, 3], 0.1), (0, 0.5)
        model = changed(model, body_mass=(0, 0.5), joint_damping=damping, shape_material_restitution=restitution)
        return changed(model, shape_material_mu=(-1, 0.3), joint_axis=(4, [1, 0, 0])).replace(body_gravcomp=np.ones(3))

    assert sorted(write(text, edit, ground=True)[2]) == [
        "body_gravcomp: only one of the two models has this field",
        "body_mass[a]: the file's other settings make it load as [1.], not [0.5]",
        "joint_axis[copy1]: this field is not written to files",
        "joint_damping[a]: MJCF has one number for all the DOFs of a joint",
        "joint_damping[copy0]: it has no element of its own, since <replicate>, <attach> or a keyword made it",
        "shape_material_mu[ground_plane]: the floor that ground= adds is not in the file",
        "shape_material_restitution[a]: MJCF has no restitution",
    ]


def test_keywords_and_earlier_edits_stay_out_of_the_file(tmp_path):
    pair = '<contact><pair geom1="a" geom2="floor"/></contact>'
    text = mjcf(f'{FLOOR}<body name="base">{BALL}{link()}</body>', pair)
    source = saved(tmp_path, {"robot.xml": text})
    before = changed(load_model(source, floating=True, ground=True, position=(1, 2, 3)), joint_armature=(6, 0.5))
    after = changed(before, joint_friction=(6, 0.2), pair_friction=((0, 0), 0.6))
    assert write_changes(before, after, source, source) == []
    expected = text.replace('"a" />', '"a" frictionloss="0.2" />').replace('"floor"/>', '"floor" friction="0.6 0.6"/>')
    assert source.read_text() == expected and list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("name", ["robot/scene.xml", "robot/fitted.xml", "out/deep/fitted.xml"])
def test_includes_and_meshes_are_found_from_the_target(tmp_path, name):
    files = {
        "robot/scene.xml": '<mujoco><include file="parts/arm.xml"/><include file="floor.xml"/></mujoco>',
        "robot/floor.xml": mjcf(FLOOR),
        "robot/parts/arm.xml": mjcf(
            '<include file="link.xml"/>', '<compiler meshdir="meshes"/><asset><mesh file="a.obj"/></asset>'
        ),
        "robot/parts/link.xml": "<mujoco>" + link(geom='type="mesh" mesh="a"') + "</mujoco>",
        "robot/meshes/a.obj": TETRAHEDRON,
    }
    source, target = saved(tmp_path, files), tmp_path / name
    target.parent.mkdir(parents=True, exist_ok=True)
    before = load_model(source)
    assert write_changes(before, changed(before, joint_damping=(0, 0.5)), source, target) == []
    m = mujoco.MjModel.from_xml_path(str(target))
    assert m.dof_damping == 0.5 and m.ngeom == 2
    touched = [path for path, text in files.items() if (tmp_path / path).read_text() != text]
    assert touched == (["robot/parts/link.xml"] if target == source else [])


def test_urdf_gets_inertials_dynamics_limits_and_sizes(write):
    def edit(model):
        return changed(
            model,
            body_mass=(2, 0.3),
            body_inertia=(np.s_[1:], TENSOR),
            joint_damping=(0, 0.1),
            joint_friction=(0, 0.2),
            joint_limit_lower=(0, -1),
            joint_limit_upper=(0, 2),
            joint_effort_limit=(0, 6),
            shape_scale=((0, 1), 0.3),
            joint_armature=(0, 0.01),
            gravity=(2, -9),
            shape_material_mu=(0, 0.5),
        )

    as_written = '  <mujoco><compiler fusestatic="false"/></mujoco>\n</robot>'
    text, m, left_out = write(URDF.replace("</robot>", as_written), edit)
    assert left_out == [
        "gravity: URDF has no gravity",
        "joint_armature[hinge]: URDF has no armature",
        "shape_material_mu[arm_collision_0]: URDF has no contact friction",
    ]
    assert_close([inertia_of(m, m.body(name).id) for name in ("arm", "tool")], [TENSOR, TENSOR])
    assert_close(np.r_[m.dof_damping, m.dof_frictionloss, m.jnt_range[0], m.body("tool").mass], [0.1, 0.2, -1, 2, 0.3])
    assert '<limit effort="6" velocity="0" lower="-1" upper="2"/>' in text
    assert 'radius="0.10" length="0.6"' in text and 'xyz="0 0 -2.0E-1" rpy="0.3 0.2 0.1"' in text
    assert '<link name="tool">\n    <inertial>\n      <origin xyz="0 0 0"/>\n      <mass value="0.3"/>' in text


def test_urdf_finds_its_meshes_from_another_folder(tmp_path):
    text = re.sub("<cylinder.*?>", '<mesh filename="package://robot/a.obj"/>', URDF)
    source = saved(tmp_path, {"src/robot/urdf/r.urdf": text, "src/robot/a.obj": TETRAHEDRON})
    model = load_model(source, floating=True)
    for name, mesh in (("src/r.urdf", "package://robot/a.obj"), ("r.urdf", "src/robot/a.obj")):
        assert write_changes(model, model, source, tmp_path / name) == []
        assert (tmp_path / name).read_text() == text.replace("package://robot/a.obj", mesh)


def test_failure_names_its_cause_and_leaves_the_file(tmp_path):
    source = saved(tmp_path, {"arm.xml": ARM, "other.urdf": URDF})
    model, other = load_model(source), load_model(tmp_path / "other.urdf")
    for before, after, message in (
        (model, changed(model, body_mass=(0, np.nan)), "body_mass of .*upper.* is nan"),
        (model, changed(model, body_inertia=(0, np.diag([1, 1, 3]))), "no body can have the inertia of .*upper"),
        (model, changed(model, shape_scale=(0, 0)), "would not load with the new numbers"),
        (model, other, "differ in their topology"),
        (other, other, "not those of .*arm.xml"),
    ):
        with pytest.raises(ValueError, match=message):
            write_changes(before, after, source, source)
    assert source.read_text() == ARM


@pytest.mark.slow
@pytest.mark.skipif("STEEL_JAX_DATA" not in os.environ, reason="STEEL_JAX_DATA does not name the robots' folder")
@pytest.mark.parametrize(
    "name",
    ["double_pendulum/acrobot.urdf", "go2/go2.xml", "g1/g1_29dof.xml", "panda/panda.xml", "robotiq_2f85/2f85.xml"],
)
def test_real_robot_loads_in_mujoco_with_its_new_numbers(tmp_path, name):
    source = Path(os.environ["STEEL_JAX_DATA"], name)
    before, target = load_model(source, ground=name.startswith("g")), tmp_path / source.name
    after = scaled(before, 1.1, "body_mass", "body_inertia", "body_com", "actuator_gain", "actuator_bias")
    hinges = before.topology.dof_is_scalar != 0
    after = changed(after, joint_damping=(hinges, 0.37), joint_friction=(hinges, 0.21))
    assert write_changes(before, after, source, target) == []
    m = mujoco.MjModel.from_xml_path(str(target))
    # MuJoCo merges a URDF's fixed links, which here are the base and one without mass.
    bodies = [after.body_id(m.body(body).name) for body in range(1, m.nbody)]
    assert_close(m.body_mass[1:], after.body_mass[bodies])
    assert_close([inertia_of(m, body) for body in range(1, m.nbody)], after.body_inertia[bodies])
    assert_close(m.dof_damping[hinges[: m.nv]], 0.37)
    np.testing.assert_allclose(m.actuator_gainprm[:, 0], after.actuator_gain, rtol=1e-6)
    for line in new_lines(source.read_text(), target.read_text()):
        assert re.match('<(inertia|mass|origin|joint|dynamics|general|compiler|link name="world")', line)
