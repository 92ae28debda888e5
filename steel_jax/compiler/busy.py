"""Loops that stop when no world of a tile has work left. They have no derivative."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any, tile_min
from steel_jax.math.indexing import choose, row, set_row

Carry = TypeVar("Carry")


def while_busy(busy: Callable[[Carry], Array], body: Callable[[Carry], Carry], start: Carry) -> Carry:
    """`lax.while_loop` for each world. An integer in the carry needs an axis: a scalar one is a tile's counter."""
    return lax.while_loop(
        lambda carry: tile_any(busy(carry)), lambda carry: choose(busy(carry), body(carry), carry), start
    )


def map_leading(function: Callable[[Any], Any], items: Any, filled: Array) -> Any:
    """`function` on each of `items` where the leading mask `filled` holds, and zeros for the rest."""
    one = jax.jit(function)
    blank = jax.tree.map(
        lambda x: jnp.zeros((len(filled), *x.shape), x.dtype), one.eval_shape(row(items, jnp.int32(0)))
    )

    def visit(i: Array, results: Any) -> Any:
        result = one(row(items, i))
        return set_row(results, i, choose(row(filled, i), result, jax.tree.map(jnp.zeros_like, result)))

    return lax.fori_loop(jnp.int32(0), -tile_min(-jnp.sum(filled, dtype=jnp.int32)), visit, blank)


def when_busy(busy: Array, function: Callable[[], Any]) -> Any:
    """`function()` where `busy`, and zeros elsewhere."""
    once = jax.jit(function)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), once.eval_shape())
    return lax.cond(tile_any(busy), lambda: choose(busy, once(), blank), lambda: blank)
