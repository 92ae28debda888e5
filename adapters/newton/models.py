"""Newton models in and out."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import newton
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.common.capacity import default_capacity
from steel_jax.adapters.common.physical import refuse_unphysical
from steel_jax.adapters.newton import actuators, equalities, geometry
from steel_jax.adapters.newton.layout import Layout, MixedWorlds, host, same_in_all_worlds
from steel_jax.adapters.newton.support import refuse_barrels, refuse_unsupported
from steel_jax.collision import pairs
from steel_jax.data.model import OPTIONAL_LEAVES, Model
from steel_jax.data.record import field_kinds, field_shapes
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of

STEEL_ATTRIBUTES = {
    "body_linear_damping": ("rigid_body_linear_damping", 0.0),
    "body_angular_damping": ("rigid_body_angular_damping", 0.05),
    "joint_friction_load_coefficient": ("joint_friction_load_coefficient", 0.0),
    **{name: (f"rigid_{name}", np.inf) for name in OPTIONAL_LEAVES if name.startswith("body_max_")},
    "shape_torsion_radius": ("min_torsional_patch_radius", 0.0),
}
"""The leaves that Newton keeps in `model.steel`, with Steel's defaults."""

PER_ITEM = {
    name: kind
    for name, kind in (field_kinds(Model) | OPTIONAL_LEAVES).items()
    if kind in ("body", "joint", "coord", "dof", "shape") and (name in STEEL_ATTRIBUTES or name not in OPTIONAL_LEAVES)
}
"""The leaves that are one Newton array each, with the `Layout` table that indexes them."""


