"""Reductions written out as elementwise work over the lanes.

XLA's own reductions mostly do not vectorise across a trailing axis, and it hands the larger ones to a
library that a native function cannot call. A reduction here combines sections of its operand, and each
section is computed straight from stored arrays, so a contraction never builds its full product.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.lowering.program import UNROLLED

Where = dict[int, Array | int]
"""A position on some axes. A section has size 1 on those."""
Recipe = Callable[[Where], Array]

CHUNK = 4
"""Terms per turn of a reduction's loop."""


class Sections:
    """Knows how to compute a section of an array without the rest of it."""

    def __init__(self) -> None:
        self._recipes: dict[int, tuple[Array, Recipe]] = {}

    def note(self, x: Array, recipe: Recipe) -> Array:
        self._recipes.setdefault(id(x), (x, recipe))
        return x

    def of(self, x: Array, where: Where) -> Array:
        where = {axis: at for axis, at in where.items() if axis < x.ndim - 1 and x.shape[axis] > 1}
        if not where:
            return x
        if id(x) in self._recipes:
            return self._recipes[id(x)][1](where)
        return window(x, [where.get(axis, 0) for axis in range(x.ndim)], cut(x.shape, where))

    def reduce(self, term: Recipe, sizes: dict[int, int], combine: Callable[[Array, Array], Array]) -> Array:
        """`term` combined over every position on the axes of `sizes`, which keep size 1."""
        longest = max(sizes, key=sizes.__getitem__)
        others = {axis: size for axis, size in sizes.items() if axis != longest}
        count, inner = sizes[longest], list(itertools.product(*map(range, others.values())))

        def fixed(at: Array | int, where: Where) -> Array:
            return term(where | {longest: at})

        def terms(positions: Sequence[Array | int]) -> Array:
            if len(inner) > UNROLLED:
                parts = [self.reduce(functools.partial(fixed, at), others, combine) for at in positions]
            else:
                parts = [term({longest: at, **dict(zip(others, rest))}) for at in positions for rest in inner]
            return functools.reduce(combine, parts)

        if count * len(inner) <= UNROLLED:
            return terms(range(count))
        chunk = max(CHUNK // len(inner), 1)
        first = count % chunk or chunk

        def more(turn: Array, total: Array) -> Array:
            return combine(total, terms([turn * chunk + (first + i) for i in range(chunk)]))

        return lax.fori_loop(jnp.int32(0), jnp.int32((count - first) // chunk), more, terms(range(first)))


def cut(shape: Sequence[int], where: Where) -> tuple[int, ...]:
    return tuple(1 if axis in where else size for axis, size in enumerate(shape))


def window(x: Array, start: Sequence[Array | int], shape: tuple[int, ...]) -> Array:
    fixed = [at for at in start if isinstance(at, int)]
    if len(fixed) == len(start):
        return lax.slice(x, fixed, [at + size for at, size in zip(fixed, shape)])
    indices = [np.int32(at) if isinstance(at, int) else lax.convert_element_type(at, np.int32) for at in start]
    return lax.dynamic_slice(x, indices, shape, allow_negative_indices=False)
