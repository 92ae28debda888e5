"""How far a converted model is from MuJoCo, by what MuJoCo computes and not by what the converter read."""

import copy
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf.compiling import compiled
from steel_jax.adapters.mjcf.data import control_from_mujoco, state_from_mujoco
from steel_jax.adapters.mjcf.joints import closure_rows
from steel_jax.adapters.mjcf.parts import Kind, is_any, name_of
from steel_jax.adapters.mjcf.shapes import OBSTACLES, sensed_geoms
from steel_jax.collision import materials
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.data.topology import ShapeType
from steel_jax.pipeline.step import step

TOLERANCES = {"bodies": 1e-5, "names": 0, "pairs": 0, "friction": 1e-6, "acceleration": 1e-4, "rollout": 0.02}
"""Names and pairs count mismatches. The others are errors over the size of what is compared."""

_INSTANT = 1e-9
"""[s]: a step so short that its change of velocity gives the acceleration."""
_STATES = 4
"""How many random states the accelerations are compared at."""
_DT, _SETTLING, _STEPS = 2e-5, 500, 2500
"""The rollout's time step [s], and the steps that MuJoCo takes before it and in it."""
_LEAST_MASS = 1e-15
"""[kg, kg m²]: errors of mass and inertia are divided by at least this, since a body may have none."""
_LEAST_TRAVEL = 1e-3
"""[m]: a rollout's error is divided by at least this, since a model may barely move."""
_MOST_VIOLATION = 1e-2
"""[m or rad]: constraints that are further off than this after settling are taken to contradict each other."""
_MOST_DECAY = 0.01
"""The fraction of a joint's speed that damping may take in a step of the rollout."""
_HUGE_RADIUS = 1e4
"""[m]: balls of this size all overlap."""
_CONSTRAINTS = ("joint_friction", "mimic_enabled", "tendon_friction", "tendon_equality_enabled")


def _error(ours: Any, theirs: Any, least: float = 1.0) -> float:
    difference = np.abs(np.asarray(ours) - theirs).max(initial=0)
    return float(np.nan_to_num(difference / max(np.abs(theirs).max(initial=0), least), nan=np.inf))


def _random_data(m: Any, rng: np.random.Generator, size: float) -> Any:
    data = mujoco.MjData(m)
    mujoco.mj_integratePos(m, data.qpos, rng.normal(0, 0.4 * size, m.nv), 1)
    low, high = np.where(m.actuator_ctrllimited[:, None], m.actuator_ctrlrange, (-1, 1)).T
    data.ctrl = 0.5 * (low + high) + 0.6 * size * (high - low) * rng.uniform(-1, 1, m.nu)
    for values in (data.qvel, data.act, data.mocap_pos, data.mocap_quat):
        values += rng.normal(0, size, values.shape)
    return data


