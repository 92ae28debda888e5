"""Spin and rolling friction: three more rows in each contact's block, in a model whose shapes ask for them."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.points import Points
from steel_jax.dynamics.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import positive, vector
from steel_jax.rows.setting import Setting
from steel_jax.topology import FrictionMode


def arms(setting: Setting, points: Points) -> Array | None:
    """[slot, 2] in m: the bounds on spin and on rolling friction per unit of load. None if no contact has any."""
    model, topology = setting.model, setting.model.topology
    tree, modes = tree_of(topology), topology.shape_friction_mode
    asks = np.stack([modes & FrictionMode.TORSIONAL, modes & FrictionMode.ROLLING], 1) != 0
    everywhere = setting.options.articulated_angular_friction
    if not asks.any() or not (everywhere or len(tree.lone_bodies)):
        return None
    acts = points.valid[:, None] & jnp.any(take(asks, points.shapes), 1)
    if not everywhere:
        acts &= ~jnp.any(take((tree.body_place < len(tree.dofs)) & tree.body_yields, points.bodies), 1)[:, None]
    first, second = jnp.unstack(
        take(vector(model.shape_material_mu_torsional, model.shape_material_mu_rolling), points.shapes), axis=1
    )
    return jnp.where(acts, positive(jnp.where(second >= first, second, first)), 0)
