"""What an MJCF means, as far as that shows without a step."""

import os
import re
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters
from steel_jax.adapters import load_model, model_from_mujoco
from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf import fields
from steel_jax.collision import materials
from steel_jax.data import validate
from steel_jax.data.topology import JointType, ShapeType
from steel_jax.pipeline.step import checked
from tests.adapters.random_mjcf import random_mjcf
from tests.adapters.texts import BALL, FLOOR, converted, crate, link, mjcf
from tests.running import approx


def body_q(model, q=None):
    q = model.joint_q if q is None else q
    return poses.body_poses(model.topology, model.joint_X_p, model.joint_X_c, model.joint_axis, q)[:-1]


def test_every_field_of_mjmodel_is_simulated_refused_or_without_bearing():
    m = mujoco.MjModel.from_xml_string(random_mjcf(0))
    names = fields.field_names(m)
    assert len(names) > 500 and "opt.gravity" in names
    assert [name for name in names if not fields.is_listed(name)] == []
    assert set(fields.SIMULATED) <= set(names)
    m.opt.disableflags = m.opt.enableflags = 2**30 - 1
    assert fields.unknown_settings(m) == []


def test_field_that_a_later_mujoco_adds_is_refused_unless_at_its_default(monkeypatch):
    monkeypatch.setattr(fields, "is_listed", lambda name: name != "dof_armature")
    converted(link())
    with pytest.raises(NotImplementedError, match=r"new in MuJoCo.*dof_armature.*unknown_fields"):
        converted(link('armature="1"'))
    assert converted(link('armature="1"'), ignore=["unknown_fields"]).topology.dof_count == 1


def test_gravity_total_mass_and_the_main_default_class_are_the_files():
    assert converted(link(), '<option gravity="0 0 -1.62"/>').gravity == approx([0, 0, -1.62])
    text = mjcf(link(), '<default class="main"><geom friction=".3" density="10"/><joint damping="5"/></default>')
    model = model_from_mujoco(mujoco.MjModel.from_xml_string(text))
    assert (model.body_mass[0], model.shape_material_mu[0], model.joint_damping[0]) == approx(
        (0.0419, 0.3, 5), rel=1e-3
    )
    assert not model.body_angular_damping.any()


def test_joints_of_one_body_keep_the_files_order_names_and_keyframes():
    joints = (
        '<joint name="turn"/><joint name="rise" type="slide" ref=".05"/><joint name="eye" type="ball" pos="0 1 0"/>'
    )
    model = converted(f"<body>{joints}{BALL}</body>", '<keyframe><key qpos=".1 .2 0 1 0 0"/></keyframe>')
    assert model.state(0).joint_q == approx([0.1, 0.15, 1, 0, 0, 0])
    assert [model.dofs(name) for name in ("turn", "rise", "eye")] == [slice(0, 1), slice(1, 2), slice(2, 5)]
    assert model.topology.body_count == 1


def test_attached_and_replicated_bodies_are_found_by_their_names(tmp_path):
    (tmp_path / "hand.xml").write_text(mjcf(link()))
    world = (
        link(inside='<attach model="hand" body="a" prefix="left/"/>') + f'<replicate count="2">{crate()}</replicate>'
    )
    (tmp_path / "arm.xml").write_text(mjcf(world, '<asset><model name="hand" file="hand.xml"/></asset>'))
    model = load_model(tmp_path / "arm.xml")
    assert [model.body_id(name) for name in ("a", "left/a", "crate0", "crate1")] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("geom", "rest", "ground", "mu"),
    [
        ('friction=".4"', "", False, 1),
        ('friction=".4" priority="1"', "", False, 0.4),
        ('friction="1.5" priority="-1"', "", False, 1),
        ('condim="1" priority="1"', "", False, 0),
        ('friction=".4"', '<option fricmix="min"/>', False, 0.4),
        ('friction=".25"', '<option fricmix="geometric"/>', False, 0.5),
        ("", '<contact><pair geom1="floor" geom2="crate" friction=".2 .2"/></contact>', False, 0.2),
        ("", '<option o_friction=".3 .3"><flag override="enable"/></option>', False, 0.3),
        ('friction=".1"', "", True, 0.1),
        ('friction=".1" condim="1" priority="-3"', "", True, 0.1),
    ],
)
def test_friction_follows_the_files_rule_and_on_an_added_floor_the_robot(geom, rest, ground, mu):
    model = converted(crate(geom) + FLOOR * (not ground), rest, ground=ground)
    coefficients, acts = materials.friction(model, model.topology.shape_pairs)
    assert (coefficients * acts)[:, 0] == approx([mu])


