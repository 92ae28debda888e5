"""Loop closures: ball, revolute and fixed joints between two bodies that the tree already connects."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import JointType, Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.integration import rate_of
from steel_jax.dynamics.kinematics import Frames, body_motion
from steel_jax.dynamics.lengths import Lengths
from steel_jax.dynamics.mass_factor import tree_jacobian
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take, with_zero
from steel_jax.math.rotations import Pose
from steel_jax.math.vectors import NEARLY_PARALLEL, cross, dot, matvec, norm, safe_divide, safe_sqrt, sign, skew, unit
from steel_jax.rows.context import StepContext
from steel_jax.rows.equalities import Equalities
from steel_jax.rows.impedance import Softness, Spring, spring
from steel_jax.rows.scalar import tree_jacobians
from steel_jax.solve.records import Rows

CLOSURE_ROWS = {JointType.BALL: 3, JointType.REVOLUTE: 5, JointType.FIXED: 6}
REDUNDANT = 1e-4
"""A row with a shorter Jacobian is redundant with the tree, such as the third of a planar linkage."""


def closure_table(topology: Topology) -> tuple[np.ndarray, np.ndarray]:
    """The loop-closing joints, and which of six rows [joint, 6] each has: three linear, then angular ones."""
    joints = np.flatnonzero(topology.joint_closes_loop)
    counts = np.array([CLOSURE_ROWS[kind] for kind in topology.joint_type[joints]], int)
    return joints, np.arange(6) < counts[:, None]


class ClosureWrenches(NamedTuple):
    """[joint, 6, ...]: each row's unit wrench on a closure's parent, in world axes. The child gets minus it."""

    bodies: np.ndarray
    """[joint, 2]"""
    points: tuple[Array, Array]
    """[joint, 3]: where the force acts on the parent, and on the child."""
    force: Array
    torque: Array
    error: Array
    """[joint, 6]: the position error, in m or rad."""


def ties_mocap(topology: Topology) -> np.ndarray:
    """[joint]: whether it is a closure to a mocap body. That body jumps, so only a soft closure can follow it."""
    tree = tree_of(topology)
    roots = tree.body_root[topology.joint_child[topology.mocap_joints]]
    ends = np.stack([topology.joint_parent, topology.joint_child], 1)
    return (topology.joint_closes_loop != 0) & np.isin(tree.body_root[ends], roots).any(1)


def _softness(model: Model, joints: np.ndarray) -> tuple[Softness, Array | np.ndarray]:
    """The numbers of these closures, and whether each is soft."""
    numbers = take(Softness(model.closure_solref, model.closure_solimp), joints)
    return numbers, numbers.is_soft(model.topology) | ties_mocap(model.topology)[joints]


def closure_wrenches(model: Model, frames: Frames) -> ClosureWrenches:
    """The directions and errors of all six rows, whether or not a joint has them."""
    topology = model.topology
    joints, _ = closure_table(topology)
    bodies = np.stack([topology.joint_parent[joints], topology.joint_child[joints]], 1) % (topology.body_count + 1)
    parent, child = (
        take(frames.body, bodies[:, side]).compose(Pose.unpack(frame[joints]))
        for side, frame in enumerate((model.joint_X_p, model.joint_X_c))
    )
    # Where both sides move, they are pushed at one point, so that an open closure applies no net torque.
    both_move = np.all(tree_of(topology).body_yields[bodies], 1)
    is_soft = np.zeros(len(joints), bool) if model.closure_solref is None else _softness(model, joints)[1]
    both_move = both_move & ~is_soft
    middle = 0.5 * (parent.position + child.position)
    points = choose(both_move, (middle, middle), (parent.position, child.position))

    world_axes = jnp.broadcast_to(jnp.eye(3, dtype=middle.dtype), (len(joints), 3, 3))
    welded = rotations.to_rotation_vector(rotations.multiply(parent.rotation, rotations.conjugate(child.rotation)))
    # MuJoCo measures a soft weld's turn by the vector part of a quaternion, so its rows are the slopes of that.
    turn = rotations.multiply(rotations.conjugate(child.rotation), parent.rotation)
    slopes = rotations.rotate(child.rotation[:, None], turn[:, 3:, None] * world_axes - skew(turn[:, :3]))
    weld = choose(is_soft, (slopes, 2 * turn[:, :3]), (world_axes, welded))
    axis = unit(model.joint_axis[np.minimum(topology.joint_qd_start[joints], topology.dof_count - 1)])
    first = unit(cross(axis, choose(jnp.abs(axis[:, 2]) > NEARLY_PARALLEL, world_axes[:, 0], world_axes[:, 2])))
    hinge_frame = rotations.rotate(parent.rotation[:, None], jnp.stack([first, cross(axis, first), axis], 1))
    child_axis = rotations.rotate(child.rotation, axis)
    tilt = sign(dot(child_axis, hinge_frame[:, 2]))[:, None] * cross(child_axis, hinge_frame[:, 2])
    torque_axes, angular_error = choose(
        topology.joint_type[joints] == JointType.REVOLUTE,
        (hinge_frame, matvec(hinge_frame, tilt)),
        weld,
    )
    none = jnp.zeros_like(torque_axes)
    return ClosureWrenches(
        bodies,
        points,
        jnp.concatenate([world_axes, none], 1),
        jnp.concatenate([none, torque_axes], 1),
        jnp.concatenate([parent.position - child.position, angular_error], 1),
    )


def closure_lengths(model: Model, frames: Frames, unit_rows: ClosureWrenches) -> Lengths:
    """The errors of the rows that exist, with their Jacobian. Those of a released closure are zero."""
    joints, exists = closure_table(model.topology)
    parent, child = (
        tree_jacobian(model, frames, unit_rows.bodies[:, side], point[:, None], unit_rows.force, unit_rows.torque)
        for side, point in enumerate(unit_rows.points)
    )
    rows = np.flatnonzero(exists)
    found = take(Lengths(unit_rows.error.ravel(), (parent - child).reshape(exists.size, -1)), rows)
    return Lengths(*choose(model.joint_enabled[joints[rows // 6]] > 0, tuple(found), (0.0, 0.0)))


def closures(context: StepContext) -> Equalities | None:
    """The closures' rows, each normalised to a Jacobian of unit length. None if there is no closure."""
    model = context.model
    if not model.topology.joint_closes_loop.any():
        return None
    unit_rows = closure_wrenches(model, context.frames)
    error, jacobian = closure_lengths(model, context.frames, unit_rows)
    factor = safe_divide(1.0, norm(jacobian), REDUNDANT)
    found = Equalities(tree_jacobians(context, factor[:, None] * jacobian), factor * error, factor)
    return found if model.closure_solref is None else found._replace(spring=_spring(context, unit_rows, found))


