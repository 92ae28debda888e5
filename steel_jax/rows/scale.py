"""The scale of each row's tolerance. It follows the size of the bodies, and is 1 for an angle."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision import extent
from steel_jax.data.model import Model
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import Index, add_at, put, take

UNIT_RADIUS = 0.1
"""[m]: that of a body whose scale is 1, and of one that has no shape."""


def of_bodies(model: Model) -> Array:
    """[body + 1]: the geometric mean over each tree, rounded to a power of two so that it has no derivative."""
    topology, count = model.topology, model.topology.body_count
    shaped, root = (
        np.intersect1d(topology.shape_body[topology.shape_pairs], np.arange(count)),
        tree_of(topology).body_root,
    )
    if not len(shaped):
        shaped = np.intersect1d(topology.shape_body, np.arange(count))
    radius = extent.body_radius(model)
    shares = 1 / (np.log(2) * np.bincount(root[shaped], minlength=count)[root[shaped]])
    octaves = add_at(
        jnp.zeros_like(radius), root[shaped], jnp.log(radius[shaped] / UNIT_RADIUS) * shares.astype(radius.dtype)
    )
    return (2 ** jnp.floor(octaves + 0.5))[np.append(root[:count], count)]


def of_contacts(model: Model, bodies: Index) -> Array:
    """[contact]: that of the smaller of `bodies` [contact, 2]."""
    sizes = jnp.where(tree_of(model.topology).body_yields, of_bodies(model), extent.INFINITE_RADIUS)
    return jnp.min(take(sizes, bodies), 1)


def of_dofs(model: Model) -> Array:
    """[dof]"""
    tree = tree_of(model.topology)
    return jnp.where(tree.dof_is_linear, take(of_bodies(model), tree.dof_body), 1)


def of_coords(model: Model) -> Array:
    """[coord]: infinite for those of kinematic bodies, which the user moves."""
    topology, tree = model.topology, tree_of(model.topology)
    linear = np.flatnonzero(tree.dof_is_linear)
    sizes = put(jnp.ones_like(model.joint_q), topology.dof_coord[linear], of_dofs(model)[linear])
    joints = np.searchsorted(topology.joint_q_start, np.arange(topology.coord_count), "right") - 1
    return jnp.where(topology.body_is_kinematic[topology.joint_child[joints]] != 0, jnp.inf, sizes)
