"""Spin and rolling friction: three more rows in each contact's block, in a model whose shapes ask for them."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision import materials
from steel_jax.collision.points import ContactPoints, on_tree
from steel_jax.data.topology import FrictionMode
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import positive
from steel_jax.rows.context import StepContext


def arms(context: StepContext, points: ContactPoints, has_friction: Array) -> Array | None:
    """[slot, 2 or 3] in m, or None if no contact has any.

    The first two bound spin and rolling friction per unit of load. The third, in a model with torsion radii,
    bounds spin per unit of the friction that sliding leaves unused.
    """
    model, options, topology = context.model, context.options, context.model.topology
    tree, modes = tree_of(topology), np.concatenate([topology.shape_friction_mode, topology.pair_friction_mode])
    asks = modes & (FrictionMode.TORSIONAL | FrictionMode.ROLLING) != 0
    everywhere, radii = options.articulated_angular_friction, model.shape_torsion_radius
    if radii is None and not (asks.any() and (everywhere or len(tree.free_bodies))):
        return None
    coefficients, has = (x[:, 1:] for x in materials.friction(model, points.shapes))
    linked, acts = on_tree(topology, points)[:, None], has_friction[:, None] & has
    if not everywhere:
        acts &= ~linked
    by_load = jnp.where(acts, options.contact_friction_scale * coefficients, 0)
    if radii is None:
        return by_load
    first, second = jnp.unstack(take(radii[:, None], points.shapes), axis=1)
    radius = jnp.where(linked, positive(jnp.where(second >= first, second, first)), 0)
    return jnp.concatenate([jnp.where(radius > 0, 0, by_load[:, :1]), by_load[:, 1:], radius], 1)
