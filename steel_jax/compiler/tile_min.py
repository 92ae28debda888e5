"""A loop bound shared by the worlds that are computed together."""

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

tile_min_p = Primitive("tile_min")
tile_min_p.def_impl(lambda x: x)
tile_min_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(tile_min_p, lambda _, x: [x])
batching.primitive_batchers[tile_min_p] = lambda args, dims: (tile_min(jnp.min(args[0], dims[0])), None)


def tile_min(x: Array) -> Array:
    """The least value of the integer `x` over the worlds of a tile.

    Loops and branches on the result stay in step across worlds, so they need no masking. Which worlds
    share a tile is unspecified: a result must be the same for any value at or below the world's own.
    """
    return tile_min_p.bind(x)


def tile_any(x: Array) -> Array:
    """True if `x` holds anywhere in this world, and perhaps when it only holds in a neighbour."""
    return tile_min(jnp.where(jnp.any(x), 0, 1).astype(jnp.int32)) == 0
