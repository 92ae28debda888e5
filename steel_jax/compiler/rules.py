"""From a jaxpr to a graph: one rule for each primitive."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from steel_jax.compiler import control, windows
from steel_jax.compiler.elementary import EXPANSIONS
from steel_jax.compiler.flatten import Flat
from steel_jax.compiler.graph import DTYPES, Graph
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.operations import Operation
from steel_jax.compiler.tensors import Builder, Tensor, dtype_name
from steel_jax.compiler.updates import ADD_TO_SLICE

Rule = Callable[..., Any]
"""(builder, operation, *operands) -> a tensor, or a list of them"""
RULES: dict[str, Rule] = {}
LARGEST_COPIED = 1 << 14
"""Elements. A larger batched input, such as a terrain for each world, is read where it is."""


def graph_of(jaxpr: Any, batched: Sequence[bool], lanes: int = 1) -> Graph:
    """The graph of a one-world jaxpr. Its buffers are numbered with the inputs first."""
    builder, flat = Builder(lanes), Flat(jaxpr)
    graph, args = builder.graph, []
    for number, (value, mapped) in enumerate(zip(flat.inputs, batched, strict=True)):
        dtype, domain = dtype_name(value.dtype), (math.prod(value.shape),)
        block = graph.root if any(batched) and not mapped else graph.tile
        node = graph.add(Op.INPUT, dtype, domain, (), block, number)
        node.is_varying = mapped
        if mapped and 0 < node.size <= LARGEST_COPIED:
            node = graph.add(Op.COPY, dtype, domain, [node.whole()])
        args.append(Tensor.of_node(graph, node, value.shape))
    for number, x in enumerate(evaluate(builder, flat, args), len(args)):
        if x.dtype == "i1":
            raise NotImplementedError("a kernel's results are numbers: convert a boolean one to float")
        if x.size:
            column = x.rearranged(x.ids.ravel()).columns((0,))
            graph.outputs.append(graph.add(Op.OUTPUT, x.dtype, (x.size,), column, graph.tile, number))
    return graph


def evaluate(builder: Builder, flat: Flat, args: Sequence[Tensor]) -> list[Tensor]:
    """Interprets `flat` on tensors, which adds its nodes to the graph, and returns its results."""
    tensors, outer = dict(zip(flat.inputs, args, strict=True)), builder.graph.origin

    def read(value: Any) -> Tensor:
        if value not in tensors:
            tensors[value] = builder.constant(value.constant, dtype_name(value.dtype))
        return tensors[value]

    for operation in flat.operations:
        if operation.name not in RULES:
            raise NotImplementedError(
                f"steel_jax's compiler has no rule for the JAX primitive {operation.name!r}; "
                "Options(cpu_kernels=False, gpu_kernels=False) runs a step as plain JAX, which has them all"
            )
        outputs, builder.graph.origin = operation.outputs, outer + operation.origin
        if len(outputs) == 1 and 0 in outputs[0].shape and operation.name not in ("cond", "scan", "while"):
            results = builder.constant(np.zeros(outputs[0].shape), dtype_name(outputs[0].dtype))
        else:
            builder.reduced = outputs[0].reduced if outputs else ()
            results = RULES[operation.name](builder, operation, *map(read, operation.inputs))
        tensors.update(zip(outputs, results if isinstance(results, list) else [results], strict=True))
    builder.graph.origin = outer
    return list(map(read, flat.outputs))


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A decorator that registers a function as the rule for these primitives."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _dtype(operation: Operation) -> str:
    return dtype_name(operation.outputs[0].dtype)


@rule(*"abs add and ceil eq floor ge gt le lt max min mul ne neg not or sqrt sub tile_min xor".split())
def _elementwise(builder: Builder, operation: Operation, *args: Tensor) -> Tensor:
    return builder.map(Op(operation.name), _dtype(operation), *args)


@rule("add_any")
def _add_cotangents(builder: Builder, operation: Operation, x: Tensor, y: Tensor) -> Tensor:
    """The cotangent of a slice is mostly zeros. So only the box in which both have entries is added."""
    if (x.axes is not None and y.axes is not None) or not x.shape:
        return builder.map(Op.ADD, x.dtype, x, y)
    in_x, in_y = ~x.zeros(), ~y.zeros()
    ids, both = np.where(in_y, y.ids, x.ids), np.nonzero(in_x & in_y)
    if len(both[0]):
        box = tuple(slice(places.min(), places.max() + 1) for places in both)
        if ids[box].shape == ids.shape:
            return builder.map(Op.ADD, x.dtype, x, y)
        ids[box] = builder.map(Op.ADD, x.dtype, x.rearranged(x.ids[box]), y.rearranged(y.ids[box])).ids
    return x.rearranged(ids)


@rule("padded")
def _padded(builder: Builder, operation: Operation, start: Tensor, mask: Tensor) -> Tensor:
    return mask if mask.known() is not None else builder.map(Op.PADDED, "i1", start, mask)


@rule("lanes")
def _lanes(builder: Builder, operation: Operation) -> Tensor:
    return builder.constant(builder.lanes, "i32")


@rule("lane")
def _lane(builder: Builder, operation: Operation) -> Tensor:
    if builder.lanes == 1:
        return builder.constant(0, "i32")
    node = builder.graph.add(Op.LANE, "i32", (), (), builder.graph.tile)
    node.is_varying = True
    return Tensor.of_node(builder.graph, node, ())


@rule("div", "rem")
def _divide(builder: Builder, operation: Operation, x: Tensor, y: Tensor) -> Tensor:
    op, dtype = Op(operation.name), x.dtype
    if dtype[0] == "f":
        return builder.map(op, dtype, x, y) if op is Op.DIV else _expand(builder, operation, x, y)
    # The processor traps on a divisor of 0, and can on -1. These are XLA's results for them.
    zero, minus_one = builder.constant(0, dtype), builder.constant(-1, dtype)
    by_zero, by_minus_one = (builder.map(Op.EQ, "i1", y, divisor) for divisor in (zero, minus_one))
    safe = builder.map(Op.SELECT, dtype, builder.map(Op.OR, "i1", by_zero, by_minus_one), builder.constant(1, dtype), y)
    result = builder.map(op, dtype, x, safe)
    if op is Op.DIV:
        result = builder.map(Op.SELECT, dtype, by_minus_one, builder.map(Op.NEG, dtype, x), result)
    return builder.map(Op.SELECT, dtype, by_zero, minus_one if op is Op.DIV else x, result)


@rule(*(name for name in EXPANSIONS if name not in RULES))
def _expand(builder: Builder, operation: Operation, *args: Tensor) -> Any:
    if operation.params.get("rounding_method") == lax.RoundingMethod.TO_NEAREST_EVEN:
        return builder.map(Op.ROUNDEVEN, _dtype(operation), *args)
    types = [jax.ShapeDtypeStruct(x.shape, DTYPES[x.dtype]) for x in args]
    key = operation.name, *types, *operation.params.items()
    if key not in builder.expansions:
        function = functools.partial(EXPANSIONS[operation.name], **operation.params)
        builder.expansions[key] = Flat(jax.make_jaxpr(function)(*types))
    return evaluate(builder, builder.expansions[key], args)


@rule("bitcast_convert_type")
def _bitcast(builder: Builder, operation: Operation, x: Tensor) -> Tensor:
    if _dtype(operation)[1:] != x.dtype[1:]:
        raise NotImplementedError("steel_jax's compiler casts bits only between types of one size")
    return builder.map(Op.BITCAST, _dtype(operation), x)


@rule("convert_element_type")
def _convert(builder: Builder, operation: Operation, x: Tensor) -> Tensor:
    dtype = _dtype(operation)
    if dtype == x.dtype:
        return x
    if dtype == "i1":
        return builder.map(Op.NE, dtype, x, builder.constant(0, x.dtype))
    return builder.map(Op.CONVERT, dtype, x)


@rule("select_n")
def _select(builder: Builder, operation: Operation, which: Tensor, result: Tensor, *cases: Tensor) -> Tensor:
    for number, case in enumerate(cases, 1):
        taken = which if which.dtype == "i1" else builder.map(Op.GE, "i1", which, builder.constant(number, which.dtype))
        result = builder.map(Op.SELECT, case.dtype, taken, case, result)
    return result.broadcast(operation.outputs[0].shape)


def identity_of(op: Op, dtype: str) -> Any:
    """The value that the reduction `op` starts from."""
    if op in (Op.ADD, Op.OR, Op.AND) or dtype == "i1":
        return op in (Op.AND, Op.MIN)
    limits = (-np.inf, np.inf) if dtype[0] == "f" else (np.iinfo(DTYPES[dtype]).min, np.iinfo(DTYPES[dtype]).max)
    return limits[op is Op.MIN]


@rule("reduce_sum", "reduce_min", "reduce_max", "reduce_and", "reduce_or")
def _reduce(builder: Builder, operation: Operation, x: Tensor) -> Tensor:
    op = Op(operation.name.removeprefix("reduce_").replace("sum", "add"))
    if not x.size:
        return builder.constant(identity_of(op, x.dtype), x.dtype).broadcast(operation.outputs[0].shape)
    return builder.reduce(op, x, tuple(operation.params["axes"]))


@rule("dot_general")
def _dot(builder: Builder, operation: Operation, x: Tensor, y: Tensor) -> Tensor:
    """A product on the axes (batch, the others of x, the others of y, contracted), summed over the last of those."""
    (summed, batch), shape, factors = operation.params["dimension_numbers"], operation.outputs[0].shape, []
    first = len(batch[0])
    for side, factor in enumerate((x, y)):
        own = [axis for axis in range(len(factor.shape)) if axis not in (*summed[side], *batch[side])]
        others = [axis for axis in range(len(batch[0]), len(shape)) if not first <= axis < first + len(own)]
        factor = _convert(builder, operation, factor)
        factors.append(
            factor.rearranged(np.expand_dims(factor.ids.transpose([*batch[side], *own, *summed[side]]), others))
        )
        first += len(own)
    builder.reduced = removed = tuple(range(len(shape), len(factors[0].shape)))
    if not (x.size and y.size):
        return builder.constant(0, _dtype(operation)).broadcast(shape)
    plus, times = (Op.OR, Op.AND) if _dtype(operation) == "i1" else (Op.ADD, Op.MUL)
    return builder.reduce(plus, builder.map(times, _dtype(operation), *factors), removed)


@rule("copy", "stop_gradient", "name")
def _same(builder: Builder, operation: Operation, x: Tensor) -> Tensor:
    return x


@rule("empty")
def _empty(builder: Builder, operation: Operation) -> Tensor:
    return builder.empty(operation.outputs[0].shape, _dtype(operation))


@rule("empty2")
def _unused(builder: Builder, operation: Operation) -> Tensor:
    """JAX's own filler, for the residuals of a branch that is not taken."""
    return builder.constant(0, _dtype(operation)).broadcast(operation.outputs[0].shape)


