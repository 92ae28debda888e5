"""Scalar coordinates of a world with their Jacobians: the common form of tendons, transmissions and couplings."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.integration import centres_of_mass
from steel_jax.math import rotations
from steel_jax.math.indexing import choose
from steel_jax.math.vectors import cross, matvec_transposed, unit


class Lengths(NamedTuple):
    """m scalar functions of `joint_q`, and their Jacobian."""

    length: Array
    """[m], in metres or rad."""
    jacobian: Array
    """[m, tree DOF]"""


def dof_selector(topology: Topology, dofs: np.ndarray) -> np.ndarray:
    """[..., tree DOF]: True at each of `dofs`."""
    return dofs[..., None] == tree_of(topology).dofs


def joint_rotation(topology: Topology, q: Array, joints: np.ndarray) -> Array:
    """[joint, 4]: the quaternion of ball or free `joints`."""
    return unit(q[topology.joint_q_start[joints + 1, None] + np.arange(-4, 0)])


def joint_jacobian(model: Model, q: Array, joints: np.ndarray, force: Array, torque: Array) -> Array:
    """[joint, tree DOF]: the generalised force of a wrench across each of the ball or free `joints`.

    `force` and `torque` [joint, 3] act at the joint's anchor, in the parent's axes.
    """
    topology, free = model.topology, model.topology.joint_is_free[joints]
    lever = -rotations.rotate(joint_rotation(topology, q, joints), centres_of_mass(model, joints))
    wrench = jnp.concatenate([force, torque + choose(free, cross(lever, force), 0.0)], -1)
    dofs = topology.joint_qd_start[joints + 1, None] + np.arange(-6, 0)
    dofs[~free, :3] = -1
    return matvec_transposed(jnp.asarray(dof_selector(topology, dofs), q.dtype), wrench)
