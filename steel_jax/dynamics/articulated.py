"""The trees' bias forces and inverse mass matrix, without ever forming the mass matrix."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.dynamics.kinematics import Frames, sum_over_ancestors, world_inertia
from steel_jax.dynamics.tree import Tree, tree_of
from steel_jax.math.factor import inverse_root
from steel_jax.math.indexing import add_at, add_row, counter, row, take
from steel_jax.math.spatial import cross_motion, spatial, spatial_inertia
from steel_jax.math.vectors import apply, cross, dot, outer
from steel_jax.model import Model


def inertial_wrenches(
    model: Model, frames: Frames, qd: Array, bodies: np.ndarray, qdd: Array | None = None
) -> tuple[Array, Array]:
    """Newton-Euler: the force and torque at the centres of mass of `bodies`, at joint acceleration `qdd` or zero."""
    tree = tree_of(model.topology)
    joint_twist = frames.axes * qd[:, None]
    twist = sum_over_ancestors(tree, joint_twist)
    change = cross_motion(take(twist, tree.dof_link_end), joint_twist)
    if qdd is not None:
        change = change + frames.axes * qdd[:, None]
    twist, change = take((twist, sum_over_ancestors(tree, change)), tree.body_dof[bodies])

    mass, lever = take((model.body_mass, frames.com - frames.origin), bodies)
    inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
    spin, spin_rate = twist[:, 3:], change[:, 3:]
    acceleration = change[:, :3] + cross(spin_rate, lever) + cross(spin, twist[:, :3] + cross(spin, lever))
    return mass[:, None] * acceleration, apply(inertia, spin_rate) + cross(spin, apply(inertia, spin))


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
    """`W` [n, n] with `W @ W.T` the inverse mass matrix of the tree DOFs, and their acceleration.

    This is the inward pass of the articulated-body algorithm (Featherstone, chapter 7). It carries a unit
    force on every DOF beside the real ones: what is left of force r at DOF d, over the root of that DOF's
    articulated inertia, is `W[r, d]`. `added` is the inertia that armature and implicit forces add.
    """
    count = len(tree.dofs)
    place = counter(count)
    loads = jnp.concatenate([inertia, bias[:, None]], 1)
    loads = add_at(jnp.zeros((count + 1, 7, 6), loads.dtype), tree.body_place[tree.bodies], loads)

    def inward(carry: tuple[Array, Array], dof: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        loads, passed = carry
        here, parent, end, axis, added, force = dof
        load = row(loads, here)
        along = apply(load, axis)
        scale = inverse_root(dot(along[:6], axis) + added)
        along = scale * jnp.append(along[:6], along[6] - force)
        left = jnp.where(place == here, 1, jnp.where((here < place) & (place < end), -apply(passed, axis), 0))
        loads = add_row(loads, parent, load - outer(along, along[:6]))
        return (loads, passed + outer(scale * left, along[:6])), (scale * left, -along[6])

    tables = (place, jnp.asarray(tree.place_parent, jnp.int32), jnp.asarray(tree.place_end, jnp.int32))
    start = (loads, jnp.zeros((count, 6), loads.dtype))
    columns, drive = lax.scan(inward, start, (*tables, axes, added, force), reverse=True)[1]
    return columns.T, apply(columns.T, drive)
