"""A world's physical numbers, with its topology."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from steel_jax.data import summary
from steel_jax.data.extras import Extras
from steel_jax.data.record import Record, field_shapes, leaf, present, static
from steel_jax.data.state import Control, Memory, State, Status
from steel_jax.data.topology import Topology
from steel_jax.math.indexing import put

R = TypeVar("R", bound=Record)


class Model(Record):
    """One world. Fields have Newton's names, units and layouts; each can be batched and differentiated."""

    topology: Topology = static()
    gravity: Array = leaf(3)

    body_mass: Array = leaf("body")
    body_com: Array = leaf("body", 3)
    body_inertia: Array = leaf("body", 3, 3)
    """About the centre of mass, in the body's axes."""
    body_linear_damping: Array = leaf("body")
    """[1/s]. Like `body_angular_damping`, it acts on free bodies and floating bases."""
    body_angular_damping: Array = leaf("body")

    joint_q: Array = leaf("coord")
    """The start of `state()`, with `joint_qd`."""
    joint_qd: Array = leaf("dof")
    joint_f: Array = leaf("dof")
    """The start of `control()`, with the two targets."""
    joint_target_q: Array = leaf("coord")
    joint_target_qd: Array = leaf("dof")
    joint_X_p: Array = leaf("joint", 7)
    joint_X_c: Array = leaf("joint", 7)
    joint_enabled: Array = leaf("joint")
    """0 releases a loop closure."""
    joint_axis: Array = leaf("dof", 3)
    joint_armature: Array = leaf("dof")
    joint_damping: Array = leaf("dof")
    joint_stiffness: Array = leaf("dof")
    joint_rest_q: Array = leaf("coord")
    joint_target_ke: Array = leaf("dof")
    joint_target_kd: Array = leaf("dof")
    joint_effort_limit: Array = leaf("dof")
    joint_velocity_limit: Array = leaf("dof")
    joint_limit_lower: Array = leaf("dof")
    joint_limit_upper: Array = leaf("dof")
    joint_friction: Array = leaf("dof")
    joint_friction_load_coefficient: Array = leaf("dof")

    mimic_coeffs: Array = leaf("mimic", 2)
    """follower = coeffs[0] + coeffs[1] * leader."""
    mimic_enabled: Array = leaf("mimic")

    shape_transform: Array = leaf("shape", 7)
    shape_scale: Array = leaf("shape", 3)
    shape_margin: Array = leaf("shape")
    shape_gap: Array = leaf("shape")
    shape_material_mu: Array = leaf("shape")
    shape_material_mu_torsional: Array = leaf("shape")
    """[m]. Like `shape_material_mu_rolling`, it acts where a shape's friction mode has it."""
    shape_material_mu_rolling: Array = leaf("shape")
    shape_material_restitution: Array = leaf("shape")
    shape_material_ke: Array = leaf("shape")
    """[N/m] at each contact point. Like `shape_material_kd` [N s/m], it acts with `Options.contact_compliance`."""
    shape_material_kd: Array = leaf("shape")

    hull_vertices: Array = leaf("hull", "hull_vertex", 3)
    """In the shape's frame at scale 1, as are the next two. A hull with fewer is padded with an inner point."""
    hfield_heights: Array = leaf("hfield", "hfield_row", "hfield_column")
    """[m]. Rows run along y and columns along x."""
    mesh_velocity: Array = leaf("mesh_velocity", 3)
    """The surface velocity at each vertex of a conveyor [m/s]."""

    actuator_gear: Array = leaf("actuator")
    actuator_gain: Array = leaf("actuator")
    actuator_bias: Array = leaf("actuator", 3)
    """force = gain * ctrl + bias . (1, length, speed), where length = gear * (q + ref)."""
    actuator_ref: Array = leaf("actuator")
    actuator_ctrlrange: Array = leaf("actuator", 2)
    actuator_forcerange: Array = leaf("actuator", 2)

    key_q: Array = leaf("key", "coord")
    key_qd: Array = leaf("key", "dof")
    key_ctrl: Array = leaf("key", "actuator")

    # These are None in a model that has no use for them, and then cost nothing.
    body_max_linear_velocity: Array | None = leaf("body", default=None)
    """Like the angular one, it bounds each world axis of a lone free body's velocity."""
    body_max_angular_velocity: Array | None = leaf("body", default=None)
    body_max_depenetration_velocity: Array | None = leaf("body", default=None)
    shape_torsion_radius: Array | None = leaf("shape", default=None)
    """[m]: a link's contacts resist spin with this arm on the friction that sliding leaves."""
    shape_surface_velocity: Array | None = leaf("shape", 6, default=None)
    """How a conveyor's surface moves: linear and angular, about the shape's origin and in its axes."""
    pair_friction: Array | None = leaf("pair", 3, default=None)
    """Sliding, torsional and rolling."""
    pair_margin: Array | None = leaf("pair", default=None)

    joint_effort_range: Array | None = leaf("dof", 2, default=None)
    """A further, one-sided or uneven, `joint_effort_limit`."""
    ball_limit: Array | None = leaf("limited_ball", default=None)
    """[rad]: the largest turn of each of `Topology.limited_balls`, about any axis."""
    mimic_curve: Array | None = leaf("mimic", 3, default=None)
    """The coefficients of the leader's second to fourth powers."""

    body_gravcomp: Array | None = leaf("body", default=None)
    """The part of its weight that is taken off each body."""
    fluid_density: Array | None = leaf(default=None)
    fluid_viscosity: Array | None = leaf(default=None)
    fluid_wind: Array | None = leaf(3, default=None)
    body_fluid_axes: Array | None = leaf("body", 4, default=None)
    """The rotation from the principal axes of inertia, along which the fluid sees a box, to the body's."""

    actuator_gain_slope: Array | None = leaf("actuator", 2, default=None)
    """What the gain grows by per unit of length and of speed."""
    actuator_wrench: Array | None = leaf("actuator", 6, default=None)
    """MuJoCo's six-number gear, for an actuator on a site, a ball joint or a free joint."""
    activation_time: Array | None = leaf("activation", default=None)
    """[s]: a filter's time constant."""
    activation_range: Array | None = leaf("activation", 2, default=None)
    key_act: Array | None = leaf("key", "activation", default=None)
    key_mocap_q: Array | None = leaf("key", "mocap", 7, default=None)

    tendon_term_weight: Array | None = leaf("term", default=None)
    """A fixed tendon's length is the sum of weight * (q + ref) over its terms."""
    tendon_term_ref: Array | None = leaf("term", default=None)
    tendon_segment_weight: Array | None = leaf("segment", default=None)
    """A spatial tendon's length is the sum of weight * length over its segments. A pulley divides the weight."""
    tendon_stiffness: Array | None = leaf("tendon", default=None)
    tendon_rest_length: Array | None = leaf("tendon", 2, default=None)
    """The spring is slack between the two."""
    tendon_damping: Array | None = leaf("tendon", default=None)
    tendon_friction: Array | None = leaf("tendon", default=None)
    tendon_range: Array | None = leaf("tendon", 2, default=None)
    tendon_effort_range: Array | None = leaf("tendon", 2, default=None)
    """Of the sum of its actuators' forces."""
    tendon_equality_coeffs: Array | None = leaf("tendon_equality", 5, default=None)
    """follower - ref[0] = a polynomial in (leader - ref[1]), with the constant term first."""
    tendon_equality_ref: Array | None = leaf("tendon_equality", 2, default=None)
    tendon_equality_enabled: Array | None = leaf("tendon_equality", default=None)

    extras: Extras | None = None
    """A file's time step, looks and sensors."""

    def __repr__(self) -> str:
        return summary.of_model(self)

    def state(self, key: str | int | None = None) -> State:
        """The start state, or that of a keyframe."""
        q, qd = self.joint_q, self.joint_qd
        if key is not None:
            q, qd = self.key_q[self._key(key)], self.key_qd[self._key(key)]
        memory = self._zeros(Memory)
        act = None
        if self.topology.activation_count:
            act = jnp.zeros_like(present(self.activation_time))
            act = act if key is None else present(self.key_act)[self._key(key)]
        memory = memory.replace(shapes=memory.shapes - 1)
        return State(_copied(q), _copied(qd), memory, self._zeros(Status), act, self._mocap_q(key))

    def control(self, key: str | int | None = None) -> Control:
        """The model's own drive targets and joint forces, with zero `ctrl` or that of a keyframe."""
        own = {name: _copied(getattr(self, name)) for name in ("joint_f", "joint_target_q", "joint_target_qd")}
        control = self._zeros(Control).replace(**own, mocap_q=self._mocap_q(key))
        return control if key is None else control.replace(ctrl=self.key_ctrl[self._key(key)])

    def posed(self, mocap_q: Array | None) -> Self:
        """The model with its mocap bodies at these poses, and without `extras`: what the physics reads."""
        frames = self.joint_X_p if mocap_q is None else put(self.joint_X_p, self.topology.mocap_joints, mocap_q)
        return self.replace(joint_X_p=frames, extras=None)

    def astype(self, dtype: DTypeLike) -> Self:
        """The model in another precision. float64 needs `jax_enable_x64`."""
        if jax.dtypes.canonicalize_dtype(dtype) != jnp.dtype(dtype):
            raise ValueError('float64 needs jax.config.update("jax_enable_x64", True) first')
        return jax.tree.map(lambda x: jnp.asarray(x, dtype), self)

    def with_contact_capacity(self, capacity: int) -> Self:
        """The model with room for `capacity` contacts at once. States of the old one do not fit it."""
        return self.replace(topology=self.topology.replace(contact_capacity=capacity))

    def scale_bodies(self, *, mass: Array | float = 1.0, size: Array | float = 1.0) -> Self:
        """Multiply mass and length, by scalars or per body, keeping inertia and shapes consistent.

        `size` scales a body's shapes and its centre of mass about its origin. Joints stay in place.
        """
        mass, size = (jnp.broadcast_to(x, self.body_mass.shape) for x in (mass, size))
        shape_size = jnp.append(size, 1)[self.topology.shape_body][:, None]
        return self.replace(
            body_mass=self.body_mass * mass,
            body_com=self.body_com * size[:, None],
            body_inertia=self.body_inertia * (mass * size**2)[:, None, None],
            shape_scale=self.shape_scale * shape_size,
            shape_transform=self.shape_transform.at[:, :3].multiply(shape_size),
        )

    def body_id(self, name: str) -> int:
        """A body's index, by its label or the last parts of it. The other look-ups work alike."""
        return self._find_part("body", self.topology.body_label, name)

    def joint_id(self, name: str) -> int:
        """An MJCF body's slides, and hinges about one point that follow them, form one joint with all their names."""
        if name in self.topology.dof_label:
            return int(self.topology.dof_joint[self.topology.dof_label.index(name)])
        return self._find_part("joint", self.topology.joint_label, name)

    def shape_id(self, name: str) -> int:
        sites = set(self.topology.site_shape.tolist())
        labels = ["" if i in sites else label for i, label in enumerate(self.topology.shape_label)]
        return self._find_part("shape", labels, name)

    def site_id(self, name: str) -> int:
        return self._find_part("site", self.topology.site_label, name)

    def actuator_id(self, name: str) -> int:
        return _find("actuator", self.topology.actuator_label, name)

    def tendon_id(self, name: str) -> int:
        return _find("tendon", self.topology.tendon_label, name)

    def mocap_id(self, name: str) -> int:
        """A mocap body's row in `mocap_q`."""
        bodies = self.topology.joint_child[self.topology.mocap_joints]
        return self._find_part("mocap body", [self.topology.body_label[body] for body in bodies], name)

    def dofs(self, name: str) -> slice:
        """Where a joint is in `joint_qd` and the other per-DOF arrays."""
        return self._span(name, self.topology.joint_qd_start, np.arange(self.topology.dof_count))

    def coords(self, name: str) -> slice:
        """Where a joint is in `joint_q`."""
        return self._span(name, self.topology.joint_q_start, self.topology.dof_coord)

    def _span(self, name: str, starts: np.ndarray, of_dof: np.ndarray) -> slice:
        labels = self.topology.dof_label
        if name in labels and self.topology.dof_is_scalar[labels.index(name)]:
            start = int(of_dof[labels.index(name)])
            return slice(start, start + 1)
        joint = self.joint_id(name)
        return slice(int(starts[joint]), int(starts[joint + 1]))

    def _find_part(self, kind: str, labels: Sequence[str], name: str) -> int:
        """A label is its body's and its own name. That tells "base" from "left/base", as an attached copy is named."""
        owners = {*self.topology.body_label, *(x.rpartition("/worldbody/")[0] + "/worldbody" for x in labels)}
        own = [i for i, label in enumerate(labels) if label.endswith(f"/{name}") and label[: -len(name) - 1] in owners]
        return own[0] if len(own) == 1 else _find(kind, labels, name)

    def _mocap_q(self, key: str | int | None) -> Array | None:
        if not self.topology.mocap_count:
            return None
        if key is None:
            return self.joint_X_p[self.topology.mocap_joints]
        return present(self.key_mocap_q)[self._key(key)]

    def _key(self, key: str | int) -> int:
        if isinstance(key, str):
            return _find("keyframe", self.topology.key_label, key)
        if not 0 <= key < self.topology.key_count:
            raise KeyError(f"no keyframe {key}: the model has {self.topology.key_count}")
        return key

    def _zeros(self, record: type[R]) -> R:
        shapes = field_shapes(record, self.topology)
        return record(**{name: jnp.zeros(shape, self.joint_q.dtype) for name, shape in shapes.items()})


OPTIONAL_LEAVES = {
    field.name: (*field.metadata["shape"], 1)[0]
    for field in dataclasses.fields(Model)
    if field.default is None and "shape" in field.metadata
}
"""What each one has an entry for."""


def _copied(x: Array) -> Array:
    """So that donating a state or control leaves the model whole. What is concrete stays so under `jit`."""
    copy = jnp.copy(x)
    return x if isinstance(copy, jax.core.Tracer) else copy


def is_named(label: str, name: str) -> bool:
    """Whether `name` is a label or its last parts, as a file spells it or as Newton does."""
    return f"/{label}".replace("-", "_").endswith("/" + name.replace("-", "_"))


def _find(kind: str, labels: Sequence[str], name: str) -> int:
    found = [i for i, label in enumerate(labels) if label == name]
    found = found or [i for i, label in enumerate(labels) if is_named(label, name)]
    if len(found) == 1:
        return found[0]
    if found:
        raise KeyError(f"{name!r} names more than one {kind}; use one of {[labels[i] for i in found]}")
    short = [label.rpartition("/")[2] for label in labels if label]
    raise KeyError(f"no {kind} is named {name!r}; near it: {difflib.get_close_matches(name, short, 5, 0)}")
