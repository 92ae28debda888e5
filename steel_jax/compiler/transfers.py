"""IR for copying between the caller's buffers and scratch memory on a CPU, as transposes of four by four elements.

A buffer has the worlds outermost and scratch memory has them innermost. Element by element, the copies would cost as
much as a small robot's contacts. The runs of a compact table are read in the same way.
"""

from steel_jax.compiler.assembly import Function, type_of
from steel_jax.compiler.dataflow import is_transfer
from steel_jax.compiler.graph import Node
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.printer import Printer
from steel_jax.compiler.schedule import Nest

SIDE = 4
"""Of the squares that are transposed in registers."""


class TransposingPrinter(Printer):
    """The printer for a CPU's vectors of worlds."""

    def nest(self, nest: Nest) -> None:
        """Prints a nest of transfers as transposes, and any other nest as usual."""
        if not is_transfer(nest.nodes[0]) or min(self.tile.width, *nest.domain) < SIDE:
            return super().nest(nest)
        function, (size,) = self.function, nest.domain

        def block(index: str, _: list[str]) -> list[str]:
            # The last block may overlap the one before.
            first = function.operate(Op.MIN, "i64", 1, index, str(size - SIDE))
            rows = [function.emit(f"add i64 {first}, {i}") for i in range(SIDE)]
            for node in nest.nodes:
                (self._write if node.op is Op.OUTPUT else self._read)(node, rows)
            return []

        function.loop(size, block, step=SIDE)
        return None

    def _read(self, node: Node, rows: list[str]) -> None:
        function, turn, kind = self.function, self.turn(rows[:1]), type_of(node.dtype, SIDE)
        pointers = turn.memory.pointers(turn.indexed(node) if node.op is Op.LOAD else turn.memory.address(node.args[0]))
        worlds = [function.emit(f"load {kind}, ptr {pointer}, align 4") for pointer in pointers]
        squares = [_transposed(function, kind, worlds[at : at + SIDE]) for at in range(0, len(worlds), SIDE)]
        for row, parts in zip(rows, zip(*squares)):
            self.turn([row]).store(node, _joined(function, node.dtype, list(parts)))

    def _write(self, node: Node, rows: list[str]) -> None:
        function, memory, kind = self.function, self.turn(rows[:1]).memory, type_of(node.dtype, SIDE)
        pointers, wide = memory.pointers(memory.address(node.whole())), type_of(node.dtype, self.tile.width)
        values = [self.turn([row]).read(node.args[0], self.tile.width) for row in rows]
        for at in range(0, len(pointers), SIDE):
            parts = [_shuffled(function, wide, value, "poison", range(at, at + SIDE)) for value in values]
            for pointer, world in zip(pointers[at:], _transposed(function, kind, parts)):
                function.lines.append(f"store {kind} {world}, ptr {pointer}, align 4")


def _shuffled(function: Function, kind: str, first: str, second: str, lanes: range | tuple[int, ...]) -> str:
    mask = ", ".join(f"i32 {lane}" for lane in lanes)
    return function.emit(f"shufflevector {kind} {first}, {kind} {second}, <{len(lanes)} x i32> <{mask}>")


def _transposed(function: Function, kind: str, rows: list[str]) -> list[str]:
    """Two perfect shuffles."""
    for _ in range(2):
        pairs = zip(rows[:2], rows[2:])
        rows = [_shuffled(function, kind, *pair, lanes) for pair in pairs for lanes in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return rows


def _joined(function: Function, dtype: str, parts: list[str]) -> str:
    width = SIDE
    while len(parts) > 1:
        kind, width = type_of(dtype, width), 2 * width
        parts = [_shuffled(function, kind, *pair, range(width)) for pair in zip(parts[::2], parts[1::2])]
    return parts[0]
