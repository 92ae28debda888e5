"""A world's physical numbers, with its topology."""

import dataclasses
import difflib
import fnmatch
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
from steel_jax.math.vectors import unit

R = TypeVar("R", bound=Record)
Shapes = str | int | Sequence[str | int] | np.ndarray
"""See `Model.shape_ids`."""


class Model(Record):
    """One world's physical numbers. Fields have Newton's names, units and layouts.

    Each array can be batched and differentiated. Change one with `replace`. A size such as `body` is
    `topology.body_count`. A pose is 7 numbers: a position in m and an xyzw quaternion. Where a field has two units,
    the first is for a slide and the second for a hinge.

    The fields from `body_max_linear_velocity` on are None in a model that has no use for them, and then cost nothing.

    Attributes:
        topology: The structure, names and capacities. Changing it compiles again.
        gravity: [3] in m/s² and world axes.
        body_mass: [body] in kg.
        body_com: [body, 3] in m. The centre of mass, in the body's frame.
        body_inertia: [body, 3, 3] in kg m². About the centre of mass, in the body's axes.
        body_linear_damping: [body] in 1/s. The decay rate of the linear velocity of a free body or floating base.
        body_angular_damping: [body] in 1/s. The same for its angular velocity.
        joint_q: [coord] in m or rad. The `State.joint_q` that `state` starts with.
        joint_qd: [dof] in m/s or rad/s. The `State.joint_qd` that `state` starts with.
        joint_f: [dof] in N or N m. The `Control.joint_f` that `control` gives.
        joint_target_q: [coord] in m or rad. The `Control.joint_target_q` that `control` gives.
        joint_target_qd: [dof] in m/s or rad/s. The `Control.joint_target_qd` that `control` gives.
        joint_X_p: [joint, 7]. The pose of the joint's frame in its parent body, or in the world.
        joint_X_c: [joint, 7]. The pose of the joint's frame in its child body.
        joint_enabled: [joint]. 0 releases a loop closure. A tree joint must keep 1.
        joint_axis: [dof, 3]. The unit axis of a hinge or slide, in the joint's frame.
        joint_armature: [dof] in kg or kg m². Rotor inertia, which is added to the mass matrix's diagonal.
        joint_damping: [dof] in N s/m or N m s/rad. Viscous damping.
        joint_stiffness: [dof] in N/m or N m/rad. A passive spring towards `joint_rest_q`.
        joint_rest_q: [coord] in m or rad. Where that spring is relaxed.
        joint_target_ke: [dof] in N/m or N m/rad. The proportional gain of a hinge's or slide's PD drive.
        joint_target_kd: [dof] in N s/m or N m s/rad. Its derivative gain.
        joint_effort_limit: [dof] in N or N m. The most that drives and actuators apply. 0, or 1e6 and up, is no limit.
        joint_velocity_limit: [dof] in m/s or rad/s. 0, or 1e6 and up, is no limit.
        joint_limit_lower: [dof] in m or rad. The least coordinate of a hinge or slide. -1e10 is no limit.
        joint_limit_upper: [dof] in m or rad. The greatest. 1e10 is no limit.
        joint_friction: [dof] in N or N m. Dry friction.
        joint_friction_load_coefficient: [dof]. More dry friction, per unit of the joint's |force| + |torque|.
        mimic_coeffs: [mimic, 2]. The follower's coordinate is `coeffs[0] + coeffs[1] * leader`.
        mimic_enabled: [mimic]. 0 releases a mimic joint.
        shape_transform: [shape, 7]. The shape's pose in its body, or in the world. Sites are shapes too.
        shape_scale: [shape, 3]. In m: a box's half extents, an ellipsoid's semi-axes, a plane's width and length (0 is
            endless), or a round shape's radius and half height along z. For a mesh or height field, a factor per axis.
        shape_margin: [shape] in m. Two shapes rest as far apart as the sum of their margins.
        shape_gap: [shape] in m. How far beyond its margin a shape looks for contacts. See `Options.swept_contacts`.
        shape_material_mu: [shape]. The coefficient of sliding friction. `Topology.friction_mix` combines two.
        shape_material_mu_torsional: [shape] in m. Torsional friction torque per unit of normal force. It acts only
            where `Topology.shape_friction_mode` has it.
        shape_material_mu_rolling: [shape] in m. The same for rolling friction.
        shape_material_restitution: [shape], from 0 to 1. A contact has the mean of its two shapes' values.
        shape_material_ke: [shape] in N/m. The stiffness of each contact point, with `Options.contact_compliance`.
        shape_material_kd: [shape] in N s/m. Its damping.
        hull_vertices: [hull, hull_vertex, 3] in m. In the shape's frame at scale 1. A hull with fewer vertices is
            padded with an inner point.
        hfield_heights: [hfield, hfield_row, hfield_column] in m. In the shape's frame at scale 1. Rows run along y and
            columns along x.
        mesh_velocity: [mesh_velocity, 3] in m/s. A conveyor's surface velocity at each vertex, in the shape's frame
            at scale 1.
        actuator_gear: [actuator]. The transmission ratio. On a hinge or slide, the actuator's length is
            `gear * (q + ref)`, and the joint gets `gear * force`.
        actuator_gain: [actuator]. The force per unit of input, which is `Control.ctrl` or the activation.
        actuator_bias: [actuator, 3]. The force is `gain * input + bias[0] + bias[1] * length + bias[2] * speed`.
        actuator_ref: [actuator] in m or rad. MuJoCo's `ref` of the actuator's joint.
        actuator_ctrlrange: [actuator, 2]. The least and greatest `Control.ctrl`.
        actuator_forcerange: [actuator, 2]. The least and greatest force, before the gear.
        key_q: [key, coord] in m or rad. Each keyframe's `State.joint_q`.
        key_qd: [key, dof] in m/s or rad/s. Each keyframe's `State.joint_qd`.
        key_ctrl: [key, actuator]. Each keyframe's `Control.ctrl`.
        body_max_linear_velocity: [body] in m/s. It bounds a free body's velocity along each world axis.
        body_max_angular_velocity: [body] in rad/s. The same for its angular velocity.
        body_max_depenetration_velocity: [body] in m/s. The fastest that contacts push a body out of an overlap.
        shape_torsion_radius: [shape] in m. A link's contacts resist spin with up to this radius times the friction
            force that sliding leaves unused.
        shape_surface_velocity: [shape, 6] in m/s and rad/s. How a conveyor's surface moves: linear and then angular,
            about the shape's origin and in its axes.
        pair_friction: [pair, 3]. For each of `Topology.pair_shapes`, the sliding coefficient, and the torsional and
            rolling ones in m. They replace those of the two shapes.
        pair_margin: [pair] in m. It replaces the sum of their margins.
        joint_effort_range: [dof, 2] in N or N m. The least and greatest effort, where the limit is not symmetric.
            `joint_effort_limit` holds too.
        ball_limit: [limited_ball] in rad. The largest turn of each of `Topology.limited_balls`, about any axis.
        mimic_curve: [mimic, 3]. It extends `mimic_coeffs` to the leader's second, third and fourth powers.
        body_gravcomp: [body]. Gravity compensation: the fraction of its weight that is taken off each body.
        fluid_density: A scalar in kg/m³, for quadratic drag. The three other fluid fields must be set with it.
        fluid_viscosity: A scalar in Pa s, for Stokes drag.
        fluid_wind: [3] in m/s and world axes. The fluid's velocity.
        body_fluid_axes: [body, 4]. The xyzw quaternion of the principal axes of inertia, in the body's frame. The
            fluid sees a box along them.
        actuator_gain_slope: [actuator, 2]. What the gain grows by per unit of length, and per unit of speed.
        actuator_wrench: [actuator, 6]. MuJoCo's six-number gear, for an actuator on a site, ball joint or free joint.
        activation_time: [activation] in s. A filter's time constant.
        activation_range: [activation, 2]. The least and greatest `State.act`.
        key_act: [key, activation]. Each keyframe's `State.act`.
        key_mocap_q: [key, mocap, 7]. Each keyframe's poses of the mocap bodies, in the world.
        tendon_term_weight: [term]. A fixed tendon's length is the sum of `weight * (q + ref)` over its terms. The
            units below are for a length in m.
        tendon_term_ref: [term] in m or rad. MuJoCo's `ref` of each term's joint.
        tendon_segment_weight: [segment]. A spatial tendon's length is the sum of `weight * length` over its segments.
            A pulley divides the weight.
        tendon_stiffness: [tendon] in N/m.
        tendon_rest_length: [tendon, 2] in m. The spring is slack between these two lengths.
        tendon_damping: [tendon] in N s/m.
        tendon_friction: [tendon] in N. Dry friction.
        tendon_range: [tendon, 2] in m. The least and greatest length.
        tendon_effort_range: [tendon, 2] in N. The least and greatest sum of its actuators' forces.
        tendon_equality_coeffs: [tendon_equality, 5]. `follower - ref[0]` is a polynomial in `leader - ref[1]` with
            these coefficients. The constant term is first.
        tendon_equality_ref: [tendon_equality, 2] in m. The reference lengths of the follower and the leader.
        tendon_equality_enabled: [tendon_equality]. 0 releases one.
        tendon_armature: [tendon] in kg. The inertia of a change of its length.
        muscle_gain: [muscle, 9]. MuJoCo's `gainprm`: the operating range, the peak force in N, an unused number, and
            `lmin`, `lmax`, `vmax`, `fpmax` and `fvmax`. The force adds to the actuator's affine one.
        muscle_bias: [muscle, 9]. The same for the passive force.
        muscle_length_range: [muscle, 2]. The actuator's lengths at the ends of the operating range.
        activation_muscle: [activation, 2]. A muscle's time constant of deactivation in s, and the width over which
            that blends into `activation_time`.
        actuator_delay: [actuator] in s. How late its control acts. `Topology.sample_count` sets the resolution.
        shape_contact_gap: [shape] in m. MuJoCo's `gap`: adhesion and contact sensors reach across the sum of two.
        hfield_base: [hfield] in m at scale 1. How far under its frame a height field has walls and a bottom for rays.
        shape_solref: [shape, 2]. MuJoCo's time constant in s and damping ratio, or minus a stiffness in 1/s² and minus
            a damping in 1/s. `Topology.is_all_soft` says where they apply. Each `solref` needs its `solimp`.
        shape_solimp: [shape, 5]. The impedance at no error and at the width, the width, the midpoint and the power.
        pair_solref: [pair, 2]. It replaces the mixture of the two shapes' values.
        pair_solimp: [pair, 5].
        joint_limit_solref: [dof, 2]. A ball joint's is that of its first DOF.
        joint_limit_solimp: [dof, 5].
        tendon_limit_solref: [tendon, 2].
        tendon_limit_solimp: [tendon, 5].
        joint_friction_solref: [dof, 2]. With it, dry friction is soft as MuJoCo's is, and creeps.
        joint_friction_solimp: [dof, 5].
        tendon_friction_solref: [tendon, 2].
        tendon_friction_solimp: [tendon, 5].
        mimic_solref: [mimic, 2].
        mimic_solimp: [mimic, 5].
        tendon_equality_solref: [tendon_equality, 2].
        tendon_equality_solimp: [tendon_equality, 5].
        closure_solref: [joint, 2]. Only those of loop closures are read. One to a mocap body is soft at any numbers.
        closure_solimp: [joint, 5].
        closure_torquescale: [joint] in m. The weight of a soft weld's turn against its shift.
        body_invweight: [body, 2] in 1/kg and 1/(kg m²). MuJoCo's `body_invweight0`, which a soft row's compliance is in
            proportion to. As in MJX, it does not follow a change of mass, so a heavier body sinks deeper.
        joint_invweight: [dof]. The same for limits, dry friction and mimic joints.
        tendon_invweight: [tendon]. The same for tendons.
        pyramid_impratio: A scalar. The `impratio` of a file with pyramidal cones, in which friction affects how soft a
            contact is. None for elliptic cones. With `Topology.is_all_soft`, friction is then MuJoCo's.
        extras: A robot file's time step, looks and sensors. No step reads them.
    """

    topology: Topology = static()
    gravity: Array = leaf(3)

    body_mass: Array = leaf("body")
    body_com: Array = leaf("body", 3)
    body_inertia: Array = leaf("body", 3, 3)
    body_linear_damping: Array = leaf("body")
    body_angular_damping: Array = leaf("body")

    joint_q: Array = leaf("coord")
    joint_qd: Array = leaf("dof")
    joint_f: Array = leaf("dof")
    joint_target_q: Array = leaf("coord")
    joint_target_qd: Array = leaf("dof")
    joint_X_p: Array = leaf("joint", 7)
    joint_X_c: Array = leaf("joint", 7)
    joint_enabled: Array = leaf("joint")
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
    mimic_enabled: Array = leaf("mimic")

    shape_transform: Array = leaf("shape", 7)
    shape_scale: Array = leaf("shape", 3)
    shape_margin: Array = leaf("shape")
    shape_gap: Array = leaf("shape")
    shape_material_mu: Array = leaf("shape")
    shape_material_mu_torsional: Array = leaf("shape")
    shape_material_mu_rolling: Array = leaf("shape")
    shape_material_restitution: Array = leaf("shape")
    shape_material_ke: Array = leaf("shape")
    shape_material_kd: Array = leaf("shape")

    hull_vertices: Array = leaf("hull", "hull_vertex", 3)
    hfield_heights: Array = leaf("hfield", "hfield_row", "hfield_column")
    mesh_velocity: Array = leaf("mesh_velocity", 3)

    actuator_gear: Array = leaf("actuator")
    actuator_gain: Array = leaf("actuator")
    actuator_bias: Array = leaf("actuator", 3)
    actuator_ref: Array = leaf("actuator")
    actuator_ctrlrange: Array = leaf("actuator", 2)
    actuator_forcerange: Array = leaf("actuator", 2)

    key_q: Array = leaf("key", "coord")
    key_qd: Array = leaf("key", "dof")
    key_ctrl: Array = leaf("key", "actuator")

    # A new field needs `default=None`, so that the files of earlier versions still open.
    body_max_linear_velocity: Array | None = leaf("body", default=None)
    body_max_angular_velocity: Array | None = leaf("body", default=None)
    body_max_depenetration_velocity: Array | None = leaf("body", default=None)
    shape_torsion_radius: Array | None = leaf("shape", default=None)
    shape_surface_velocity: Array | None = leaf("shape", 6, default=None)
    pair_friction: Array | None = leaf("pair", 3, default=None)
    pair_margin: Array | None = leaf("pair", default=None)

    joint_effort_range: Array | None = leaf("dof", 2, default=None)
    ball_limit: Array | None = leaf("limited_ball", default=None)
    mimic_curve: Array | None = leaf("mimic", 3, default=None)

    body_gravcomp: Array | None = leaf("body", default=None)
    fluid_density: Array | None = leaf(default=None)
    fluid_viscosity: Array | None = leaf(default=None)
    fluid_wind: Array | None = leaf(3, default=None)
    body_fluid_axes: Array | None = leaf("body", 4, default=None)

    actuator_gain_slope: Array | None = leaf("actuator", 2, default=None)
    actuator_wrench: Array | None = leaf("actuator", 6, default=None)
    activation_time: Array | None = leaf("activation", default=None)
    activation_range: Array | None = leaf("activation", 2, default=None)
    key_act: Array | None = leaf("key", "activation", default=None)
    key_mocap_q: Array | None = leaf("key", "mocap", 7, default=None)

    tendon_term_weight: Array | None = leaf("term", default=None)
    tendon_term_ref: Array | None = leaf("term", default=None)
    tendon_segment_weight: Array | None = leaf("segment", default=None)
    tendon_stiffness: Array | None = leaf("tendon", default=None)
    tendon_rest_length: Array | None = leaf("tendon", 2, default=None)
    tendon_damping: Array | None = leaf("tendon", default=None)
    tendon_friction: Array | None = leaf("tendon", default=None)
    tendon_range: Array | None = leaf("tendon", 2, default=None)
    tendon_effort_range: Array | None = leaf("tendon", 2, default=None)
    tendon_equality_coeffs: Array | None = leaf("tendon_equality", 5, default=None)
    tendon_equality_ref: Array | None = leaf("tendon_equality", 2, default=None)
    tendon_equality_enabled: Array | None = leaf("tendon_equality", default=None)
    tendon_armature: Array | None = leaf("tendon", default=None)

    muscle_gain: Array | None = leaf("muscle", 9, default=None)
    muscle_bias: Array | None = leaf("muscle", 9, default=None)
    muscle_length_range: Array | None = leaf("muscle", 2, default=None)
    activation_muscle: Array | None = leaf("activation", 2, default=None)
    actuator_delay: Array | None = leaf("actuator", default=None)
    shape_contact_gap: Array | None = leaf("shape", default=None)
    hfield_base: Array | None = leaf("hfield", default=None)

    shape_solref: Array | None = leaf("shape", 2, default=None)
    shape_solimp: Array | None = leaf("shape", 5, default=None)
    pair_solref: Array | None = leaf("pair", 2, default=None)
    pair_solimp: Array | None = leaf("pair", 5, default=None)
    joint_limit_solref: Array | None = leaf("dof", 2, default=None)
    joint_limit_solimp: Array | None = leaf("dof", 5, default=None)
    tendon_limit_solref: Array | None = leaf("tendon", 2, default=None)
    tendon_limit_solimp: Array | None = leaf("tendon", 5, default=None)
    joint_friction_solref: Array | None = leaf("dof", 2, default=None)
    joint_friction_solimp: Array | None = leaf("dof", 5, default=None)
    tendon_friction_solref: Array | None = leaf("tendon", 2, default=None)
    tendon_friction_solimp: Array | None = leaf("tendon", 5, default=None)
    mimic_solref: Array | None = leaf("mimic", 2, default=None)
    mimic_solimp: Array | None = leaf("mimic", 5, default=None)
    tendon_equality_solref: Array | None = leaf("tendon_equality", 2, default=None)
    tendon_equality_solimp: Array | None = leaf("tendon_equality", 5, default=None)
    closure_solref: Array | None = leaf("joint", 2, default=None)
    closure_solimp: Array | None = leaf("joint", 5, default=None)
    closure_torquescale: Array | None = leaf("joint", default=None)
    body_invweight: Array | None = leaf("body", 2, default=None)
    joint_invweight: Array | None = leaf("dof", default=None)
    tendon_invweight: Array | None = leaf("tendon", default=None)
    pyramid_impratio: Array | None = leaf(default=None)

    extras: Extras | None = None

    def __repr__(self) -> str:
        return summary.of_model(self)

    def state(self, key: str | int | None = None) -> State:
        """A state to start from, with empty solver memory and no flag set.

        Args:
            key: A keyframe's name or index. By default the state has the model's `joint_q` and `joint_qd`.
        """
        q, qd = self.joint_q, self.joint_qd
        if key is not None:
            q, qd = self.key_q[self._key(key)], self.key_qd[self._key(key)]
        memory = self._zeros(Memory)
        act = None
        if self.topology.activation_count:
            act = jnp.zeros_like(present(self.activation_time))
            act = act if key is None else present(self.key_act)[self._key(key)]
        memory = memory.replace(shapes=memory.shapes - 1)
        state = State(_copied(q), _copied(qd), memory, self._zeros(Status), act, self._mocap_q(key))
        if not (samples := self.topology.sample_count):
            return state
        history = jnp.zeros((samples, self.topology.actuator_count), q.dtype)
        return state.replace(history=history, history_age=jnp.zeros(samples, q.dtype))

    def control(self, key: str | int | None = None) -> Control:
        """A control with the model's own drive targets and joint forces, and no `body_f`.

        Args:
            key: The name or index of a keyframe, which gives `ctrl` and `mocap_q`. By default `ctrl` is zero.
        """
        own = {name: _copied(getattr(self, name)) for name in ("joint_f", "joint_target_q", "joint_target_qd")}
        control = self._zeros(Control).replace(**own, mocap_q=self._mocap_q(key))
        return control if key is None else control.replace(ctrl=self.key_ctrl[self._key(key)])

    def posed(self, mocap_q: Array | None) -> Self:
        """The model as the physics reads it: with its mocap bodies at `mocap_q` [mocap, 7], and without `extras`."""
        if mocap_q is None:
            return self.replace(extras=None)
        poses = jnp.concatenate([mocap_q[:, :3], unit(mocap_q[:, 3:])], 1)
        return self.replace(joint_X_p=put(self.joint_X_p, self.topology.mocap_joints, poses), extras=None)

    def astype(self, dtype: DTypeLike) -> Self:
        """The model in another precision. float64 needs `jax_enable_x64`."""
        if jax.dtypes.canonicalize_dtype(dtype) != jnp.dtype(dtype):
            raise ValueError('float64 needs jax.config.update("jax_enable_x64", True) first')

        def converted(x: Array) -> Array:
            # XLA would compile a conversion for each shape, which takes most of a second for a robot.
            is_plain = not isinstance(x, jax.core.Tracer) and not getattr(x, "committed", False)
            return jnp.asarray(np.asarray(x, dtype) if is_plain else x, dtype)

        return jax.tree.map(converted, self)

    def with_contact_capacity(self, capacity: int) -> Self:
        """The model with room for `capacity` contacts at once. States of the old one do not fit it."""
        return self.replace(topology=self.topology.replace(contact_capacity=capacity))

    def with_collisions(
        self, only: Shapes | None = None, *, against: Shapes | None = None, without: Shapes = ()
    ) -> Self:
        """The model with fewer pairs of colliding shapes. Each argument is read by `shape_ids`.

        Args:
            only: A pair is kept if it has one of these shapes, as for `only="*foot*"`. By default all are.
            against: Its other shape must then be one of these. By default any will do.
            without: These shapes collide with nothing.
        """
        topology = self.topology

        def is_kept(pairs: np.ndarray) -> np.ndarray:
            one, other = (np.isin(pairs, pairs if x is None else self.shape_ids(x)) for x in (only, against))
            return np.any(one & other[:, ::-1], 1) & ~np.isin(pairs, self.shape_ids(without)).any(1)

        own = np.flatnonzero(is_kept(topology.pair_shapes))
        tables = {name: getattr(topology, name)[own] for name in ("pair_shapes", "pair_friction_mode")}
        names = [name for name, item in OPTIONAL_LEAVES.items() if item == "pair" and getattr(self, name) is not None]
        return self.replace(
            topology=topology.replace(shape_pairs=topology.shape_pairs[is_kept(topology.shape_pairs)], **tables),
            **{name: getattr(self, name)[own] if len(own) else None for name in names},
        )

    def scale_bodies(self, *, mass: Array | float = 1.0, size: Array | float = 1.0) -> Self:
        """Change the bodies' masses and sizes, and keep their inertias and shapes consistent.

        Args:
            mass: A factor on the masses: a scalar, or [body].
            size: A factor on lengths: a scalar, or [body]. It scales a body's shapes and its centre of mass about its
                origin. Joints stay in place.

        Returns:
            The model with those changes, and with each inertia multiplied by `mass * size**2`.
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
        """A body's index. The other look-ups take names in the same way.

        Args:
            name: Its label, or the last parts of that: "foot" or "leg/foot" for "robot/leg/foot".

        Raises:
            KeyError: If no body has the name, or more than one has.
        """
        return self._find_part("body", self.topology.body_label, name)

    def joint_id(self, name: str) -> int:
        """A joint's index, by name.

        An MJCF body's slides, and the hinges about one point that follow them, form one joint with all their names.
        """
        if name in self.topology.dof_label:
            return int(self.topology.dof_joint[self.topology.dof_label.index(name)])
        return self._find_part("joint", self.topology.joint_label, name)

    def shape_id(self, name: str) -> int:
        """A shape's index, by name. It does not find sites."""
        sites = set(self.topology.site_shape.tolist())
        labels = ["" if i in sites else label for i, label in enumerate(self.topology.shape_label)]
        return self._find_part("shape", labels, name)

    def shape_ids(self, shapes: Shapes) -> np.ndarray:
        """[n]: the indices of some shapes, in order. It does not find sites.

        Args:
            shapes: An index, a name, or a list of them. A name is a shape's, or else a body's, which stands for that
                body's shapes. One with `*` or `?` is a pattern, which matches the last part of either kind of name.
        """
        topology, found = self.topology, set[int]()
        solid = np.setdiff1d(np.arange(topology.shape_count), topology.site_shape)
        for one in np.asarray(shapes, object).flat:
            if not isinstance(one, str):
                own = solid[solid == one]
            elif "*" in one or "?" in one:
                names = [(topology.shape_label[x], (*topology.body_label, "")[topology.shape_body[x]]) for x in solid]
                own = solid[[any(fnmatch.fnmatchcase(x.rpartition("/")[2], one) for x in both) for both in names]]
            elif any(is_named(topology.shape_label[x], one) for x in solid) or not any(
                is_named(x, one) for x in topology.body_label
            ):
                own = np.array([self.shape_id(one)])
            else:
                own = solid[topology.shape_body[solid] == self.body_id(one)]
            if not len(own):
                raise KeyError(f"{one!r} gives no shape; the model's are in model.topology.shape_label")
            found.update(own.tolist())
        return np.array(sorted(found), int)

    def site_id(self, name: str) -> int:
        """A site's row in `Bodies.site_q`, by name. `Topology.site_shape` gives its index among the shapes."""
        return self._find_part("site", self.topology.site_label, name)

    def actuator_id(self, name: str) -> int:
        """An actuator's index in `Control.ctrl` and the `actuator_` fields, by name."""
        return _find("actuator", self.topology.actuator_label, name)

    def tendon_id(self, name: str) -> int:
        """A tendon's index, by name."""
        return _find("tendon", self.topology.tendon_label, name)

    def mocap_id(self, name: str) -> int:
        """A mocap body's row in `Control.mocap_q`, by name."""
        bodies = self.topology.joint_child[self.topology.mocap_joints]
        return self._find_part("mocap body", [self.topology.body_label[body] for body in bodies], name)

    def dofs(self, name: str) -> slice:
        """Where the named joint is in `joint_qd` and every other [dof] array."""
        return self._span(name, self.topology.joint_qd_start, np.arange(self.topology.dof_count))

    def coords(self, name: str) -> slice:
        """Where the named joint is in `joint_q` and every other [coord] array."""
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
"""The fields of `Model` that may be None, with what the first axis of each counts."""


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
