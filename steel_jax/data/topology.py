"""What is static about a model: its structure, names and capacities."""

import dataclasses
import enum
import functools

import numpy as np

from steel_jax.data.tables import Tables, empty, narrowed


class JointType(enum.IntEnum):
    """The joints that we simulate, with Newton's numbers."""

    PRISMATIC = 0
    REVOLUTE = 1
    BALL = 2
    FIXED = 3
    FREE = 4
    DISTANCE = 5
    D6 = 6


class ShapeType(enum.IntEnum):
    """Newton's shape kinds and numbers."""

    NONE = 0
    PLANE = 1
    HFIELD = 2
    SPHERE = 3
    CAPSULE = 4
    ELLIPSOID = 5
    CYLINDER = 6
    BOX = 7
    MESH = 8
    CONE = 9
    CONVEX_MESH = 10
    GAUSSIAN = 11


class FrictionMode(enum.IntFlag):
    """Newton's bits. A contact has each kind of friction that either of its shapes has."""

    SLIDING = 1
    TORSIONAL = 2
    ROLLING = 4


class FrictionMix(enum.IntEnum):
    """How the friction of two shapes of equal priority combines."""

    STEEL = 0
    """The mean for sliding, and the larger for spin and rolling."""
    MAX = 1
    GEOMETRIC = 2
    MIN = 3


class Transmission(enum.IntEnum):
    """What an actuator acts on. A `JOINT` is a ball or free one, with the torque in the child's axes.

    A `BODY` adheres to what it touches.
    """

    DOF = 0
    TENDON = 1
    SITE = 2
    JOINT = 3
    JOINT_IN_PARENT = 4
    BODY = 5


