"""IR for the statements of a loop program, on any device."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from steel_jax.compiler.assembly import Function, type_of
from steel_jax.compiler.graph import Node, Operand, Shape, Start
from steel_jax.compiler.memory import Address, Memory, Tile
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.rules import identity_of
from steel_jax.compiler.schedule import Control, Nest, Statement, nests
from steel_jax.compiler.skipping import Floor

FENCE_INTERVAL = 200
"""Loads and stores between fences. The time of LLVM's instruction scheduler grows with their square."""
MOST_FILLED = 12
"""Nodes whose padding one loop fills. Each keeps its value in registers."""

Span = tuple[str, Any]
"""A loop's first index and its end, which must be greater."""
Body = Callable[[list[str], list[str]], list[str]]
"""(indices, accumulators) -> accumulators"""


def buffers_of(statements: Sequence[Statement]) -> list[int]:
    """The numbers of the caller's buffers that the statements use."""
    nodes = [node for nest in nests(statements) for node in nest.nodes]
    read = (operand[0].sources()[0] for node in nodes for operand in node.args)
    return sorted({node.data for node in (*nodes, *read) if node.op in (Op.INPUT, Op.OUTPUT)})


def varies(operand: Operand) -> bool:
    """Whether it can differ among the worlds."""
    return any(source.is_varying for source in operand[0].sources())


class Printer:
    """Prints statements into one function, for one thread that does all rows."""

    def __init__(self, function: Function, tile: Tile) -> None:
        self.function, self.tile = function, tile

    def statements(self, statements: Sequence[Statement]) -> None:
        """Prints the statements in order."""
        for statement in statements:
            if isinstance(statement, Nest):
                self.nest(statement)
            else:
                self.control(statement, self.statements)

    def control(self, statement: Control, inside: Callable[[Sequence[Statement]], None]) -> None:
        """Prints a loop or branch. `inside` prints each of its bodies."""
        for predicate, body in zip(statement.predicates, statement.bodies):
            self.function.when(
                functools.partial(self.test, predicate), functools.partial(inside, body), repeats=statement.repeats
            )

    def turn(self, indices: list[str]) -> "Turn":
        """Starts a loop's body at these indices."""
        return Turn(self, indices)

    def test(self, predicate: Operand) -> str:
        """Reads a uniform predicate, as a scalar."""
        return self.turn([]).read(predicate, 1)

    def rows(self, spans: Sequence[Span], body: Body) -> None:
        """The loops whose turns are independent."""
        self.loops(spans, body, [])

    def loops(
        self, spans: Sequence[Span], body: Body, carried: list[tuple[str, str]], outer: Sequence[str] = ()
    ) -> list[str]:
        """Nested counted loops around `body`. `carried` has each accumulator's type and first value."""
        if not spans:
            return body(list(outer), [value for _, value in carried])

        def turn(index: str, values: list[str]) -> list[str]:
            return self.loops(spans[1:], body, [(kind, v) for (kind, _), v in zip(carried, values)], [*outer, index])

        first, end = spans[0]
        return turn("0", [value for _, value in carried]) if end == 1 else self.function.loop(end, turn, carried, first)

    def width_of(self, node: Node) -> int:
        """The lanes in which `node` is computed. A uniform node has one."""
        return self.tile.width if node.is_varying else 1

    def width_read(self, operand: Operand) -> int:
        """The lanes that it takes to read `operand`."""
        return self.tile.width if varies(operand) else 1

    def memory(self, indices: list[str]) -> Memory:
        """Memory as the turn at these indices sees it."""
        return Memory(self.function, self.tile, indices)

    def first_row(self, start: Start, count: int) -> str:
        """The index at which a loop over `count` rows begins, if it skips the padding."""
        return self.function.emit(f"zext i32 {self.turn([]).read(start.row, 1)} to i64")

    def nest(self, nest: Nest) -> None:
        """Prints a loop nest, and then fills in the skipped rows that something reads."""
        spans = [("0", size) for size in nest.domain]
        if nest.start:
            first = self.first_row(nest.start, nest.domain[nest.start.axis])
            spans[nest.start.axis] = first, nest.domain[nest.start.axis]
        self.compute(nest, spans)
        fills: dict[tuple[Shape, Start], list[Node]] = defaultdict(list)
        for node in nest.nodes:
            if node.fill:
                fills[node.shape, node.fill].append(node)
        for (shape, start), nodes in fills.items():
            self.fill(nodes, shape, start.axis, first)

    def compute(self, nest: Nest, spans: Sequence[Span]) -> None:
        """Prints a nest's loops over `spans`. Its reductions accumulate in registers."""
        sums = [node for node in nest.nodes if node.op is Op.REDUCE]
        kept = [axis for axis in range(len(nest.domain)) if axis not in nest.reduced]
        starts = [(node.dtype, self.width_of(node), identity_of(node.data[0], node.dtype)) for node in sums]
        carried = [
            (self.function.type_of(dtype, width), self.function.literal(value, dtype, width))
            for dtype, width, value in starts
        ]

        def row(outer: list[str], _: list[str]) -> list[str]:
            def term(inner: list[str], totals: list[str]) -> list[str]:
                indices = dict(zip((*kept, *nest.reduced), outer + inner))
                turn = self.turn([indices[axis] for axis in range(len(nest.domain))])
                turn.values.update(zip(sums, totals))
                for node in nest.nodes:
                    if turn.memory.accesses > FENCE_INTERVAL:
                        turn.fence()
                    turn.compute(node)
                turn.finish()
                return [turn.values[node] for node in sums]

            totals = self.loops([spans[axis] for axis in nest.reduced], term, carried)
            turn = self.turn(outer)
            for node, total in zip(sums, totals):
                turn.store(node, total)
            turn.finish()
            return []

        self.rows([spans[axis] for axis in kept], row)

    def fill(self, nodes: list[Node], shape: Shape, axis: int, first: str) -> None:
        """Copies the nodes' row `first` along `axis` to the rows before it."""
        function, width = self.function, self.tile.width

        def some(nodes: list[Node], outer: list[str], _: list[str]) -> list[str]:
            def memory(index: str) -> Memory:
                return self.memory([*outer[:axis], index, *outer[axis:]])

            def row(index: str, _: list[str]) -> list[str]:
                target = memory(index)
                for node, value in zip(nodes, values):
                    target.store(target.address(node.whole()), node.dtype, value)
                return []

            source = memory(first)
            values = [source.load(source.address(node.whole()), node.dtype, width) for node in nodes]
            return function.loop(first, row)

        def copy() -> None:
            others = [("0", size) for other, size in enumerate(shape) if other != axis]
            for at in range(0, len(nodes), MOST_FILLED):
                self.rows(others, functools.partial(some, nodes[at : at + MOST_FILLED]))

        function.when(lambda: function.emit(f"icmp ne i64 {first}, 0"), copy)

    def tile_min(self, turn: "Turn", node: Node) -> str:
        """The minimum of the node's operand over the worlds of the tile."""
        width = self.width_read(node.args[0])
        value = turn.read(node.args[0], width)
        return value if width == 1 else self.function.least_lane(value, node.dtype, width)


