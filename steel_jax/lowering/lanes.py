"""Evaluate a one-world jaxpr for many worlds at once, with the worlds on the last axis.

`jax.vmap` keeps moving the batch to the front, which leaves the short axes of a physics step innermost
and defeats vectorisation. Here every value has a trailing lane axis: of the tile's width, or of size 1 if
it is the same in all worlds. Derivatives are taken before this runs, so none need to pass through it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import JaxprEqn

from steel_jax.lowering.program import ELEMENTWISE, SCATTERS, UNROLLED, Program, Segment, Value, scan_operands
from steel_jax.lowering.sections import Sections, Where, cut, window

Rule = Callable[..., Any]
Part = tuple[Segment, Callable[[Sequence[Array]], list[Array]]]
RULES: dict[str, Rule] = {}
MASKED_ROWS = 12
"""The longest table that a scatter updates as a whole, under a mask."""
SELECTED_ROWS = 10
"""The longest table whose rows a gather chooses among. That vectorises, where a load per lane does not."""
SEARCHED_ROWS = 256
"""The longest table in which a GPU compares every row with each index."""


@dataclasses.dataclass
class Tile:
    width: int
    native: bool
    """Whether the result will be native CPU functions, which need their loops spelled out."""
    parts: Callable[[Program, Sequence[Array], "Tile"], Iterable[Part]] | None = None
    """Cuts a program into the parts that are compiled as one function or kernel each."""
    sections: Sections = dataclasses.field(default_factory=Sections)

    def store(self, x: Array) -> Array:
        """`x`, kept in memory with the lanes innermost. XLA fuses through an optimization barrier, but not this."""
        return with_layout_constraint(x, Layout(tuple(range(x.ndim)))) if self.native and x.size > 1 else x


def evaluate(jaxpr: Any, args: Sequence[Array], tile: Tile) -> list[Array]:
    """The outputs of a jaxpr on arguments that carry a lane axis."""
    program = Program(jaxpr)
    program.choose_stored("cpu" if tile.native else "gpu")
    if tile.parts is None:
        return run(program.whole(), args, tile)
    arrays = dict(zip(program.inputs, args, strict=True))
    for segment, function in tile.parts(program, args, tile):
        arrays.update(zip(segment.outputs, function([arrays[value] for value in segment.inputs])))
    return run(Segment([], list(arrays), program.outputs), list(arrays.values()), tile)


def run(program: Segment, args: Sequence[Array], tile: Tile) -> list[Array]:
    arrays = dict(zip(program.inputs, args, strict=True))

    def read(value: Value) -> Array:
        return arrays[value] if value.constant is None else jnp.asarray(value.constant[..., None])

    for operation in program.operations:
        eqn = operation.eqn
        with jax.named_scope(str(eqn.source_info.name_stack) or "."):
            results = RULES.get(operation.name, _through_vmap)(eqn, tile, *map(read, operation.inputs))
            for value, x in zip(operation.outputs, results if eqn.primitive.multiple_results else [results]):
                arrays[value] = tile.store(x) if value.stored else x
    return [read(value) for value in program.outputs]


def registrar(rules: dict[str, Rule]) -> Callable[..., Callable[[Rule], Rule]]:
    """A decorator that enters a function in `rules` under the names of primitives."""

    def named(*names: str) -> Callable[[Rule], Rule]:
        def register(function: Rule) -> Rule:
            rules.update(dict.fromkeys(names, function))
            return function

        return register

    return named


rule = registrar(RULES)


def _spread(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else lax.broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def widen(x: Array, lanes: int) -> Array:
    return _spread(x, (*x.shape[:-1], lanes))


def _common(args: Sequence[Array]) -> list[Array]:
    lanes = max(x.shape[-1] for x in args)
    return [widen(x, lanes) for x in args]


def _shape(eqn: JaxprEqn) -> tuple[int, ...]:
    return eqn.outvars[0].aval.shape  # type: ignore[attr-defined]


def _through_vmap(eqn: JaxprEqn, tile: Tile, *args: Array) -> Any:
    """Right for any primitive, and slow for most."""
    bind = functools.partial(eqn.primitive.bind, **eqn.primitive.get_bind_params(eqn.params))
    return jax.vmap(bind, -1, -1, axis_size=max((x.shape[-1] for x in args), default=1))(*(args and _common(args)))


@rule(*ELEMENTWISE)
def _elementwise(eqn: JaxprEqn, tile: Tile, *args: Array) -> Array:
    shape = (*_shape(eqn), max(x.shape[-1] for x in args))

    def section(where: Where) -> Array:
        parts = (_spread(tile.sections.of(x, where), cut(shape, where)) for x in args)
        return eqn.primitive.bind(*parts, **eqn.params)

    return tile.sections.note(section({}), section)


@rule("concatenate", "stack", "unstack", "split", "rev")
def _on_leading_axes(eqn: JaxprEqn, tile: Tile, *args: Array) -> Any:
    return eqn.primitive.bind(*_common(args), **eqn.params)


COMBINE = {
    "reduce_sum": lax.add,
    "reduce_min": lax.min,
    "reduce_max": lax.max,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


@rule(*COMBINE)
def _reduce(eqn: JaxprEqn, tile: Tile, x: Array) -> Array:
    axes = eqn.params["axes"]
    # One world has no lanes to vectorise over, and XLA keeps reductions this small to itself.
    if not tile.native or not x.size or not axes or (tile.width == 1 and x.size < 2048):
        return eqn.primitive.bind(x, **eqn.params)
    sizes, kept = {axis: x.shape[axis] for axis in axes}, [axis for axis in range(x.ndim) if axis not in axes]

    def section(where: Where) -> Array:
        outer = {kept[axis]: at for axis, at in where.items()}
        total = tile.sections.reduce(
            lambda inner: tile.sections.of(x, outer | inner), sizes, COMBINE[eqn.primitive.name]
        )
        return lax.squeeze(total, axes)

    return tile.sections.note(section({}), section) if math.prod(sizes.values()) <= UNROLLED else section({})


def _view(tile: Tile, x: Array, sources: dict[int, int], shape: tuple[int, ...], view: Callable[..., Array]) -> Array:
    """`view(x, shape)`, which only moves, adds or drops axes. `sources` maps its axes to those of `x`."""
    shape = (*shape, x.shape[-1])

    def section(where: Where) -> Array:
        part = tile.sections.of(x, {sources[axis]: at for axis, at in where.items() if axis in sources})
        return view(part, cut(shape, where))

    result = section({})
    return x if result is x else tile.sections.note(result, section)


@rule("broadcast_in_dim")
def _broadcast(eqn: JaxprEqn, tile: Tile, x: Array) -> Array:
    axes = (*eqn.params["broadcast_dimensions"], len(_shape(eqn)))
    sources = {axis: source for source, axis in enumerate(axes)}
    return _view(tile, x, sources, _shape(eqn), lambda x, shape: lax.broadcast_in_dim(x, shape, axes))


@rule("reshape", "squeeze")
def _reshape(eqn: JaxprEqn, tile: Tile, x: Array) -> Array:
    if eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None:
        return _through_vmap(eqn, tile, x)
    new, old = ({axis: size for axis, size in enumerate(shape) if size != 1} for shape in (_shape(eqn), x.shape[:-1]))
    if list(new.values()) != list(old.values()):
        return lax.reshape(x, (*_shape(eqn), x.shape[-1]))
    return _view(tile, x, dict(zip(new, old)), _shape(eqn), lax.reshape)


@rule("transpose")
def _transpose(eqn: JaxprEqn, tile: Tile, x: Array) -> Array:
    order = (*eqn.params["permutation"], x.ndim - 1)
    return _view(tile, x, dict(enumerate(order)), _shape(eqn), lambda x, _: lax.transpose(x, order))


def _window(tile: Tile, x: Array, start: Sequence[Array | int], shape: tuple[int, ...]) -> Array:
    shape = (*shape, x.shape[-1])

    def section(where: Where) -> Array:
        return window(
            x,
            [at + where[axis] if axis in where else at for axis, at in enumerate([*start, 0])],
            cut(shape, where),
        )

    return x if shape == x.shape else tile.sections.note(section({}), section)


@rule("slice")
def _slice(eqn: JaxprEqn, tile: Tile, x: Array) -> Array:
    if any(stride != 1 for stride in eqn.params["strides"] or ()):
        return _through_vmap(eqn, tile, x)
    return _window(tile, x, [int(at) for at in eqn.params["start_indices"]], _shape(eqn))


@rule("pad")
def _pad(eqn: JaxprEqn, tile: Tile, x: Array, value: Array) -> Array:
    if value.shape[-1] > 1:
        return _through_vmap(eqn, tile, x, value)
    return lax.pad(x, value[0], (*eqn.params["padding_config"], (0, 0, 0)))


def _shared_start(indices: Sequence[Array]) -> list[Array] | None:
    if any(i.shape[-1] > 1 for i in indices):
        return None
    return [*(i[0] for i in indices), jnp.zeros((), indices[0].dtype)]


@rule("dynamic_slice")
def _dynamic_slice(eqn: JaxprEqn, tile: Tile, x: Array, *indices: Array) -> Array:
    if (start := _shared_start(indices)) is None:
        return _through_vmap(eqn, tile, x, *indices)
    # A whole axis can only start at 0.
    corner = [0 if size == whole else at for at, size, whole in zip(start, _shape(eqn), x.shape)]
    return _window(tile, x, corner, _shape(eqn))


@rule("dynamic_update_slice")
def _dynamic_update_slice(eqn: JaxprEqn, tile: Tile, x: Array, update: Array, *indices: Array) -> Array:
    if (start := _shared_start(indices)) is None:
        return _through_vmap(eqn, tile, x, update, *indices)
    x, update = _common([x, update])
    return lax.dynamic_update_slice(x, update, start, allow_negative_indices=False)


def moves_whole_rows(eqn: JaxprEqn, table: Sequence[int], index: Sequence[int], rows: Sequence[int]) -> bool:
    """Whether a gather or scatter, with these shapes in one world, has the form that `math.indexing` writes."""
    windows, collapsed, mapped = eqn.params["dimension_numbers"][:3]
    return (
        (tuple(windows), tuple(collapsed), tuple(mapped)) == (tuple(range(1, len(table))), (0,), (0,))
        and len(index) == 2
        and rows[1:] == table[1:]
        and eqn.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    )


@rule("gather")
def _gather(eqn: JaxprEqn, tile: Tile, table: Array, index: Array) -> Array:
    if not moves_whole_rows(eqn, table.shape[:-1], index.shape[:-1], _shape(eqn)):
        return _through_vmap(eqn, tile, table, index)
    if index.shape[-1] == 1:
        return table.at[index[:, 0, 0]].get(mode="promise_in_bounds", wrap_negative_indices=False)
    index = index.reshape(len(index), *(1,) * (table.ndim - 2), tile.width)
    if tile.native and len(table) <= SELECTED_ROWS:
        shape = (*_shape(eqn), tile.width)
        found = _spread(table[:1], shape)
        for at in range(1, len(table)):
            found = jnp.where(index == at, table[at : at + 1], found)
        return found
    if not tile.native and table.size < 2**31:
        # On a GPU, a gather along an axis is three launches: its indices, itself and a transpose.
        within = lax.iota(np.int32, table[0].size).reshape(table.shape[1:])
        return table.ravel().at[index * within.size + within].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.take_along_axis(table, index, 0, mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter_in_turn(combine: Rule, table: Array, index: Array, values: Array) -> Array:
    """A loop over the values, and over the lanes too if their indices differ."""
    lanes, zeros = index.shape[-1], [0] * (table.ndim - 2)
    shape = (1, *table.shape[1:-1], table.shape[-1] // lanes)

    def one_lane(i: Array, lane: Array, table: Array) -> Array:
        at = [window(index, [i, *zeros, lane], (1,) * index.ndim).reshape(()), *map(jnp.int32, zeros), lane]
        row = combine(window(table, at, shape), window(values, [i, *zeros, lane], shape))
        return lax.dynamic_update_slice(table, row, at, allow_negative_indices=False)

    def one_value(i: Array, table: Array) -> Array:
        return lax.fori_loop(jnp.int32(0), jnp.int32(lanes), functools.partial(one_lane, i), table)

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(values)), one_value, table)


@rule(*SCATTERS)
def _scatter(eqn: JaxprEqn, tile: Tile, table: Array, index: Array, values: Array) -> Array:
    """XLA's scatter does not fit in a native function, and on a GPU it adds in no fixed order."""
    if not moves_whole_rows(eqn, table.shape[:-1], index.shape[:-1], values.shape[:-1]) or (
        not tile.native and min(len(table), len(values)) > SEARCHED_ROWS
    ):
        return _through_vmap(eqn, tile, table, index, values)
    if not values.size:
        return table
    table, values = _common([table, values, index])[:2]
    index = index.reshape(len(index), *(1,) * (table.ndim - 2), index.shape[-1])
    rows = lax.broadcasted_iota(index.dtype, table.shape, 0)
    adds = eqn.primitive.name == "scatter-add"
    combine, reduce, missed = (lax.add, jnp.sum, 0) if adds else (lax.min, jnp.min, table)
    if not tile.native:
        return combine(table, reduce(jnp.where(index[:, None] == rows, values[:, None], missed), 0))
    if (index.shape[-1] == 1 and len(values) > 1) or len(table) > MASKED_ROWS:
        return _scatter_in_turn(combine, table, index, values)

    def term(where: Where) -> Array:
        return jnp.where(tile.sections.of(index, where) == rows, tile.sections.of(values, where), missed)

    return combine(table, tile.sections.reduce(term, {0: len(values)}, combine))