def _spring(context: StepContext, unit_rows: ClosureWrenches, rows: Equalities) -> Spring:
    """The rows of one closure share an impedance, by the size of its whole error."""
    model, (joints, exists) = context.model, closure_table(context.model.topology)
    (numbers, _), factor, (joint, axis) = _softness(model, joints), present(rows.scale), np.nonzero(exists)
    lever = jnp.where(exists[:, 3], 0.5 * present(model.closure_torquescale)[joints], 0)
    shift, turn = unit_rows.error[:, :3], unit_rows.error[:, 3:]
    size = safe_sqrt(dot(shift, shift) + lever**2 * dot(turn, turn))
    linear, angular = jnp.unstack(take(with_zero(present(model.body_invweight)), unit_rows.bodies).sum(1), axis=1)
    weight = jnp.where(axis < 3, linear[joint], safe_divide(angular, lever**2)[joint])

    def speed(q: Array, frames: Frames) -> Array:
        at, motion = closure_wrenches(model, frames), body_motion(model, frames, context.qd)
        ends = [take(motion, at.bodies[:, side]) for side in (0, 1)]
        apart = ends[0].at(at.points[0]) - ends[1].at(at.points[1])
        return matvec(at.force, apart) + matvec(at.torque, ends[0].angular - ends[1].angular)

    error, bias = (x[joint, axis] for x in (unit_rows.error, rate_of(speed, model, context.q, context.qd)))
    found = spring(
        context,
        take(numbers, joint),
        factor * error,
        present(rows.jacobians.start),
        factor**2 * weight,
        size=size[joint],
        always=ties_mocap(model.topology)[joints[joint]],
    )
    return found._replace(target=found.target - context.force_dt * factor * bias)


def closure_rows(context: StepContext) -> Rows | None:
    """`context.closures`, for the sweep."""
    return context.closures and context.closures.rows(context, eliminated=True)


def largest_error(rows: Equalities) -> Array:
    """[m or rad] of the rigid rows, at a scale of 1; see `rows.scale`."""
    error = rows.error if rows.spring is None else jnp.where(rows.spring.is_soft, 0, rows.error)
    return jnp.max(jnp.abs(safe_divide(error, jnp.asarray(rows.jacobians.scale))))
