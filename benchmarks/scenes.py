"""Each benchmark scene, built alike for us, MuJoCo and Newton."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import newton
import numpy as np

import steel_jax as sj
from examples.tutorials.scenes import stack
from steel_jax.adapters import example_path, load_model, model_from_newton
from steel_jax.adapters.loading import newton_builder

DT = 1 / 240
NAMES = ("ant", "humanoid", "stack")


class Scene(NamedTuple):
    model: sj.Model
    mujoco_model: Any
    newton_model: Callable[[int], Any]
    """Builds that many worlds."""

    @property
    def qpos(self) -> np.ndarray:
        """The start in MuJoCo's layout, where quaternions have w first."""
        qpos = np.array(self.model.joint_q, float)
        for start in self.mujoco_model.jnt_qposadr[self.mujoco_model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            qpos[start + 3 : start + 7] = np.roll(qpos[start + 3 : start + 7], 1)
        return qpos


def _replicated(template: Any, model: sj.Model) -> Callable[[int], Any]:
    def build(worlds: int) -> Any:
        # One shared floor is the cheapest for Newton's pipeline.
        for shape in np.flatnonzero(model.topology.shape_body < 0):
            template.shape_flags[shape] = 0
        template.joint_q = np.asarray(model.joint_q).tolist()
        scene = newton.ModelBuilder()
        scene.replicate(template, worlds)
        floor_mu = float(model.shape_material_mu[model.topology.shape_body < 0][0])
        scene.add_ground_plane(cfg=newton.ModelBuilder.ShapeConfig(mu=floor_mu))
        return scene.finalize(device="cpu")

    return build


def _robot(file: str) -> tuple[sj.Model, Any, Any]:
    spec = mujoco.MjSpec.from_file(str(example_path(file)))
    for geom in spec.geoms:
        is_floor = geom.type == mujoco.mjtGeom.mjGEOM_PLANE
        geom.contype, geom.conaffinity = (1, 0) if is_floor else (0, 1)
        if is_floor:
            geom.alt.type, geom.quat = mujoco.mjtOrientation.mjORIENTATION_QUAT, (1, 0, 0, 0)
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    model = load_model(example_path(file), ground=True, self_collisions=False)
    return model, spec, newton_builder(example_path(file), self_collisions=False)


def _stack() -> tuple[sj.Model, Any, Any]:
    box = '<body pos="0 0 {}"><freejoint/><geom type="box" size=".05 .05 .05" friction=".6"/></body>'
    boxes = "".join(box.format(0.05 + 0.1002 * level) for level in range(8))
    spec = mujoco.MjSpec.from_string(
        f'<mujoco><worldbody><geom type="plane" size="0 0 1" friction=".6"/>{boxes}</worldbody></mujoco>'
    )
    return model_from_newton(stack().finalize()), spec, stack()


def build(name: str) -> Scene:
    model, spec, template = _stack() if name == "stack" else _robot(f"nv_{name}.xml")
    spec.option.timestep, spec.nstack, spec.memory = DT, -1, 1 << 22
    spec.njmax = spec.nconmax = -1
    return Scene(model, spec.compile(), _replicated(template, model))