class Activation(enum.IntEnum):
    """How an actuator's activation follows its control: MuJoCo's `integrator`, `filter`, `filterexact`, `muscle`."""

    INTEGRATOR = 1
    FILTER = 2
    EXACT_FILTER = 3
    MUSCLE = 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Topology(Tables):
    """A model's structure, names and capacities, in read-only NumPy arrays. Equal topologies share compiled code.

    The world is body -1. Each `*_count` property is a size in the shapes of a `Model`'s and a `State`'s fields.

    Attributes:
        body_is_kinematic: [body]. 1 where no force moves the body.
        joint_type: [joint]. A `JointType`.
        joint_parent: [joint]. The parent body.
        joint_child: [joint]. The child body. A joint whose parent is its child is stacked: it moves that body on from
            the joint before it.
        joint_q_start: [joint + 1]. Each joint's first index in `joint_q`, and then the total.
        joint_qd_start: [joint + 1]. The same in `joint_qd`.
        joint_dof_dim: [joint, 2]. The numbers of linear and of angular axes.
        joint_closes_loop: [joint]. 1 for a loop closure, and 0 for a joint of a tree.
        mimic_dofs: [mimic, 2]. The follower's DOF and the leader's.
        shape_type: [shape]. A `ShapeType`.
        shape_body: [shape]. The body that carries it.
        shape_friction_mode: [shape]. Its `FrictionMode` bits.
        shape_mesh_extent: [shape, 3] in m. Half the bounding box of a mesh or height field, at scale 1.
        shape_terrain: [shape]. Which height field or triangle mesh it is, or -1.
        shape_pairs: [n, 2]. The pairs of shapes that may collide.
        hull_shape: [hull]. The shape that each convex hull is a part of.
        hull_vertex_count: The number of vertices that every hull is padded to.
        hfield_size: [hfield, 2]. The numbers of rows and of columns.
        mesh_vertices: [vertex, 3] in m. Those of all triangle meshes, each in its shape's frame at scale 1.
        mesh_velocity_count: How many of the first vertices belong to meshes with a moving surface.
        mesh_triangles: [triangle, 3]. Indices into `mesh_vertices`, anticlockwise from outside.
        mesh_start: [mesh + 1]. Each mesh's first triangle, and then the total.
        site_shape: [site]. Each site's index among the shapes.
        actuator_dof: [actuator]. The hinge or slide that it acts on, or -1 if it acts on something else.
        body_label: [body]. Each body's full name, whose parts are joined by "/".
        joint_label: [joint]. The same for joints.
        dof_label: [dof]. The name of the file's joint that each DOF came from.
        shape_label: [shape]. The names of shapes and sites.
        actuator_label: [actuator]. The actuators' names.
        key_label: [key]. The keyframes' names.
        contact_capacity: The number of contact slots. See `Model.with_contact_capacity`.
        friction_mix: A `FrictionMix`.
        shape_priority: [shape, 2], or empty. The shape with the higher priority decides a contact's friction
            coefficients (column 0) and its friction mode (column 1).
        pair_shapes: [pair, 2]. Those of `shape_pairs` that have friction and a margin of their own.
        pair_friction_mode: [pair]. Their `FrictionMode` bits.
        passive_joints: [n]. The ball and free joints whose springs, damping, friction and armature act as in MuJoCo.
        limited_balls: [limited_ball]. The ball joints that have a `Model.ball_limit`.
        mocap_joints: [mocap]. The fixed joints whose pose is `Control.mocap_q`.
        gravcomp_dofs: [n]. The DOFs whose gravity compensation counts towards their effort limit.
        actuator_rows: [n, 4]. The actuators that the sweep solves: the actuator's index, a `Transmission`, its
            target, and the shape of a reference site or -1.
        activation_actuator: [activation]. The actuator that each activation belongs to.
        activation_type: [activation]. An `Activation`.
        activation_is_early: [activation]. 1 where the force uses the activation that the step ends with.
        tendon_label: [tendon]. The tendons' names.
        tendon_is_cable: [tendon]. 1 where its spring and damper only pull.
        tendon_terms: [term, 2]. For fixed tendons: the tendon, and a DOF.
        tendon_segments: [segment, 5]. For spatial tendons: the tendon, and the shapes of two sites, of a wrapped
            obstacle and of its side site. -1 is none.
        tendon_equalities: [tendon_equality, 2]. The follower's tendon and the leader's.
        muscles: [muscle]. The actuators that have a muscle's force.
        sample_count: How many past controls a state keeps for delays, or 0.
        delay_is_linear: [actuator], or empty. 1 where a delayed control is interpolated, and 0 where it is held.
        is_all_soft: 1 if all that has a `solref` follows it. With 0, what is not softer or bouncier than MuJoCo's
            default is rigid.
        mixes_in_series: 1 if two shapes' `solref` and `solimp` combine as springs in series, and 0 for their mean.
    """

    FLOAT_FIELDS = ("shape_mesh_extent", "mesh_vertices")

    body_is_kinematic: np.ndarray
    joint_type: np.ndarray
    joint_parent: np.ndarray
    joint_child: np.ndarray
    joint_q_start: np.ndarray
    joint_qd_start: np.ndarray
    joint_dof_dim: np.ndarray
    joint_closes_loop: np.ndarray
    mimic_dofs: np.ndarray
    shape_type: np.ndarray
    shape_body: np.ndarray
    shape_friction_mode: np.ndarray
    shape_mesh_extent: np.ndarray
    shape_terrain: np.ndarray
    shape_pairs: np.ndarray
    hull_shape: np.ndarray
    hull_vertex_count: int
    hfield_size: np.ndarray
    mesh_vertices: np.ndarray
    mesh_velocity_count: int
    mesh_triangles: np.ndarray
    mesh_start: np.ndarray
    site_shape: np.ndarray
    actuator_dof: np.ndarray
    body_label: tuple[str, ...]
    joint_label: tuple[str, ...]
    dof_label: tuple[str, ...]
    shape_label: tuple[str, ...]
    actuator_label: tuple[str, ...]
    key_label: tuple[str, ...]
    contact_capacity: int

    friction_mix: int = FrictionMix.STEEL
    shape_priority: np.ndarray = empty(2)
    pair_shapes: np.ndarray = empty(2)
    pair_friction_mode: np.ndarray = empty()
    passive_joints: np.ndarray = empty()
    limited_balls: np.ndarray = empty()
    mocap_joints: np.ndarray = empty()
    gravcomp_dofs: np.ndarray = empty()
    actuator_rows: np.ndarray = empty(4)
    activation_actuator: np.ndarray = empty()
    activation_type: np.ndarray = empty()
    activation_is_early: np.ndarray = empty()
    tendon_label: tuple[str, ...] = ()
    tendon_is_cable: np.ndarray = empty()
    tendon_terms: np.ndarray = empty(2)
    tendon_segments: np.ndarray = empty(5)
    tendon_equalities: np.ndarray = empty(2)
    muscles: np.ndarray = empty()
    sample_count: int = 0
    delay_is_linear: np.ndarray = empty()
    is_all_soft: int = 0
    mixes_in_series: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.contact_capacity < 1:
            raise ValueError(f"contact capacity must be at least 1, not {self.contact_capacity}")

    def __repr__(self) -> str:
        kinds = ("body", "joint", "dof", "shape", "actuator", "slot")
        counts = ", ".join(f"{kind}_count={getattr(self, kind + '_count')}" for kind in kinds)
        return f"Topology({counts})"

    @property
    def body_count(self) -> int:
        """The number of bodies, without the world."""
        return len(self.body_label)

    @property
    def joint_count(self) -> int:
        """The number of joints, with the loop closures."""
        return len(self.joint_type)

    @property
    def coord_count(self) -> int:
        """The length of `joint_q`."""
        return int(self.joint_q_start[-1])

    @property
    def dof_count(self) -> int:
        """The length of `joint_qd`."""
        return int(self.joint_qd_start[-1])

    @property
    def mimic_count(self) -> int:
        """The number of mimic joints and joint equalities."""
        return len(self.mimic_dofs)

    @property
    def shape_count(self) -> int:
        """The number of shapes, with the sites."""
        return len(self.shape_type)

    @property
    def hull_count(self) -> int:
        """The number of convex hulls."""
        return len(self.hull_shape)

    @property
    def hfield_count(self) -> int:
        """The number of height fields."""
        return len(self.hfield_size)

    @property
    def hfield_row_count(self) -> int:
        """The most rows that a height field has."""
        return int(self.hfield_size[:, 0].max(initial=0))

    @property
    def hfield_column_count(self) -> int:
        """The most columns that a height field has."""
        return int(self.hfield_size[:, 1].max(initial=0))

    @property
    def actuator_count(self) -> int:
        """The length of `Control.ctrl`."""
        return len(self.actuator_dof)

    @property
    def activation_count(self) -> int:
        """The length of `State.act`."""
        return len(self.activation_actuator)

    @property
    def muscle_count(self) -> int:
        """The number of muscles."""
        return len(self.muscles)

    @property
    def tendon_count(self) -> int:
        """The number of tendons."""
        return len(self.tendon_label)

    @property
    def term_count(self) -> int:
        """The number of terms in all fixed tendons."""
        return len(self.tendon_terms)

    @property
    def segment_count(self) -> int:
        """The number of segments in all spatial tendons."""
        return len(self.tendon_segments)

    @property
    def tendon_equality_count(self) -> int:
        """The number of tendon equalities."""
        return len(self.tendon_equalities)

    @property
    def pair_count(self) -> int:
        """The length of `pair_shapes`."""
        return len(self.pair_shapes)

    @property
    def limited_ball_count(self) -> int:
        """The number of ball joints with a limit."""
        return len(self.limited_balls)

    @property
    def mocap_count(self) -> int:
        """The number of mocap bodies."""
        return len(self.mocap_joints)

    @property
    def key_count(self) -> int:
        """The number of keyframes."""
        return len(self.key_label)

    @property
    def slot_count(self) -> int:
        """The number of contact slots."""
        return self.contact_capacity

    @property
    def site_label(self) -> tuple[str, ...]:
        """[site]: the sites' names."""
        return tuple(self.shape_label[shape] for shape in self.site_shape)

    @functools.cached_property
    def joint_is_free(self) -> np.ndarray:
        """[joint]: whether it has six DOFs. A distance joint does: it is a free joint with a tether."""
        return np.isin(self.joint_type, (JointType.FREE, JointType.DISTANCE))

    @functools.cached_property
    def dof_joint(self) -> np.ndarray:
        """[dof]: the joint that each DOF belongs to."""
        return narrowed(np.repeat(np.arange(self.joint_count), np.diff(self.joint_qd_start)))

    @functools.cached_property
    def dof_closes_loop(self) -> np.ndarray:
        """[dof]: whether it is a loop closure's, and so moves nothing."""
        return self.joint_closes_loop[self.dof_joint] != 0

    @functools.cached_property
    def dof_is_kinematic(self) -> np.ndarray:
        """[dof]: whether its joint's child is kinematic."""
        return self.body_is_kinematic[self.joint_child[self.dof_joint]] != 0

    @functools.cached_property
    def dof_is_scalar(self) -> np.ndarray:
        """[dof]: whether it is a tree joint's hinge or slide, with a coordinate of its own."""
        scalar = np.isin(self.joint_type, (JointType.PRISMATIC, JointType.REVOLUTE, JointType.D6))
        return (scalar & (self.joint_closes_loop == 0))[self.dof_joint]

    @functools.cached_property
    def dof_coord(self) -> np.ndarray:
        """[dof]: its index in `joint_q`. That has a meaning only where `dof_is_scalar`."""
        return narrowed(np.arange(self.dof_count) + (self.joint_q_start - self.joint_qd_start)[self.dof_joint])

    def dofs(self, joint: int) -> range:
        """A joint's indices in `joint_qd`."""
        return range(self.joint_qd_start[joint], self.joint_qd_start[joint + 1])
