"""Recursive Newton-Euler and the articulated-body algorithm, for the trees.

See Featherstone, Rigid Body Dynamics Algorithms, chapters 5 and 7. The mass matrix is never formed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.tables import narrowed
from steel_jax.data.tree import Tree, tree_of
from steel_jax.dynamics.kinematics import Frames, sum_over_ancestors, world_inertia
from steel_jax.dynamics.mass_factor import unscaled
from steel_jax.math.factor import inverse_root
from steel_jax.math.indexing import add_at, add_row, counter, row, take, with_zero
from steel_jax.math.spatial import cross_motion, spatial, spatial_inertia
from steel_jax.math.vectors import cross, dot, matvec

UNROLLED_DEPTH = 24
"""Up to this many ancestors, the walk along them is unrolled, which keeps its wrench in registers."""
_ROWS, _COLUMNS = narrowed(np.triu_indices(6))
_SYMMETRIC = np.zeros((6, 6), np.int32)
"""Where each entry of a symmetric matrix is in its upper triangle."""
_SYMMETRIC[_ROWS, _COLUMNS] = _SYMMETRIC[_COLUMNS, _ROWS] = np.arange(len(_ROWS))


class Locks(NamedTuple):
    """Per DOF, a rotor of `gain` times its articulated inertia, which is driven at `acceleration`."""

    gain: Array
    acceleration: Array


def accelerations(
    model: Model, frames: Frames, qd: Array, bodies: np.ndarray, qdd: Array | None = None
) -> tuple[Array, Array, Array]:
    """The outward pass of recursive Newton-Euler, at the joint acceleration `qdd` [dof] or zero.

    Returns, for `bodies` and in world axes: the acceleration of the centre of mass, the angular one, and the spin.
    """
    tree = tree_of(model.topology)
    joint_twist = frames.motion_subspace * qd[:, None]
    twist = sum_over_ancestors(tree, joint_twist)
    twist_rate = cross_motion(twist[tree.dof_link_end], joint_twist)
    if qdd is not None:
        twist_rate = twist_rate + frames.motion_subspace * qdd[:, None]
    twist, twist_rate = take((twist, sum_over_ancestors(tree, twist_rate)), tree.body_dof[bodies])
    lever, spin, spin_rate = take(frames.com - frames.origin, bodies), twist[:, 3:], twist_rate[:, 3:]
    return twist_rate[:, :3] + cross(spin_rate, lever) + cross(spin, twist[:, :3] + cross(spin, lever)), spin_rate, spin


def inertial_wrenches(
    model: Model, frames: Frames, qd: Array, bodies: np.ndarray, qdd: Array | None = None
) -> tuple[Array, Array]:
    """The net force [N] and torque [N m] that give `bodies` their `accelerations`, at their centres of mass."""
    (acceleration, spin_rate, spin), mass = accelerations(model, frames, qd, bodies, qdd), take(model.body_mass, bodies)
    inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
    return mass[:, None] * acceleration, matvec(inertia, spin_rate) + cross(spin, matvec(inertia, spin))


def body_loads(
    model: Model, frames: Frames, qd: Array, body_f: Array, bodies: np.ndarray, qdd: Array | None = None
) -> tuple[Array, Array]:
    """The spatial inertia [body, 6, 6] and the bias wrench [body, 6] of `bodies`, about `Frames.origin`.

    The wrench is what joints and contacts must supply: `inertial_wrenches`, less gravity and `body_f`.
    """
    mass, applied, lever = take((model.body_mass, body_f, frames.com - frames.origin), bodies)
    inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
    force, torque = inertial_wrenches(model, frames, qd, bodies, qdd)
    force, torque = force - mass[:, None] * model.gravity - applied[:, :3], torque - applied[:, 3:]
    return spatial_inertia(mass, lever, inertia), spatial(force, torque + cross(lever, force))


def factor(
    tree: Tree, subspace: Array, inertia: Array, bias: Array, added: Array, force: Array, locks: Locks | None
) -> tuple[Array, Array]:
    """The articulated-body algorithm, which also gives a factor `W` of the inverse mass matrix `W @ W.T`.

    After the inward pass, a unit force on each DOF r is passed up its ancestors. What is left of it at DOF d, over the
    square root of that DOF's articulated inertia, is `W[r, d]`.

    Args:
        tree: The topology's tables.
        subspace: [tree DOF, 6]: the motion subspace.
        inertia: [body, 6, 6] for `Tree.bodies`, from `body_loads`.
        bias: [body, 6], likewise.
        added: [tree DOF]: what armature and implicit forces add to the mass matrix's diagonal.
        force: [tree DOF]: the generalised force.
        locks: [tree DOF]: a further term of the diagonal, in proportion to each pivot.

    Returns:
        `W` as in `MassFactor.tree`, and the acceleration [tree DOF].
    """
    count, lineage = len(tree.dofs), tree.lineage
    loads = jnp.concatenate([inertia.reshape(-1, 36).T[6 * _ROWS + _COLUMNS].T, bias], 1)
    loads = add_at(jnp.zeros((count + 1, loads.shape[1]), loads.dtype), tree.body_place[tree.bodies], loads)

    @jax.checkpoint
    def through_joint(
        load: Array, axis: Array, added: Array, force: Array, lock: Locks | None
    ) -> tuple[Array, tuple[Array, ...]]:
        along = matvec(load[_SYMMETRIC], axis)
        pivot = dot(along, axis) + added
        if lock is not None:
            pivot, force = pivot + lock.gain * pivot, force + lock.gain * pivot * lock.acceleration
        scale = inverse_root(pivot)
        along, drive = scale * along, scale * (force - dot(load[-6:], axis))
        absorbed = jnp.concatenate([along[_ROWS] * along[_COLUMNS], -drive * along])
        return load - absorbed, (scale, along, drive)

    def inward(loads: Array, dof: tuple) -> tuple[Array, tuple[Array, ...]]:
        passed, pivot = through_joint(row(loads, dof[0]), *dof[2:])
        return add_row(loads, dof[1], passed), pivot

    dofs = counter(count), jnp.asarray(tree.place_parent, jnp.int32), subspace, added, force, locks
    scale, along, drive = lax.scan(inward, loads, dofs, reverse=True)[1]
    pivots = with_zero((-scale[:, None] * subspace, along))

    def upward(wrench: Array, ancestors: Array) -> tuple[Array, Array]:
        axis, along = take(pivots, ancestors)
        remaining = dot(wrench, axis)
        return wrench + remaining[:, None] * along, remaining

    above = jnp.asarray(lineage[1:], jnp.int32)
    entries = lax.scan(upward, scale[:, None] * along, above, unroll=len(above) <= UNROLLED_DEPTH)[1]
    root = jnp.concatenate([scale[None], entries]).T
    return root, unscaled(tree, root, drive)
