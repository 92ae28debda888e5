"""Loops and branches. The worlds of a tile take them together, so their predicates must be the same in all."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from steel_jax.compiler import windows
from steel_jax.compiler.flatten import Flat
from steel_jax.compiler.graph import Block, Node, Shape
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.operations import Operation, Value
from steel_jax.compiler.tensors import Builder, Tensor, dtype_name, loop_axes
from steel_jax.compiler.updates import is_update

Evaluate = Callable[[Builder, Flat, Sequence[Tensor]], list[Tensor]]

TIGHT_LOOP = 8000
"""The most entries that the operations of an innermost loop compute, if small ones among them are unrolled."""
UNROLLED = 128
"""The most entries of such an operation."""
MOST_GATHERED = 8
"""A loop that reads at more run-time indices at once stays rolled: each takes a load for every world."""


@contextlib.contextmanager
def _inside(builder: Builder, block: Block, unrolled: int) -> Iterator[None]:
    outer = builder.graph.block, builder.unrolled
    builder.graph.block, builder.unrolled, builder.reduced = block, unrolled, ()
    builder.graph.stretch += 1
    yield
    builder.graph.stretch += 1
    block.is_open = False
    builder.graph.block, builder.unrolled = outer


def _only_branch(operation: Operation) -> Flat | None:
    """The second of two branches, if the first only hands back some of its arguments."""
    idle, *others = map(Flat.of, operation.params["branches"])
    return others[0] if len(others) == 1 and set(idle.outputs) <= set(idle.inputs) else None


def _unrolled(body: Flat, fixed: Sequence[Tensor]) -> int:
    """The most entries that an operation in a loop's `body` may have to be unrolled, or 0.

    `fixed` are the body's leading arguments, which are loop invariants.
    """
    operations = list(body.operations)
    constants = {
        value for value, x in zip(body.inputs, fixed) if x.dtype[0] == "i" and x.size and x.known() is not None
    }
    for operation in operations:
        if operation.name == "cond" and (branch := _only_branch(operation)):
            operations += branch.operations
            constants.update(inner for inner, outer in zip(branch.inputs, operation.inputs[1:]) if outer in constants)
        elif operation.name in ("while", "scan", "cond"):
            return 0
    indices = {operation.inputs[1] for operation in operations if operation.name == "gather"} - constants
    if any(index.constant is None and math.prod(index.shape) > MOST_GATHERED for index in indices):
        return 0
    sizes = (math.prod(value.shape) for operation in operations for value in operation.outputs)
    return UNROLLED if sum(size for size in sizes if size <= UNROLLED) <= TIGHT_LOOP else 0


def _is_table(value: Value) -> bool:
    """Whether `value` results from writing at a run-time index, which can be done in place if rows are a loop axis."""
    operation = value.producer
    if operation is None:
        return False
    if operation.name in ("while", "scan"):
        body = Flat.of(operation.params.get("body_jaxpr") or operation.params["jaxpr"])
        return _is_table(body.outputs[operation.outputs.index(value)])
    if operation.name == "cond" and (branch := _only_branch(operation)):
        return _is_table(branch.outputs[operation.outputs.index(value)])
    return is_update(operation)


def _is_filler(value: Value) -> bool:
    """Whether `value` stands in for a residual of another branch. Only that branch's derivative reads it."""
    operation = value.producer
    if operation and operation.name == "broadcast_in_dim":
        return _is_filler(operation.inputs[0])
    return operation is not None and operation.name == "empty2"


def _table_axes(shape: Shape) -> Shape:
    return loop_axes(shape, required=(0,) if shape and shape[0] > 1 else ())


def _results(builder: Builder, control: Node, like: Tensor, axes: Shape, written: Sequence[Any]) -> Tensor:
    graph, domain = builder.graph, like.domain(axes)
    nodes = [graph.add(Op.RESULT, like.dtype, domain, [(control, 0, ())], graph.block, data) for data in written]
    return Tensor.of_columns(graph, like.dtype, like.shape, axes, [node.whole() for node in nodes])