class Converter:
    """Reads one Newton model: its topology once, and its numbers as often as they change."""

    def __init__(
        self,
        model: Any,
        worlds: np.ndarray | None = None,
        *,
        ignore: Collection[str] = (),
        collision: bool = True,
        contact_capacity: int | None = None,
    ) -> None:
        if not isinstance(model, newton.Model):
            raise TypeError(f"expected a newton.Model, such as builder.finalize(), not {type(model).__name__}")
        refuse_unsupported(model, ignore)
        self.source, self.layout = model, Layout(model, worlds)
        self.mimics = equalities.find_mimics(model, self.layout)
        self.actuators = actuators.direct_actuators(model, self.layout, skip_unsupported="actuators" in ignore)
        self.actuator_dofs = host(getattr(model, "mujoco", None), "actuator_trnid", np.zeros((0, 2), int)).reshape(
            -1, 2
        )[self.actuators, 0]
        topology = self._topology()
        self.geometry = geometry.read_geometry(model, self.layout, topology) if collision else None
        if self.geometry:
            topology = self.geometry.topology
            refuse_barrels(topology, host(model, "shape_scale", np.zeros((0, 3)))[self.layout.shape])
            pairs.grouped(topology)
        capacity = self._capacity(topology) if contact_capacity is None else contact_capacity
        self.topology = topology.replace(contact_capacity=capacity)

    def _capacity(self, topology: Topology) -> int:
        """For the pose that the model was built in."""
        model, shapes = self.source, self.layout.shape[0]
        bodies = np.vstack([host(model, "body_q")[self.layout.body[0]], poses.IDENTITY])[topology.shape_body]
        placed = poses.compose(bodies, host(model, "shape_transform", np.zeros((0, 7)))[shapes])
        middles = np.reshape([geometry.middle(model.shape_source[shape]) for shape in shapes], (-1, 3))
        return default_capacity(topology, placed, host(model, "shape_scale", np.zeros((0, 3)))[shapes], middles)

    def _topology(self) -> Topology:
        model, layout = self.source, self.layout

        def table(kind: str, name: str, points_to: str | None = None) -> np.ndarray:
            values = host(model, name, np.zeros(0, int))[getattr(layout, kind)]
            return same_in_all_worlds(name, layout.local(points_to, values) if points_to else values)

        def starts(name: str) -> np.ndarray:
            return np.cumsum([0, *same_in_all_worlds(name, np.diff(host(model, name))[layout.joint])])

        def labels(names: list[str], indices: np.ndarray) -> tuple[str, ...]:
            return tuple(names[i] for i in indices[0])

        mujoco, dof_starts = getattr(model, "mujoco", None), starts("joint_qd_start")
        joint_label = labels(model.joint_label, layout.joint)
        dof_label = tuple(np.repeat([label.rpartition("/")[2] for label in joint_label], np.diff(dof_starts)))
        if named := getattr(mujoco, "joint_dof_label", None):
            dof_label = tuple(own or joint for own, joint in zip(labels(named, layout.dof), dof_label))
        topology = Topology(
            body_is_kinematic=table("body", "body_flags") & int(newton.BodyFlags.KINEMATIC) != 0,
            joint_type=table("joint", "joint_type"),
            joint_parent=table("joint", "joint_parent", "body"),
            joint_child=table("joint", "joint_child", "body"),
            joint_q_start=starts("joint_q_start"),
            joint_qd_start=dof_starts,
            joint_dof_dim=table("joint", "joint_dof_dim"),
            joint_closes_loop=same_in_all_worlds("loops", host(model, "joint_articulation")[layout.joint] < 0),
            mimic_dofs=self.mimics.dofs,
            shape_type=table("shape", "shape_type"),
            shape_body=table("shape", "shape_body", "body"),
            shape_friction_mode=table("shape", "shape_material_friction_mode"),
            shape_mesh_extent=np.reshape(
                [geometry.half_extent(model.shape_source[i]) for i in layout.shape[0]], (-1, 3)
            ),
            shape_terrain=np.full(layout.shape.shape[1], -1),
            shape_pairs=self._shape_pairs(),
            site_shape=np.flatnonzero(table("shape", "shape_flags") & int(newton.ShapeFlags.SITE)),
            actuator_dof=same_in_all_worlds("actuators", layout.local("dof", self.actuator_dofs)),
            body_label=labels(model.body_label, layout.body),
            joint_label=joint_label,
            dof_label=dof_label,
            shape_label=labels(model.shape_label, layout.shape),
            actuator_label=labels(getattr(mujoco, "actuator_label", []), self.actuators),
            key_label=(),
            contact_capacity=1,
            **geometry.NO_GEOMETRY,
        )
        # Shapes that no DOF moves apart have nothing to solve.
        tree, bodies = tree_of(topology), topology.shape_body[topology.shape_pairs]
        mover = np.where(tree.body_yields, tree.body_dof, -1)[bodies]
        return topology.replace(shape_pairs=topology.shape_pairs[mover[:, 0] != mover[:, 1]])

    def _shape_pairs(self) -> np.ndarray:
        model, layout = self.source, self.layout
        found = host(model, "shape_contact_pairs", np.zeros((0, 2), int)).reshape(-1, 2)
        world = layout.world_of(found)
        unique, which = np.unique(np.sort(layout.local("shape", found[world >= 0]), 1), axis=0, return_inverse=True)
        allowed = np.zeros((layout.world_count, len(unique)), bool)
        allowed[world[world >= 0], which.ravel()] = True
        return unique[same_in_all_worlds("their collision filters", allowed)]

    def _arrays(self) -> list[np.ndarray]:
        """Views of the Newton arrays that Steel reads at every step."""
        model = self.source
        named = [(model, name) for name in (*PER_ITEM, "gravity", "joint_mimic_coeffs")]
        named += [(getattr(model, "steel", None), name) for name, _ in STEEL_ATTRIBUTES.values()]
        named += [(getattr(model, "mujoco", None), f"equality_constraint_{name}") for name in ("polycoef", "enabled")]
        return [array.numpy() for owner, name in named if (array := getattr(owner, name, None)) is not None]

    def changed(self) -> bool:
        """Whether any of those differs from what `batch` last read."""
        return [array.tobytes() for array in self._arrays()] != self._read

    def batch(self, *, every_leaf: bool = False) -> Model:
        """Every world's numbers as they are now, on a leading axis. Optional leaves at their defaults are None."""
        model, layout = self.source, self.layout
        leaves = {}
        for name, kind in PER_ITEM.items():
            index = getattr(layout, kind)
            if name in STEEL_ATTRIBUTES:
                attribute, default = STEEL_ATTRIBUTES[name]
                leaves[name] = host(
                    getattr(model, "steel", None), attribute, np.full(index.max(initial=0) + 1, default)
                )[index]
                if name in OPTIONAL_LEAVES and not every_leaf and np.all(leaves[name] == default):
                    del leaves[name]
            else:
                leaves[name] = host(model, name, np.zeros(0))[index]
        body_world = host(model, "body_world")[layout.body]
        gravity = host(model, "gravity")[body_world]
        if np.any(gravity != gravity[:, :1]):
            raise NotImplementedError("the bodies of one world differ in gravity; put them all in that world")
        leaves["gravity"] = gravity[:, 0]
        leaves |= self.geometry.leaves() if self.geometry else {}
        leaves |= equalities.mimic_leaves(model, self.mimics)
        leaves |= actuators.actuator_leaves(model, self.actuators, self.actuator_dofs)
        refuse_unphysical(self.topology, leaves)
        shapes = field_shapes(Model, self.topology) | {x: leaves[x].shape[1:] for x in OPTIONAL_LEAVES if x in leaves}
        arrays = {
            name: jnp.asarray(np.reshape(leaves.get(name, ()), (layout.world_count, *shape)).astype(np.float32))
            for name, shape in shapes.items()
        }
        batch = Model(topology=self.topology, extras=None, **arrays)
        if np.any(actuators.has_damping_ratio(leaves["actuator_gain"], leaves["actuator_bias"])):
            batch = batch.replace(actuator_bias=jax.vmap(actuators.resolve_damping_ratios)(batch))
        self._read = [array.tobytes() for array in self._arrays()]
        return batch


