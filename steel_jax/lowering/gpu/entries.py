"""Each array operation, as the way to compute one entry of its result."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from steel_jax.lowering.gpu.block import Block, Cells, Position, Region, flat, shifted
from steel_jax.lowering.lanes import COMBINE, Rule, registrar
from steel_jax.lowering.program import ELEMENTWISE, SCATTERS

RULES: dict[str, Rule] = {}
rule = registrar(RULES)
WRITTEN_OUT = 3
"""The most terms of a reduction that are not looped over."""


def _floor(x: Array) -> Array:
    nearest = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(nearest > x, nearest - 1, nearest)


_RESPELT: dict[str, Callable[..., Array]] = {
    "add_any": lax.add,
    "ceil": lambda x: -_floor(-x),
    "copy": lambda x: x,
    "floor": _floor,
    "is_finite": lambda x: lax.abs(x) < np.inf,
    "sqrt": lambda x: jnp.where((x == 0) | (x == np.inf), x, x * lax.rsqrt(x)),
    "stop_gradient": lambda x: x,
}
"""Operations that Mosaic GPU lacks."""


def _derived(eqn: JaxprEqn, sources: Sequence[Cells], compute: Callable[[Position], Array], output: int = 0) -> Cells:
    aval: Any = eqn.outvars[output].aval
    reads = frozenset().union(*(x.reads for x in sources))
    return Cells(aval.shape, aval.dtype, all(x.uniform for x in sources), compute, reads)


@rule(*ELEMENTWISE - {"acos", "asin", "integer_pow", "pow"})
def _elementwise(eqn: JaxprEqn, block: Block, *args: Cells) -> Cells:
    apply = _RESPELT.get(eqn.primitive.name, functools.partial(eqn.primitive.bind, **eqn.params))

    def entry(at: Position) -> Array:
        return apply(*block.alike([block.get(x, tuple(i if n > 1 else 0 for i, n in zip(at, x.shape))) for x in args]))

    return _derived(eqn, args, entry)


@rule("integer_pow")
def _power(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    def entry(at: Position) -> Array:
        base, power = block.get(x, at), eqn.params["y"]
        product = functools.reduce(lax.mul, [base] * abs(power))
        return 1 / product if power < 0 else product

    return _derived(eqn, [x], entry)


@rule("iota")
def _iota(eqn: JaxprEqn, block: Block) -> Cells:
    return _derived(eqn, (), lambda at: jnp.asarray(at[eqn.params["dimension"]], eqn.params["dtype"]))


@rule("empty", "empty2")
def _empty(eqn: JaxprEqn, block: Block) -> Cells:
    return _derived(eqn, (), lambda _: jnp.zeros((), eqn.params["dtype"]))


def _view(eqn: JaxprEqn, block: Block, x: Cells, source: Callable[[Position], Any], output: int = 0) -> Cells:
    return _derived(eqn, [x], lambda at: block.get(x, tuple(source(at))), output)


@rule("broadcast_in_dim")
def _broadcast(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    axes = eqn.params["broadcast_dimensions"]
    return _view(eqn, block, x, lambda at: (at[axis] if n > 1 else 0 for axis, n in zip(axes, x.shape)))


@rule("reshape", "squeeze")
def _reshape(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    shape = eqn.outvars[0].aval.shape  # type: ignore[attr-defined]

    def source(at: Position) -> list[Any]:
        if [n for n in shape if n > 1] == [n for n in x.shape if n > 1]:
            indices = (i for i, n in zip(at, shape) if n > 1)
            return [next(indices) if n > 1 else 0 for n in x.shape]
        return _unravel(flat(shape, at), x.shape)

    return _view(eqn, block, x, source)


def _unravel(cell: Any, shape: Sequence[int]) -> list[Any]:
    if isinstance(cell, int):
        return [int(i) for i in np.unravel_index(cell, shape)]
    strides = [np.int32(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    if sum(n > 1 for n in shape) == 1:
        return [cell if n > 1 else 0 for n in shape]
    return [lax.rem(lax.div(cell, stride), np.int32(n)) if n > 1 else 0 for stride, n in zip(strides, shape)]


@rule("transpose")
def _transpose(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    return _view(eqn, block, x, lambda at: (at[axis] for axis in np.argsort(eqn.params["permutation"])))


@rule("rev")
def _reverse(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    axes = eqn.params["dimensions"]
    return _view(eqn, block, x, lambda at: (x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)))


def _moved(start: Sequence[Any], strides: Sequence[int] | None = None) -> Callable[[Position], Position]:
    steps = strides or itertools.repeat(1)
    return lambda at: tuple(shifted(i if step == 1 else i * step, first) for i, first, step in zip(at, start, steps))


def _along(axis: int, by: Any, rank: int) -> Callable[[Position], Position]:
    return _moved([by if other == axis else 0 for other in range(rank)])


def inserted(axis: int, index: Any) -> Callable[[Position], Position]:
    return lambda at: (*at[:axis], index, *at[axis:])


@rule("slice")
def _slice(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    return _view(eqn, block, x, _moved([int(i) for i in eqn.params["start_indices"]], eqn.params["strides"]))


@rule("unstack")
def _unstack(eqn: JaxprEqn, block: Block, x: Cells) -> list[Cells]:
    return [_view(eqn, block, x, inserted(eqn.params["axis"], i), i) for i in range(len(eqn.outvars))]


@rule("split")
def _split(eqn: JaxprEqn, block: Block, x: Cells) -> list[Cells]:
    starts = np.cumsum([0, *eqn.params["sizes"][:-1]]).tolist()
    return [_view(eqn, block, x, _along(eqn.params["axis"], at, len(x.shape)), i) for i, at in enumerate(starts)]


def _corner(block: Block, indices: Sequence[Cells], whole: Sequence[int], part: Sequence[int]) -> list[Any]:
    return [0 if n == m else jnp.clip(block.common(i), 0, n - m) for i, n, m in zip(indices, whole, part)]


@rule("dynamic_slice")
def _dynamic_slice(eqn: JaxprEqn, block: Block, x: Cells, *indices: Cells) -> Cells:
    return _view(eqn, block, x, _moved(_corner(block, indices, x.shape, eqn.params["slice_sizes"])))


@rule("dynamic_update_slice")
def _dynamic_update_slice(eqn: JaxprEqn, block: Block, x: Region, update: Cells, *indices: Cells) -> Region:
    return block.copy(update, x, _moved(_corner(block, indices, x.shape, update.shape)))


def _result(eqn: JaxprEqn, block: Block) -> Region:
    aval: Any = eqn.outvars[0].aval
    return block.allocate(aval.shape, aval.dtype)


@rule("concatenate")
def _concatenate(eqn: JaxprEqn, block: Block, *parts: Cells) -> Region:
    axis, start, result = eqn.params["dimension"], 0, _result(eqn, block)
    for part in parts:
        block.copy(part, result, _along(axis, start, len(part.shape)))
        start += part.shape[axis]
    return result


@rule("stack")
def _stack(eqn: JaxprEqn, block: Block, *parts: Cells) -> Region:
    result = _result(eqn, block)

    def write(at: Position) -> None:
        for i, x in enumerate([block.get(part, at) for part in parts]):
            block.put(result, inserted(eqn.params["axis"], i)(at), x)

    block.each(parts[0].shape, write)
    return result


@rule("pad")
def _pad(eqn: JaxprEqn, block: Block, x: Cells, value: Cells) -> Region:
    config, result = eqn.params["padding_config"], _result(eqn, block)
    # Negative padding cuts.
    cut = [max(-low, 0) for low, _, _ in config]
    shape = tuple(n - first - max(-high, 0) for n, first, (_, high, _) in zip(x.shape, cut, config))
    inner = Cells(shape, x.dtype, x.uniform, lambda at: block.get(x, _moved(cut)(at)))
    block.copy(_derived(eqn, [value], lambda _: block.get(value, ())), result)
    return block.copy(inner, result, _moved([max(low, 0) for low, _, _ in config], [gap + 1 for *_, gap in config]))


def _combined(block: Block, term: Callable[[Any], Array], count: int, combine: Callable[..., Array]) -> Array:
    if count <= WRITTEN_OUT:
        return functools.reduce(lambda a, b: combine(*block.alike([a, b])), map(term, range(count)))
    return block.fold(1, count, lambda i, total: combine(total, term(i)), term(0))


@rule(*COMBINE)
def _reduce(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    axes = sorted(eqn.params["axes"])
    if not x.size:
        return _derived(eqn, (), lambda _: jnp.asarray(eqn.primitive.name == "reduce_and", x.dtype))

    def over(left: list[int], at: Position) -> Array:
        if not left:
            return block.get(x, at)
        return _combined(
            block, lambda i: over(left[1:], inserted(left[0], i)(at)), x.shape[left[0]], COMBINE[eqn.primitive.name]
        )

    return _derived(eqn, [x], functools.partial(over, axes))


@rule("gather")
def _gather(eqn: JaxprEqn, block: Block, table: Cells, index: Cells) -> Cells:
    def entry(at: Position) -> Array:
        wanted = block.get(index, (at[0], 0))
        if index.uniform:
            return block.get(table, (wanted, *at[1:]))

        # Pallas has no load at an address of each thread's own.
        def consider(i: Any, found: Array) -> Array:
            return jnp.where(wanted == i, block.per_thread(block.get(table, (i, *at[1:]))), found)

        return block.fold(1, table.shape[0], consider, block.per_thread(block.get(table, (0, *at[1:]))))

    return _derived(eqn, [table, index], entry)


@rule(*SCATTERS)
def _scatter(eqn: JaxprEqn, block: Block, table: Region, index: Cells, values: Cells) -> Region:
    combine = lax.add if eqn.primitive.name == "scatter-add" else lax.min

    def deliver(at: Position) -> None:
        wanted, value = block.get(index, (at[0], 0)), block.per_thread(block.get(values, at))

        def visit(i: Any) -> None:
            old = table.compute((i, *at[1:]))
            new = combine(old, value)
            block.put(table, (i, *at[1:]), new if index.uniform else jnp.where(wanted == i, new, old))

        if index.uniform:
            visit(wanted)
        else:
            block.fold(0, table.shape[0], lambda i, _: visit(i))

    block.each(values.shape, deliver)
    return table


@rule("tile_min")
def _tile_min(eqn: JaxprEqn, block: Block, x: Cells) -> Cells:
    least = block.common(x)
    return Cells((), x.dtype, True, lambda _: least)
