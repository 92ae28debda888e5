"""Work that the worlds of a tile share out, so that it takes the time of their mean and not of the busiest.

A *lane* is a world's place in a CPU's vector. In plain JAX, on a GPU and outside a batch, it is alone in lane 0.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from steel_jax.compiler.tile_min import tile_min
from steel_jax.math.indexing import Tree, counter, set_row, take

Fetch = Callable[[Any, Array], Any]
"""`take`, from the arrays of the world whose item is being worked on."""


def _constant(name: str, alone: int) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(lambda: jnp.int32(alone))
    primitive.def_abstract_eval(lambda: jax.core.ShapedArray((), np.int32))
    mlir.register_lowering(primitive, mlir.lower_fun(lambda: jnp.int32(alone), multiple_results=False))
    return primitive


def _take_alone(table: Array, index: Array, lane: Array) -> Array:
    return take(table, index)


def _take_batched(args: Sequence[Array], dims: Sequence[int | None]) -> tuple[Array, int]:
    size = next(x.shape[dim] for x, dim in zip(args, dims) if dim is not None)
    table, (index, lane) = args[0], (batching.bdim_at_front(x, dim, size) for x, dim in zip(args[1:], dims[1:]))
    if dims[0] is not None:
        table = jnp.moveaxis(table, dims[0], 0)
        index += table.shape[1] * lax.broadcasted_iota(index.dtype, index.shape, 0)
        table = table.reshape(size * table.shape[1], *table.shape[2:])
    return take_across_p.bind(table, index, lane), 0


lane_p, lanes_p, take_across_p = _constant("lane", 0), _constant("lanes", 1), Primitive("take_across")
take_across_p.def_impl(_take_alone)
take_across_p.def_abstract_eval(lambda table, index, _: table.update(shape=index.shape + table.shape[1:]))
mlir.register_lowering(take_across_p, mlir.lower_fun(_take_alone, multiple_results=False))
batching.primitive_batchers[take_across_p] = _take_batched


def take_across(table: Tree, index: Array, lane: Array) -> Tree:
    """`take` from the `table` of the world in `lane`, which broadcasts to `index`. It has no derivative."""
    index = jnp.asarray(index, jnp.int32)
    lane = jnp.broadcast_to(lane, index.shape)
    return jax.tree.map(lambda x: take_across_p.bind(lax.stop_gradient(jnp.asarray(x)), index, lane), table)


class Shared(NamedTuple):
    """The results of `share`. Each stays in the lane that computed it, and costs nothing until it is read."""

    tables: Any
    """[turn, ...]"""
    turn: Array
    """[item]: where the world's own items were computed, like `lane`."""
    lane: Array

    def at(self, item: Array, fetch: Fetch = take) -> Any:
        """The results for `item`. Those of an item that is not filled may be anything."""
        return take_across(self.tables, *fetch((self.turn, self.lane), item))

    def whole(self) -> Any:
        """[item, ...]"""
        return take_across(self.tables, self.turn, self.lane)


def share(function: Callable[[Fetch, Array], Any], filled: Array) -> Shared:
    """`function(fetch, item)` for each item of the trailing mask `filled`. It has no derivative.

    Any lane may get the item. So `function` must read all that differs among the worlds through `fetch`.
    """
    count, own, lanes = len(filled), lane_p.bind(), lanes_p.bind()
    zero, one = jnp.int32(0), jnp.int32(1)

    def add_earlier(state: tuple[Array, Array]) -> tuple[Array, Array]:
        step, end = state
        return 2 * step, end + jnp.where(own >= step, take_across(end, zero, jnp.maximum(own - step, 0)), 0)

    # The tile's items are numbered lane after lane, and each world's end before this number: a prefix sum.
    end = lax.while_loop(lambda x: x[0] < lanes, add_earlier, (one, jnp.sum(filled, dtype=jnp.int32)[None]))[1]
    total = -tile_min(-end[0])

    @jax.jit
    def result(number: Array) -> Any:
        def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
            (left, owner), half = state, lax.div(state[0], 2 * one)
            is_before = take_across(end, zero[None], owner + half - 1) <= number
            return left - half, jnp.where(is_before, owner + half, owner)

        owner = lax.while_loop(lambda x: x[0] > 1, halve, (lanes, zero[None]))[1][0]
        fetch = functools.partial(take_across, lane=owner)
        return function(fetch, jnp.clip(count - fetch(end, zero) + number, 0, count - 1))

    def visit(turn: Array, tables: Any) -> Any:
        return set_row(tables, turn, result(jnp.minimum(turn * lanes + own, total - 1)))

    blank = jax.tree.map(lambda x: lax.empty((count, *x.shape), x.dtype), result.eval_shape(zero))
    tables = lax.fori_loop(zero, lax.div(total + lanes - 1, lanes), visit, blank)
    numbers = jnp.where(filled, end[0] - count + counter(count), 0)
    return Shared(tables, lax.div(numbers, lanes), lax.rem(numbers, lanes))
