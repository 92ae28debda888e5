"""Joint reaction wrenches, by inverse dynamics (recursive Newton-Euler) on a step's change of velocity."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.articulated import body_loads
from steel_jax.dynamics.kinematics import Frames, sum_over_subtree
from steel_jax.dynamics.prediction import transport
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import cross


def joint_wrenches(model: Model, frames: Frames, qd: Array, next_qd: Array, body_f: Array, dt: Array) -> Array:
    """[body, 6]: what each body's parent applies to it, about its centre of mass, in world axes.

    `body_f` holds every other wrench on the bodies but gravity. Armature is not part of a body.
    """
    qdd = (next_qd - qd) / dt - transport(model, qd)
    _, own = body_loads(model, frames, qd, body_f, np.arange(model.topology.body_count), qdd)
    return about_centres(frames, sum_over_subtree(tree_of(model.topology), own))


def about_centres(frames: Frames, wrenches: Array) -> Array:
    """`wrenches` [body, 6] about `Frames.origin`, moved to each body's centre of mass."""
    force, torque = jnp.split(wrenches, 2, -1)
    return spatial(force, torque - cross((frames.com - frames.origin)[:-1], force))
