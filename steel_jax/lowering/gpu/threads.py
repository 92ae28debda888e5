"""Run a one-world program in a thread: its operations in order, its loops as loops, its updates in place."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from steel_jax.lowering.gpu.block import Block, Cells, Region
from steel_jax.lowering.gpu.entries import RULES, inserted, rule
from steel_jax.lowering.program import KERNEL, SCATTERS, Operation, Program, Segment, Value, scan_operands

LOOPS = frozenset({"while", "scan", "cond", KERNEL})


def _is_counter(x: Cells) -> bool:
    return x.uniform and not x.shape and np.issubdtype(x.dtype, np.integer)


def _overwritten(operation: Operation) -> range:
    """The operands whose memory an operation takes over."""
    if operation.name == "scan":
        return range(*scan_operands(operation.eqn))
    if operation.name == "while":
        return range(len(operation.inputs) - len(operation.outputs), len(operation.inputs))
    return range(operation.name in SCATTERS | {"dynamic_update_slice"})


def run(
    block: Block,
    program: Segment,
    args: Sequence[Cells],
    writable: Collection[Cells] = (),
    targets: Mapping[Value, Region] = {},
) -> list[Cells]:
    """The program's outputs. It may overwrite the `writable` arguments, and stores `targets` where they belong."""
    cells, first_own = dict(zip(program.inputs, args, strict=True)), block.regions
    last_use = {value: now for now, operation in enumerate(program.operations) for value in operation.inputs}
    last_use |= dict.fromkeys(program.outputs, len(program.operations))

    def read(value: Value) -> Cells:
        return cells[value] if value.constant is None else block.constant(np.asarray(value.constant))

    def claim(now: int, value: Value) -> Cells:
        x = read(value)
        own = isinstance(x, Region) and (x.serial >= first_own or x in writable)
        if not own or last_use[value] > now or program.operations[now].inputs.count(value) > 1:
            return block.copy(x, block.allocate(x.shape, x.dtype))
        for other, held in cells.items():
            if other is not value and last_use.get(other, -1) >= now and x in held.reads:
                cells[other] = block.kept(held)
        return x

    for now, operation in enumerate(program.operations):
        eqn, looping = operation.eqn, operation.name in LOOPS
        claimed = {
            place: claim(now, operation.inputs[place])
            for place in _overwritten(operation)
            if not (looping and _is_counter(read(operation.inputs[place])))
        }
        inputs = [claimed.get(place) or read(value) for place, value in enumerate(operation.inputs)]
        if looping:
            inputs = [x if isinstance(x, Region) else block.kept(x) for x in inputs]
        results = RULES[operation.name](eqn, block, *inputs)
        for value, x in zip(operation.outputs, results if eqn.primitive.multiple_results else [results]):
            if value in targets and not x.uniform:
                x = block.copy(x, targets[value])
            elif not isinstance(x, Region) and (value.stored or not operation.fuses or x.size == 1):
                x = block.kept(x)
            cells[value] = x
    return [read(value) for value in program.outputs]


def _evaluate(block: Block, jaxpr: Any, args: Sequence[Cells], writable: Collection[Cells] = ()) -> list[Cells]:
    program = Program(jaxpr)
    program.choose_stored("gpu")
    return run(block, program.whole(), args, writable)


@rule(KERNEL)
def _nested(eqn: JaxprEqn, block: Block, *args: Cells) -> list[Cells]:
    return _evaluate(block, eqn.params["kernel"].jaxpr(True), args)


class _Carry:
    """A loop's state: counters, which the loop carries itself, and regions that each turn overwrites."""

    def __init__(self, block: Block, start: Sequence[Cells]) -> None:
        self.block, self.start = block, start
        self.counters = [block.scalar(x) for x in start if _is_counter(x)]

    def at(self, counters: Sequence[Any]) -> list[Cells]:
        def held(like: Cells, count: Any) -> Cells:
            return Cells((), like.dtype, True, lambda _: count)

        counts = iter(counters)
        return [held(x, next(counts)) if _is_counter(x) else x for x in self.start]

    def advance(self, results: Sequence[Cells]) -> list[Any]:
        """Store `results` as the new state, and return its counters."""
        block, counters, moves = self.block, [], []
        for old, new in zip(self.start, results, strict=True):
            if not isinstance(old, Region) or old.uniform:
                counters.append(block.common(new))
            elif new is not old:
                moves.append((new if new.reads.isdisjoint(self.start) else block.kept(new), old))
        for new, old in moves:
            block.copy(new, old)
        return counters


@rule("scan")
def _scan(eqn: JaxprEqn, block: Block, *args: Cells) -> list[Cells]:
    (first, end), length = scan_operands(eqn), eqn.params["length"]
    carry = _Carry(block, args[first:end])
    stacked = [block.allocate(var.aval.shape, var.aval.dtype) for var in eqn.outvars[end - first :]]  # type: ignore[attr-defined]

    def turn(i: Any, counters: list[Any]) -> list[Any]:
        place = inserted(0, length - 1 - i if eqn.params["reverse"] else i)

        def row(x: Cells) -> Cells:
            return Cells(x.shape[1:], x.dtype, x.uniform, lambda at: block.get(x, place(at)), x.reads)

        inputs = [*args[:first], *carry.at(counters), *map(row, args[end:])]
        results = _evaluate(block, eqn.params["jaxpr"], inputs, carry.start)
        for result, region in zip(results[end - first :], stacked):
            block.copy(result, region, place)
        return carry.advance(results[: end - first])

    return carry.at(block.fold(0, length, turn, carry.counters)) + stacked


@rule("while")
def _while(eqn: JaxprEqn, block: Block, *args: Cells) -> list[Cells]:
    split, end = eqn.params["cond_nconsts"], len(args) - len(eqn.outvars)
    carry = _Carry(block, args[end:])

    def tested(counters: list[Any]) -> tuple[Any, list[Any]]:
        return block.common(
            _evaluate(block, eqn.params["cond_jaxpr"], [*args[:split], *carry.at(counters)])[0]
        ), counters

    def turn(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        inputs = [*args[split:end], *carry.at(state[1])]
        return tested(carry.advance(_evaluate(block, eqn.params["body_jaxpr"], inputs, carry.start)))

    start = tested(carry.counters)
    return carry.at((turn(start) if block.refs is None else lax.while_loop(lambda s: s[0], turn, start))[1])


@rule("cond")
def _cond(eqn: JaxprEqn, block: Block, index: Cells, *args: Cells) -> list[Cells]:
    results: list[Any] = [block.allocate(var.aval.shape, var.aval.dtype) for var in eqn.outvars]  # type: ignore[attr-defined]

    def branch(jaxpr: Any) -> Callable[[], None]:
        def write() -> None:
            for result, region in zip(_evaluate(block, jaxpr, args), results):
                block.copy(result, region)

        return write

    branches = [branch(jaxpr) for jaxpr in eqn.params["branches"]]
    if block.refs is None:
        for write in branches:
            write()
    else:
        lax.switch(jnp.asarray(block.common(index), jnp.int32), branches)
    return results