def test_the_world_can_be_excluded_and_an_idle_weld_filters_nothing():
    assert not len(
        converted(FLOOR + crate(), '<contact><exclude body1="world" body2="crate"/></contact>').topology.shape_pairs
    )
    weld = '<equality><weld body1="crate" body2="table" active="false"/></equality>'
    model = converted(f'<body name="table">{BALL}</body>{crate()}', weld)
    assert len(model.topology.shape_pairs) == 1 and model.joint_enabled[-1] == 0


ARM = f'<body name="base" pos="1 2 3" euler="0 0 90">{{}}{BALL}{link()}</body>'
SCENE = f'{crate()}{ARM}<body name="table">{BALL}</body>'


def test_floating_frees_or_fixes_the_robots_base_alone_where_it_stands():
    rest = '<actuator><motor joint="a"/></actuator><keyframe><key qpos="0 0 5 1 0 0 0 {} .3"/></keyframe>'
    fixed = converted(SCENE.format(""), rest.format(""))
    free = converted(SCENE.format("<freejoint/>"), rest.format("1 2 3 1 0 0 1"))
    freed = converted(SCENE.format(""), rest.format(""), floating=True)
    held = converted(SCENE.format("<freejoint/>"), rest.format("1 2 3 1 0 0 1"), floating=False)
    for changed, like in ((freed, free), (held, fixed)):
        assert changed.topology == like.topology
        chex.assert_trees_all_close(changed, like, atol=1e-6)
    assert list(freed.topology.joint_type) == [JointType.FREE, JointType.FREE, JointType.REVOLUTE, JointType.FIXED]
    assert converted(link() + crate(), floating=False).topology.dof_count == 7
    with pytest.raises(ValueError, match=r"no base to free.*inside a <body>"):
        converted(link(), floating=True)
    assert converted(f"<body>{BALL}</body>", floating=True).topology.dof_count == 6
    assert converted(ARM.format(""), '<compiler fusestatic="true"/>', floating=True).topology.dof_count == 7


def test_position_and_rotation_move_bodies_keyframes_and_anchors_on_the_world():
    world = FLOOR + SCENE.format("") + f'<body mocap="true" pos="0 1 0">{BALL}</body>'
    rest = '<equality><weld body1="crate"/></equality><keyframe><key qvel="1 0 0 0 2 0 3"/></keyframe>'
    place = np.array([1, 2, 3, 0, 0.6, 0, 0.8])
    plain, moved = converted(world, rest), converted(world, rest, position=place[:3], rotation=place[3:])
    for read in (
        body_q,
        lambda model: body_q(model, model.key_q[0]),
        lambda model: model.shape_transform[-1],
        lambda model: model.joint_X_p[-1],
        lambda model: model.control(0).mocap_q,
    ):
        np.testing.assert_allclose(read(moved), poses.compose(place, np.asarray(read(plain))), atol=1e-6)
    np.testing.assert_allclose(moved.key_qd[0, :6], poses.rotate(place, [[1, 0, 0], [0, 2, 0]]).ravel(), atol=1e-6)


