"""URDFs: against their specification, and against Newton's importer where that follows it."""

import numpy as np
import pytest
import trimesh
from pytest import approx
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import example_path, load_model, model_from_newton, write_changes
from steel_jax.adapters.newton.files import newton_builder
from tests.scenes import DT

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MASS = '<inertial><mass value="1"/><inertia ixx=".1" iyy=".1" izz=".1"/></inertial>'
BOX = '<collision><geometry><box size=".2 .2 .2"/></geometry></collision>'


def link(name, inside=MASS):
    return f'<link name="{name}">{inside}</link>'


def joint(name, kind, parent, child, inside=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def arm(kind="revolute", inside="", tip=MASS):
    return link("a") + link("b", tip) + joint("j", kind, "a", "b", inside)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **keywords):
        header = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
        (tmp_path / "r.urdf").write_text(f'{header}<robot name="r">{text}</robot>', encoding)
        return load_model(tmp_path / "r.urdf", **keywords)

    return load


@pytest.mark.parametrize("floating", [False, True])
def test_names_coordinates_and_numbers_are_newtons(floating):
    path = example_path("quadruped.urdf")
    ours = load_model(path, floating=floating)
    theirs = model_from_newton(newton_builder(path, floating=floating).finalize())
    for name in ("body_label", "joint_label", "joint_type", "joint_parent"):
        assert list(getattr(ours.topology, name)) == list(getattr(theirs.topology, name))
    for name in ("body_mass", "body_com", "body_inertia", "joint_q"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    for name in ("joint_axis", "joint_effort_limit", "joint_velocity_limit"):
        np.testing.assert_allclose(getattr(ours, name)[-12:], getattr(theirs, name)[-12:], atol=1e-6)
    q = ours.joint_q.at[-12:].set(np.linspace(-1, 1, 12))
    found, expected = (sj.forward_kinematics(x, x.state().replace(joint_q=q)).body_q for x in (ours, theirs))
    np.testing.assert_allclose(found[:, :3], expected[:, :3], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "limit", "expected"),
    [
        ("revolute", 'lower="-1" upper="2"', (-1, 2)),
        ("prismatic", 'upper="1"', (0, 1)),
        ("revolute", 'lower="-1"', (-1, 0)),
        ("revolute", 'lower=".5" upper=".5"', (0.5, 0.5)),
        ("revolute", 'lower="0" upper="-1"', (-1e10, 1e10)),
        ("revolute", "", (-1e10, 1e10)),
        ("continuous", 'lower="-1" upper="1"', (-1e10, 1e10)),
    ],
)
def test_limits(load, kind, limit, expected):
    model = load(arm(kind, f'<limit {limit} effort="5" velocity="2"/><dynamics damping=".25" friction=".1"/>'))
    assert (model.joint_limit_lower[0], model.joint_limit_upper[0]) == approx(expected)
    assert model.joint_q[0] == np.clip(0, *expected)
    assert (model.joint_effort_limit[0], model.joint_velocity_limit[0]) == (5, 2)
    assert (model.joint_damping[0], model.joint_friction[0]) == approx((0.25, 0.1))
    assert model.joint_axis[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("axis", [(0, 0, 1), (0, 1, 0), (1, 2, -2)])
def test_planar_joint_slides_in_its_plane_and_turns_about_its_axis(load, axis):
    model = load(arm("planar", f'<axis xyz="{" ".join(map(str, axis))}"/>'), joint_q={"j": (0.3, 0.4, 0.7)})
    pose, normal = sj.forward_kinematics(model, model.state()).body_q[1], np.divide(axis, np.linalg.norm(axis))
    assert (np.linalg.norm(pose[:3]), pose[:3] @ normal) == approx((0.5, 0), abs=1e-6)
    assert Rotation.from_quat(pose[3:]).as_rotvec() == approx(0.7 * normal, abs=1e-6)


@pytest.mark.parametrize("root", ["world", "odom"])
def test_floating_joint_frees_its_child_where_it_stands(load, root):
    text = link(root, "") + link("b", MASS + BOX) + joint("j", "floating", root, "b", '<origin xyz="0 0 .5"/>')
    for floating in (None, True):
        model = load(text, floating=floating)
        assert model.joint_q[model.coords("j")].tolist() == model.joint_q.tolist() == [0, 0, 0.5, 0, 0, 0, 1]


def test_mimics_start_where_their_leaders_put_them_and_stay(load):
    text = (
        "".join(map(link, "pabcd"))
        + joint("jc", "revolute", "p", "c", '<mimic joint="jb" multiplier="20" offset=".1"/>')
        + joint("jb", "prismatic", "p", "b", '<mimic joint="ja" multiplier="-1" offset=".004"/>')
        + joint("ja", "prismatic", "p", "a", '<limit lower="0" upper=".04"/>')
        + joint("jd", "fixed", "c", "d", '<mimic joint="ja"/>')
    )
    model = load(text)
    assert model.joint_q == approx([0.18, 0.004, 0])
    assert np.abs(sj.step(model, model.state(), model.control(), DT).joint_qd).max() < 1e-4
    assert load(text, joint_q={"r/ja": 0.01}).joint_q == approx([-0.02, -0.006, 0.01])


def test_shapes_have_their_sizes_and_colours(load):
    shapes = '<capsule radius=".05" length=".2"/>', '<cylinder radius=".1" length=".4"/>', '<sphere radius="0"/>'
    colliders = "".join(f'<collision name="same"><geometry>{shape}</geometry></collision>' for shape in shapes)
    looks = "".join(
        f'<visual><geometry><sphere radius="1"/></geometry>{material}</visual>'
        for material in ('<material name="red"/>', '<material name=""><color rgba="0 1 0 1"/></material>')
    )
    model = load('<material name="red"><color rgba="1 0 0 1"/></material>' + arm(tip=MASS + looks + colliders))
    assert model.shape_scale[:, :2] == approx(np.array([[0.05, 0.1], [0.1, 0.2]]))
    assert np.asarray(model.extras.visual_rgba[2:]).tolist() == [[1, 0, 0, 1], [0, 1, 0, 1]]
    assert model.body_mass.tolist() == [1, 1]


@pytest.mark.parametrize(("suffix", "kind"), [("stl", "stl"), ("STL", "stl_ascii"), ("obj", "obj"), ("dae", "dae")])
def test_mesh_of_any_format_is_scaled_and_mirrored(load, tmp_path, suffix, kind):
    data = trimesh.creation.box(bounds=[(0, 0, 0), (1, 2, 3)]).export(file_type=kind)
    (tmp_path / f"part.{suffix}").write_bytes(data.encode() if isinstance(data, str) else data)
    mesh = f'<mesh filename="$(find r)/part.{suffix}" scale=".1 -.1 .1"/>'
    model = load(arm(tip=f"{MASS}<collision><geometry>{mesh}</geometry></collision>"), ground=True)
    corners = np.asarray(model.hull_vertices[0])
    assert np.r_[corners.min(0), corners.max(0)] == approx([0, -0.2, 0, 0.1, 0, 0.3], abs=1e-6)


def test_only_a_moving_part_with_no_mass_gets_that_of_its_shapes(load):
    assert load(arm() + link("c", BOX) + joint("k", "fixed", "b", "c")).body_mass.tolist() == [1, 1, 0]
    assert load(arm(tip="") + link("c") + joint("k", "continuous", "b", "c")).body_mass == approx([1, 0, 1], abs=1e-9)
    with pytest.warns(UserWarning, match="'b' would move with no mass"):
        assert load(arm(tip=BOX)).body_mass == approx([1, 8])


def test_inertia_is_turned_into_the_links_axes_and_made_possible(load):
    text = (
        '<inertial><origin xyz="1 2 3" rpy=".1 .2 .3"/><mass value="2"/><inertia ixx="2" iyy="3" izz="{}"/></inertial>'
    )
    axes = Rotation.from_euler("xyz", (0.1, 0.2, 0.3)).as_matrix()
    model = load(arm(tip=text.format(4)))
    assert model.body_com[1].tolist() == [1, 2, 3]
    assert model.body_inertia[1] == approx(axes * [2, 3, 4] @ axes.T, abs=1e-5)
    with pytest.warns(UserWarning, match="inertia of 'b'"):
        assert load(arm(tip=text.format(7))).body_inertia[1] == approx(axes * [3, 4, 7] @ axes.T, abs=1e-5)


@pytest.mark.parametrize("floating", [False, True])
def test_neighbouring_links_do_not_collide_and_others_do(load, floating):
    links = "".join(link(name, MASS + BOX) for name in "abc")
    model = load(links + joint("j", "continuous", "a", "b") + joint("k", "continuous", "b", "c"), floating=floating)
    assert model.topology.shape_body[model.topology.shape_pairs].tolist() == [[0, 2]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_file_loads_as_people_save_it(load, capfd, encoding):
    other = '<gazebo><plugin filename="$(find x)/y.so" name="$(arg z)"/></gazebo><transmission name="t"/>'
    model = load(arm(inside='<origin xyz=" 0\n0  1e-1 "/>').replace('"b"', '"bras é"') + other, encoding)
    assert model.topology.body_label == ("r/a", "r/bras é")
    assert model.joint_X_p[1, 2] == approx(0.1)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (arm() + '<xacro:leg xmlns:xacro="http://www.ros.org/wiki/xacro"/>', "xacro FILE"),
        (arm() + "<xacro:leg/>", "xacro FILE"),
        (arm(inside='<origin xyz="0 0 ${height}"/>'), "xacro FILE"),
        (arm(inside='<axis xyz="0 0 0"/>'), "axis.*'j'"),
        (arm(inside='<limit lower="-1,5"/>'), "'j' has lower='-1,5'"),
        (arm(inside='<mimic joint="k"/>'), "'j' mimics 'k'"),
        (arm(inside='<mimic joint="j"/>'), "mimic each other"),
        (arm("screw"), "joint type"),
        (arm(tip=""), "'b' moves and has no mass"),
        (arm(tip=MASS.replace('"1"', '"-1"')), "'b' has the mass -1"),
        (arm(tip=MASS + BOX.replace(".2 .2 .2", "1 1 -1")), "'b' collides as a shape of size"),
        (arm(tip=MASS + BOX.replace("box", "cone")), "'b' collides as something"),
        (arm() + link("c"), r"\['a', 'c'\]"),
        (arm() + joint("k", "fixed", "a", "b"), "'b' is the child of two joints"),
        (arm() + joint("k", "fixed", "b", "c"), "'k' names the link 'c'"),
        (arm() + link("c") + link("d") + joint("k", "fixed", "c", "d") + joint("l", "fixed", "d", "c"), "loop"),
    ],
)
def test_bad_file_is_refused_with_its_cause(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


@pytest.mark.parametrize(("before", "after"), [("\n\n", ""), ("", "\n\0"), (" \r\n", "\0\0")])
def test_blank_lines_before_a_file_and_nuls_after_it_are_passed_over(tmp_path, before, after):
    (path := tmp_path / "r.urdf").write_text(f'{before}<?xml version="1.0"?><robot name="r">{arm()}</robot>{after}')
    model = load_model(path)
    assert write_changes(model, model.replace(joint_damping=model.joint_damping + 2), path, path) == []
    assert load_model(path).joint_damping == approx([2])


def test_first_of_two_origins_counts(load):
    assert load(arm(inside='<origin xyz="1 0 0"/><origin xyz="2 0 0"/>')).joint_X_p[-1, 0] == 1


def test_missing_meshes_are_not_needed_without_collision(load, tmp_path):
    text = arm(tip=MASS + '<collision><geometry><mesh filename="package://gone/b.stl"/></geometry></collision>')
    with pytest.raises(FileNotFoundError, match=r"ignore=\['collision'\]"):
        load(text)
    model, path = load(text, ignore=["collision"]), tmp_path / "r.urdf"
    assert model.topology.shape_count == 0 and model.body_mass[-1] == 1
    assert write_changes(model, model.scale_bodies(mass=2.0), path, path) == []
    assert load_model(path, ignore=["collision"]).body_mass[-1] == 2
