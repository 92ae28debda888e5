"""The trees' bias forces and inverse mass matrix, without ever forming the mass matrix."""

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
"""Up to this many ancestors, the walk along them is straight code, which keeps its wrench in registers."""
_ROWS, _COLUMNS = narrowed(np.triu_indices(6))
_SYMMETRIC = np.zeros((6, 6), np.int32)
"""Where each entry of a symmetric matrix is in its upper triangle."""
_SYMMETRIC[_ROWS, _COLUMNS] = _SYMMETRIC[_COLUMNS, _ROWS] = np.arange(len(_ROWS))


def inertial_wrenches(
    model: Model, frames: Frames, qd: Array, bodies: np.ndarray, qdd: Array | None = None
) -> tuple[Array, Array]:
    """Newton-Euler: the force and torque at the centres of mass of `bodies`, at joint acceleration `qdd` or zero."""
    tree = tree_of(model.topology)
    joint_twist = frames.motion_subspace * qd[:, None]
    twist = sum_over_ancestors(tree, joint_twist)
    change = cross_motion(twist[tree.dof_link_end], joint_twist)
    if qdd is not None:
        change = change + frames.motion_subspace * qdd[:, None]
    twist, change = take((twist, sum_over_ancestors(tree, change)), tree.body_dof[bodies])

    mass, lever = take((model.body_mass, frames.com - frames.origin), bodies)
    inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
    spin, spin_rate = twist[:, 3:], change[:, 3:]
    acceleration = change[:, :3] + cross(spin_rate, lever) + cross(spin, twist[:, :3] + cross(spin, lever))
    return mass[:, None] * acceleration, matvec(inertia, spin_rate) + cross(spin, matvec(inertia, spin))


def body_loads(
    model: Model, frames: Frames, qd: Array, body_f: Array, bodies: np.ndarray, qdd: Array | None = None
) -> tuple[Array, Array]:
    """For `bodies`, the spatial inertia and the net wrench that joints and contacts must supply.

    That is `inertial_wrenches`, less gravity and `body_f`.
    """
    mass, applied, lever = take((model.body_mass, body_f, frames.com - frames.origin), bodies)
    inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
    force, torque = inertial_wrenches(model, frames, qd, bodies, qdd)
    force, torque = force - mass[:, None] * model.gravity - applied[:, :3], torque - applied[:, 3:]
    return spatial_inertia(mass, lever, inertia), spatial(force, torque + cross(lever, force))


def factor(tree: Tree, axes: Array, inertia: Array, bias: Array, added: Array, force: Array) -> tuple[Array, Array]:
    """`W` as in `MassFactor.tree`, with `W @ W.T` the inverse mass matrix of the tree DOFs, and their acceleration.

    First comes the inward pass of the articulated-body algorithm (Featherstone, chapter 7). Then a unit force on each
    DOF r goes up its ancestors: what is left of it at DOF d, over the root of that DOF's articulated inertia, is
    `W[r, d]`. `added` is the inertia that armature and implicit forces add.
    """
    count, lineage = len(tree.dofs), tree.lineage
    loads = jnp.concatenate([inertia.reshape(-1, 36).T[6 * _ROWS + _COLUMNS].T, bias], 1)
    loads = add_at(jnp.zeros((count + 1, loads.shape[1]), loads.dtype), tree.body_place[tree.bodies], loads)

    @jax.checkpoint
    def through_joint(load: Array, axis: Array, added: Array, force: Array) -> tuple[Array, tuple[Array, ...]]:
        along = matvec(load[_SYMMETRIC], axis)
        scale = inverse_root(dot(along, axis) + added)
        along, drive = scale * along, scale * (force - dot(load[-6:], axis))
        taken = jnp.concatenate([along[_ROWS] * along[_COLUMNS], -drive * along])
        return load - taken, (scale, along, drive)

    def inward(loads: Array, dof: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        passed, pivot = through_joint(row(loads, dof[0]), *dof[2:])
        return add_row(loads, dof[1], passed), pivot

    dofs = counter(count), jnp.asarray(tree.place_parent, jnp.int32), axes, added, force
    scale, along, drive = lax.scan(inward, loads, dofs, reverse=True)[1]
    pivots = with_zero((-scale[:, None] * axes, along))

    def upward(wrench: Array, ancestors: Array) -> tuple[Array, Array]:
        axis, along = take(pivots, ancestors)
        left = dot(wrench, axis)
        return wrench + left[:, None] * along, left

    above = jnp.asarray(lineage[1:], jnp.int32)
    entries = lax.scan(upward, scale[:, None] * along, above, unroll=len(above) <= UNROLLED_DEPTH)[1]
    root = jnp.concatenate([scale[None], entries]).T
    return root, unscaled(tree, root, drive)
