"""Each benchmark scene, built alike for us, MuJoCo and Newton."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import newton
import numpy as np
from mujoco import mjx

import steel_jax as sj
from examples.pile import pile
from examples.tutorials.scenes import stack
from steel_jax.adapters import example_path, load_model, model_from_newton
from steel_jax.adapters.geometry import MOST_HULL_VERTICES
from steel_jax.adapters.ground import level_floor
from steel_jax.adapters.loading import newton_builder

DT = 1 / 240


class Scene(NamedTuple):
    model: sj.Model
    mujoco_model: Any
    newton_model: Callable[[int], Any]
    """Builds that many worlds."""

    @property
    def qpos(self) -> np.ndarray:
        """The start in MuJoCo's layout, where quaternions have w first."""
        qpos, topology = np.array(self.model.joint_q, float), self.model.topology
        for joint in np.flatnonzero(topology.joint_type == newton.JointType.FREE):
            start = topology.joint_q_start[joint]
            qpos[start : start + 7] = sj.forward_kinematics(self.model, self.model.state()).body_q[
                topology.joint_child[joint]
            ]
        for start in self.mujoco_model.jnt_qposadr[self.mujoco_model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            qpos[start + 3 : start + 7] = np.roll(qpos[start + 3 : start + 7], 1)
        return qpos


def replicated(template: Any, model: sj.Model) -> Callable[[int], Any]:
    def build(worlds: int) -> Any:
        template.joint_q = np.asarray(model.joint_q).tolist()
        scene, planes = newton.ModelBuilder(), np.flatnonzero(model.topology.shape_type == newton.GeoType.PLANE)
        if len(planes) == 1 and not model.shape_transform[planes[0], 2]:
            # One shared floor is the cheapest for Newton's pipeline.
            template.shape_flags[planes[0]] = 0
            scene.add_ground_plane(cfg=newton.ModelBuilder.ShapeConfig(mu=float(model.shape_material_mu[planes[0]])))
        scene.replicate(template, worlds)
        return scene.finalize(device="cpu")

    return build


def _robot(path: Path) -> tuple[sj.Model, Any, Any]:
    """On a level floor, without self-collision."""
    spec = mujoco.MjSpec.from_file(str(path))
    if not any(geom.type == mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            geom.contype, geom.conaffinity = 1, 0
            geom.alt.type, geom.quat = mujoco.mjtOrientation.mjORIENTATION_QUAT, (1, 0, 0, 0)
        elif geom.contype or geom.conaffinity:
            geom.contype, geom.conaffinity = 0, 1
    for mesh in spec.meshes:
        mesh.maxhullvert = MOST_HULL_VERTICES
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    builder = newton_builder(path, self_collisions=False)
    level_floor(builder)
    return load_model(path, ground=True, self_collisions=False), spec, builder


def _hand() -> tuple[sj.Model, Any, Any]:
    """MJX's own scene of the Shadow Hand and a ball, self-collision included."""
    path = Path(mjx.__file__).parent / "test_data/shadow_hand/scene_right.xml"
    return load_model(path), mujoco.MjSpec.from_file(str(path)), newton_builder(path)


def _loose(builder: Any, *, limits: dict[str, int] | None = None) -> tuple[sj.Model, Any, Any]:
    """Free boxes, spheres and capsules among planes. `limits` are MJX's budgets of pairs and contacts."""
    model, spec = model_from_newton(builder.finalize(device="cpu")), mujoco.MjSpec()
    for shape, (kind, body) in enumerate(zip(model.topology.shape_type, model.topology.shape_body)):
        parent, pose = spec.worldbody, np.asarray(model.shape_transform[shape], float)
        if body >= 0:
            parent = spec.worldbody.add_body()
            parent.add_freejoint()
        parent.add_geom(
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{newton.GeoType(kind).name}"),
            size=np.asarray(model.shape_scale[shape], float) if body >= 0 else (0, 0, 1),
            pos=pose[:3],
            quat=np.roll(pose[3:], 1),
            friction=(float(model.shape_material_mu[shape]), 0, 0),
        )
    for name, value in (limits or {}).items():
        spec.add_numeric(name=name, data=[value], size=1)
    return model, spec, builder


def _data(file: str) -> Path:
    if "STEEL_JAX_DATA" not in os.environ:
        raise SystemExit(f"set STEEL_JAX_DATA to a folder that has {file} from unitreerobotics/unitree_mujoco")
    return Path(os.environ["STEEL_JAX_DATA"]) / file


MAKERS: dict[str, Callable[[], tuple[sj.Model, Any, Any]]] = {
    "ant": lambda: _robot(example_path("nv_ant.xml")),
    "humanoid": lambda: _robot(example_path("nv_humanoid.xml")),
    "stack": lambda: _loose(stack()),
    "go2": lambda: _robot(_data("go2/go2.xml")),
    "g1": lambda: _robot(_data("g1/g1_29dof.xml")),
    "hand": _hand,
    "pile": lambda: _loose(pile(kinds=3, rolling=False), limits={"max_geom_pairs": 48, "max_contact_points": 160}),
}


def build(name: str) -> Scene:
    model, spec, template = MAKERS[name]()
    spec.option.timestep, spec.nstack, spec.memory = DT, -1, 1 << 24
    spec.njmax = spec.nconmax = -1
    return Scene(model, spec.compile(), replicated(template, model))
