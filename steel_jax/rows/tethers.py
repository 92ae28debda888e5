"""The bounds of distance joints: rows on the anchors' separation, and a position projection that fixes the rest."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.topology import JointType
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED, finite
from steel_jax.dynamics.integration import centres_of_mass
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import clamp, cross, dot, matmul, norm, unit, vector
from steel_jax.rows.context import StepContext
from steel_jax.rows.limits import approach
from steel_jax.rows.scalar import effective_mass_of, speed_rows, tree_jacobians
from steel_jax.solve.records import Rows


class Tethers(NamedTuple):
    """The distance joints, with their indices into `joint_q` [joint, 7] and `joint_qd` [joint, 6]."""

    joints: np.ndarray
    coords: np.ndarray
    dofs: np.ndarray
    shortest: Array
    """[joint] in m, or 0 where there is no such bound."""
    longest: Array
    """[joint] in m, or `UNBOUNDED`."""


def _tethers(context: StepContext) -> Tethers | None:
    model, topology = context.model, context.model.topology
    kinematic = topology.body_is_kinematic[topology.joint_child] != 0
    joints = np.flatnonzero((topology.joint_type == JointType.DISTANCE) & ~kinematic)
    if not context.options.enable_joint_limits or not len(joints):
        return None
    coords, dofs = (
        topology.joint_q_start[joints, None] + np.arange(7),
        topology.joint_qd_start[joints, None] + np.arange(6),
    )
    lower, upper = map(finite, take((model.joint_limit_lower, model.joint_limit_upper), dofs[:, 0]))
    shortest = jnp.where((lower > 0) & (lower < UNBOUNDED) & (upper != 0), lower, 0)
    return Tethers(joints, coords, dofs, shortest, jnp.where(upper >= 0, upper, UNBOUNDED))


def tether_limits(context: StepContext) -> Rows | None:
    """Three rows for each: the two bounds and a spare, or the three axes where the longest distance is 0.

    The bounds act along the separation that the step would end with, so that a swing stays on its sphere. In a step
    that would carry one anchor past the other, the shortest acts along the present one.
    """
    if (tethers := _tethers(context)) is None:
        return None
    model, dt, within = context.model, context.dt, context.options.joint_limit_activation_gap
    pose, twist = context.q[tethers.coords], context.predicted[tethers.dofs]
    apart, lever = pose[:, :3], -rotations.rotate(unit(pose[:, 3:]), centres_of_mass(model, tethers.joints))
    velocity, distance = twist[:, :3] + cross(twist[:, 3:], lever), norm(apart)
    axes = jnp.broadcast_to(jnp.eye(3, dtype=dt.dtype), (len(apart), 3, 3))
    now = unit(apart, unit(velocity, axes[:, 0]))
    later = unit(apart + dt * velocity, now)
    inner = choose(dot(later, apart) > 0, later, now)

    room = distance - tethers.shortest
    low = (distance - dot(inner, apart)) / dt - approach(context.options, room, dt)
    low = jnp.where((tethers.shortest > 0) & (room <= within), low, -UNBOUNDED)
    high = approach(context.options, tethers.longest - dot(later, apart), dt)
    high = jnp.where((tethers.longest < UNBOUNDED) & (tethers.longest - distance <= within), high, UNBOUNDED)
    directions, low, high = choose(
        tethers.longest == 0,
        (axes, -approach(context.options, apart, dt), approach(context.options, -apart, dt)),
        (jnp.stack([inner, later, now], 1), vector(low, -UNBOUNDED, -UNBOUNDED), vector(UNBOUNDED, high, UNBOUNDED)),
    )
    on_joint = jnp.concatenate([directions, cross(lever[:, None], directions)], -1)
    jacobian = matmul(on_joint, (tethers.dofs[..., None] == tree_of(model.topology).dofs).astype(dt.dtype))
    rows = tree_jacobians(context, jacobian.reshape(low.size, -1)).eliminated(context)
    return speed_rows(rows, effective_mass_of(context, rows), low.ravel(), high.ravel())


def _is_closed_to_ground(model: Model, joints: np.ndarray) -> Array:
    topology, tree = model.topology, tree_of(model.topology)
    grounded = (topology.joint_closes_loop != 0) & ~tree.body_yields[topology.joint_parent]
    same_tree = topology.joint_child[joints, None] == tree.body_root[topology.joint_child]
    return jnp.any(same_tree & grounded & (model.joint_enabled > 0), 1)


def within_bounds(context: StepContext, q: Array) -> Array:
    """`q` with each tethered tree moved back onto a bound that it has passed, unless that opens a closure."""
    if (tethers := _tethers(context)) is None:
        return q
    coords = tethers.coords[:, :3]
    apart = q[coords]
    direction = unit(apart, unit(context.q[coords], jnp.array([1, 0, 0], q.dtype)))
    move = clamp(norm(apart), tethers.shortest, tethers.longest) - norm(apart)
    move = jnp.where(_is_closed_to_ground(context.model, tethers.joints), 0, move)
    return q.at[coords.ravel()].add((move[:, None] * direction).ravel())
