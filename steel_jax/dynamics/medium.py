"""Wrenches on bodies from their surroundings: gravity compensation and a fluid."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames, body_motion, sum_over_subtree
from steel_jax.math import rotations
from steel_jax.math.indexing import add_at
from steel_jax.math.spatial import spatial, wrench_at
from steel_jax.math.vectors import dot, matvec, safe_divide, safe_sqrt, transpose


def _lift(model: Model) -> Array:
    return -(present(model.body_gravcomp) * model.body_mass)[:, None] * model.gravity


def motor_gravcomp(model: Model, frames: Frames) -> Array | None:
    """[dof]: the gravity compensation that `Topology.gravcomp_dofs` get through their motors."""
    tree, dofs = tree_of(model.topology), model.topology.gravcomp_dofs
    if not len(dofs) or model.body_gravcomp is None:
        return None
    carried = sum_over_subtree(tree, wrench_at(_lift(model), (frames.com - frames.origin)[:-1]))
    force = dot(frames.motion_subspace[dofs], carried[tree.dof_body[dofs]])
    return add_at(jnp.zeros_like(model.joint_qd), dofs, force)


def _drag(model: Model, frames: Frames, qd: Array) -> Array:
    """MuJoCo's inertia-box model: quadratic drag on each body's equivalent box, and Stokes drag on a sphere."""
    density, viscosity, principal = map(present, (model.fluid_density, model.fluid_viscosity, model.body_fluid_axes))
    axes = transpose(rotations.to_matrix(principal))
    moments = dot(axes, matvec(model.body_inertia[:, None], axes))
    half = safe_sqrt(
        safe_divide(1.5 * (jnp.sum(moments, 1, keepdims=True) - 2 * moments), model.body_mass[:, None], 1e-15)
    )
    radius, (second, third) = jnp.mean(half, 1, keepdims=True), (half[:, np.roll(range(3), n)] for n in (1, 2))

    motion, to_world = body_motion(model, frames, qd), rotations.multiply(frames.body.rotation[:-1], principal)
    velocity, spin = (
        rotations.rotate(rotations.conjugate(to_world), x[:-1])
        for x in (motion.at(frames.com) - present(model.fluid_wind), motion.angular)
    )
    linear = 2 * density * second * third * jnp.abs(velocity) + 6 * math.pi * viscosity * radius
    angular = 0.5 * density * half * (second**4 + third**4) * jnp.abs(spin) + 8 * math.pi * viscosity * radius**3
    return -spatial(rotations.rotate(to_world, linear * velocity), rotations.rotate(to_world, angular * spin))


def with_medium(model: Model, frames: Frames, qd: Array, body_f: Array) -> Array:
    """`body_f` [body, 6] plus gravity compensation and drag, at the centres of mass in world axes."""
    if model.body_gravcomp is not None:
        body_f = body_f + jnp.pad(_lift(model), ((0, 0), (0, 3)))
    return body_f if model.fluid_density is None else body_f + _drag(model, frames, qd)