def _world_poses(model: Model, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Of the bodies and of the shapes."""
    posed = model.posed(state.mocap_q)
    bodies = poses.body_poses(model.topology, posed.joint_X_p, model.joint_X_c, model.joint_axis, state.joint_q)
    return bodies[:-1], poses.compose(bodies[model.topology.shape_body], np.asarray(model.shape_transform))


def _geom_shapes(model: Model, m: Any) -> np.ndarray:
    """[geom]: its shape or -1, by order: a body's shapes are the geoms that physics reads, and then its sites."""
    topology, found = model.topology, np.full(m.ngeom, -1)
    shapes = np.setdiff1d(np.arange(topology.shape_count), topology.site_shape)
    collides = (m.geom_contype | m.geom_conaffinity != 0) | np.isin(np.arange(m.ngeom), (m.pair_geom1, m.pair_geom2))
    collides[m.wrap_objid[is_any(m.wrap_type, *OBSTACLES)]] = collides[sensed_geoms(m)] = True
    found[collides] = shapes[np.argsort(topology.shape_body[shapes], kind="stable")]
    return found


def _bodies(model: Model, m: Any, rng: np.random.Generator) -> float:
    """Masses, centres, inertias, and the places and sizes of shapes and sites, in a random pose."""
    data = _random_data(m, rng, 1.0)
    mujoco.mj_kinematics(m, data)
    bodies, shapes = _world_poses(model, state_from_mujoco(model, data))
    axes, principal = poses.axes(bodies), data.ximat[1:].reshape(-1, 3, 3)
    ours = axes @ np.asarray(model.body_inertia) @ axes.transpose(0, 2, 1)
    theirs = principal * m.body_inertia[1:, None] @ principal.transpose(0, 2, 1)
    errors = [
        _error(a, b, _LEAST_MASS)
        for pair in (zip(ours, theirs), zip(model.body_mass, m.body_mass[1:]))
        for a, b in pair
    ]
    centres, heavy = bodies[:, :3] + poses.rotate(bodies, np.asarray(model.body_com)), m.body_mass[1:] > 0
    errors.append(_error(centres[heavy], data.xipos[1:][heavy]))
    sites = model.topology.site_shape[np.argsort(model.topology.shape_body[model.topology.site_shape], kind="stable")]
    errors += [
        _error(shapes[sites, :3], data.site_xpos),
        _error(poses.axes(shapes[sites]).reshape(-1, 9), data.site_xmat),
    ]
    hulls, scales = np.asarray(model.hull_vertices), np.asarray(model.shape_scale)
    for geom, shape in enumerate(_geom_shapes(model, m)):
        if shape < 0:
            continue
        kind, frame = model.topology.shape_type[shape], data.geom_xmat[geom].reshape(3, 3)
        if kind != ShapeType.CONVEX_MESH:
            sized = (scales[shape] > 0) & (kind != ShapeType.HFIELD)
            errors += [_error(shapes[shape, :3], data.geom_xpos[geom]), _error(poses.axes(shapes[shape]), frame)]
            errors.append(_error(scales[shape, sized], m.geom_size[geom, sized]))
        for hull in hulls[model.topology.hull_shape == shape]:
            mesh = m.geom_dataid[geom]
            vertices = data.geom_xpos[geom] + m.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]] @ frame.T
            corner = shapes[shape, :3] + poses.rotate(shapes[shape], hull[0])
            errors.append(np.linalg.norm(vertices - corner, axis=1).min() / max(np.abs(corner).max(), 1))
    return max(errors)


def _misnamed(model: Model, m: Any) -> Iterator[bool]:
    topology, shapes = model.topology, _geom_shapes(model, m)
    for kind, count, is_right in (
        (Kind.mjOBJ_BODY, m.nbody, lambda name, i: i == 0 or model.body_id(name) == i - 1),
        (Kind.mjOBJ_JOINT, m.njnt, lambda name, i: model.dofs(name).start == m.jnt_dofadr[i]),
        (Kind.mjOBJ_JOINT, m.njnt, lambda name, i: model.coords(name).start == m.jnt_qposadr[i]),
        (Kind.mjOBJ_GEOM, m.ngeom, lambda name, i: shapes[i] < 0 or model.shape_id(name) == shapes[i]),
        (Kind.mjOBJ_SITE, m.nsite, lambda name, i: topology.site_label[model.site_id(name)].endswith(name)),
        (Kind.mjOBJ_ACTUATOR, m.nu, lambda name, i: model.actuator_id(name) == i),
        (Kind.mjOBJ_TENDON, m.ntendon, lambda name, i: model.tendon_id(name) == i),
        (Kind.mjOBJ_KEY, m.nkey, lambda name, i: topology.key_label[i] == name),
    ):
        for index in range(count):
            try:
                yield bool(name := name_of(m, kind, index)) and not is_right(name, index)
            except KeyError:
                yield True