class Turn:
    """The nodes of a nest at one index. Values that are the same in all worlds are scalars."""

    def __init__(self, printer: Printer, indices: list[str]) -> None:
        self.printer, self.function = printer, printer.function
        self.memory = printer.memory(indices)
        self.values: dict[Node, str] = {}
        self._loaded: dict[tuple[Operand, int], str] = {}
        self._raised_counts: dict[tuple[Floor, str], str] = {}
        self._raised_rows: dict[Floor, Memory] = {}

    def fence(self) -> None:
        """No instruction, but LLVM moves no load or store across it."""
        self._loaded.clear()
        self.memory.accesses = 0
        self.function.lines.append('call void asm sideeffect "", "~{memory}"()')

    def load(self, operand: Operand, address: Address, width: int) -> str:
        """From `address`, which lies in what `operand` reads."""
        return self.memory.load(address, operand[0].dtype, width)

    def write(self, node: Node, address: Address, value: str) -> None:
        """To `address`, which lies in the memory of `node`."""
        self.memory.store(address, node.dtype, value)

    def finish(self) -> None:
        """After this, all that was written is in memory."""

    def _raised_row(self, floor: Floor) -> Memory:
        """Memory as this turn sees it, but no earlier than the floor."""
        assert floor.axis is not None
        if floor not in self._raised_rows:
            indices, row = list(self.memory.indices), self.function.emit(f"zext i32 {self.read(floor.row, 1)} to i64")
            indices[floor.axis] = self.function.operate(Op.MAX, "i64", 1, indices[floor.axis], row)
            self._raised_rows[floor] = self.printer.memory(indices)
        return self._raised_rows[floor]

    def _raised_count(self, floor: Floor, count: str, width: int) -> str:
        if (floor, count) not in self._raised_counts:
            least = self.function.emit(f"mul i32 {self.read(floor.row, 1)}, {floor.pitch}")
            least = self.function.splat(least, "i32", width)
            self._raised_counts[floor, count] = self.function.operate(Op.MAX, "i32", width, count, least)
        return self._raised_counts[floor, count]

    def _argument(self, node: Node, place: int, width: int) -> str:
        return self.read(node.args[place], width, node.floors.get(place))

    def read(self, operand: Operand, width: int, floor: Floor | None = None) -> str:
        """The operand in `width` lanes: a literal, a value of this turn, or else a load."""
        node = operand[0]
        if node.scalar is not None:
            return self.function.literal(node.scalar, node.dtype, width)
        value = self.values.get(node)
        if value is not None and width in (1, self.printer.width_of(node)):
            return value
        known = self._loaded.get((operand, width))
        if known is None:
            if value is None:
                known = self.load(operand, (self._raised_row(floor) if floor else self.memory).address(operand), width)
            else:
                known = self.function.splat(value, node.dtype, width)
            self._loaded[operand, width] = known
        return known

    def store(self, node: Node, value: str) -> None:
        """Writes the node's element at this index. A uniform value goes to every lane."""
        if node.is_compact:
            return Memory(self.function, self.memory.tile._replace(width=1), self.memory.indices).store(
                self.memory.address(node.whole()), node.dtype, value
            )
        if self.printer.width_of(node) == 1:
            value = self.function.splat(value, node.dtype, self.printer.tile.width)
        return self.write(node, self.memory.address(node.whole()), value)

    def indexed(self, node: Node) -> Address:
        """Where a `LOAD` reads or a `PUT` writes."""
        width = self.printer.width_read(node.args[1])
        count = self._argument(node, 1, width)
        if 0 in node.floors:
            count = self._raised_count(node.floors[0], count, width)
        memory = self.memory
        if node.op is Op.LOAD and len(node.args) > 2:
            memory = memory.across(self._argument(node, 2, memory.tile.width))
        return memory.shifted(memory.address(node.args[0]), node.dtype, count, width)

    def _put(self, node: Node) -> None:
        address, width, dtype = self.indexed(node), self.printer.tile.width, node.dtype
        value, is_written = self._argument(node, 2, width), node.args[3]
        if node.data or not is_written[0].scalar:
            old = self.load(node.args[0], address, width)
            if node.data:
                value = self.function.operate(node.data, dtype, width, old, value)
            if not is_written[0].scalar:
                value = self.function.operate(Op.SELECT, dtype, width, self._argument(node, 3, width), value, old)
        self.write(node, address, value)

    def compute(self, node: Node) -> None:
        """Emits the node's operation, and stores the result if it is needed outside the nest."""
        op, function, width = node.op, self.function, self.printer.width_of(node)
        if op is Op.PUT:
            return self._put(node)
        if op is Op.OUTPUT:
            value = self.read(node.args[0], self.printer.tile.width)
            return self.write(node, self.memory.address(node.whole()), value)
        if op is Op.LOAD:
            value = self.load(node.args[0], self.indexed(node), width)
        elif op is Op.LANE:
            value = f"<{', '.join(f'i32 {lane}' for lane in range(width))}>"
        elif op is Op.TILE_MIN:
            value = self.printer.tile_min(self, node)
        else:
            args = [self._argument(node, place, width) for place in range(len(node.args))]
            dtype = node.args[-1][0].dtype
            if op is Op.REDUCE:
                combine = Op.FMA if len(args) == 2 else node.data[0]
                self.values[node] = function.operate(combine, dtype, width, *args, self.values[node])
                return None
            if op is Op.FMA and node.data is not None:
                args[node.data] = function.operate(Op.NEG, dtype, width, args[node.data])
            if op in (Op.COPY, Op.OWN, Op.CARRY, Op.PADDED):
                value = args[-1]
            elif op is Op.BITCAST:
                value = function.emit(f"bitcast {type_of(dtype, width)} {args[0]} to {type_of(node.dtype, width)}")
            elif op is Op.CONVERT:
                value = function.convert(args[0], dtype, node.dtype, width)
            else:
                value = function.operate(op, dtype, width, *args)
        self.values[node] = value
        return self.store(node, value) if node.is_stored else None