def _carries(builder: Builder, x: Tensor, axes: Shape) -> list[Node]:
    return [node for node, _, _ in builder.copied(Op.CARRY, x, axes, builder.graph.block).columns(axes)]


def _loop(
    builder: Builder,
    start: Sequence[Tensor],
    is_table: Sequence[bool],
    unrolled: int,
    turn: Callable[[list[Tensor]], list[Tensor]],
    *,
    is_in_place: bool = False,
) -> list[Tensor]:
    """Apply `turn` while the first of the carried values holds."""
    graph, outer, body = builder.graph, builder.graph.block, Block(builder.graph.block, is_in_place=is_in_place)
    layouts, variables, now = {}, {}, list(start)
    with _inside(builder, body, unrolled):
        for place, (x, table) in enumerate(zip(start, is_table, strict=True)):
            if x.size:
                layouts[place] = axes = _table_axes(x.shape) if table else builder.axes_for(x.shape, [x])
                owned = builder.copied(Op.OWN, x, axes, outer).columns(axes)
                variables[place] = [graph.add(Op.VAR, x.dtype, own.shape, (), body, [own]) for own, _, _ in owned]
                now[place] = Tensor.of_columns(graph, x.dtype, x.shape, axes, [v.whole() for v in variables[place]])
        after = turn(now)
        for place, axes in layouts.items():
            for variable, carry in zip(variables[place], _carries(builder, after[place], axes)):
                variable.data.append(carry)
                carry.data = variable
    body.owner = control = graph.add(Op.WHILE, "i1", (), [variables[0][0].whole()], outer, [body])
    return [
        _results(builder, control, x, layouts[place], [[v] for v in variables[place]]) if x.size else x
        for place, x in enumerate(start)
    ]


def while_loop(evaluate: Evaluate, builder: Builder, operation: Operation, *args: Tensor) -> list[Tensor]:
    """The rule for `lax.while_loop`. The loop is rotated: it is tested before it starts, and after each turn."""
    test, body = Flat.of(operation.params["cond_jaxpr"]), Flat.of(operation.params["body_jaxpr"])
    split = operation.params["cond_nconsts"]
    end = split + operation.params["body_nconsts"]

    def tested(carry: Sequence[Tensor]) -> list[Tensor]:
        (again,) = evaluate(builder, test, [*args[:split], *carry])
        if again.shape:
            raise NotImplementedError("a loop inside a kernel needs one bound for all: take it from tile_any")
        return [again, *carry]

    def turn(now: list[Tensor]) -> list[Tensor]:
        return tested(evaluate(builder, body, [*args[split:end], *now[1:]]))

    is_table = [False, *map(_is_table, body.outputs)]
    return _loop(builder, tested(args[end:]), is_table, _unrolled(body, args[split:end]), turn)[1:]


