"""Torsional and rolling friction: three more rows in each contact's block, if the model's shapes ask for them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision import materials
from steel_jax.collision.points import ContactPoints, on_tree
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.topology import FrictionMode
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import positive
from steel_jax.rows.context import StepContext


class Coefficients(NamedTuple):
    """[slot] in m: the coefficients of `AngularFriction`."""

    torsional: Array
    rolling: Array
    torsion_radius: Array | None


def can_act(model: Model, options: Options) -> bool:
    """Whether any contact of the model can have these rows."""
    topology = model.topology
    modes = np.concatenate([topology.shape_friction_mode, topology.pair_friction_mode])
    asks = np.any(modes & (FrictionMode.TORSIONAL | FrictionMode.ROLLING) != 0)
    has_bodies = options.articulated_angular_friction or len(tree_of(topology).free_bodies)
    return model.shape_torsion_radius is not None or bool(asks and has_bodies)


def coefficients(context: StepContext, points: ContactPoints, has_friction: Array) -> Coefficients | None:
    """Those of `points`, or 0 outside the mask `has_friction`. None if no contact of the model can have any."""
    model, options, topology = context.model, context.options, context.model.topology
    if not can_act(model, options):
        return None
    everywhere, radii = options.articulated_angular_friction, model.shape_torsion_radius
    mu, has = (x[:, 1:] for x in materials.friction(model, points.shapes))
    linked, acts = on_tree(topology, points), has_friction[:, None] & has
    if not everywhere:
        acts &= ~linked[:, None]
    torsional, rolling = jnp.unstack(jnp.where(acts, options.contact_friction_scale * mu, 0), axis=1)
    if radii is None:
        return Coefficients(torsional, rolling, None)
    first, second = jnp.unstack(take(radii, points.shapes), axis=1)
    radius = jnp.where(linked, positive(jnp.where(second >= first, second, first)), 0)
    return Coefficients(jnp.where(radius > 0, 0, torsional), rolling, radius)
