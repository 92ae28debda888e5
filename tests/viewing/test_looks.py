import mujoco
import numpy as np
import pytest
import trimesh

import steel_jax as sj
from steel_jax.adapters import load_model
from steel_jax.viewing.looks import looks
from steel_jax.viewing.placing import placed
from tests.adapters.texts import converted, mjcf
from tests.running import approx, data_file

WORLD = """<body pos=".1 .2 .3" euler="10 20 30"><joint/>
  <geom type="box" size=".1 .2 .3" pos=".3 0 0" euler="40 0 10" rgba="1 0 0 1"/>
  <geom type="mesh" mesh="wedge" pos="0 .2 0" euler="0 50 0" material="green" contype="0" conaffinity="0" group="2"/>
  <geom size=".1" group="3" rgba="1 1 0 1"/><geom size=".1" rgba="1 1 1 0"/>
  <body pos="0 0 1"><joint/><geom type="box" size=".1 .1 .1" group="3" rgba="0 0 1 .5"/></body></body>"""
ASSETS = """<asset><mesh name="wedge" vertex="0 0 0 1 0 0 0 2 0 0 0 3" scale=".1 .2 .1"/>
  <material name="green" rgba="0 1 0 1"/></asset>"""
RED, GREEN, BLUE = (1, 0, 0, 1), (0, 1, 0, 1), (0, 0, 1, 0.5)
MASS = '<inertial><mass value="1"/><origin xyz="0 0 -.5"/><inertia ixx="1" iyy="1" izz="1"/></inertial>'
PAINT = '<material name="m"><color rgba="0 1 0 1"/></material>'
BOX = '<geometry><box size="1 1 1"/></geometry>'


@pytest.fixture(scope="module")
def model():
    return converted(WORLD, ASSETS)


def sizes(model, shapes="visual"):
    return {part.color: np.ptp(part.mesh.vertices, axis=0) for part in looks(model, shapes)[0]}


def test_visuals_have_the_corners_and_colours_of_mujocos_geoms(model):
    m = mujoco.MjModel.from_xml_string(mjcf(WORLD, ASSETS))
    mujoco.mj_kinematics(m, d := mujoco.MjData(m))
    parts = {part.color: part for part in looks(model, "visual")[0]}
    assert set(parts) == {RED, GREEN, BLUE}
    cube = 2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1
    for color, geom, corners in ((RED, 0, cube * m.geom_size[0]), (GREEN, 1, m.mesh_vert), (BLUE, 4, cube * 0.1)):
        body = parts[color].body + 1
        ours = placed(np.r_[d.xpos[body], np.roll(d.xquat[body], -1)], parts[color].mesh.vertices)
        theirs = d.geom_xpos[geom] + corners @ d.geom_xmat[geom].reshape(3, 3).T
        gaps = np.linalg.norm(ours[:, None] - theirs, axis=-1)
        assert max(gaps.min(0).max(), gaps.min(1).max()) < 1e-6


def test_visual_follows_its_shapes_size_and_others_keep_theirs(model):
    before, after = sizes(model), sizes(model.replace(shape_scale=2 * np.asarray(model.shape_scale)))
    assert after[RED] == approx(2 * before[RED], rel=1e-5) and after[GREEN] == approx(before[GREEN])


def test_collision_view_is_that_of_a_model_without_looks(model):
    one, other = sizes(model, "collision"), sizes(model.replace(extras=None))
    assert len(one) == 2 and list(one) == list(other) and RED not in one


def urdf(folder, parts):
    joint = '<joint name="j" type="continuous"><parent link="world"/><child link="a"/></joint>'
    (folder / "r.urdf").write_text(f'<robot name="r"><link name="a">{MASS}{parts}</link>{joint}</robot>')
    return load_model(folder / "r.urdf")


def visual(file):
    return f'<visual><geometry><mesh filename="{file}"/></geometry>{PAINT}</visual>'


def test_urdf_shows_its_visual_mesh_or_else_its_collider_in_that_colour(tmp_path):
    parts = visual("part.stl") + f"<collision>{BOX}</collision>"
    assert sizes(urdf(tmp_path, parts)) == {GREEN: approx([1, 1, 1])}
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "part.stl")
    assert sizes(urdf(tmp_path, parts)) == {GREEN: approx([1, 2, 3], abs=1e-5)}


def test_colours_within_a_mesh_file_come_before_the_urdfs(tmp_path):
    corners = "".join(f"v {x}\n" for x in ("0 0 0", "1 0 0", "0 1 0", "0 0 1", "0 0 2"))
    faces = "usemtl red\nf 1 3 2\nf 1 2 4\nusemtl blue\nf 1 5 3\nf 2 3 5\n"
    (tmp_path / "part.obj").write_text(f"mtllib part.mtl\n{corners}{faces}")
    assert list(sizes(urdf(tmp_path, visual("part.obj")))) == [GREEN]
    (tmp_path / "part.mtl").write_text("newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    found = sizes(urdf(tmp_path, visual("part.obj")))
    assert found == {RED: approx([1, 1, 1], abs=1e-5), (0, 0, 1, 1): approx([1, 1, 2], abs=1e-5)}


def test_robot_with_nothing_to_draw_is_a_stick_to_its_centre_of_mass(tmp_path):
    (part,) = looks(urdf(tmp_path, visual("absent.stl")), "visual")[0]
    assert [part.mesh.vertices[:, 2].min(), part.mesh.vertices[:, 2].max()] == approx([-0.55, 0.02], abs=1e-5)


@pytest.mark.slow
def test_real_robots_meshes_fill_their_outline_in_mujocos_rays():
    path = data_file("robotiq_2f85/2f85.xml")
    model, m = load_model(path), mujoco.MjModel.from_xml_path(str(path))
    mujoco.mj_forward(m, d := mujoco.MjData(m))
    replay = sj.show(model, model.state(), width=60, height=80, azimuth=0, elevation=0)
    (image,), scene = replay.frames(), replay._scene
    hits, focal = np.zeros((80, 60), bool), 40 / np.tan(np.radians(20))
    for row, column in np.ndindex(hits.shape):
        ray, groups = np.array([-focal, column - 29.5, 39.5 - row]), np.array([1, 1, 1, 0, 0, 0], np.uint8)
        hits[row, column] = mujoco.mj_ray(m, d, scene.targets[0] + scene.offset, ray, groups, 1, -1, None) > 0
    assert hits.mean() > 0.2 and np.mean(hits != (image[..., 2] < 150)) < 0.02