@pytest.mark.parametrize("kind", ["sphere", "capsule", "cylinder", "ellipsoid", "box", "mesh"])
def test_ground_lifts_each_kind_of_shape_until_it_touches(kind):
    shape = 'mesh="m"' if kind == "mesh" else 'size=".1 .2 .3"'
    body = f'<body pos="0 0 -1" euler="20 30 40"><freejoint/><geom type="{kind}" {shape} pos=".1 0 0"/></body>'
    asset = '<asset><mesh name="m" vertex="0 0 0 .3 0 0 0 .2 0 0 0 -.4"/></asset>'
    m = mujoco.MjModel.from_xml_string(mjcf(FLOOR + body, asset))
    model, data = converted(body, asset, ground=True), mujoco.MjData(m)
    adapters.state_to_mujoco(model, model.state(), data)
    mujoco.mj_forward(m, data)
    assert mujoco.mj_geomDistance(m, data, 0, 1, 1, None) == approx(0, abs=1e-5)


def test_anchor_on_the_world_is_lifted_with_its_robot():
    model = converted(link(pos="0 0 -1"), '<equality><connect body1="a" anchor="0 0 .3"/></equality>', ground=True)
    assert model.joint_X_p[:, 2] == approx([0.1, 0.4], abs=1e-6)


@pytest.mark.slow
def test_height_field_has_mujocos_surface():
    rng = np.random.default_rng(0)
    heights = " ".join(map(str, rng.uniform(size=20)))
    asset = f'<asset><hfield name="h" nrow="4" ncol="5" size="2 1 .3 .1" elevation="{heights}"/></asset>'
    m = mujoco.MjModel.from_xml_string(
        mjcf(crate(pos="9 0 0") + '<geom type="hfield" hfield="h" euler="0 0 30"/>', asset)
    )
    model, data, down = model_from_mujoco(m), mujoco.MjData(m), np.array([0, 0, -1.0])
    mujoco.mj_forward(m, data)
    origins = np.c_[rng.uniform(-0.7, 0.7, (30, 2)), np.ones(30)]
    expected = [mujoco.mj_ray(m, data, origin, down, None, True, -1, None) for origin in origins]
    assert sj.raycast(model, model.state(), origins, down).distance == approx(expected, abs=1e-5)


TWO = link(inside='<site name="s"/>') + link(name="b", pos="1 0 1", inside='<site name="t"/>')
MOTORS = '<actuator>{}<motor name="plain" joint="b"/></actuator><keyframe><key name="k"/></keyframe>'
TENDON = '<tendon><spatial name="it" {}><site site="s"/><site site="t"/></spatial></tendon>' + MOTORS.format(
    '<motor tendon="it"/>'
)
PAIR = '<contact><pair name="it" geom1="a" geom2="b" {}/></contact>'
SLEEP = '<option><flag sleep="enable"/></option>'
FLEX = '<flexcomp name="it" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2"><edge equality="true"/></flexcomp>'


