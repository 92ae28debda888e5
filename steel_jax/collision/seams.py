"""Flush faces of fixed shapes act as one surface, so nothing catches on the seams between them."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import extent
from steel_jax.collision.broad_phase import Bounds
from steel_jax.collision.neighbours import neighbours
from steel_jax.collision.pieces import pieces_of
from steel_jax.collision.points import ContactPoints
from steel_jax.data.model import Model
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import dot, matvec

FLUSH = 1e-3
"""Faces are flush within this fraction of the radius of the shape that slides on them."""
PARALLEL = 1 - 1e-5
"""The least cosine between normals that are the same."""


def without_ghosts(model: Model, bounds: Bounds, points: ContactPoints) -> ContactPoints:
    """`points` without the ghost contacts (Catto, "Ghost Collisions", 2020).

    A shape that is above one fixed face can meet another that is flush with it only from above. A contact with that one
    in any other direction is on an edge or a side that the first face hides.
    """
    topology, pieces = model.topology, pieces_of(model.topology)
    is_fixed = ~tree_of(topology).body_yields[topology.shape_body]
    is_whole = np.bincount(pieces.shape, minlength=topology.shape_count) == 1
    is_tile = is_fixed & is_whole & np.isin(topology.shape_type, (Kind.BOX, Kind.CONVEX_MESH, Kind.CYLINDER))
    is_floor = is_tile | (is_fixed & is_whole & (topology.shape_type == Kind.PLANE))
    if not is_tile.any() or is_floor.sum() < 2:
        return points
    fixed = lax.stop_gradient(points)
    is_second = take(is_floor, fixed.shapes[:, 1])
    ground, slider = jnp.unstack(choose(is_second, fixed.shapes[:, ::-1], fixed.shapes), axis=1)
    up, surface = choose(is_second, (-fixed.normal, fixed.witness(1)), (fixed.normal, fixed.witness(0)))
    piece = np.zeros(topology.shape_count, np.int32)
    piece[pieces.shape] = np.arange(len(pieces.shape))
    box = take(bounds, take(piece, ground))
    slop, margin = FLUSH * take(extent.outer_radius(model), slider), lax.stop_gradient(take(model.shape_margin, ground))

    def hides(_: Array, other: tuple[Array, ...]) -> Array:
        shape, normal, place = other
        top = dot(box.center - place, normal) + dot(box.half, jnp.abs(matvec(box.axes, normal))) + margin
        return (shape != ground) & (jnp.abs(top) < slop) & (dot(normal, up) < PARALLEL) & (dot(normal, up) > -0.5)

    tiles, floors = (jnp.where(fixed.valid & take(mask, ground), slider, -1) for mask in (is_tile, is_floor))
    _, is_ghost = neighbours(tiles, floors).first(hides, (ground, up, surface))
    return points._replace(valid=points.valid & ~is_ghost)
