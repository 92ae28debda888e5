"""The factored inverse mass matrix, and Jacobians in coordinates where the mass matrix is the identity.

With the inverse mass matrix written as `W @ W.T`, a row with Jacobian `J` has the scaled Jacobian `Z = J @ W`. An
impulse adds `Z * impulse` to the scaled velocity change `u`, and the row's speed changes by `Z @ u`. So `Z @ Z.T` is
the Delassus operator, one array serves as both Jacobian and response, and `|u|` bounds every row's change of speed.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.tree import FEW_DOFS, Tree, tree_of
from steel_jax.dynamics.kinematics import Frames
from steel_jax.math import rotations
from steel_jax.math.indexing import Index, add_at, counter, row, set_row, take, with_zero
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import cross, dot, matmul, matvec, matvec_transposed, outer, transpose


class ScaledVelocity(NamedTuple):
    """A scaled velocity change `u`. The change of `joint_qd` is `W @ u`."""

    tree: Array
    """[tree DOF]"""
    free: Array
    """[free body, 6]"""


class MassFactor(NamedTuple):
    """`W`, with the branch-induced sparsity of a tree (Featherstone, Rigid Body Dynamics Algorithms, chapter 6)."""

    tree: Array
    """[tree DOF, level]: the entries of `W` that are not zero. Row d, the scaled row of a unit force on DOF d, has
    one for each DOF of its `Tree.lineage`."""
    free: Array
    """[free body, 2, 3, 3]: `W.T` for force and torque, in joint axes."""

    def zero(self) -> ScaledVelocity:
        """No change of velocity."""
        return ScaledVelocity(
            jnp.zeros(len(self.tree), self.tree.dtype), jnp.zeros((len(self.free), 6), self.tree.dtype)
        )

    def rows(self, tree: Tree, places: np.ndarray, *, windowed: bool) -> Array:
        """[place, column]: rows of `W`, within their windows or over all tree DOFs."""
        levels, depth = tree.levels_up(places, windowed=windowed), len(tree.lineage)
        source = np.where(levels < depth, depth * places[:, None] + levels, self.tree.size)
        return with_zero(self.tree.ravel())[source]

    def scale(self, tree: Tree, jacobian: Array) -> Array:
        """[..., tree DOF]: `jacobian @ W`, over the entries or blocks of `W` that are not zero."""
        if len(tree.dofs) > FEW_DOFS or jacobian.ndim == 1:
            terms = jnp.moveaxis(jacobian[..., None] * self.tree, (-2, -1), (0, 1))
            terms = terms.reshape(self.tree.size, *jacobian.shape[:-1])
            sums = add_at(jnp.zeros((len(tree.dofs) + 1, *terms.shape[1:]), terms.dtype), tree.lineage.T.ravel(), terms)
            return jnp.moveaxis(sums[:-1], 0, -1)
        if jacobian.ndim > 2 and jacobian.shape[1] > 3:
            return jnp.concatenate([self.scale(tree, part) for part in in_threes(jacobian)], 1)
        whole = self.rows(tree, np.arange(len(tree.dofs)), windowed=False)
        parts = [matvec_transposed(whole[rows, columns], jacobian[..., rows]) for rows, columns in tree.blocks]
        return jnp.concatenate(parts, -1)


def unscaled(tree: Tree, factor: Array, scaled: Array) -> Array:
    """[tree DOF]: `W @ scaled`, for a `factor` as in `MassFactor.tree`."""
    return dot(factor, with_zero(scaled)[tree.lineage.T])


def in_threes(rows: Array) -> list[Array]:
    """[k, r, ...] cut along r, so that the sums of a product stay in registers."""
    return [rows[:, first : first + 3] for first in range(0, rows.shape[1], 3)]


def per_dof(model: Model, on_tree: Array, on_free: Array) -> Array:
    """Values for the tree DOFs and the free bodies, in the layout of `joint_qd`. Loop closures get 0."""
    tree = tree_of(model.topology)
    source = np.concatenate([tree.dofs, tree.free_body_dofs.ravel()])
    position = np.full(model.topology.dof_count, len(source))
    position[source] = np.arange(len(source))
    return with_zero(jnp.concatenate([on_tree, on_free.ravel()]))[position]


def on_tree_dofs(model: Model, values: Array) -> Array:
    """`per_dof`, with nothing on the free bodies."""
    return per_dof(model, values, jnp.zeros(tree_of(model.topology).free_body_dofs.shape, values.dtype))


def scaled_force(model: Model, mass_factor: MassFactor, impulse: Array) -> ScaledVelocity:
    """`W.T @ impulse`: the scaled velocity change that a generalised `impulse` [dof] makes."""
    tree = tree_of(model.topology)
    free = matvec(mass_factor.free, impulse[tree.free_body_dofs].reshape(-1, 2, 3))
    return ScaledVelocity(mass_factor.scale(tree, impulse[tree.dofs]), free.reshape(-1, 6))


def velocity_change(model: Model, mass_factor: MassFactor, change: ScaledVelocity) -> Array:
    """[dof]: `W @ change`, in the layout of `joint_qd`."""
    free = matvec_transposed(mass_factor.free, change.free.reshape(-1, 2, 3))
    return per_dof(model, unscaled(tree_of(model.topology), mass_factor.tree, change.tree), free)


def tree_jacobian(
    model: Model,
    frames: Frames,
    body: Index,
    point: Array,
    force: Array,
    torque: Array | float = 0.0,
    against: Index | None = None,
) -> Array:
    """[k, r, tree DOF]: Jacobian rows, as the generalised forces of wrenches on `body` [k].

    `force` and `torque` [k, r, 3] act at `point` [k, r, 3], all in the world frame. The bodies `against` take the
    opposite wrenches, which needs a model with one tree.
    """
    tree = tree_of(model.topology)
    origin = take(frames.origin, body)[:, None] if against is None else frames.origin[tree.bodies[0]]
    moment = torque + cross(point - origin, force)
    power = matvec(frames.motion_subspace[tree.dofs], jnp.concatenate([force, moment], -1))

    def moves(body: Index) -> Array:
        place = take(tree.body_place, body)[:, None]
        return (counter(len(tree.dofs)) <= place) & (place < tree.place_end)

    if against is None:
        return jnp.where(moves(body)[:, None], power, 0)
    return (moves(body).astype(power.dtype) - moves(against))[:, None] * power


def link_responses(tree: Tree, frames: Frames, mass_factor: MassFactor) -> Array:
    """[place + 1, 6, window]: the scaled rows of unit wrenches on each tree DOF's link, and zeros for the world.

    One pass down the trees gives `J @ W` for all links. A contact then costs its window, and not the square of that.
    """
    count = len(tree.dofs)
    own = frames.motion_subspace[tree.dofs], mass_factor.rows(tree, np.arange(count), windowed=True)

    def outward(table: Array, dof: tuple[Array, ...]) -> tuple[Array, None]:
        place, parent, axis, scaled = dof
        return set_row(table, place, row(table, parent) + outer(axis, scaled)), None

    start = jnp.zeros((count + 1, 6, tree.width), frames.motion_subspace.dtype)
    return lax.scan(outward, start, (counter(count), jnp.asarray(tree.place_parent, jnp.int32), *own))[0]


def link_rows(
    tree: Tree, frames: Frames, responses: Array, body: Index, point: Array, force: Array, torque: Array | float
) -> tuple[Array, Array]:
    """The scaled rows [k, r, window] of wrenches at points on `body` [k], and where each window starts."""
    place = take(tree.body_place, body)
    wrench = spatial(force, torque + cross(point - take(frames.origin, body)[:, None], force))
    return matmul(wrench, take(responses, place)), jnp.asarray(take(tree.window_start, place))


def free_rows(
    model: Model,
    frames: Frames,
    mass_factor: MassFactor,
    body: Index,
    point: Array,
    force: Array,
    torque: Array | float,
) -> tuple[Array, Array]:
    """The scaled rows [k, r, 6] of wrenches at points on `body` [k], and which free body each acts on.

    Rows are zero where the body is no free body.
    """
    tree = tree_of(model.topology)
    joint_axes = rotations.to_matrix(model.joint_X_p[tree.free_body_joints][:, 3:])
    scaling = matmul(mass_factor.free, transpose(joint_axes)[:, None])
    index = take(tree.free_body_index, body)
    wrench = jnp.stack([force, torque + cross(point - take(frames.com, body)[:, None], force)], 2)
    rows = matvec(take(with_zero(scaling), index)[:, None], wrench)
    return rows.reshape(*force.shape[:2], 6), jnp.minimum(index, len(scaling) - 1)