@rule("iota")
def _iota(builder: Builder, operation: Operation) -> Tensor:
    shape = operation.outputs[0].shape
    indices = np.indices(shape, sparse=True)[operation.params["dimension"]]
    return builder.constant(indices, _dtype(operation)).broadcast(shape)


def _broadcast(p: Any, shape: Any, ids: np.ndarray) -> np.ndarray:
    sizes = dict(zip(p["broadcast_dimensions"], ids.shape))
    if list(sizes) != sorted(sizes):
        ids = ids.transpose(np.argsort(list(sizes)))
    return np.broadcast_to(ids.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _pad(p: Any, shape: Any, ids: np.ndarray, filler: np.ndarray) -> np.ndarray:
    padded, config = np.full(shape, filler), p["padding_config"]
    places = [low + (inner + 1) * np.arange(size) for (low, _, inner), size in zip(config, ids.shape)]
    kept = [(at >= 0) & (at < size) for at, size in zip(places, shape)]
    padded[np.ix_(*(at[keep] for at, keep in zip(places, kept)))] = ids[np.ix_(*kept)]
    return padded


_REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda p, _, *ids: np.concatenate(ids, p["dimension"]),
    "pad": _pad,
    "reshape": lambda p, shape, ids: (ids.transpose(p["dimensions"]) if p["dimensions"] else ids).reshape(shape),
    "rev": lambda p, _, ids: np.flip(ids, p["dimensions"]),
    "slice": lambda p, _, ids: ids[
        tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * ids.ndim))
    ],
    "split": lambda p, _, ids: np.split(ids, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda p, shape, ids: ids.reshape(shape),
    "stack": lambda p, _, *ids: np.stack(ids, p["axis"]),
    "tile": lambda p, _, ids: np.tile(ids, p["reps"]),
    "transpose": lambda p, _, ids: ids.transpose(p["permutation"]),
    "unstack": lambda p, _, ids: list(np.moveaxis(ids, p["axis"], 0)),
}


