"""A `Model` from MuJoCo's compiled one. `build_model` is the table of contents."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.common.capacity import default_capacity
from steel_jax.adapters.common.physical import check_names, refuse_unphysical
from steel_jax.adapters.common.start import lift_clear, with_start
from steel_jax.adapters.mjcf import actuators, compiling, coordinates, joints, refusals, tendons
from steel_jax.adapters.mjcf.effective import effective
from steel_jax.adapters.mjcf.extras import convert_extras
from steel_jax.adapters.mjcf.floating import set_base
from steel_jax.adapters.mjcf.parts import Kind, Labels, Part, name_of
from steel_jax.adapters.mjcf.shapes import convert_shapes
from steel_jax.adapters.mjcf.softness import Mode, check_mode, convert_softness, has_soft_closures
from steel_jax.collision import pairs
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.record import field_shapes
from steel_jax.data.topology import Topology


def _compiled(source: Any, floating: bool | None, *, collides: bool) -> Any:
    if isinstance(source, mujoco.MjModel):
        if floating is not None:
            raise ValueError("floating= changes a model's joints, so it needs an MjSpec and not an MjModel")
        return source
    if not isinstance(source, mujoco.MjSpec):
        raise TypeError(f"expected a mujoco.MjModel or MjSpec, not {type(source).__name__}; load_model reads files")
    compiling.check_size(source)
    spec = compiling.copied(source)
    if not collides:
        compiling.drop_colliders(spec)
    if floating is not None:
        set_base(spec, floating=floating)
    return compiling.compiled(spec)


def _starts(m: Any, topology: Topology, lower: np.ndarray, upper: np.ndarray) -> dict[str, np.ndarray]:
    """The leaves in the layout of a state."""
    start, rest, keys = (coordinates.from_qpos(m, topology, qpos) for qpos in (m.qpos0, m.qpos_spring, m.key_qpos))
    leaves = {
        "joint_q": start,
        "joint_rest_q": rest,
        "joint_target_q": coordinates.from_qpos(m, topology, np.zeros(m.nq)),
        "key_q": keys,
        "key_qd": coordinates.from_dofs(m, topology, m.body_ipos[1:], keys, m.key_qvel, forces=False),
    }
    # As in Newton, a drive aims at the middle of a range that 0 is not in.
    targets = np.where((lower > 0) | (upper < 0), 0.5 * (lower + upper), 0)
    leaves["joint_target_q"][topology.dof_coord[topology.dof_is_scalar]] = targets[topology.dof_is_scalar]
    if m.nmocap:
        leaves["key_mocap_q"] = poses.pose(
            *(x.reshape(m.nkey, m.nmocap, n) for x, n in ((m.key_mpos, 3), (m.key_mquat, 4)))
        )
    return leaves


def model_from_mujoco(
    source: Any, *, joint_q: Mapping[str, float | Sequence[float]] | None = None, **keywords: Any
) -> Model:
    """Convert a MuJoCo model.

    Args:
        source: A `mujoco.MjModel` or `mujoco.MjSpec`. It is not changed.
        joint_q: Start coordinates [m or rad], by joint name. The others start within limits, couplings and closures.
        **keywords: The other keywords of `load_model`. `floating` needs an `MjSpec`.

    Returns:
        The model of one world, in float32. Body i is MuJoCo's body i + 1. Coordinates, DOFs, actuators and
        tendons keep their order.
    """
    model, floor = build_model(source, **keywords)
    return lift_clear(with_start(model, joint_q or {}), floor)


def build_model(
    source: Any,
    *,
    ground: bool | Any = False,
    floating: bool | None = None,
    self_collisions: bool = True,
    concave: Collection[str] = (),
    position: Sequence[float] = (0, 0, 0),
    rotation: Sequence[float] = (0, 0, 0, 1),
    contact_capacity: int | None = None,
    ignore: Collection[str] = (),
    softness: Mode = "auto",
) -> tuple[Model, int | None]:
    """The model in the pose that MuJoCo starts from, and the index of the floor if `ground` asks for one."""
    refusals.check_ignorable(ignore)
    check_names("concave", concave)
    check_mode(softness)
    placement = poses.placement(position, rotation)
    m = effective(_compiled(source, floating, collides="collision" not in ignore), ignore, placement)
    kept = refusals.refuse_unsupported(m, ignore)
    actuators.reflect_rotors(m, kept)

    labels = Labels(m)
    ours = joints.all_joints(m, labels, placement, are_soft=has_soft_closures(m, softness))
    shapes = convert_shapes(
        m,
        labels,
        ground=ground,
        self_collisions=self_collisions,
        concave=concave,
        explicit_pairs="contact_pairs" not in ignore,
    )
    parts = [
        joints.convert_bodies(m, labels),
        joints.convert_joints(m, ours, labels),
        shapes.part,
        actuators.convert_actuators(m, kept, joints.joint_places(ours), shapes.of_site),
        tendons.convert_mimics(m),
        tendons.convert_tendons(m, shapes) if m.ntendon and "tendons" not in ignore else Part({}, {}),
        convert_softness(m, softness, shapes, ours, tendons="tendons" not in ignore),
    ]
    tables, leaves = ({name: value for one in fields for name, value in one.items()} for fields in zip(*parts))
    keys = tuple(name_of(m, Kind.mjOBJ_KEY, key) or str(key) for key in range(m.nkey))
    topology = Topology(**tables, key_label=keys, contact_capacity=1)
    validate.check_size(topology, collides=True)
    pairs.grouped(topology)

    leaves |= _starts(m, topology, leaves["joint_limit_lower"], leaves["joint_limit_upper"])
    zeros = {name: np.zeros(shape) for name, shape in field_shapes(Model, topology).items()}
    leaves = zeros | {name: np.asarray(value, float) for name, value in leaves.items()}
    refuse_unphysical(topology, {name: value[None] for name, value in leaves.items()})
    if contact_capacity is None:
        bodies = poses.body_poses(topology, *(leaves[f"joint_{name}"] for name in ("X_p", "X_c", "axis", "q")))
        placed = poses.compose(bodies[topology.shape_body], leaves["shape_transform"])
        contact_capacity = default_capacity(topology, placed, leaves["shape_scale"], shapes.middles)
    validate.check_counts(slots=contact_capacity)
    extras = convert_extras(m, labels, shapes.of_geom)
    model = Model(topology=topology.replace(contact_capacity=contact_capacity), extras=extras, **leaves)
    return jax.device_put(jax.tree.map(lambda x: np.array(x, np.float32), model)), shapes.floor
