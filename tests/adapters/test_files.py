"""Robot files as people have them: with meshes, some of which are not there."""

import chex
import numpy as np
import pytest
import trimesh

import steel_jax as sj
from steel_jax.adapters import load_model
from tests.running import approx

MJCF = """<mujoco>
  <option solver="CG" integrator="implicit" cone="elliptic" noslip_iterations="3" o_solimp="0.9 0.95 0.01">
    <flag multiccd="enable" warmstart="disable"/></option>
  <compiler meshdir="parts"/>
  <default><default class="looks"><geom contype="0" conaffinity="0" density="0"/></default>
    <geom solref="-1000 -10" solimp="0.9"/></default>
  <asset><mesh name="ring" file="ring.stl"/><mesh name="skin" file="absent.obj"/>
    <texture name="paint" file="absent.png"/><material name="paint" texture="paint"/></asset>
  <worldbody><body name="weighed"><freejoint/><inertial pos="0 0 0" mass="2" diaginertia="1 1 1"/>
      <geom name="ring" type="mesh" mesh="ring" material="paint"/>
      <geom type="mesh" mesh="skin" contype="0" conaffinity="0"/></body>
    <body pos="1 0 0"><freejoint/><geom size=".1"/><geom class="looks" type="mesh" mesh="skin"/></body>
  </worldbody></mujoco>"""
URDF = """<robot name="arm">
  <link name="arm"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>
    <visual><geometry><mesh filename="package://another/skin.dae"/></geometry></visual>
    <visual><geometry><mesh filename="absent.dae"/></geometry></visual>
    <collision><geometry><mesh filename="package://my_arm/parts/{}"/></geometry></collision></link>
  <joint name="hinge" type="continuous"><parent link="world"/><child link="arm"/><origin xyz="0 0 1"/></joint>
</robot>"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my_arm/parts").mkdir(parents=True)
    trimesh.creation.torus(0.1, 0.03, 24, 12).export(tmp_path / "my_arm/parts/ring.stl")
    return tmp_path / "my_arm"


def test_mjcf_loads_without_its_looks_and_its_mesh_is_one_capped_hull(folder):
    (folder / "robot.xml").write_text(MJCF)
    model = load_model(folder / "robot.xml", ground=True)
    assert model.body_mass == approx([2, 4000 / 3 * np.pi * 0.1**3], rel=1e-5)
    assert model.hull_vertices.shape == (1, 64, 3)
    assert np.ptp(model.hull_vertices[0], axis=0) == approx([0.26, 0.26, 0.06], abs=4e-3)
    assert sj.forward_kinematics(model, model.state()).body_q[0, 2] == approx(0.03, abs=1e-3)
    sj.save(folder / "model.npz", model)
    chex.assert_trees_all_equal(sj.load(folder / "model.npz"), model)


def test_visual_mesh_is_kept_if_it_can_be_read_and_never_stops_a_load(folder):
    (folder / "robot.xml").write_text(MJCF)
    assert load_model(folder / "robot.xml").extras.catalog.visual_count == 2
    trimesh.creation.box().export(folder / "parts/absent.obj")
    assert load_model(folder / "robot.xml").extras.catalog.visual_count == 4
    (folder / "parts/absent.obj").write_text("version https://git-lfs.github.com/spec/v1")
    assert load_model(folder / "robot.xml").extras.catalog.visual_count == 2


def test_mesh_named_concave_keeps_its_hole(folder):
    (folder / "robot.xml").write_text(MJCF)
    model = load_model(folder / "robot.xml", concave=["ring"])
    rays = np.array([[0, 0, 1], [0.1, 0, 1]]), np.array([0, 0, -1.0])
    assert sj.raycast(model, model.state(), *rays, 2.0, shapes=[0]).distance == approx([2, 0.97], abs=3e-3)
    with pytest.raises(KeyError, match="rnig"):
        load_model(folder / "robot.xml", concave=["rnig"])


def usd_rings(path, approximations):
    """A fixed ring for each name, a metre apart along x. Each is an instance, as in exported robots."""
    from pxr import Usd, UsdGeom, UsdPhysics

    ring, stage = trimesh.creation.torus(0.1, 0.03, 24, 12), Usd.Stage.CreateNew(str(path))
    UsdGeom.SetStageUpAxis(stage, "Z")
    UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    UsdPhysics.RigidBodyAPI.Apply(ball := UsdGeom.Sphere.Define(stage, "/ball").GetPrim())
    UsdPhysics.CollisionAPI.Apply(ball)
    for x, (name, approximation) in enumerate(approximations.items()):
        stage.CreateClassPrim(f"/part{x}")
        mesh = UsdGeom.Mesh.Define(stage, f"/part{x}/{name}")
        mesh.CreatePointsAttr(ring.vertices)
        mesh.CreateFaceVertexIndicesAttr(ring.faces.ravel())
        mesh.CreateFaceVertexCountsAttr([3] * len(ring.faces))
        UsdPhysics.CollisionAPI.Apply(mesh.GetPrim())
        UsdPhysics.MeshCollisionAPI.Apply(mesh.GetPrim()).CreateApproximationAttr(approximation)
        (placed := UsdGeom.Xform.Define(stage, f"/place{x}")).AddTranslateOp().Set((x, 0, 0))
        placed.GetPrim().GetReferences().AddInternalReference(f"/part{x}")
        placed.GetPrim().SetInstanceable(True)
    stage.Save()


def test_concave_changes_only_the_named_meshes_of_a_usd(tmp_path):
    usd_rings(path := tmp_path / "rings.usda", {"open": "none", "named": "convexHull", "filled": "convexHull"})
    written = path.read_bytes()

    def hollow(**keywords):
        topology = load_model(path, **keywords).topology
        return [topology.shape_label[shape].split("/")[-1] for shape in np.flatnonzero(topology.shape_terrain >= 0)]

    assert hollow(concave=["named"]) == ["open", "named"]
    assert hollow() == hollow(concave=["open"]) == ["open"]
    assert path.read_bytes() == written
    with pytest.raises(KeyError, match="nmaed"):
        load_model(path, concave=["nmaed"])


def test_urdf_loads_with_an_undeclared_world_and_absent_visuals_but_not_an_absent_collider(folder):
    (folder / "urdf").mkdir()
    (path := folder / "urdf/arm.urdf").write_text(URDF.format("ring.stl"))
    model = load_model(path, ground=True)
    assert (model.topology.dof_count, model.topology.hull_count) == (1, 1)
    path.write_text(URDF.format("lost.stl"))
    with pytest.raises(FileNotFoundError, match=r"'arm'.*lost\.stl"):
        load_model(path)