@rule(*_REARRANGEMENTS)
def _rearrange(builder: Builder, operation: Operation, *args: Tensor) -> Any:
    ids = _REARRANGEMENTS[operation.name](operation.params, operation.outputs[0].shape, *(x.ids for x in args))
    return list(map(args[0].rearranged, ids)) if isinstance(ids, list) else args[0].rearranged(ids)


def _inside(builder: Builder, operation: Operation, window: windows.Window) -> Tensor:
    drops = operation.params.get("mode") == lax.GatherScatterMode.FILL_OR_DROP
    return windows.is_inside(builder, window) if drops else builder.constant(True, "i1")


@rule("dynamic_slice")
def _dynamic_slice(builder: Builder, operation: Operation, table: Tensor, *starts: Tensor) -> Tensor:
    return windows.read(builder, table, windows.slice_window(table, operation.outputs[0].shape, list(starts)))


@rule("dynamic_update_slice", ADD_TO_SLICE)
def _dynamic_update(builder: Builder, operation: Operation, table: Tensor, values: Tensor, *starts: Tensor) -> Tensor:
    if not values.size:
        return table
    window = windows.slice_window(table, values.shape, list(starts))
    how = Op.ADD if operation.name == ADD_TO_SLICE else None
    return windows.write(builder, table, window, values, how, _inside(builder, operation, window))