def _contacts(model: Model, m: Any) -> dict[str, float]:
    """MuJoCo's own collision names the pairs and their friction, once every geom is a ball that reaches all others."""
    shapes, m = _geom_shapes(model, m), copy.copy(m)
    m.geom_type = int(mujoco.mjtGeom.mjGEOM_SPHERE)
    m.geom_size = m.geom_rbound = m.body_margin = m.geom_aabb[:, 3:] = m.bvh_aabb[:, 3:] = _HUGE_RADIUS
    m.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    data = mujoco.MjData(m)
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_collision):
        stage(m, data)
    bodies = m.geom_bodyid[data.contact.geom]
    movers = np.where(m.body_treeid[bodies] < 0, 0, m.body_weldid[bodies])
    acts = movers[:, 0] != movers[:, 1]
    pairs, condim = np.sort(shapes[data.contact.geom[acts]], 1), data.contact.dim[acts, None]
    unmatched = set(map(tuple, pairs)) ^ set(map(tuple, model.topology.shape_pairs))
    if unmatched or not len(pairs):
        return {"pairs": len(unmatched), "friction": 0}
    mu, has = materials.friction(model, pairs)
    # MuJoCo raises every coefficient to 1e-5.
    ours = np.maximum(mu, mujoco.mjMINMU) * np.asarray(has)
    theirs = data.contact.friction[acts][:, [0, 2, 3]] * (condim >= [3, 4, 6])
    margins = _error(materials.margin(model, pairs), data.contact.includemargin[acts])
    return {"pairs": 0, "friction": max(_error(ours, theirs), margins)}


@jax.jit
def _run(model: Model, state: State, control: Control, dt: float, steps: int) -> State:
    options = Options(iterations=50, enable_restitution=False, energy_projection=False)
    return jax.lax.fori_loop(0, steps, lambda _, state: step(model, state, control, dt, options), state)


def _without_limits(model: Model) -> Model:
    ends: dict[str, Any] = {
        "joint_limit_lower": -1,
        "joint_limit_upper": 1,
        "ball_limit": 1,
        "tendon_range": np.array([-1, 1]),
    }
    limits = {name: x for name in ends if (x := getattr(model, name)) is not None}
    return model.replace(**{name: jnp.zeros_like(x) + np.inf * ends[name] for name, x in limits.items()})


def _acceleration(model: Model, m: Any, rng: np.random.Generator) -> float:
    """Without constraints, as the change of `joint_qd` and `act` in a very short step."""
    m, idle = copy.copy(m), {name: 0 * x for name in _CONSTRAINTS if (x := getattr(model, name)) is not None}
    m.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    m.opt.timestep, m.opt.integrator = _INSTANT, mujoco.mjtIntegrator.mjINT_EULER
    enabled = jnp.asarray(model.topology.joint_closes_loop == 0, float)
    free = _without_limits(model).replace(**idle, joint_enabled=enabled)
    errors = []
    for _ in range(_STATES):
        data = _random_data(m, rng, 1.0)
        data.qfrc_applied = rng.normal(size=m.nv) * m.dof_M0
        data.xfrc_applied = rng.normal(size=(m.nbody, 6)) * np.c_[np.repeat(m.body_mass[:, None], 3, 1), m.body_inertia]
        before = state_from_mujoco(model, data)
        ours = _run(free, before, control_from_mujoco(model, data), _INSTANT, 1)
        mujoco.mj_step(m, data)
        for name in ("joint_qd", "act")[: 1 + bool(m.na)]:
            ends = (getattr(state, name) for state in (ours, state_from_mujoco(model, data)))
            errors.append(_error(*((end - getattr(before, name)) / _INSTANT for end in ends)))
    return max(errors)


def _follow_with_mocaps(m: Any, data: Any) -> None:
    """Move each mocap body with what is tied to it. Elsewhere, it may be out of that body's reach."""
    rest = mujoco.MjData(m)
    for one in (rest, data):
        mujoco.mj_kinematics(m, one)
    for mocap, body in (ends for pair in closure_rows(m)[1] for ends in (pair, pair[::-1])):
        if (index := m.body_mocapid[mocap]) >= 0:
            was, now = (poses.pose(x.xpos, x.xquat) for x in (rest, data))
            moved = poses.compose(now[body], poses.compose(poses.inverse(was[body]), was[mocap]))
            data.mocap_pos[index], data.mocap_quat[index] = moved[:3], np.roll(moved[3:], 1)


