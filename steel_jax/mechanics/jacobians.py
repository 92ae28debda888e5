"""The Jacobians of frames and points on bodies."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.kinematics import Frames
from steel_jax.math.indexing import Index, take
from steel_jax.math.rotations import Pose
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import cross, transpose
from steel_jax.sensing.query import query

Names = str | ArrayLike | Sequence[str | int]


def at_points(model: Model, frames: Frames, bodies: Index, points: Array) -> Array:
    """[n, 6, dof]: the Jacobians of `points` [n, 3] of the world that move with `bodies` [n]. The world is last."""
    tree, (velocity, spin) = tree_of(model.topology), jnp.split(frames.motion_subspace, 2, 1)
    linear = velocity + cross(spin, (points - take(frames.origin, bodies))[:, None])
    moves = take(tree.dof_moves[tree.body_dof], bodies)
    return jnp.where(moves[:, None], transpose(spatial(linear, jnp.broadcast_to(spin, linear.shape))), 0)


@query
def _jacobians(model: Model, q: Array, _: Array, numbers: Array, local: Array) -> Array:
    frames, bodies = kinematics.frames(model, q), lax.stop_gradient(numbers).astype(jnp.int32)
    return at_points(model, frames, bodies, take(frames.body, bodies).point(local))


def jacobian(
    model: Model,
    state: State,
    *,
    body: Names | None = None,
    site: Names | None = None,
    point: ArrayLike | Sequence[float] = (0, 0, 0),
) -> Array:
    """The matrix that turns `joint_qd` into the velocity of a body's or a site's frame.

    Its transpose turns a force and a torque at that point into `joint_f`.

    Args:
        model: The world's model.
        state: Its state.
        body: A body's name or index, or a list of them. An index may be traced, and -1 is the world.
        site: The same for sites. Give either this or `body`.
        point: [3] or [n, 3] in m. A point of that frame, in its own axes. By default its origin.

    Returns:
        [6, dof], or [n, 6, dof] for lists: the point's velocity and then the angular one, in world axes.
    """
    validate.check_state(model, state)
    topology, local = model.topology, jnp.asarray(point, state.joint_q.dtype)
    if (body is None) == (site is None) or local.shape[-1:] != (3,):
        raise TypeError("jacobian takes either body= or site=, and a point of 3 numbers")
    if site is not None:
        shapes = jnp.asarray(topology.site_shape)[_indices(model, "site", site, 0, len(topology.site_shape))]
        bodies, local = (
            jnp.asarray(topology.shape_body)[shapes],
            Pose.unpack(model.shape_transform[shapes]).point(local),
        )
    else:
        bodies = _indices(model, "body", body, -1, topology.body_count)
    shape = jnp.broadcast_shapes(bodies.shape, local.shape[:-1])
    bodies, local = jnp.broadcast_to(bodies % (topology.body_count + 1), shape), jnp.broadcast_to(local, (*shape, 3))
    return _jacobians(model, state, bodies.ravel(), local.reshape(-1, 3)).reshape(*shape, 6, topology.dof_count)


def _indices(model: Model, kind: str, names: Names | None, least: int, count: int) -> Array:
    if isinstance(names, Array):
        return names
    given = np.asarray(names, object)
    index = np.reshape([getattr(model, f"{kind}_id")(x) if isinstance(x, str) else x for x in given.flat], given.shape)
    if np.any((index < least) | (index >= count)):
        raise IndexError(f"a {kind}'s index is from {least} to {count - 1}, not {index.tolist()}")
    return jnp.asarray(index, jnp.int32)