@pytest.mark.filterwarnings("ignore:MuJoCo")
@pytest.mark.parametrize(
    ("message", "world", "rest", "fault", "fix"),
    [
        ("pid: 'it'", TWO, MOTORS, '<pid name="it" joint="a" kp="5" ki="1"/>', ""),
        ("dcmotor: 'it'", TWO, MOTORS, '<dcmotor name="it" joint="a" motorconst="1" resistance="1"/>', ""),
        ("so3: 'it'", TWO, MOTORS, '<orientation name="it" site="s" refsite="t"/>', ""),
        ("slidercrank", TWO, MOTORS, '<general cranksite="s" slidersite="t" cranklength="2"/>', ""),
        (
            "cubics: 'it'",
            TWO,
            MOTORS.format('<motor name="it" joint="a" nsample="9" delay=".01" {}/>'),
            'interp="cubic"',
            'interp="linear"',
        ),
        ("nonlinear springs of tendons", TWO, TENDON, 'stiffness="1 2"', 'stiffness="1"'),
        ("nonlinear damping of tendons", TWO, TENDON, 'damping="1 2"', 'damping="1"'),
        ("nonlinear springs: 'a'", link("{}"), "", 'stiffness="1 0 2"', 'stiffness="1"'),
        ("nonlinear damping: 'a'", link("{}"), "", 'damping="1 2"', 'damping="1"'),
        ("plastic springs: 'a'", link('stiffness="1" {}'), "", 'springyield="1"', ""),
        ("adhesive geoms: 'a'", link(geom="{}"), "", 'adhesion="1"', ""),
        ("ellipsoid fluid model: 'a'", link(geom="{}"), '<option density="1"/>', 'fluidshape="ellipsoid"', ""),
        ("anisotropic friction: 'it'", TWO, PAIR, 'friction="1 .5"', 'friction="0.8 0.8"'),
        ("pairs with adhesion: 'it'", TWO, PAIR, 'adhesion="1"', ""),
        ("starting asleep: 'b'", f'<body name="b" {{}}><freejoint/>{BALL}</body>', SLEEP, 'sleep="init"', ""),
        ("flex: 'it'", TWO + "{}", "", FLEX, ""),
    ],
)
def test_what_is_not_simulated_is_refused_by_name_and_the_advice_works(message, world, rest, fault, fix):
    with pytest.raises(NotImplementedError, match=message) as refusal:
        converted(world.format(fault), rest.format(fault))
    validate.check_model(converted(world.format(fix), rest.format(fix)))
    if names := re.findall(r"ignore=\['(\w+)'\]", str(refusal.value)):
        model = converted(world.format(fault), rest.format(fault), ignore=names)
        validate.check_model(model)
        assert model.topology.actuator_label == ("plain",) * ("plain" in rest)


def test_ignore_also_leaves_out_what_could_be_simulated():
    world = TWO + f'<body gravcomp="1"><joint type="ball" range="0 30" stiffness="1"/>{BALL}</body>'
    rest = TENDON.format("") + PAIR.format("") + '<option density="1"/>'
    names = ["tendons", "contact_pairs", "fluid", "gravity_compensation", "ball_joint_settings"]
    for model, has in ((converted(world, rest), True), (converted(world, rest, ignore=names), False)):
        parts = model.tendon_stiffness, model.pair_friction, model.fluid_density, model.body_gravcomp, model.ball_limit
        assert [part is not None for part in parts] == [has] * 5
    with pytest.raises(ValueError, match=r"cannot ignore.*tendon'"):
        converted(world, rest, ignore=["tendon"])


def test_too_large_a_world_is_refused_before_it_is_compiled(monkeypatch):
    monkeypatch.setattr(mujoco.MjSpec, "compile", None)
    with pytest.raises(ValueError, match="49,995,000 pairs of shapes"):
        converted(f"<body><freejoint/>{BALL}</body>" * 10_000)
    with pytest.raises(ValueError, match="5,000 DOFs"):
        converted(f"<body><joint/>{BALL}</body>" * 5_000)


