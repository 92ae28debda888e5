"""An `MjSpec` from a `Model`. `spec_of` is the table of contents."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf import export_forces
from steel_jax.adapters.mjcf.export_forces import limited, softness_of
from steel_jax.collision import materials
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import FrictionMode, JointType, ShapeType
from steel_jax.dynamics.actuators import effort_range, is_driven
from steel_jax.rows import softness
from steel_jax.sensing.motors import motor_limits

Joint = mujoco.mjtJoint
IMPRATIO = 100.0
"""How much harder MuJoCo's friction is than its contacts. At 1, a standing robot's feet creep apart."""
BASE_THICKNESS = 1.0
"""[m]: how deep MuJoCo's height field is solid, under its lowest point."""


def model_to_mujoco(model: Model) -> Any:
    """Convert a model to MuJoCo, with its present numbers.

    Parts are named by their indices here, such as "body3" and "shape0". Each pair that may collide is a `<pair>`. What
    has no `solref` here gets MuJoCo's default. Friction cones are elliptic, with an `impratio` of 100, unless the model
    has a `pyramid_impratio`.

    MuJoCo has no velocity limits, restitution, body damping or load-dependent joint
    friction, so those are left out. If the model has PD drives, each hinge and slide gets one more actuator, whose
    `ctrl` is `joint_target_ke * joint_target_q + joint_target_kd * joint_target_qd`.

    Args:
        model: One world's.

    Returns:
        A `mujoco.MjSpec`.

    Raises:
        NotImplementedError: The model has something else that MuJoCo cannot hold. The error names it.
    """
    validate.check_model(model)
    return spec_of(spelt_out(model))


def derived_fields(model: Model) -> dict[str, Any]:
    """What we work out from a model, and MuJoCo must be told: each pair's material, and the motors' limits."""
    pairs = model.topology.shape_pairs
    limits = jnp.where(is_driven(model), jnp.stack(motor_limits(model)), jnp.stack(effort_range(model)))
    fields = {"joint_effort_range": limits.T}
    if len(pairs):
        fields |= {"pair_friction": materials.friction(model, pairs)[0], "pair_margin": materials.margin(model, pairs)}
        if model.shape_solref is not None:
            fields["pair_solref"], fields["pair_solimp"] = softness.numbers(model, pairs)
    return fields


def spelt_out(model: Model) -> Model:
    """`model` with its `derived_fields`, and with every pair explicit. Its arrays are NumPy's, in float64."""
    pairs, topology = model.topology.shape_pairs, model.topology
    if len(pairs):
        modes = np.asarray(materials.friction(model, pairs)[1]) @ np.array(list(FrictionMode))
        topology = topology.replace(pair_shapes=pairs, pair_friction_mode=modes)
    model = model.replace(topology=topology, extras=None, **derived_fields(model))
    return jax.tree.map(lambda x: np.array(x, float), model)


def spec_of(model: Any) -> Any:
    """For a model that is `spelt_out`."""
    _refuse_unsupported(model)
    spec = mujoco.MjSpec()
    spec.compiler.degree, spec.compiler.inertiafromgeom = False, mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    spec.option.integrator, spec.option.gravity = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, model.gravity
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, IMPRATIO
    if model.pyramid_impratio is not None:
        spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, model.pyramid_impratio
    if model.fluid_density is not None:
        spec.option.density, spec.option.viscosity, spec.option.wind = (
            model.fluid_density,
            model.fluid_viscosity,
            model.fluid_wind,
        )
    bodies = _add_bodies(spec, model)
    _add_shapes(spec, model, bodies)
    _add_closures(spec, model, bodies)
    export_forces.add_tendons(spec, model)
    export_forces.add_couplings(spec, model)
    export_forces.add_actuators(spec, model)
    return spec


