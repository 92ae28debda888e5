"""Each benchmark scene, built alike for us, MuJoCo and Newton. As a command, it saves them for `benchmarks.gpu`."""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco
import newton
import numpy as np
from mujoco import mjx

import steel_jax as sj
from benchmarks import twins
from benchmarks.cases import DT, Case
from benchmarks.engines import mujoco_c
from examples.pile import pile
from examples.tutorials import scenes as tutorials
from steel_jax.adapters import example_path, load_model, model_from_mujoco, model_from_newton
from steel_jax.adapters.common.hulls import MOST_HULL_VERTICES
from steel_jax.adapters.newton.files import level_floor, newton_builder
from steel_jax.data.tree import tree_of

SETTLING_STEPS = 128
PANDA_HOME = np.array([0, 0, 0, -1.57079, 0, 1.57079, -0.7853])
COMMANDS = {"panda": np.pad(PANDA_HOME + np.array([[-0.003], [0.003]]), ((0, 0), (0, 1)))}


def replicated(template: Any, model: sj.Model) -> Callable[[int], Any]:
    def build(worlds: int) -> Any:
        template.joint_q = np.asarray(model.joint_q).tolist()
        scene, planes = newton.ModelBuilder(), np.flatnonzero(model.topology.shape_type == newton.GeoType.PLANE)
        if len(planes) == 1 and not model.shape_transform[planes[0], 2]:
            # One shared floor is the cheapest for Newton's pipeline.
            template.shape_flags[planes[0]] = 0
            scene.add_ground_plane(cfg=newton.ModelBuilder.ShapeConfig(mu=float(model.shape_material_mu[planes[0]])))
        scene.replicate(template, worlds)
        return scene.finalize()

    return build


def floor_spec(path: Path, *, self_collisions: bool) -> Any:
    spec = mujoco.MjSpec.from_file(str(path))
    if not any(geom.type == mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            geom.contype, geom.conaffinity = 1, 0
            geom.alt.type, geom.quat = mujoco.mjtOrientation.mjORIENTATION_QUAT, (1, 0, 0, 0)
        elif (geom.contype or geom.conaffinity) and not self_collisions:
            geom.contype, geom.conaffinity = 0, 1
    for mesh in spec.meshes:
        mesh.maxhullvert = MOST_HULL_VERTICES
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    return spec


def _robot(path: Path, *, self_collisions: bool = False) -> tuple[sj.Model, Any, Any]:
    """On a level floor."""
    builder = newton_builder(path, self_collisions=self_collisions)
    level_floor(builder)
    model = load_model(path, ground=True, self_collisions=self_collisions)
    return model, floor_spec(path, self_collisions=self_collisions), builder


def _on_terrain(path: Path) -> tuple[sj.Model, Any, None]:
    """On random heights of up to 4 cm, 10 cm apart."""
    spec = floor_spec(path, self_collisions=False)
    heights = np.random.default_rng(0).uniform(size=61 * 61)
    spec.add_hfield(name="bumps", nrow=61, ncol=61, size=(3, 3, 0.04, 0.1), userdata=heights)
    floor = next(geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE)
    floor.type, floor.hfieldname, floor.pos = mujoco.mjtGeom.mjGEOM_HFIELD, "bumps", (0, 0, -0.04)
    return model_from_mujoco(spec), spec, None


def _grasping(path: Path) -> tuple[sj.Model, Any, None]:
    """The Panda at home, with a cube of 30 g between its fingers."""
    spec = floor_spec(path, self_collisions=True)
    spec.delete(spec.key("home"))
    box = spec.worldbody.add_body(pos=(0.5545, 0, 0.5215))
    box.add_freejoint()
    box.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.02] * 3, mass=0.03)
    start = {f"joint{i + 1}": q for i, q in enumerate(PANDA_HOME)} | {"finger_joint1": 0.02, "finger_joint2": 0.02}
    return model_from_mujoco(spec, joint_q=start), spec, None


def _hand() -> tuple[sj.Model, Any, Any]:
    """MJX's own scene of the Shadow Hand and a ball, self-collision included."""
    path = Path(mjx.__file__).parent / "test_data/shadow_hand/scene_right.xml"
    return load_model(path), mujoco.MjSpec.from_file(str(path)), newton_builder(path)


def _built(builder: Any, **mjx_budgets: int) -> tuple[sj.Model, Any, Any]:
    model = model_from_newton(builder.finalize(device="cpu"))
    spec = twins.spec_of(model)
    for name, value in mjx_budgets.items():
        spec.add_numeric(name=name, data=[value], size=1)
    return model, spec, builder


def data_file(file: str) -> Path:
    if "STEEL_JAX_DATA" not in os.environ:
        raise SystemExit(f"set STEEL_JAX_DATA to a folder that has {file}; see docs/code.md")
    return Path(os.environ["STEEL_JAX_DATA"]) / file


MAKERS: dict[str, Callable[[], tuple[sj.Model, Any, Any]]] = {
    "ant": lambda: _robot(example_path("nv_ant.xml")),
    "humanoid": lambda: _robot(example_path("nv_humanoid.xml")),
    "go2": lambda: _robot(data_file("go2/go2.xml")),
    "g1": lambda: _robot(data_file("g1/g1_29dof.xml")),
    "g1_self": lambda: _robot(data_file("g1/g1_29dof.xml"), self_collisions=True),
    "go2_terrain": lambda: _on_terrain(data_file("go2/go2.xml")),
    "panda": lambda: _grasping(data_file("panda/panda.xml")),
    "hand": _hand,
    "stack": lambda: _built(tutorials.stack()),
    "warm_stack": lambda: _built(tutorials.stack()),
    "arm": lambda: _built(tutorials.arm()),
    "four_bar": lambda: _built(tutorials.four_bar()),
    "flywheel": lambda: _built(tutorials.flywheel()),
    "pile": lambda: _built(pile(kinds=3, rolling=False), max_geom_pairs=48, max_contact_points=160),
}


def available() -> list[str]:
    left_out = ("pile",) if "STEEL_JAX_DATA" in os.environ else ("pile", "go2", "g1", "panda")
    return [name for name in MAKERS if not name.startswith(left_out)]


@functools.cache
def newton_worlds(name: str) -> Callable[[int], Any]:
    model, _, template = MAKERS[name]()
    if template is None:
        raise ValueError(f"{name} is not built for Newton")
    return replicated(template, model)


def _push(model: sj.Model) -> np.ndarray:
    """Forces that rock a stack or a plank and do not throw it: 1 N per kg on a free body, 0.3 N m on a hinge."""
    topology, tree = model.topology, tree_of(model.topology)
    on_free = np.asarray(model.body_mass)[tree.dof_body] * tree.dof_is_linear
    return np.where(topology.dof_is_scalar, 0.3, on_free) * (not topology.actuator_count)


def saved(name: str, folder: Path) -> Case:
    model, spec, _ = MAKERS[name]()
    spec.option.timestep, spec.nstack, spec.memory = DT, -1, 1 << 24
    spec.njmax = spec.nconmax = -1
    case = Case(name, model, np.asarray(model.joint_q)[None], _push(model), folder, COMMANDS.get(name))
    twin = spec.compile()
    case = case._replace(starts=twins.from_qpos(model, mujoco_c.rollouts(case, twin, 64, SETTLING_STEPS)()))
    case.save()
    mujoco.mj_saveModel(twin, case.mujoco_file)
    return case


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in available():
        saved(name, folder)
