"""Indexing along the first axis, for whole pytrees, and without the checks and wrapping of `x[i]`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")
Index = Array | np.ndarray

CHAINED = 6
"""The longest table that `pick` goes through entry by entry."""


def take(table: Tree, index: Index) -> Tree:
    """`leaf[index]` for each leaf. `index` must be in range. NumPy in gives NumPy out."""

    def rows(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and isinstance(index, np.ndarray):
            return leaf[index]
        if index.size == 0:
            return jnp.zeros(index.shape + leaf.shape[1:], leaf.dtype)
        numbers = lax.GatherDimensionNumbers(tuple(range(index.ndim, index.ndim + leaf.ndim - 1)), (0,), (0,))
        starts = index.astype(np.int32)[..., None]
        return lax.gather(leaf, starts, numbers, (1, *leaf.shape[1:]), mode="promise_in_bounds")

    return jax.tree.map(rows, table)


def _scatter(scatter: Callable[..., Array], table: Array, index: Index, values: Array) -> Array:
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    return scatter(table, index.astype(np.int32).reshape(-1, 1), values, numbers, mode="promise_in_bounds")


def add_at(table: Array, index: Index, values: Array) -> Array:
    """`table.at[index].add(values)`, for a one-dimensional `index` that is in range."""
    return _scatter(lax.scatter_add, table, index, values)


def put(table: Array, index: np.ndarray, values: Array) -> Array:
    """`table.at[index].set(values)`, for a constant `index` without repeats."""
    source = np.arange(len(table))
    source[index] = len(table) + np.arange(len(index))
    return take(jnp.concatenate([table, values]), source)


def take_windows(vector: Array, starts: Array, width: int) -> Array:
    """[..., width]: `vector[start : start + width]` for each of `starts`, which must keep it in range."""
    numbers = lax.GatherDimensionNumbers((starts.ndim,), (), (0,))
    return lax.gather(vector, starts[..., None], numbers, (width,), mode="promise_in_bounds")


def add_windows(vector: Array, starts: Array, values: Array) -> Array:
    """`vector` with `values` [..., width] added where `take_windows` reads."""
    numbers = lax.ScatterDimensionNumbers((starts.ndim,), (), (0,))
    return lax.scatter_add(vector, starts[..., None], values, numbers, mode="promise_in_bounds")


def min_at(table: Array, index: Index, values: Array) -> Array:
    """`table.at[index].min(values)`, for a one-dimensional `index` that is in range. It has no derivative."""
    return _scatter(lax.scatter_min, lax.stop_gradient(table), index, lax.stop_gradient(values))


def row(table: Tree, index: Array) -> Tree:
    """`leaf[index]` for each leaf, where `index` is a loop counter: the same in every world."""
    return jax.tree.map(
        lambda leaf: lax.dynamic_index_in_dim(leaf, index, 0, False, allow_negative_indices=False), table
    )


def set_row(table: Tree, index: Array, value: Tree) -> Tree:
    """`table` with `value` at `index`, which is a loop counter as in `row`."""
    return jax.tree.map(
        lambda leaf, new: lax.dynamic_update_index_in_dim(leaf, new, index, 0, allow_negative_indices=False),
        table,
        value,
    )


def add_row(table: Tree, index: Array, value: Tree) -> Tree:
    """`table` with `value` added at `index`, which is a loop counter as in `row`."""
    return set_row(table, index, jax.tree.map(jnp.add, row(table, index), value))


def choose(mask: Array | np.ndarray, yes: Any, no: Any) -> Any:
    """`jnp.where` for each leaf, with `mask` on the leading axes. A NumPy mask of all False costs nothing."""

    def select(a: Array, b: Array) -> Array:
        if isinstance(mask, np.ndarray) and not mask.any() and jnp.ndim(b) >= max(jnp.ndim(a), 1):
            return b
        extra = max(jnp.ndim(a), jnp.ndim(b)) - mask.ndim
        return jnp.where(mask.reshape(mask.shape + (1,) * extra), a, b)

    return jax.tree.map(select, yes, no)


def with_zero(table: Tree) -> Tree:
    """Each leaf with a row of zeros appended, so that the world can be indexed like a body."""
    return jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros((1, *x.shape[1:]), x.dtype)]), table)


def counter(size: int) -> Array:
    """`jnp.arange` in int32, whatever JAX's default precision."""
    return jnp.arange(size, dtype=jnp.int32)


def first_true(mask: Array, default: Array | int = 0) -> Array:
    """The first true position on the last axis, or `default`."""
    size = mask.shape[-1]
    found = jnp.min(jnp.where(mask, counter(size), size), -1)
    return jnp.where(found < size, found, default)


def argmin(x: Array) -> Array:
    """`jnp.argmin` on the last axis as two plain reductions: the compiler has no rule for it."""
    x = lax.stop_gradient(x)
    return first_true(x <= jnp.min(x, -1, keepdims=True))


def pick(table: Tree, index: Index) -> Tree:
    """`take` for short tables, by selects. These vectorise over worlds, where a gather needs a load for each."""

    def masked(leaf: Array) -> Array:
        if len(leaf) <= CHAINED:
            shape = index.shape + leaf.shape[1:]
            which = jnp.broadcast_to(index.reshape(index.shape + (1,) * (leaf.ndim - 1)), shape)
            return lax.select_n(which, *(jnp.broadcast_to(x, shape) for x in jnp.unstack(leaf)))
        hit = (index[..., None] == counter(len(leaf))).reshape(*index.shape, -1, *(1,) * (leaf.ndim - 1))
        if leaf.dtype == bool:
            return jnp.any(hit & leaf, index.ndim)
        return jnp.sum(jnp.where(hit, leaf, 0), index.ndim, dtype=leaf.dtype)

    return jax.tree.map(masked, table)