def test_loading_prints_nothing_writes_nothing_and_does_not_start_warp(tmp_path):
    (tmp_path / "old.xml").write_text(mjcf(link(), '<compiler settotalmass="14"/>'))
    program = """import sys, steel_jax
assert "mujoco" not in sys.modules
from steel_jax.adapters import example_path, load_model
assert load_model("old.xml").body_mass.sum() == 14
load_model(example_path("nv_humanoid.xml"), ground=True)
assert not {"warp", "newton"} & set(sys.modules)"""
    root = str(Path(sj.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": root},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["old.xml"]


def test_spec_and_mjmodel_are_left_as_they_were():
    spec = mujoco.MjSpec.from_string(mjcf(SCENE.format(""), '<option><flag gravity="disable"/></option>'))
    m, text = spec.compile(), spec.to_xml()
    model_from_mujoco(spec, floating=True, ground=True, position=(1, 0, 0))
    model_from_mujoco(m, position=(1, 0, 0))
    assert spec.to_xml() == text and m.opt.gravity[2] == -9.81 and m.qpos0[0] == 0
    with pytest.raises(ValueError, match="needs an MjSpec"):
        model_from_mujoco(m, floating=True)


def test_looks_time_step_and_sensors_are_kept_saved_and_exported_but_reach_no_step(tmp_path):
    def dressed(size):
        inside = (
            f'<site name="imu"/><geom name="skin" size="{size}" material="red" contype="0" conaffinity="0" mass="0"/>'
        )
        inside += '<geom type="mesh" mesh="m" rgba="0 1 0 1" contype="0" conaffinity="0" mass="0"/>'
        rest = """<option timestep=".004"/><sensor><gyro name="spin" site="imu" noise=".1"/></sensor><asset>
          <material name="red" rgba="1 0 0 1"/><mesh name="m" vertex="0 0 0 3 0 0 0 2 0 0 0 1"/></asset>"""
        return converted(link(inside=inside), rest)

    model = dressed(0.2)
    extras, catalog = model.extras, model.extras.catalog
    assert extras.timestep == approx(0.004) and extras.visual_rgba[1:].tolist() == [[1, 0, 0, 1], [0, 1, 0, 1]]
    assert list(catalog.visual_type) == [ShapeType.SPHERE] * 2 + [ShapeType.MESH]
    assert list(catalog.visual_shape) == [0, -1, -1] and catalog.mesh_vertices.max(0) == approx([3, 2, 1], abs=1e-5)
    assert (catalog.sensor_type, catalog.sensor_object) == (("gyro",), (f"site {model.topology.site_label[0]}",))
    assert checked(model, model.state(), model.control(), 0.01, None, None).model.extras is None
    assert jax.tree.map(lambda *x: jnp.stack(x), model, dressed(0.3)).extras.visual_scale[:, 1, 0] == approx([0.2, 0.3])
    sj.save(tmp_path / "model.npz", model)
    chex.assert_trees_all_equal(sj.load(tmp_path / "model.npz"), model)
    exported = jax.export.export(jax.jit(lambda model: model.extras.timestep))(model)
    assert jax.export.deserialize(exported.serialize()).call(model) == extras.timestep


@pytest.mark.parametrize("seed", range(4))
def test_states_and_controls_go_to_mujoco_and_back_and_every_feature_is_saved(seed, tmp_path):
    m, rng = mujoco.MjModel.from_xml_string(random_mjcf(seed)), np.random.default_rng(seed)
    model, data, back = model_from_mujoco(m), mujoco.MjData(m), mujoco.MjData(m)
    mujoco.mj_integratePos(m, data.qpos, rng.normal(size=m.nv), 1)
    names = ("qpos", "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")
    for name in names[1:-1]:
        setattr(data, name, rng.normal(size=getattr(data, name).shape))
    data.xfrc_applied[0] = 0
    adapters.state_to_mujoco(model, adapters.state_from_mujoco(model, data), back)
    adapters.control_to_mujoco(model, adapters.control_from_mujoco(model, data), back)
    for name in names:
        np.testing.assert_allclose(getattr(back, name), getattr(data, name), atol=1e-5)
    with pytest.raises(ValueError, match="has 1 bodies and the MjData"):
        adapters.state_from_mujoco(converted(link()), data)
    sj.save(tmp_path / "model.npz", model)
    chex.assert_trees_all_equal(sj.load(tmp_path / "model.npz"), model)


def test_missing_activations_and_leaves_are_named():
    model = converted(TWO, TENDON.format("") + '<actuator><general joint="a" dyntype="filter"/></actuator>')
    with pytest.raises(ValueError, match=r"state\.act is None"):
        sj.step(model, model.state().replace(act=None), model.control(), 0.01)
    with pytest.raises(ValueError, match=r"model\.tendon_damping is None"):
        sj.step(model.replace(tendon_damping=None), model.state(), model.control(), 0.01)
