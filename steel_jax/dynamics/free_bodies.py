"""Bodies that have a free joint and nothing else: two 3 x 3 problems each."""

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

MOST_TURNS = 32
MIDPOINT_ITERATIONS = 5


def predict(model: Model, frames: Frames, qd: Array, body_f: Array, force: Array, dt: Array) -> tuple[Array, Array]:
    """`W` [free, 2, 3, 3], with `W.T @ W` the inverse mass and inertia, and the velocity [free, 6] after `dt`.

    Both are in joint axes. The velocity lacks the transport term that `prediction` gives all free joints.
    """
    tree = tree_of(model.topology)
    qd, force, armature = take((qd, force, model.joint_armature), tree.free_body_dofs)
    mass, inertia, applied, rotation = take(
        (model.body_mass, model.body_inertia, body_f, frames.body.rotation), tree.free_bodies
    )
    to_joint = rotations.conjugate(model.joint_X_p[tree.free_body_joints][:, 3:])
    inertia = world_inertia(inertia, rotations.multiply(to_joint, rotation))
    effective = inertia + diagonal(armature[:, 3:])
    per_mass, per_inertia = inverse_root(mass[:, None] + armature[:, :3]), inverse_cholesky3(effective)

    velocity, spin = qd[:, :3], qd[:, 3:]
    pull = rotations.rotate(to_joint, applied[:, :3] + mass[:, None] * model.gravity)
    push = force[:, :3] + pull - mass[:, None] * cross(spin, velocity)
    torque = force[:, 3:] + rotations.rotate(to_joint, applied[:, 3:])
    spin = spin + dt * matvec_transposed(per_inertia, matvec(per_inertia, torque))
    spin = _tumble(inertia, effective, jnp.sum(per_inertia**2, (1, 2)), spin, dt)
    return jnp.stack([diagonal(per_mass), per_inertia], 1), spatial(velocity + dt * per_mass**2 * push, spin)


def _tumble(inertia: Array, effective: Array, inverse_trace: Array, spin: Array, dt: Array) -> Array:
    """Euler's torque-free equations by the implicit midpoint rule, in turns of at most half a radian.

    Each iterate solves (A - S) w = (A + S) u with S skew, so it keeps the energy even if unconverged.
    """
    scale = lax.stop_gradient(inverse_trace)[:, None, None]  # keeps determinants in float32's range
    inertia, effective = inertia * scale, effective * scale
    fastest = jnp.sqrt(lax.stop_gradient(jnp.abs(dot(spin, matvec(effective, spin)))))
    turns = jnp.clip(jnp.ceil(2 * dt * fastest), 1, MOST_TURNS)
    half = (0.5 * lax.stop_gradient(1 / turns) * dt)[:, None]

    def one_turn(start: Array) -> Array:
        def refine(_: Array, end: Array) -> Array:
            momentum = half * matvec(inertia, 0.5 * (start + end))
            return start + solve3(effective - skew(momentum), 2 * cross(momentum, start))

        return lax.fori_loop(0, MIDPOINT_ITERATIONS, refine, start)

    @jax.checkpoint
    def further(turn: Array, spin: Array) -> Array:
        needed = turn.astype(turns.dtype) < turns
        return lax.cond(tile_any(needed), lambda: choose(needed, one_turn(spin), spin), lambda: spin)

    return lax.fori_loop(0, MOST_TURNS, further, spin)
