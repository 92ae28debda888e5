"""What is static about a model: its structure, names and capacities."""

import dataclasses
import enum
import functools

import numpy as np

from steel_jax.data.tables import Tables, empty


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
    """What an actuator acts on. A `JOINT` is a ball or free one, with the torque in the child's axes."""

    DOF = 0
    TENDON = 1
    SITE = 2
    JOINT = 3
    JOINT_IN_PARENT = 4


class Activation(enum.IntEnum):
    INTEGRATOR = 1
    FILTER = 2
    EXACT_FILTER = 3


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Topology(Tables):
    """Read-only NumPy arrays and names. Equal content shares compiled code. The world is body -1."""

    FLOAT_FIELDS = ("shape_mesh_extent", "mesh_vertices")

    body_is_kinematic: np.ndarray
    joint_type: np.ndarray
    joint_parent: np.ndarray
    joint_child: np.ndarray
    """A joint whose parent is its child is stacked: it moves that body on from the joint before it."""
    joint_q_start: np.ndarray
    """One entry per joint and a last one for the total, as is `joint_qd_start`."""
    joint_qd_start: np.ndarray
    joint_dof_dim: np.ndarray
    """[joint, 2]: the linear and the angular axes."""
    joint_closes_loop: np.ndarray
    mimic_dofs: np.ndarray
    """[mimic, 2]: the follower and the leader."""
    shape_type: np.ndarray
    shape_body: np.ndarray
    shape_friction_mode: np.ndarray
    shape_mesh_extent: np.ndarray
    """[shape, 3]: half the bounding box of a mesh or height field at scale 1."""
    shape_terrain: np.ndarray
    """Which height field or triangle mesh a shape is, or -1."""
    shape_pairs: np.ndarray
    """[pair, 2]: the shapes that may collide."""
    hull_shape: np.ndarray
    """The shape that each convex hull is a part of."""
    hull_vertex_count: int
    hfield_size: np.ndarray
    """[hfield, 2]: the rows and columns."""
    mesh_vertices: np.ndarray
    """Of all triangle meshes. The first `mesh_velocity_count` belong to those with a moving surface."""
    mesh_velocity_count: int
    mesh_triangles: np.ndarray
    """[triangle, 3], anticlockwise from outside."""
    mesh_start: np.ndarray
    """Each mesh's first triangle, and a last entry for the total."""
    site_shape: np.ndarray
    actuator_dof: np.ndarray
    """-1 for an actuator that is not on a hinge or slide."""
    body_label: tuple[str, ...]
    joint_label: tuple[str, ...]
    dof_label: tuple[str, ...]
    shape_label: tuple[str, ...]
    actuator_label: tuple[str, ...]
    key_label: tuple[str, ...]
    contact_capacity: int

    friction_mix: int = FrictionMix.STEEL
    shape_priority: np.ndarray = empty(2)
    """[shape, 2], or empty: the shape with the higher one decides a contact's coefficients, and its friction mode."""
    pair_shapes: np.ndarray = empty(2)
    """Those of `shape_pairs` that have friction and a margin of their own."""
    pair_friction_mode: np.ndarray = empty()
    passive_joints: np.ndarray = empty()
    """The ball and free joints whose springs, damping, friction and armature act as in MuJoCo."""
    limited_balls: np.ndarray = empty()
    mocap_joints: np.ndarray = empty()
    """The fixed joints whose pose is a control."""
    gravcomp_dofs: np.ndarray = empty()
    """Those whose gravity compensation counts towards their effort limit."""
    actuator_rows: np.ndarray = empty(4)
    """The actuators that the sweep solves: the index, a `Transmission`, its target, and a reference site or -1."""
    activation_actuator: np.ndarray = empty()
    activation_type: np.ndarray = empty()
    activation_is_early: np.ndarray = empty()
    """Whether the force uses the activation that the step ends with."""
    tendon_label: tuple[str, ...] = ()
    tendon_is_cable: np.ndarray = empty()
    tendon_terms: np.ndarray = empty(2)
    """Of fixed tendons: the tendon and a DOF."""
    tendon_segments: np.ndarray = empty(5)
    """Of spatial tendons: the tendon, and the shapes of two sites, an obstacle and its side site. -1 is none."""
    tendon_equalities: np.ndarray = empty(2)
    """The follower and the leader."""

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
        return len(self.body_label)

    @property
    def joint_count(self) -> int:
        return len(self.joint_type)

    @property
    def coord_count(self) -> int:
        return int(self.joint_q_start[-1])

    @property
    def dof_count(self) -> int:
        return int(self.joint_qd_start[-1])

    @property
    def mimic_count(self) -> int:
        return len(self.mimic_dofs)

    @property
    def shape_count(self) -> int:
        return len(self.shape_type)

    @property
    def hull_count(self) -> int:
        return len(self.hull_shape)

    @property
    def hfield_count(self) -> int:
        return len(self.hfield_size)

    @property
    def hfield_row_count(self) -> int:
        return int(self.hfield_size[:, 0].max(initial=0))

    @property
    def hfield_column_count(self) -> int:
        return int(self.hfield_size[:, 1].max(initial=0))

    @property
    def actuator_count(self) -> int:
        return len(self.actuator_dof)

    @property
    def activation_count(self) -> int:
        return len(self.activation_actuator)

    @property
    def tendon_count(self) -> int:
        return len(self.tendon_label)

    @property
    def term_count(self) -> int:
        return len(self.tendon_terms)

    @property
    def segment_count(self) -> int:
        return len(self.tendon_segments)

    @property
    def tendon_equality_count(self) -> int:
        return len(self.tendon_equalities)

    @property
    def pair_count(self) -> int:
        return len(self.pair_shapes)

    @property
    def limited_ball_count(self) -> int:
        return len(self.limited_balls)

    @property
    def mocap_count(self) -> int:
        return len(self.mocap_joints)

    @property
    def key_count(self) -> int:
        return len(self.key_label)

    @property
    def slot_count(self) -> int:
        return self.contact_capacity

    @property
    def site_label(self) -> tuple[str, ...]:
        return tuple(self.shape_label[shape] for shape in self.site_shape)

    @property
    def follows_mujoco(self) -> bool:
        """Whether MuJoCo's compiler made the model. Only such a model mixes friction by another rule than Steel's."""
        return self.friction_mix != FrictionMix.STEEL

    @functools.cached_property
    def joint_is_free(self) -> np.ndarray:
        """A distance joint is a free one with a tether."""
        return np.isin(self.joint_type, (JointType.FREE, JointType.DISTANCE))

    @functools.cached_property
    def dof_joint(self) -> np.ndarray:
        return np.repeat(np.arange(self.joint_count), np.diff(self.joint_qd_start))

    @functools.cached_property
    def dof_is_kinematic(self) -> np.ndarray:
        return self.body_is_kinematic[self.joint_child[self.dof_joint]] != 0

    @functools.cached_property
    def dof_is_scalar(self) -> np.ndarray:
        """Whether a DOF is a tree joint's hinge or slide, with a coordinate of its own."""
        scalar = np.isin(self.joint_type, (JointType.PRISMATIC, JointType.REVOLUTE, JointType.D6))
        return (scalar & (self.joint_closes_loop == 0))[self.dof_joint]

    @functools.cached_property
    def dof_coord(self) -> np.ndarray:
        """Each DOF's place in `joint_q`. It has a meaning only where `dof_is_scalar`."""
        return np.arange(self.dof_count) + (self.joint_q_start - self.joint_qd_start)[self.dof_joint]

    def dofs(self, joint: int) -> range:
        return range(self.joint_qd_start[joint], self.joint_qd_start[joint + 1])
