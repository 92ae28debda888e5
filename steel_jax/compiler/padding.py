"""Arrays whose leading rows are padding. Compiled code computes one such row, and copies it; see `skipping.py`."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from steel_jax.compiler.tile_min import tile_min
from steel_jax.math.indexing import Tree, choose, first_true

padded_p = Primitive("padded")
padded_p.def_impl(lambda _, mask: mask)
padded_p.def_abstract_eval(lambda _, mask: mask)
mlir.register_lowering(padded_p, lambda _, start, mask: [mask])
batching.primitive_batchers[padded_p] = lambda args, dims: (args[1], dims[1])


def padded(filled: Array) -> Array:
    """The mask `filled` [row] itself, marked so that the rows before its first true one cost little.

    That holds for whatever is the same in all those rows, which `choose(filled, x, constant)` ensures.
    """
    return padded_p.bind(tile_min(jnp.maximum(first_true(filled, len(filled)) - 1, 0)), filled)


def inert(filled: Array, rows: Tree) -> Tree:
    """`rows` with no derivative outside `filled`, so that reverse mode can skip the padding too."""

    def one(x: Array) -> Array:
        return choose(filled, x, lax.stop_gradient(x)) if jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(one, rows)
