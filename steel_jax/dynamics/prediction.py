"""Forward dynamics: the velocity that a step would end with if nothing constrained it."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import articulated, free_bodies, passive
from steel_jax.dynamics.effort import Effort
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.mass_factor import MassFactor, per_dof
from steel_jax.math.indexing import add_at, choose, take
from steel_jax.math.vectors import cross


def predict(
    model: Model,
    frames: Frames,
    qd: Array,
    effort: Effort,
    body_f: Array,
    dt: Array,
    locks: articulated.Locks | None = None,
) -> tuple[MassFactor, Array]:
    """The mass factor, and the velocity [dof] after `dt` without constraints.

    `body_f` [body, 6] acts at the centres of mass, in world axes. Kinematic DOFs keep their velocity.
    """
    tree, kinematic = tree_of(model.topology), model.topology.dof_is_kinematic
    tree_factor, tree_qd = jnp.zeros((0, len(tree.lineage)), qd.dtype), jnp.zeros(0, qd.dtype)
    free_factor, free_qd = jnp.zeros((0, 2, 3, 3), qd.dtype), jnp.zeros((0, 6), qd.dtype)
    if len(tree.dofs):
        inertia, bias = articulated.body_loads(model, frames, qd, body_f, tree.bodies)
        if len(tree.anchored_joints):
            places = np.searchsorted(tree.bodies, model.topology.joint_child[tree.anchored_joints])
            at_anchors = passive.anchor_loads(model, frames, qd, dt)
            inertia, bias = inertia.at[places].add(at_anchors[0]), bias.at[places].add(at_anchors[1])
        subspace, added, force = take(
            (frames.motion_subspace, passive.diagonal_armature(model) + dt * effort.resistance, effort.force), tree.dofs
        )
        # A DOF with no axis and no force passes on its load and does not accelerate.
        subspace, force = choose(kinematic[tree.dofs], (0.0, 0.0), (subspace, force))
        tree_factor, acceleration = articulated.factor(
            tree, subspace, inertia, bias, added, force, take(locks, tree.dofs)
        )
        tree_qd = qd[tree.dofs] + dt * acceleration
    if len(tree.free_bodies):
        free_factor, free_qd = free_bodies.predict(model, frames, qd, body_f, effort.force, dt)
    factors = MassFactor(
        choose(kinematic[tree.dofs], 0.0, tree_factor), choose(kinematic[tree.free_body_dofs[:, 0]], 0.0, free_factor)
    )
    return factors, choose(kinematic, qd, per_dof(model, tree_qd, free_qd) + dt * transport(model, qd))


def transport(model: Model, qd: Array) -> Array:
    """[dof]: a free joint's classical acceleration less its spatial one, which is `spin x velocity`.

    The joint's linear velocity follows the centre of mass, whereas a spatial velocity refers to a fixed point.
    """
    linear = model.topology.joint_qd_start[tree_of(model.topology).free_joints, None] + [0, 1, 2]
    return add_at(jnp.zeros_like(qd), linear.ravel(), cross(qd[linear + 3], qd[linear]).ravel())