def _refuse_unsupported(model: Any) -> None:
    topology = model.topology
    kind, closes, used = topology.joint_type, topology.joint_closes_loop != 0, np.unique(topology.shape_pairs)
    is_turned = np.any(np.abs(model.joint_X_c[:, 3:6]) > 1e-6, 1)
    is_moved = is_turned | np.any(np.abs(np.c_[model.joint_X_p[:, :6], model.joint_X_c[:, :3]]) > 1e-6, 1)
    found = {
        "kinematic bodies": topology.body_is_kinematic.any(),
        "distance joints": JointType.DISTANCE in kind,
        "loop closures other than ball and fixed joints": np.any(
            closes & ~np.isin(kind, (JointType.BALL, JointType.FIXED))
        ),
        "ball or free joints with frames of their own": np.any(
            ~closes & (kind == JointType.BALL) & is_turned | (kind == JointType.FREE) & is_moved
        ),
        "cones": ShapeType.CONE in topology.shape_type[used],
        "concave meshes": len(topology.mesh_triangles) or len(topology.hull_shape) > len(set(topology.hull_shape)),
        "conveyors": model.shape_surface_velocity is not None or topology.mesh_velocity_count,
    }
    if names := [name for name, has in found.items() if has]:
        raise NotImplementedError(f"the model has {' and '.join(names)}, which cannot be converted to MuJoCo")


def _placed(pose: np.ndarray) -> dict[str, np.ndarray]:
    return {"pos": pose[:3], "quat": np.roll(pose[3:], 1)}


def _add_bodies(spec: Any, model: Any) -> dict[int, Any]:
    topology, bodies, line = model.topology, {-1: spec.worldbody}, [-1]
    for joint in np.flatnonzero(topology.joint_closes_loop == 0).tolist():
        parent, child = int(topology.joint_parent[joint]), int(topology.joint_child[joint])
        if parent != child:
            if parent not in line or child != len(bodies) - 1:
                raise NotImplementedError("MuJoCo needs the bodies and joints in depth-first order; build them so")
            line[line.index(parent) + 1 :] = [child]
            pose = poses.compose(model.joint_X_p[joint], poses.inverse(model.joint_X_c[joint]))
            if topology.joint_type[joint] == JointType.FREE:
                # MuJoCo's spring on a free joint pulls towards the body's own pose.
                q = model.joint_rest_q if model.joint_stiffness[topology.dofs(joint)].any() else model.joint_q
                pose = q[topology.joint_q_start[joint] :][:7]
            bodies[child] = bodies[parent].add_body(
                name=f"body{child}", mocap=joint in topology.mocap_joints, **_placed(pose)
            )
            _set_inertia(bodies[child], model, child)
        _add_joints(bodies[child], model, joint)
    return bodies


def _set_inertia(body: Any, model: Any, index: int) -> None:
    inertia, turn = model.body_inertia[index], np.zeros(4)
    axes = np.linalg.eigh(inertia)[1]
    axes[:, 0] *= np.linalg.det(axes)
    if model.body_fluid_axes is not None:
        # A round body has many sets of principal axes, and the fluid sees a box along one of them.
        given = poses.axes(model.body_fluid_axes[index])
        axes = given if np.abs(np.triu(given.T @ inertia @ given, 1)).max() <= 1e-5 * np.trace(inertia) else axes
    moments = np.maximum(np.diag(axes.T @ inertia @ axes), 0)
    mujoco.mju_mat2Quat(turn, axes.ravel())
    # Rounding can take a flat body just past the triangle inequality, which MuJoCo tests exactly.
    moments = np.minimum(moments, np.roll(moments, 1) + np.roll(moments, 2))
    body.explicitinertial, body.mass, body.ipos = True, model.body_mass[index], model.body_com[index]
    body.iquat, body.inertia = turn, moments
    body.gravcomp = 0 if model.body_gravcomp is None else model.body_gravcomp[index]


