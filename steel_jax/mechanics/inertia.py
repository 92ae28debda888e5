"""The mass matrix and the centroidal matrix, by the composite rigid-body algorithm.

See Featherstone, Rigid Body Dynamics Algorithms, chapter 6.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import kinematics, passive
from steel_jax.dynamics.kinematics import Frames, sum_over_subtree, world_inertia
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.dynamics.tendons import tendon_lengths
from steel_jax.math.indexing import add_at, choose, take, with_zero
from steel_jax.math.spatial import point_inertia, spatial
from steel_jax.math.vectors import cross, dot, matmul, matvec, matvec_transposed, positive, safe_divide, transpose
from steel_jax.sensing.query import query
from steel_jax.sensing.sensors.subtrees import subtree_bodies, subtree_motion


def _momenta(model: Model, frames: Frames) -> Array:
    """[dof, 6]: the momentum of all that a unit speed of each DOF moves, about `Frames.origin`."""
    tree, mass, lever = tree_of(model.topology), model.body_mass, (frames.com - frames.origin)[:-1]
    inertia = world_inertia(model.body_inertia, frames.body.rotation[:-1]) + point_inertia(mass, lever)
    own = jnp.concatenate([mass[:, None], mass[:, None] * lever, inertia.reshape(-1, 9)], 1)
    mass, moment, inertia = jnp.split(take(sum_over_subtree(tree, own), tree.dof_body), [1, 4], 1)
    velocity, spin = jnp.split(frames.motion_subspace, 2, 1)
    momenta = spatial(
        mass * velocity + cross(spin, moment), matvec(inertia.reshape(-1, 3, 3), spin) + cross(moment, velocity)
    )
    return choose(model.topology.dof_closes_loop, 0.0, momenta)


@query
def _mass_matrix(model: Model, q: Array, qd: Array) -> Array:
    topology, tree, frames = model.topology, tree_of(model.topology), kinematics.frames(model, q)
    momenta, count = _momenta(model, frames), topology.dof_count
    if len(joints := tree.anchored_joints):
        dofs, rotors = (
            topology.joint_qd_start[joints, None] + np.arange(6),
            passive.anchor_loads(model, frames, qd, 0.0)[0],
        )
        momenta = add_at(momenta, dofs.ravel(), matmul(frames.motion_subspace[dofs], rotors).reshape(-1, 6))
    rows, columns = np.nonzero(tree.dof_moves[:count])
    entries = dot(take(momenta, rows), take(frames.motion_subspace, columns))
    added = jnp.where(topology.dof_closes_loop, 1, passive.diagonal_armature(model))
    entries = add_at(entries, np.flatnonzero(rows == columns), added)
    source = np.full((count, count), len(rows))
    source[rows, columns] = source[columns, rows] = np.arange(len(rows))
    matrix = take(with_zero(entries), source)
    if model.tendon_armature is None or (tendons := tendon_lengths(model, q, frames)) is None:
        return matrix
    jacobian = jax.vmap(lambda row: on_tree_dofs(model, row), out_axes=1)(tendons.jacobian)
    return matrix + matmul(jacobian * positive(model.tendon_armature), transpose(jacobian))


def mass_matrix(model: Model, state: State) -> Array:
    """[dof, dof]: the inertia in joint space, with armature. The kinetic energy is `joint_qd @ M @ joint_qd / 2`.

    Loops count as open. The DOFs of a loop closure move nothing, and have 1 on the diagonal, so that M has an inverse.
    """
    return _mass_matrix(model, state)


@query
def _centroid(model: Model, q: Array, qd: Array, *, bodies: tuple[int, ...]) -> tuple[Array, Array]:
    frames, own = kinematics.frames(model, q), np.array(bodies)
    motion = take(kinematics.body_motion(model, frames, qd), own)
    twist = spatial(motion.at(frames.com[own]), motion.angular)
    centre, velocity, angular = subtree_motion(model, own, take(frames.body, own), twist)
    return centre, spatial(model.body_mass[own].sum() * velocity, angular)


def center_of_mass(model: Model, state: State, body: str | None = None) -> Array:
    """[3] in m, in the world: the centre of mass of `body` and all that it carries. By default of all bodies."""
    return _centroid(model, state, bodies=subtree_bodies(model, body))[0]


def centroidal_momentum(model: Model, state: State, body: str | None = None) -> Array:
    """[6] in N s and N m s: the linear momentum of those bodies, and the angular one about their `center_of_mass`.

    It is in world axes.
    """
    return _centroid(model, state, bodies=subtree_bodies(model, body))[1]


@query
def _centroidal_matrix(model: Model, q: Array, _: Array, *, bodies: tuple[int, ...]) -> Array:
    frames, inside = kinematics.frames(model, q), np.isin(np.arange(model.topology.body_count), bodies)
    mass, inertia = choose(inside, (model.body_mass, model.body_inertia), (0.0, 0.0))
    linear, angular = jnp.split(_momenta(model.replace(body_mass=mass, body_inertia=inertia), frames), 2, 1)
    centre = safe_divide(matvec_transposed(frames.com[:-1], mass), mass.sum())
    lever = take(frames.origin, tree_of(model.topology).dof_body) - centre
    return transpose(spatial(linear, angular + cross(lever, linear)))


def centroidal_matrix(model: Model, state: State, body: str | None = None) -> Array:
    """[6, dof]: the matrix that turns `joint_qd` into the `centroidal_momentum`.

    Its first three rows, divided by the mass, are the Jacobian of the `center_of_mass`.
    """
    return _centroidal_matrix(model, state, bodies=subtree_bodies(model, body))
