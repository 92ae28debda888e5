"""Loops and branches that stop when no world of a tile has work left. The loops have no derivative."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any, tile_min
from steel_jax.math.indexing import choose, row

Carry = TypeVar("Carry")


def while_busy(busy: Callable[[Carry], Array], body: Callable[[Carry], Carry], start: Carry) -> Carry:
    """`lax.while_loop` for each world. An integer in the carry needs an axis: a scalar one is a tile's counter."""
    return lax.while_loop(
        lambda carry: tile_any(busy(carry)), lambda carry: choose(busy(carry), body(carry), carry), start
    )


def map_filled(function: Callable[[Any], Any], items: Any, filled: Array) -> Any:
    """`function` on each of `items` where the trailing mask `filled` holds. The other results may be anything."""
    one, count = jax.jit(function), len(filled)
    types = one.eval_shape(row(items, jnp.int32(0)))
    # The results' own rows are stacked, so that a later gather from all of them needs no copy.
    blank = jax.tree.map(lambda x: lax.empty((count * math.prod(x.shape[:1]), *x.shape[1:]), x.dtype), types)

    def visit(turn: Array, tables: Any) -> Any:
        i = count - 1 - turn

        def written(table: Array, result: Array) -> Array:
            rows = jnp.atleast_1d(result)
            return lax.dynamic_update_slice_in_dim(table, rows, i * len(rows), 0, allow_negative_indices=False)

        return jax.tree.map(written, tables, one(row(items, i)))

    tables = lax.fori_loop(jnp.int32(0), -tile_min(-jnp.sum(filled, dtype=jnp.int32)), visit, blank)
    return jax.tree.map(lambda table, x: table.reshape(count, *x.shape), tables, types)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def where_busy(function: Callable[..., Array], busy: Array, value: Array, *args: Array) -> Array:
    """`function(value, *args)` where `busy`, and `value` elsewhere. It must act elementwise, on arrays of one shape."""
    return lax.cond(tile_any(busy), lambda value: choose(busy, function(value, *args), value), lambda x: x, value)


@where_busy.defjvp
def _slope(function: Callable[..., Array], primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """The JVP. The partial derivatives are found in the branch, so reverse mode skips them too, and keeps no more."""
    busy, value, *args = primals

    def with_partials() -> tuple[Array, ...]:
        result, pull = jax.vjp(function, value, *args)
        return result, *pull(jnp.ones_like(result))

    result, *partials = updated_if(busy, with_partials, (value, jnp.ones_like(value), *map(jnp.zeros_like, args)))
    return result, functools.reduce(jnp.add, map(jnp.multiply, partials, tangents[1:]))


def updated_if(busy: Array, update: Callable[[], Carry], value: Carry) -> Carry:
    """`update()` where `busy`, and `value` elsewhere."""
    return lax.cond(tile_any(busy), lambda: choose(busy, update(), value), lambda: value)


def when_busy(busy: Array, function: Callable[[], Any]) -> Any:
    """`function()` where `busy`, and zeros elsewhere."""
    once = jax.jit(function)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), once.eval_shape())
    return updated_if(busy, once, blank)