@rule("gather")
def _gather(builder: Builder, operation: Operation, table: Tensor, index: Tensor) -> Tensor:
    window = windows.indexed_window(table, operation.outputs[0].shape, index, operation.params["dimension_numbers"])
    found, filler = windows.read(builder, table, window), operation.params["fill_value"]
    if operation.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return found
    return builder.map(
        Op.SELECT, table.dtype, windows.is_inside(builder, window), found, builder.constant(filler, table.dtype)
    )


@rule("take_across")
def _take_across(builder: Builder, operation: Operation, table: Tensor, index: Tensor, lane: Tensor) -> Tensor:
    shape = operation.outputs[0].shape
    rest = tuple(range(len(index.shape), len(shape)))
    window = windows.indexed_window(table, shape, index.rearranged(index.ids[..., None]), (rest, (0,), (0,), (), ()))
    lane = lane.rearranged(np.expand_dims(lane.ids, rest))
    return windows.read(builder, table, window, lane if builder.lanes > 1 else None)


@rule("scatter", "scatter-add", "scatter-min", "scatter-max")
def _scatter(builder: Builder, operation: Operation, table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    if not values.size:
        return table
    window = windows.indexed_window(table, values.shape, index, operation.params["dimension_numbers"])
    how = None if operation.name == "scatter" else Op(operation.name.removeprefix("scatter-"))
    return windows.write(builder, table, window, values, how, _inside(builder, operation, window))


RULES["while"] = functools.partial(control.while_loop, evaluate)
RULES["scan"] = functools.partial(control.scan, evaluate)
RULES["cond"] = functools.partial(control.cond, evaluate)