def batch_from_newton(
    model: Any, *, ignore: Collection[str] = (), collision: bool = True, contact_capacity: int | None = None
) -> Model:
    """Convert a Newton model whose worlds share one structure.

    Args:
        model: A `newton.Model`. If its worlds differ in structure, use `groups_from_newton`.
        ignore: As in `model_from_newton`.
        collision: As in `model_from_newton`.
        contact_capacity: As in `model_from_newton`, for each world.

    Returns:
        A model with the worlds on the first axis of each leaf.
    """
    return Converter(model, ignore=ignore, collision=collision, contact_capacity=contact_capacity).batch()


class WorldGroup(NamedTuple):
    """The worlds of a Newton model that share one structure.

    Attributes:
        worlds: Newton's numbers for them. Pass these as `worlds=` to the other conversions.
        batch: Their model, with those worlds on the first axis of each leaf.
    """

    worlds: np.ndarray
    batch: Model


def converters(model: Any, **keywords: Any) -> list[Converter]:
    """One for each structure among the worlds, in the order of their first worlds."""
    found, pending = [], [np.arange(max(getattr(model, "world_count", 1), 1))]
    while pending:
        worlds = pending.pop()
        try:
            found.append(Converter(model, worlds, **keywords))
        except MixedWorlds as mixed:
            pending += [worlds[mixed.kinds == kind] for kind in np.unique(mixed.kinds)]
    return sorted(found, key=lambda converter: converter.layout.worlds[0])


def groups_from_newton(
    model: Any, *, ignore: Collection[str] = (), collision: bool = True, contact_capacity: int | None = None
) -> list[WorldGroup]:
    """Convert a Newton model whose worlds may differ in structure.

    Args:
        model: A `newton.Model`.
        ignore: As in `model_from_newton`.
        collision: As in `model_from_newton`.
        contact_capacity: As in `model_from_newton`, for each world.

    Returns:
        One group for each structure, in the order of their first worlds.
    """
    found = converters(model, ignore=ignore, collision=collision, contact_capacity=contact_capacity)
    return [WorldGroup(converter.layout.worlds, converter.batch()) for converter in found]


def model_from_newton(
    model: Any, *, ignore: Collection[str] = (), collision: bool = True, contact_capacity: int | None = None
) -> Model:
    """Convert a Newton model of one world.

    Args:
        model: A `newton.Model`, such as `builder.finalize()`. For several worlds, use `batch_from_newton`.
        ignore: Features to leave out instead of refusing them. The error gives the name.
        collision: If False, meshes and height fields are not read, and `step` must be given its contacts.
        contact_capacity: How many contacts can act at once. By default, enough to lie on the ground.

    Returns:
        The model, in float32. Bodies, joints and shapes keep their indices.

    Raises:
        NotImplementedError: The model has a feature that is not simulated, and `ignore` does not name it.
    """
    if getattr(model, "world_count", 1) > 1:
        raise ValueError(f"the model has {model.world_count} worlds; use batch_from_newton")
    batch = batch_from_newton(model, ignore=ignore, collision=collision, contact_capacity=contact_capacity)
    return first_world(batch)


def first_world(batch: Any) -> Any:
    """World 0 of a batched pytree, without the axis of worlds."""
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)[0]), batch)