def _settled(m: Any, rng: np.random.Generator) -> Any:
    """A random state that meets the constraints. Two solvers would fix a broken one in different ways."""
    data = _random_data(m, rng, 0.3)
    _follow_with_mocaps(m, data)
    speeds = data.qvel.copy()
    for _ in range(_SETTLING // 5):
        data.qvel = 0
        mujoco.mj_step(m, data, 5)
    data.qvel = speeds
    mujoco.mj_step(m, data, _SETTLING)
    return data


def _rollout(model: Model, m: Any, rng: np.random.Generator) -> float:
    """50 ms with limits, friction and equalities, which are made as rigid in MuJoCo as it allows."""
    m, given = copy.copy(m), m.dof_damping
    m.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    m.opt.timestep, m.opt.integrator = _DT, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    m.opt.solver, m.opt.iterations, m.opt.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 100, 50
    for field in ("jnt_sol{}", "dof_sol{}", "eq_sol{}", "tendon_sol{}_lim", "tendon_sol{}_fri"):
        getattr(m, field.format("ref"))[:], getattr(m, field.format("imp"))[:, :2] = (3 * _DT, 1), 0.9999
    # MuJoCo's constraints take damping for an explicit force, and go wrong if it stops a joint within a few steps.
    m.dof_damping = np.minimum(m.dof_damping, _MOST_DECAY / (_DT * np.maximum(m.dof_invweight0, mujoco.mjMINVAL)))
    model = model.replace(
        joint_damping=model.joint_damping.at[: m.nv].min(np.where(m.dof_damping < given, m.dof_damping, np.inf))
    )
    welds = is_any(m.eq_type, mujoco.mjtEq.mjEQ_WELD)
    m.eq_data[welds, 10] = m.eq_data[welds, 10] != 0  # torquescale is a softness
    data = _settled(m, rng)
    if np.abs(data.efc_pos - data.efc_margin).max(initial=0) > _MOST_VIOLATION:
        # The limits contradict the equalities, and rigid ones have no compromise to compare.
        m.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_LIMIT)
        model, data = _without_limits(model), _settled(m, rng)
    before = state_from_mujoco(model, data)
    ours = _run(model, before, control_from_mujoco(model, data), _DT, _STEPS)
    mujoco.mj_step(m, data, _STEPS)

    def marks(state: State) -> np.ndarray:
        """Points 10 cm along each body's axes."""
        bodies = _world_poses(model, state)[0]
        return bodies[:, :3, None] + 0.1 * poses.axes(bodies)

    return _error(marks(ours) - marks(before), marks(state_from_mujoco(model, data)) - marks(before), _LEAST_TRAVEL)


def reference(spec: Any) -> Any:
    """MuJoCo's model, with room for a contact between every two geoms. Changes `spec`."""
    spec.memory, spec.nstack, spec.njmax, spec.nconmax = (1 << 26) + 2000 * len(spec.geoms) ** 2, -1, -1, -1
    return compiled(spec)


def compare(model: Model, m: Any, seed: int = 0) -> dict[str, float]:
    """The figures that `TOLERANCES` bounds, in float64, for a rigid `model` of a file and its `reference`."""
    rng = np.random.default_rng(seed)
    with jax.enable_x64():
        model = model.astype(jnp.float64)
        found = {"bodies": _bodies(model, m, rng), "names": sum(_misnamed(model, m))} | _contacts(model, m)
        apart = model.replace(topology=model.topology.replace(shape_pairs=np.zeros((0, 2)), contact_capacity=1))
        return found | {"acceleration": _acceleration(apart, m, rng), "rollout": _rollout(apart, m, rng)}


def exceeded(figures: dict[str, float]) -> list[str]:
    """The names of the figures that are above their `TOLERANCES`, or NaN."""
    return [name for name, value in figures.items() if not value <= TOLERANCES[name]]
