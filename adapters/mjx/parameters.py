"""Our model from MuJoCo's numbers, which may be traced. Only the leaves that read a replaced field are made again."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from steel_jax.adapters.mjcf import actuators
from steel_jax.adapters.mjcf.effective import Off, is_off
from steel_jax.adapters.mjcf.fields import field
from steel_jax.adapters.mjcf.parts import BALL, FREE, Kind, is_any
from steel_jax.adapters.mjcf.shapes import SHAPE_TYPES, SIZE_COUNTS
from steel_jax.adapters.mjx.coordinates import Coordinates, pose
from steel_jax.adapters.mjx.source import Source
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import ShapeType
from steel_jax.dynamics.effort import finite
from steel_jax.dynamics.kinematics import world_inertia
from steel_jax.math import quaternions
from steel_jax.math.indexing import Index, choose, take
from steel_jax.math.rotations import Pose
from steel_jax.math.vectors import diagonal, unit

Numbers = Mapping[str, Array]
Rule = tuple[str, str, Index | None, Callable[..., Array]]
"""A leaf; the fields that it reads; for each of its rows the row of the result, or -1 to stay; and the function."""


def _padded(rows: Any, size: int) -> np.ndarray:
    return np.pad(np.asarray(rows, int), (0, size - len(rows)), constant_values=-1)


def _same(x: Array) -> Array:
    return x


def _column(index: Any) -> Callable[[Array], Array]:
    return lambda x: x[:, index]


def _bodies(source: Source) -> list[Rule]:
    m, bodies = source.m, np.arange(1, source.m.nbody)
    tree = [joint for joint in source.joints if not joint.closes_loop]
    child, is_first = np.array([(x.child + 1, x.parent != x.child) for x in tree]).T
    last = np.array([x.sources[-1] if x.sources else -1 for x in tree])
    is_free, rows = m.jnt_type[last] == FREE, _padded(np.arange(len(tree)), len(source.joints))
    rows[: len(tree)][is_free & (last >= 0)] = -1

    def anchors(jnt_pos: Array) -> Array:
        places = choose(last < 0, 0.0, jnt_pos[last])
        return jnp.concatenate([places, np.tile(np.array([0, 0, 0, 1], places.dtype), (len(last), 1))], 1)

    def in_parents(position: Array, rotation: Array, jnt_pos: Array) -> Array:
        placed = Pose.unpack(pose(position, rotation)[child]).compose(Pose.unpack(anchors(jnt_pos)))
        return choose(is_first == 0, anchors(jnt_pos), placed.pack())

    return [
        ("gravity", "opt.gravity", None, _same),
        *((f"fluid_{x}", f"opt.{x}", None, _same) for x in ("wind", "density", "viscosity")),
        *((f"body_{x}", f"body_{y}", bodies, _same) for x, y in (("mass",) * 2, ("com", "ipos"), ("gravcomp",) * 2)),
        ("body_invweight", "body_invweight0", bodies, _same),
        (
            "body_inertia",
            "body_inertia body_iquat",
            bodies,
            lambda x, r: world_inertia(diagonal(x), quaternions.from_wxyz(r)),
        ),
        ("body_fluid_axes", "body_iquat", bodies, quaternions.from_wxyz),
        ("joint_X_p", "body_pos body_quat jnt_pos", rows, in_parents),
        ("joint_X_c", "jnt_pos", rows, anchors),
    ]


def _joints(source: Source) -> list[Rule]:
    m, topology = source.m, source.native.topology
    dofs, joint = (_padded(x, topology.dof_count) for x in (np.arange(m.nv), m.dof_jntid))
    scalar = np.where(topology.dof_is_scalar, joint, -1)
    limited = np.where(m.jnt_limited[scalar] & (not is_off(m, Off.mjDSBL_LIMIT, Off.mjDSBL_CONSTRAINT)), scalar, -1)
    bounded = np.where(m.jnt_actfrclimited[scalar], scalar, -1)

    def limit(end: int) -> Callable[[Array, Array], Array]:
        return lambda span, qpos0: finite(
            span[:, end] - qpos0[m.jnt_qposadr] + (1 - 2 * end) * m.jnt_margin.astype(span.dtype)
        )

    def rest(spring: Array, qpos0: Array) -> Array:
        return Coordinates(m, topology, spring, qpos0, source.numbers["body_ipos"]).joint_q

    equalities = {
        "mimic": np.flatnonzero(is_any(m.eq_type, mujoco.mjtEq.mjEQ_JOINT)),
        "tendon_equality": np.flatnonzero(is_any(m.eq_type, mujoco.mjtEq.mjEQ_TENDON)),
        "closure": np.array([x.equality for x in source.joints]),
    }
    balls = np.array([source.joints[x].sources[0] for x in topology.limited_balls], int)
    return [
        *((f"joint_{x}", f"dof_{x}", dofs, _same) for x in ("armature", "damping")),
        ("joint_friction", "dof_frictionloss", dofs, _same),
        ("joint_invweight", "dof_invweight0", dofs, _same),
        ("joint_axis", "jnt_axis", scalar, unit),
        ("joint_stiffness", "jnt_stiffness", joint, _same),
        ("joint_rest_q", "qpos_spring qpos0", None, rest),
        ("joint_limit_lower", "jnt_range qpos0", limited, limit(0)),
        ("joint_limit_upper", "jnt_range qpos0", limited, limit(1)),
        ("ball_limit", "jnt_range", balls, lambda x: x.max(1) - m.jnt_margin.astype(x.dtype)),
        ("joint_effort_limit", "jnt_actfrcrange", bounded, lambda x: jnp.abs(x).max(1)),
        ("joint_effort_range", "jnt_actfrcrange", bounded, _same),
        *((f"joint_limit_{x}", f"jnt_{x}", joint, _same) for x in ("solref", "solimp")),
        *((f"joint_friction_{x}", f"dof_{x}", dofs, _same) for x in ("solref", "solimp")),
        *((f"{kind}_{x}", f"eq_{x}", rows, _same) for kind, rows in equalities.items() for x in ("solref", "solimp")),
        *((f"{kind}_enabled", "eq_active", rows, _same) for kind, rows in equalities.items() if kind != "closure"),
        ("joint_enabled", "eq_active", equalities["closure"], _same),
    ]


def _shapes(source: Source) -> list[Rule]:
    m, topology, geoms = source.m, source.native.topology, source.shape_geom[:-1]
    parts = geoms.copy()
    parts[source.site_shape] = m.ngeom + np.arange(m.nsite)
    counts = np.array([SIZE_COUNTS.get(SHAPE_TYPES.get(x, ShapeType.MESH), 0) for x in m.geom_type])
    meshed = is_any(m.geom_type, mujoco.mjtGeom.mjGEOM_MESH)
    in_mesh = np.tile([0, 0, 0, 1.0, 0, 0, 0], (m.ngeom, 1))
    in_mesh[meshed] = np.c_[m.mesh_pos, m.mesh_quat][m.geom_dataid[meshed]]

    def transforms(position: Array, rotation: Array, *of_sites: Array) -> Array:
        own = Pose.unpack(pose(position, rotation))
        if meshed.any():
            own = own.compose(Pose.unpack(pose(*jnp.split(in_mesh.astype(position.dtype), [3], 1))).inverse())
        return jnp.concatenate([own.pack(), pose(*of_sites)])

    def heights(data: Array) -> Array:
        grids = source.native.hfield_heights
        for shape in np.flatnonzero((topology.shape_type == ShapeType.HFIELD) & (topology.shape_terrain >= 0)):
            own, rows, columns = (index := m.geom_dataid[geoms[shape]]), m.hfield_nrow[index], m.hfield_ncol[index]
            grid = float(m.hfield_size[own, 2]) * data[m.hfield_adr[own] :][: rows * columns].reshape(rows, columns)
            grids = grids.at[topology.shape_terrain[shape], :rows, :columns].set(grid)
        return grids

    return [
        ("shape_transform", "geom_pos geom_quat site_pos site_quat", parts, transforms),
        (
            "shape_scale",
            "geom_size",
            np.where(np.append(counts, 0)[geoms], geoms, -1),
            lambda x: x * (np.arange(3) < counts[:, None]),
        ),
        *(
            (f"shape_material_mu{x}", "geom_friction", geoms, _column(i))
            for i, x in enumerate(("", "_torsional", "_rolling"))
        ),
        *((f"shape_{x}", f"geom_{x}", geoms, _same) for x in ("margin", "solref", "solimp")),
        *((f"pair_{x}", f"pair_{x}", source.pairs, _same) for x in ("margin", "solref", "solimp")),
        ("pair_friction", "pair_friction", source.pairs, _column(np.array([0, 2, 3]))),
        ("hfield_heights", "hfield_data", None, heights),
    ]


def _transmissions(source: Source) -> list[Rule]:
    m, topology, every = source.m, source.native.topology, np.arange(source.m.nu)
    acts, dof = ~actuators.is_disabled(m), topology.actuator_dof
    gains = np.where(acts & ~is_any(m.actuator_gaintype, mujoco.mjtGain.mjGAIN_MUSCLE), every, -1)
    affine = [
        np.where(acts & is_any(getattr(m, f"actuator_{x}type"), kind), every, -1)
        for x, kind in (("gain", mujoco.mjtGain.mjGAIN_AFFINE), ("bias", mujoco.mjtBias.mjBIAS_AFFINE))
    ]
    has_wrench = (dof < 0) & ~is_any(m.actuator_trntype, mujoco.mjtTrn.mjTRN_TENDON, mujoco.mjtTrn.mjTRN_BODY)
    clamped = m.actuator_ctrllimited & (not is_off(m, Off.mjDSBL_CLAMPCTRL))
    stops = m.tendon_limited & (not is_off(m, Off.mjDSBL_LIMIT, Off.mjDSBL_CONSTRAINT))
    stateful = np.where(acts, every, -1)[topology.activation_actuator]
    tendons = {
        "stiffness": "stiffness",
        "damping": "damping",
        "friction": "frictionloss",
        "rest_length": "lengthspring",
    }
    return [
        ("actuator_gain", "actuator_gainprm", gains, _column(0)),
        ("actuator_gain_slope", "actuator_gainprm", affine[0], _column(slice(1, 3))),
        ("actuator_bias", "actuator_biasprm", affine[1], _column(slice(3))),
        ("actuator_gear", "actuator_gear", np.where(has_wrench, -1, every), _column(0)),
        ("actuator_wrench", "actuator_gear", np.where(has_wrench, every, -1), _same),
        ("actuator_ref", "qpos0", np.where(dof < 0, -1, topology.dof_coord[dof]), _same),
        ("actuator_ctrlrange", "actuator_ctrlrange", np.where(clamped, every, -1), _same),
        ("actuator_forcerange", "actuator_forcerange", np.where(acts & m.actuator_forcelimited, every, -1), _same),
        ("activation_time", "actuator_dynprm", stateful, _column(0)),
        ("activation_muscle", "actuator_dynprm", stateful, _column(slice(1, 3))),
        *((f"tendon_{ours}", f"tendon_{theirs}", None, _same) for ours, theirs in tendons.items()),
        (
            "tendon_range",
            "tendon_range",
            np.where(stops, np.arange(m.ntendon), -1),
            lambda x: x + np.outer(m.tendon_margin, [1, -1]).astype(x.dtype),
        ),
        ("tendon_term_ref", "qpos0", topology.dof_coord[topology.tendon_terms[:, 1]], _same),
    ]


def _sensors(source: Source) -> list[Rule]:
    m = source.m
    encoders = np.where(is_any(m.sensor_type, mujoco.mjtSensor.mjSENS_JOINTPOS), m.sensor_objid, -1)
    kinds, indices = np.c_[m.sensor_objtype, m.sensor_reftype], np.c_[m.sensor_objid, m.sensor_refid]
    mounts = np.select(
        [is_any(kinds, Kind.mjOBJ_BODY), is_any(kinds, Kind.mjOBJ_GEOM)], [indices, m.nbody + indices], -1
    )
    return [
        ("sensor_offset", "qpos0", np.append(m.jnt_qposadr, -1)[encoders], _same),
        (
            "sensor_frame",
            "body_ipos body_iquat geom_pos geom_quat",
            mounts,
            lambda *x: jnp.concatenate([pose(*x[:2]), pose(*x[2:])]),
        ),
    ]


@functools.lru_cache(16)
def _rules(source: Source) -> list[Rule]:
    return [rule for part in (_bodies, _joints, _shapes, _transmissions, _sensors) for rule in part(source)]


def native(source: Source, numbers: Numbers) -> Model:
    """`source.native` with these `numbers`, which may include a `Data`'s "eq_active"."""
    model, extras = source.native, present(source.native.extras)
    changed = {
        name: jnp.asarray(x, model.gravity.dtype) for name, x in numbers.items() if x is not source.numbers.get(name)
    }

    def read(name: str) -> Array:
        value = changed[name] if name in changed else source.numbers[name]
        if name == "eq_active":
            return value * (not is_off(source.m, Off.mjDSBL_EQUALITY, Off.mjDSBL_CONSTRAINT))
        if name not in source.adjustments:
            return value
        counts, added = source.adjustments[name]
        return jnp.where(counts, value, 0) + added.astype(value.dtype)

    leaves: dict[bool, dict[str, Array]] = {False: {}, True: {}}
    for leaf, fields, rows, function in _rules(source):
        is_extra = leaf.startswith("sensor_")
        old = getattr(extras if is_extra else model, leaf)
        if (
            old is None
            or not old.size
            or changed.keys().isdisjoint(fields.split())
            or (rows is not None and np.all(rows < 0))
        ):
            continue
        new = function(*map(read, fields.split()))
        leaves[is_extra][leaf] = new if rows is None else choose(rows < 0, old, take(new, np.maximum(rows, 0)))
    return model.replace(**leaves[False], extras=extras.replace(**leaves[True]))


