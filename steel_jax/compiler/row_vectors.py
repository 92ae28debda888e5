"""IR for a lone world on a CPU. It has no neighbours to fill a vector with, so four rows of a nest do.

Each row gets the operations that it would get alone, in the same order, so the bits are those of any other width.
"""

from collections.abc import Sequence

from steel_jax.compiler.assembly import Function, type_of
from steel_jax.compiler.graph import Node, Operand, Shape, Start, dense
from steel_jax.compiler.memory import Address, Memory, Tile
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.printer import Body, Printer, Span, Turn
from steel_jax.compiler.schedule import Nest, is_serial

LANES = 4
"""Rows per vector. In float32 they fill 128 bits, which every supported processor has."""
SCATTERED = 5
"""What it costs to load or store the lanes one by one, where any other instruction costs 1."""


class LonePrinter(Printer):
    """Vectorises each nest along one of its own axes, where the cost model says that this pays."""

    def first_row(self, start: Start, count: int) -> str:
        """Early enough for a whole vector. All nests must agree, since a row that was skipped holds anything."""
        return self.function.operate(Op.MIN, "i64", 1, super().first_row(start, count), str(max(count - LANES, 0)))

    def compute(self, nest: Nest, spans: Sequence[Span]) -> None:
        """Chooses the cheapest axis for the lanes. With none, or with serial rows, the code is scalar."""
        axes = [axis for axis, size in enumerate(nest.domain) if size >= LANES and axis not in nest.reduced]
        axis = min([None, *axes], key=lambda axis: _cost(nest, axis))
        if axis is None or any(map(is_serial, nest.nodes)):
            return super().compute(nest, spans)
        return _RowPrinter(self.function, self.tile._replace(width=LANES), nest, axis).compute(nest, spans)


def _cost(nest: Nest, axis: int | None) -> float:
    """Instructions for each row, with the lanes along `axis` or with none."""
    inner = set(nest.nodes)
    moved = {x for node in nest.nodes for x in node.args[node.op is Op.LOAD :] if x[0] not in inner}
    moved = {x for x in moved if x[0].scalar is None}
    moved |= {(node, 0, dense(node.domain)) for node in nest.nodes if node.is_stored and node.op is not Op.REDUCE}
    if axis is None:
        return nest.length + len(moved)
    scattered = sum(strides[axis] > (node.op is not Op.VIEW) or strides[axis] < 0 for node, _, strides in moved)
    scattered += sum(node.op is Op.LOAD for node in nest.nodes)
    size = nest.domain[axis]
    return (nest.length + len(moved) + (SCATTERED - 1) * scattered) * -(-size // LANES) / size


class _RowPrinter(Printer):
    """Prints one nest, with the lanes along `axis`."""

    def __init__(self, function: Function, tile: Tile, nest: Nest, axis: int) -> None:
        super().__init__(function, tile)
        self._axis, self._row = axis, ""
        self._place = axis - sum(other < axis for other in nest.reduced)
        """Among the axes that are kept."""

    def width_of(self, node: Node) -> int:
        return LANES

    def width_read(self, operand: Operand) -> int:
        return LANES if operand[2][self._axis] else 1

    def memory(self, indices: list[str]) -> Memory:
        return _RowMemory(self.function, self.tile, indices, indices.index(self._row))

    def tile_min(self, turn: Turn, node: Node) -> str:
        return turn.read(node.args[0], LANES)

    def rows(self, spans: Sequence[Span], body: Body) -> None:
        first, end = spans[self._place]

        def vectors(outer: list[str], _: list[str]) -> list[str]:
            def vector(index: str, _: list[str]) -> list[str]:
                # The last may overlap the one before.
                self._row = self.function.operate(Op.MIN, "i64", 1, index, str(end - LANES))
                return self.loops(spans[self._place + 1 :], body, [], [*outer, self._row])

            return self.function.loop(end, vector, start=first, step=LANES)

        self.loops(spans[: self._place], vectors, [])


class _RowMemory(Memory):
    def __init__(self, function: Function, tile: Tile, indices: Sequence[str], axis: int) -> None:
        super().__init__(function, tile, indices)
        self._axis = axis

    def address(self, operand: Operand) -> Address:
        node, offset, strides = operand
        stride = strides[self._axis] if strides else 0
        if stride and node.op is Op.VIEW:
            start, table = self._viewed(node)
            return start._replace(is_vector=False, lanes=("i32", self._entries(table, offset, strides)))
        address = super().address(operand)
        if stride in (0, 1):
            return address._replace(is_vector=stride == 1)
        return self._spaced(address, stride * address.unit)

    def _entries(self, table: str, offset: int, strides: Shape) -> str:
        vector = "poison"
        for lane in range(LANES):
            entry = self._entry(table, offset + lane * strides[self._axis], strides)
            vector = self._once(f"insertelement {type_of('i32', LANES)} {vector}, i32 {entry}, i64 {lane}")
        return vector
