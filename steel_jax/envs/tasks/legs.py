"""From a legged robot's file to a model that stands on its feet, with a PD drive on each motor's joint."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from steel_jax import Model, adapters
from steel_jax.adapters.common import start
from steel_jax.data.model import OPTIONAL_LEAVES
from steel_jax.data.topology import JointType, ShapeType
from steel_jax.envs.task import home_key
from steel_jax.sensing.motors import NO_EFFORT_LIMIT, motor_limits

SOLE = 0.03
"""Shapes that reach this close to the floor in the stance, as a part of the base's height, belong to a foot."""
DAMPING_TIME = 0.025
"""[s]: a drive's default damping over its stiffness."""
TERRAIN_CELL = 0.2
"""[m]"""


class Legs(NamedTuple):
    """A robot in its stance. `model.joint_q` holds that pose, with the feet on the plane z = 0."""

    model: Model
    dofs: np.ndarray
    """The driven ones."""
    feet: np.ndarray
    """[foot]: the bodies."""
    soles: np.ndarray
    """[foot]: a shape of each, near the middle of its sole."""
    sole_heights: np.ndarray
    """[foot] in m: those shapes' heights in the stance."""
    phases: np.ndarray
    """[foot]: 0 or 1/2, so that neighbours alternate. That is a walk, a trot or a tripod gait."""
    floor: int


def bumps(roughness: float, radius: float) -> Any:
    """A height field that reaches `radius` [m] from the origin, with random heights from `-roughness` [m] to 0."""
    import newton

    count = 2 * int(np.ceil(radius / TERRAIN_CELL)) + 1
    heights, half = np.random.default_rng(0).uniform(-roughness, 0, (count, count)), TERRAIN_CELL * (count // 2)
    return newton.Heightfield(heights, count, count, half, half)


def legs_of(
    path: str | os.PathLike[str], ground: Any, stance: Mapping[str, float], feet: Sequence[str] | None, feet_only: bool
) -> Legs:
    """Load a robot. The arguments are those of `Joystick`."""
    model = adapters.load_model(path, ground=ground, floating=True, self_collisions=False)
    topology = model.topology
    if topology.joint_type[0] != JointType.FREE or not topology.dof_is_scalar[6:].all():
        raise ValueError(f"{path} must hold one robot, whose base is its first body, with only hinges and slides")
    kind, fixed = ShapeType.PLANE if ground is True else ShapeType.HFIELD, topology.shape_body < 0
    floor = int(np.flatnonzero(fixed & (topology.shape_type == kind))[-1])
    shapes = np.setdiff1d(topology.shape_pairs[np.any(topology.shape_pairs == floor, 1)], floor)
    if not len(shapes):
        raise ValueError(f"no shape in {path} collides with the floor; give the feet collision shapes")

    key = home_key(model) or (0 if topology.key_count else None)
    q = np.array(start.with_start(model.replace(joint_q=model.state(key).joint_q), stance).joint_q)
    q[:2] = 0
    q[2] -= start.lowest_points(model, shapes, start.shape_poses(model, q)).min()
    placed, bodies = start.shape_poses(model, q), topology.shape_body[shapes]
    lowest, margin = start.lowest_points(model, shapes, placed), SOLE * q[2]
    if isinstance(feet, str):
        raise TypeError(f"feet takes a list of bodies' names, such as feet=[{feet!r}]")
    found = np.unique(bodies[lowest < margin]) if feet is None else np.array([model.body_id(name) for name in feet])
    if len(found) < 2 or not np.isin(found, bodies).all():
        names = [topology.body_label[body] for body in found]
        raise ValueError(f"the robot stands on {names}, and needs two feet or more with shapes; give stance= or feet=")
    own = [shapes[(bodies == foot) & (lowest < lowest[bodies == foot].min() + margin)] for foot in found]
    soles = np.array([x[np.argmin(np.linalg.norm(placed[x, :2] - placed[x, :2].mean(0), axis=1))] for x in own])

    if feet_only:
        model = with_only_contacts_of(model, np.concatenate(own))
    driven = topology.actuator_dof[topology.actuator_dof >= 0]
    dofs = np.unique(driven) if len(driven) else np.arange(6, topology.dof_count)
    model = model.replace(joint_q=jnp.asarray(q), joint_qd=jnp.zeros_like(model.joint_qd))
    return Legs(model, dofs, found, soles, placed[soles, 2], _phases(placed[soles, :2]), floor)


def _phases(places: np.ndarray) -> np.ndarray:
    left = places[:, 1] > places[:, 1].mean()
    ahead = np.sum((left[:, None] == left) & (places[:, 0] > places[:, :1]), 1)
    return (ahead + left) % 2 / 2


def with_only_contacts_of(model: Model, shapes: np.ndarray) -> Model:
    """`model` without the pairs that have none of `shapes`, and without the contact slots that those needed."""
    topology = model.topology
    pairs = topology.shape_pairs[np.isin(topology.shape_pairs, shapes).any(1)]
    rough = np.any(topology.shape_terrain[pairs] >= 0, 1)
    points = np.where(np.any(topology.shape_type[pairs] == ShapeType.SPHERE, 1), 1, 4) * np.where(rough, 3, 1)
    capacity = min(int(points.sum()), topology.contact_capacity)
    return model.replace(topology=topology.replace(shape_pairs=pairs, contact_capacity=capacity))


def with_drives(model: Model, dofs: np.ndarray, stiffness: Any, damping: Any) -> Model:
    """`model` with PD drives on `dofs`, which replace its actuators and keep their limits."""
    low, high = np.asarray(motor_limits(model))
    limit = np.minimum(-low, high)
    if stiffness is None and np.any(weak := limit[dofs] >= NO_EFFORT_LIMIT):
        names = [model.topology.dof_label[dof] for dof in dofs[weak]]
        raise ValueError(f"{names} have no torque limit to choose gains by; give stiffness=")
    stiffness = limit[dofs] if stiffness is None else np.asarray(stiffness, float)
    gains = np.zeros((2, len(limit)), np.float32)
    for row, name, value in ((0, "stiffness", stiffness), (1, "damping", damping)):
        value = DAMPING_TIME * stiffness if value is None else np.asarray(value, float)
        if value.shape not in ((), dofs.shape) or not np.all(value >= 0):
            raise ValueError(f"{name} must be one number from 0, or {len(dofs)} of them, not {value}")
        gains[row, dofs] = value
    model = _without_actuators(model)
    return model.replace(
        joint_target_ke=jnp.asarray(gains[0]),
        joint_target_kd=jnp.asarray(gains[1]),
        joint_effort_limit=jnp.asarray(limit),
    )


def _without_actuators(model: Model) -> Model:
    prefixes = "actuator_", "activation_"
    tables = {
        name: x[:0]
        for name, x in vars(model.topology).items()
        if name.startswith(prefixes) and isinstance(x, tuple | np.ndarray)
    }
    leaves = {
        name: None if name in OPTIONAL_LEAVES else x[:0] for name, x in vars(model).items() if name.startswith(prefixes)
    }
    topology = model.topology.replace(**tables)
    return model.replace(topology=topology, key_ctrl=model.key_ctrl[:, :0], key_act=None, **leaves)