@rule("tile_min")
def _tile_min(eqn: JaxprEqn, tile: Tile, x: Array) -> Array:
    return jnp.min(x, -1, keepdims=True)


def _carry(values: Sequence[Array], tile: Tile) -> list[Array]:
    """Loop state has full width, except for counters: those are the same in all worlds."""
    return [x if x.shape == (1,) and jnp.issubdtype(x.dtype, jnp.integer) else widen(x, tile.width) for x in values]


@rule("scan")
def _scan(eqn: JaxprEqn, tile: Tile, *args: Array) -> list[Array]:
    body = eqn.params["jaxpr"]
    first, end = scan_operands(eqn)
    constants, start, slices, carried = args[:first], args[first:end], args[end:], end - first

    def advance(carry: list[Array], sliced: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        results = evaluate(body, [*constants, *carry, *sliced], tile)
        return _carry(results[:carried], tile), results[carried:]

    settings = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(advance, _carry(start, tile), slices, **settings)
    return last + stacked


@rule("while")
def _while(eqn: JaxprEqn, tile: Tile, *args: Array) -> list[Array]:
    split = eqn.params["cond_nconsts"]
    end = split + eqn.params["body_nconsts"]
    return lax.while_loop(
        lambda carry: evaluate(eqn.params["cond_jaxpr"], [*args[:split], *carry], tile)[0].reshape(()),
        lambda carry: _carry(evaluate(eqn.params["body_jaxpr"], [*args[split:end], *carry], tile), tile),
        _carry(args[end:], tile),
    )


@rule("cond")
def _cond(eqn: JaxprEqn, tile: Tile, index: Array, *args: Array) -> list[Array]:
    if index.shape[-1] > 1:
        return _through_vmap(eqn, tile, index, *args)

    def branch(jaxpr: Any) -> list[Array]:
        return [widen(x, tile.width) for x in evaluate(jaxpr, args, tile)]

    return lax.switch(index[0], [functools.partial(branch, jaxpr) for jaxpr in eqn.params["branches"]])
