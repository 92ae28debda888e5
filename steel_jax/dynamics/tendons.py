"""Tendons: sums of joint coordinates (fixed) or of paths between sites (spatial), and their spring-dampers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import ShapeType
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED, BoundedForces, ends
from steel_jax.dynamics.integration import rate_of
from steel_jax.dynamics.kinematics import Frames, shape_poses
from steel_jax.dynamics.lengths import Lengths, dof_selector
from steel_jax.dynamics.mass_factor import tree_jacobian
from steel_jax.dynamics.wrapping import wrap
from steel_jax.math.indexing import add_at, choose, put, take
from steel_jax.math.spatial import wrench_at
from steel_jax.math.vectors import clamp, matvec, norm, positive, safe_divide, unit, vector


def tendon_lengths(model: Model, q: Array, frames: Frames) -> Lengths | None:
    """[tendon]: the lengths and their Jacobian. None if the model has no tendon."""
    topology = model.topology
    if not topology.tendon_count:
        return None
    length = jnp.zeros(topology.tendon_count, q.dtype)
    jacobian = jnp.zeros((topology.tendon_count, len(tree_of(topology).dofs)), q.dtype)
    if topology.term_count:
        (tendon, dof), weight = topology.tendon_terms.T, present(model.tendon_term_weight)
        length = length.at[tendon].add(weight * (q[topology.dof_coord[dof]] + present(model.tendon_term_ref)))
        jacobian = jacobian.at[tendon].add(jnp.where(dof_selector(topology, dof), weight[:, None], 0))
    if topology.segment_count:
        segment, bodies, points, arc = _straights(model, frames)
        tendon, weight = topology.tendon_segments[segment, 0], present(model.tendon_segment_weight)[segment]
        along = (weight[:, None] * unit(points[1] - points[0]))[:, None]
        first, second = (tree_jacobian(model, frames, b, x[:, None], along)[:, 0] for b, x in zip(bodies, points))
        length = length.at[tendon].add(weight * (norm(points[1] - points[0]) + arc))
        jacobian = jacobian.at[tendon].add(second - first)
    return Lengths(length, jacobian)


class Straights(NamedTuple):
    """The straight parts of spatial tendons. One that wraps has two, and the second is nil while it is clear."""

    segment: np.ndarray
    bodies: np.ndarray
    """[2, part]: those of the start and the end."""
    points: Array
    """[2, part, 3]"""
    arc: Array
    """[part] in m: what the bend after it adds."""


def _straights(model: Model, frames: Frames) -> Straights:
    topology, poses = model.topology, shape_poses(model, frames)
    owners, (_, *sites, obstacle, side) = topology.shape_body % (topology.body_count + 1), topology.tendon_segments.T
    bodies, points, segments = owners[np.stack(sites)], poses.position[np.stack(sites)], np.arange(len(obstacle))
    plain = Straights(segments, bodies, points, jnp.zeros_like(points[0, :, 0]))
    if not len(rows := np.flatnonzero(obstacle >= 0)):
        return plain
    obstacle, side, (start, end) = obstacle[rows], side[rows], points[:, rows]
    frame, radius = take((poses, model.shape_scale[:, 0]), obstacle)
    *local, beside = (frame.inverse().point(x) for x in (start, end, poses.position[np.maximum(side, 0)]))
    path = wrap(local[0], local[1], radius, topology.shape_type[obstacle] == ShapeType.SPHERE, beside, side >= 0)
    # The parts that a segment does not have at present shrink to a point.
    direct = jnp.stack([points[0], put(points[1], rows, choose(path.touches, start, end))])
    onto, off = choose(path.touches, (frame.point(path.first), frame.point(path.last)), (start, end))
    return Straights(
        np.r_[segments, rows, rows],
        np.c_[bodies, [bodies[0, rows], owners[obstacle]], [owners[obstacle], bodies[1, rows]]],
        jnp.concatenate([direct, jnp.stack([start, onto]), jnp.stack([off, end])], 1),
        jnp.concatenate([plain.arc, jnp.where(path.touches, path.arc, 0), plain.arc[rows]]),
    )


def bias_acceleration(model: Model, q: Array, qd: Array) -> Array | float:
    """[tendon]: the second derivative of each length, while `qd` stays as it is."""

    def speed(q: Array, frames: Frames) -> Array:
        return matvec(present(tendon_lengths(model, q, frames)).jacobian, qd[tree_of(model.topology).dofs])

    return rate_of(speed, model, q, qd) if model.topology.segment_count else 0.0


def body_wrenches(model: Model, frames: Frames, force: Array) -> Array:
    """[body, 6]: what spatial tendons apply about the centres of mass, if each pushes with `force` [tendon]."""
    total = jnp.zeros((model.topology.body_count + 1, 6), force.dtype)
    segment, bodies, points, _ = _straights(model, frames)
    push = (present(model.tendon_segment_weight) * force[model.topology.tendon_segments[:, 0]])[segment]
    along = push[:, None] * unit(points[1] - points[0])
    for side in (0, 1):
        total = add_at(total, bodies[side], wrench_at((2 * side - 1) * along, points[side] - frames.com[bodies[side]]))
    return total[:-1]


def spring_dampers(model: Model, tendons: Lengths, qd: Array, dt: Array | None = None) -> BoundedForces:
    """[tendon]: springs and implicit damping. The springs are explicit, or with `dt` see `_stable_springs`.

    A cable's damping saturates as MuJoCo's does, so that its tension stays between 0 and 3 times the spring's.
    """
    topology, damping = model.topology, present(model.tendon_damping)
    stretch = tendons.length - clamp(tendons.length, *jnp.unstack(present(model.tendon_rest_length), axis=-1))
    spring, speed = (
        present(model.tendon_stiffness) * stretch,
        matvec(tendons.jacobian, qd[tree_of(topology).dofs]),
    )
    low, high = jnp.full_like(spring, -UNBOUNDED), jnp.full_like(spring, UNBOUNDED)
    if np.any(cable := topology.tendon_is_cable != 0):
        most = positive(spring) * jnp.where(damping * speed > 0, 2, 1)
        saturated = damping * safe_divide(most, norm(vector(most, damping * speed)))
        damping, low, high = choose(cable, (saturated, -3 * positive(spring), 0.0), (damping, low, high))
    if dt is not None:
        return _stable_springs(model, tendons, speed, damping, dt)
    return BoundedForces(tendons.jacobian, -spring - damping * speed, positive(damping), low, high)


def _stable_springs(model: Model, tendons: Lengths, speed: Array, damping: Array, dt: Array) -> BoundedForces:
    """Each spring acts with the mean of its stretch a step ago and a step ahead, which adds no energy.

    For one that is never slack this is `passive.SPRING_INERTIA`. One that goes taut loses a part of its energy that
    falls with the square of `dt`, and stops dead, as at a limit, if it is far too stiff for the step.
    """
    stiffness, cable = present(model.tendon_stiffness), model.topology.tendon_is_cable != 0
    shortest, longest = ends(present(model.tendon_rest_length))
    behind, ahead = tendons.length - dt * speed, tendons.length + dt * speed
    pulls, has_slack = cable | (2 * ahead > shortest + longest), cable | (shortest < longest)
    side, end = jnp.where(pulls, 1, -1), jnp.where(pulls, longest, shortest)
    behind, ahead = side * (behind - end), side * (ahead - end)
    # The row has one bound for spring and damper. So a slack spring waits in it only where there is no damper.
    acts = ~has_slack | (behind > 0) | (ahead > 0) | ((damping == 0) & (stiffness > 0))
    half = jnp.where(acts, 0.5 * stiffness, 0)
    spring = half * (jnp.where(has_slack, positive(behind), behind) + ahead)
    outward = jnp.where(cable, 0, jnp.where(has_slack & acts, positive(-side * damping * speed), UNBOUNDED))
    low, high = jnp.where(pulls, -UNBOUNDED, -outward), jnp.where(pulls, outward, UNBOUNDED)
    resistance = positive(damping) + dt * positive(half)
    return BoundedForces(tendons.jacobian, -side * spring - damping * speed, resistance, low, high)
