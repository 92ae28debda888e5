"""Forward dynamics of free bodies, which have a free joint and nothing attached: the Newton-Euler equations."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any
from steel_jax.data.model import Model
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames, world_inertia
from steel_jax.math import rotations
from steel_jax.math.factor import inverse_cholesky3, inverse_root, solve3
from steel_jax.math.indexing import choose, take
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import cross, diagonal, dot, matvec, matvec_transposed, skew

MOST_SUBSTEPS = 32
"""The most substeps of the gyroscopic term. Each turns by half a radian at most, up to 16 rad in a step."""
MIDPOINT_ITERATIONS = 5
"""Fixed-point iterations in each substep. The energy is exact at any number."""


def predict(model: Model, frames: Frames, qd: Array, body_f: Array, force: Array, dt: Array) -> tuple[Array, Array]:
    """The mass factor and the unconstrained velocity of the free bodies, both in joint axes.

    Returns `MassFactor.free`, and the velocity [free body, 6] after `dt` under `body_f` [body, 6], `force` [dof] and
    gravity. The velocity lacks `prediction.transport`, which is added for all free joints together.
    """
    tree = tree_of(model.topology)
    qd, force, armature = take((qd, force, model.joint_armature), tree.free_body_dofs)
    mass, inertia, applied, rotation = take(
        (model.body_mass, model.body_inertia, body_f, frames.body.rotation), tree.free_bodies
    )
    to_joint = rotations.conjugate(model.joint_X_p[tree.free_body_joints][:, 3:])
    inertia = world_inertia(inertia, rotations.multiply(to_joint, rotation))
    with_armature = inertia + diagonal(armature[:, 3:])
    per_mass, per_inertia = inverse_root(mass[:, None] + armature[:, :3]), inverse_cholesky3(with_armature)

    velocity, spin = qd[:, :3], qd[:, 3:]
    external = rotations.rotate(to_joint, applied[:, :3] + mass[:, None] * model.gravity)
    net_force = force[:, :3] + external - mass[:, None] * cross(spin, velocity)
    torque = force[:, 3:] + rotations.rotate(to_joint, applied[:, 3:])
    spin = spin + dt * matvec_transposed(per_inertia, matvec(per_inertia, torque))
    spin = _gyroscopic_step(inertia, with_armature, jnp.sum(per_inertia**2, (1, 2)), spin, dt)
    return jnp.stack([diagonal(per_mass), per_inertia], 1), spatial(velocity + dt * per_mass**2 * net_force, spin)


def _gyroscopic_step(inertia: Array, with_armature: Array, inverse_trace: Array, spin: Array, dt: Array) -> Array:
    """Euler's torque-free equations by the implicit midpoint rule, in substeps of at most half a radian.

    Each iterate solves (A - S) w = (A + S) u with S skew, so it keeps the energy even if unconverged.
    """
    scale = lax.stop_gradient(inverse_trace)[:, None, None]  # keeps determinants in float32's range
    inertia, with_armature = inertia * scale, with_armature * scale
    fastest = jnp.sqrt(lax.stop_gradient(jnp.abs(dot(spin, matvec(with_armature, spin)))))
    substeps = jnp.clip(jnp.ceil(2 * dt * fastest), 1, MOST_SUBSTEPS)
    half = (0.5 * lax.stop_gradient(1 / substeps) * dt)[:, None]

    def substep(start: Array) -> Array:
        def iterate(_: Array, end: Array) -> Array:
            momentum = half * matvec(inertia, 0.5 * (start + end))
            return start + solve3(with_armature - skew(momentum), 2 * cross(momentum, start))

        return lax.fori_loop(0, MIDPOINT_ITERATIONS, iterate, start)

    @jax.checkpoint
    def further(number: Array, spin: Array) -> Array:
        needed = number.astype(substeps.dtype) < substeps
        return lax.cond(tile_any(needed), lambda: choose(needed, substep(spin), spin), lambda: spin)

    return lax.fori_loop(0, MOST_SUBSTEPS, further, spin)