def scan(evaluate: Evaluate, builder: Builder, operation: Operation, *args: Tensor) -> list[Tensor]:
    """The rule for `lax.scan`: unrolled if it asks to be in full, and otherwise a counted loop."""
    body, length = Flat.of(operation.params["jaxpr"]), operation.params["length"]
    # JAX versions name the kinds of operands differently, and agree that only scanned ones gain an axis.
    carried = sum(outer.shape == inner.shape for outer, inner in zip(operation.outputs, body.outputs))
    end = sum(outer.shape == inner.shape for outer, inner in zip(args, body.inputs))
    fixed, start, scanned = args[: end - carried], args[end - carried : end], args[end:]
    step, first, last = (-1, length - 1, -1) if operation.params["reverse"] else (1, 0, length)
    if length and (operation.params["unroll"] == 0 or operation.params["unroll"] >= length):
        carry, turns = list(start), list[list[Tensor]]()
        for index in range(first, last, step):
            results = evaluate(builder, body, [*fixed, *carry, *(x.rearranged(x.ids[index]) for x in scanned)])
            carry, turns = results[:carried], [*turns, results[carried:]]
        return carry + [rows[0].rearranged(np.stack([x.ids for x in rows])[::step]) for rows in zip(*turns)]
    zero, always = builder.constant(0, "i32"), builder.constant(True, "i1")

    def row(table: Tensor, index: Tensor) -> windows.Window:
        return windows.slice_window(table, (1, *table.shape[1:]), [index, *[zero] * (len(table.shape) - 1)])

    def turn(now: list[Tensor]) -> list[Tensor]:
        index, carry, stacks = now[1], now[2 : 2 + carried], now[2 + carried :]
        rows = [windows.read(builder, x, row(x, index)) if x.size else x for x in scanned]
        results = evaluate(builder, body, [*fixed, *carry, *(x.rearranged(x.ids[0]) for x in rows)])
        builder.reduced = ()
        stacks = [
            windows.write(builder, stack, row(stack, index), x.rearranged(x.ids[None]), None, always)
            if x.size
            else stack
            for stack, x in zip(stacks, results[carried:])
        ]
        index = builder.map(Op.ADD, "i32", index, builder.constant(step, "i32"))
        return [builder.map(Op.NE, "i1", index, builder.constant(last, "i32")), index, *results[:carried], *stacks]

    stacks = [builder.empty(value.shape, dtype_name(value.dtype)) for value in operation.outputs[carried:]]
    state = [always, builder.constant(first, "i32"), *start, *stacks]
    is_table = [False, False, *map(_is_table, body.outputs[:carried]), *[True] * (len(body.outputs) - carried)]
    return (_loop(builder, state, is_table, _unrolled(body, fixed), turn) if length else state)[2:]


def cond(evaluate: Evaluate, builder: Builder, operation: Operation, index: Tensor, *args: Tensor) -> list[Tensor]:
    """The rule for `lax.cond` and `lax.switch`. A constant `index` leaves only the branch that it selects."""
    graph, branches = builder.graph, [Flat.of(jaxpr) for jaxpr in operation.params["branches"]]
    if (known := index.known() if len(branches) > 1 else 0) is not None:
        return evaluate(builder, branches[np.clip(known, 0, len(branches) - 1)], args)
    if only := _only_branch(operation):
        # As a loop of no turn or one, it updates its values in place, and costs nothing where it is skipped.
        places = [branches[0].inputs.index(value) for value in branches[0].outputs]

        def turn(now: list[Tensor]) -> list[Tensor]:
            varied = dict(zip(places, now[1:]))
            return [
                builder.constant(False, "i1"),
                *evaluate(builder, only, [varied.get(*x) for x in enumerate(args)]),
            ]

        start = [builder.map(Op.GE, "i1", index, builder.constant(1, index.dtype)), *(args[place] for place in places)]
        is_table = [False, *map(_is_table, only.outputs)]
        return _loop(builder, start, is_table, builder.unrolled, turn, is_in_place=True)[1:]
    tests = [Op.LE, *[Op.EQ] * (len(branches) - 2), Op.GE]
    predicates = [builder.map(op, "i1", index, builder.constant(i, index.dtype)) for i, op in enumerate(tests)]
    builder.reduced = ()
    layouts = [builder.axes_for(value.shape) for value in operation.outputs]
    blocks = [Block(graph.block, is_branch=True) for _ in branches]
    carries: list[list[list[Node]]] = [[] for _ in layouts]
    for block, branch in zip(blocks, branches):
        with _inside(builder, block, builder.unrolled):
            results = evaluate(builder, branch, args)
            for place, (x, value) in enumerate(zip(results, branch.outputs)):
                if x.size and not (_is_filler(value) and (carries[place] or branch is not branches[-1])):
                    carries[place].append(_carries(builder, x, layouts[place]))
    control = graph.add(Op.COND, "i1", (), [x.columns(())[0] for x in predicates], graph.block, blocks)
    for block in blocks:
        block.owner = control
    for place, (x, axes) in enumerate(zip(results, layouts)):
        if x.size:
            results[place] = _results(builder, control, x, axes, list(zip(*carries[place])))
            for result, _, _ in results[place].columns(axes):
                for carry in result.data:
                    carry.data = result
    return results