def unsupported(source: Source, name: str, value: Any) -> tuple[Any, str] | None:
    """Whether a `value` of the field `name` changes entries that act in MuJoCo and would not here, and why.

    It may have leading axes. NumPy in gives NumPy out.
    """
    m, model, topology = source.m, source.native, source.native.topology
    differs = abs(value - field(m, name).astype(value.dtype)) > 1e-6 * abs(field(m, name))
    if name == "pair_friction":
        uneven = (value[..., 0] != value[..., 1]) | (value[..., 3] != value[..., 4])
        return (uneven & differs.any(-1)).any(), "friction is the same in all directions"
    if name == "jnt_actfrcrange" and model.joint_effort_range is None:
        uneven = (value[..., 0] != -value[..., 1]) & (m.jnt_actfrclimited != 0)
        return uneven.any(), "make a range asymmetric in the file first"
    if name in ("dof_damping", "dof_armature", "dof_frictionloss", "jnt_stiffness"):
        plain = ~topology.dof_is_scalar & ~np.isin(topology.dof_joint, topology.passive_joints)
        plain &= topology.joint_is_free[topology.dof_joint] | (name in ("dof_frictionloss", "jnt_stiffness"))
        rows = plain[m.jnt_dofadr] if name == "jnt_stiffness" else plain[: m.nv]
        fails = (differs & rows).any()
        if name in ("dof_damping", "dof_armature"):
            turns = (m.jnt_dofadr + 3 * (m.jnt_type == FREE))[np.isin(m.jnt_type, (FREE, BALL)), None] + np.arange(3)
            fails |= (value[..., turns] != value[..., turns[:, :1]]).any()
        return fails, "a free or ball joint needs one value for its three turns, and one above 0 in the file"
    if name == "actuator_gear":
        has_rotor = (m.actuator_damping != 0) | (m.actuator_armature != 0)
        return (differs & has_rotor[:, None]).any(), "move the actuator's own damping and armature to its joint"
    if name == "jnt_pos":
        rows = np.isin(
            np.arange(m.njnt), [x for joint in source.joints if len(joint.sources) > 1 for x in joint.sources]
        )
        return (differs & rows[:, None]).any(), "several joints of one body share their anchor"
    if name in ("actuator_gainprm", "actuator_biasprm"):
        fixed = np.isin(np.arange(m.nu), topology.muscles)[:, None] | np.zeros(value.shape[-1], bool)
        if name == "actuator_gainprm" and model.actuator_gain_slope is None:
            fixed[:, 1:3] |= is_any(m.actuator_gaintype, mujoco.mjtGain.mjGAIN_AFFINE)[:, None]
        return (
            differs & fixed
        ).any(), "a muscle's numbers are fixed, and so is an affine gain that the file leaves constant"
    lacks = {"body_gravcomp": model.body_gravcomp} | dict.fromkeys(
        ("opt.wind", "opt.density", "opt.viscosity"), model.fluid_wind
    )
    return (differs.any(), "give it a value other than 0 in the file first") if lacks.get(name, 0) is None else None