def _add_joints(body: Any, model: Any, joint: int) -> None:
    """MuJoCo gets no `ref`, so that a hinge's or slide's `qpos` is our `joint_q`."""
    topology, anchor = model.topology, model.joint_X_c[joint]
    kind, dofs = topology.joint_type[joint], topology.dofs(joint)
    turns = kind in (JointType.BALL, JointType.FREE)
    for place, dof in enumerate(dofs[:1] if turns else dofs):
        own = body.add_joint(name=f"dof{dof}", pos=anchor[:3], armature=model.joint_armature[dof])
        own.frictionloss, own.damping[0], own.stiffness[0] = (
            model.joint_friction[dof],
            model.joint_damping[dof],
            model.joint_stiffness[dof],
        )
        if soft := softness_of(model, "joint_limit", dof):
            own.solref_limit, own.solimp_limit = soft.values()
        if soft := softness_of(model, "joint_friction", dof):
            own.solref_friction, own.solimp_friction = soft.values()
        if turns:
            own.type = Joint.mjJNT_BALL if kind == JointType.BALL else Joint.mjJNT_FREE
            for row in np.flatnonzero(topology.limited_balls == joint):
                own.range = 0, model.ball_limit[row]
            continue
        own.type = Joint.mjJNT_SLIDE if place < topology.joint_dof_dim[joint, 0] else Joint.mjJNT_HINGE
        own.axis, own.springref = (
            poses.rotate(anchor, model.joint_axis[dof]),
            model.joint_rest_q[topology.dof_coord[dof]],
        )
        own.range = limited([model.joint_limit_lower[dof], model.joint_limit_upper[dof]])
        own.actfrcrange, own.actgravcomp = limited(model.joint_effort_range[dof]), dof in topology.gravcomp_dofs


def _add_shapes(spec: Any, model: Any, bodies: dict[int, Any]) -> None:
    topology = model.topology
    for shape in topology.site_shape:
        bodies[topology.shape_body[shape]].add_site(name=f"shape{shape}", **_placed(model.shape_transform[shape]))
    for shape in np.setdiff1d(np.append(topology.shape_pairs, topology.tendon_segments[:, 3]), [-1]):
        kind, scale, name = ShapeType(topology.shape_type[shape]), model.shape_scale[shape], f"shape{shape}"
        pose, form = model.shape_transform[shape], {"size": scale}
        if kind == ShapeType.PLANE:
            form = {"size": (0, 0, 1)}
        elif kind == ShapeType.HFIELD:
            rows, columns = topology.hfield_size[topology.shape_terrain[shape]]
            heights = scale[2] * model.hfield_heights[topology.shape_terrain[shape], :rows, :columns]
            size = *(scale * topology.shape_mesh_extent[shape])[:2], max(np.ptp(heights), 1e-9), BASE_THICKNESS
            spec.add_hfield(name=name, nrow=rows, ncol=columns, size=size, userdata=heights.ravel())
            pose, form = poses.compose(pose, poses.pose([0, 0, heights.min()])), {"hfieldname": name}
        elif shape in topology.hull_shape:
            spec.add_mesh(name=name, uservert=(scale * model.hull_vertices[topology.hull_shape == shape]).ravel())
            kind, form = ShapeType.MESH, {"meshname": name}
        geom = getattr(mujoco.mjtGeom, f"mjGEOM_{kind.name}")
        bodies[topology.shape_body[shape]].add_geom(
            name=name, type=geom, contype=0, conaffinity=0, **form, **_placed(pose)
        )
    for pair, (first, second) in enumerate(topology.pair_shapes):
        mode, (sliding, torsional, rolling) = topology.pair_friction_mode[pair], present(model.pair_friction)[pair]
        spec.add_pair(
            geomname1=f"shape{first}",
            geomname2=f"shape{second}",
            condim=(1, 3, 4, 6)[int(mode).bit_length()],
            friction=(sliding, sliding, torsional, rolling, rolling),
            margin=model.pair_margin[pair],
            gap=0 if model.shape_contact_gap is None else model.shape_contact_gap[[first, second]].sum(),
            **softness_of(model, "pair", pair),
        )


def _add_closures(spec: Any, model: Any, bodies: dict[int, Any]) -> None:
    topology = model.topology
    for joint in np.flatnonzero(topology.joint_closes_loop):
        names = {"name1": f"child{joint}", "name2": f"parent{joint}"}
        bodies[topology.joint_child[joint]].add_site(name=names["name1"], **_placed(model.joint_X_c[joint]))
        bodies[topology.joint_parent[joint]].add_site(name=names["name2"], **_placed(model.joint_X_p[joint]))
        kind = mujoco.mjtEq.mjEQ_CONNECT if topology.joint_type[joint] == JointType.BALL else mujoco.mjtEq.mjEQ_WELD
        tie = spec.add_equality(
            type=kind,
            objtype=mujoco.mjtObj.mjOBJ_SITE,
            active=bool(model.joint_enabled[joint]),
            **names,
            **softness_of(model, "closure", joint),
        )
        tie.data[10] = 1 if model.closure_torquescale is None else model.closure_torquescale[joint]
