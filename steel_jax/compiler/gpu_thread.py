"""IR for what one GPU thread does between two barriers."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from steel_jax.compiler.assembly import Function, Module, type_of
from steel_jax.compiler.graph import Node, Operand, dense
from steel_jax.compiler.memory import Address, Memory, Tile
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.printer import Body, Printer, Span, Turn, varies
from steel_jax.compiler.schedule import Control, Nest, Statement, is_serial, nests

MOST_DEFERRED = 24
"""Stores. Each keeps a register until it is made."""


class Block(NamedTuple):
    """The threads that step some worlds together. A *team* is one thread for each of the worlds."""

    worlds: int
    teams: int

    @property
    def threads(self) -> int:
        """The block's size in CUDA's terms."""
        return self.worlds * self.teams


def has_rows(nest: Nest) -> bool:
    """Whether the teams can share out the nest."""
    return len(nest.domain) > len(nest.reduced) and not any(map(is_serial, nest.nodes))


def is_private(statement: Statement) -> bool:
    """Whether each thread of the first team can do `statement` without meeting another."""
    return not any(has_rows(nest) or any(node.op is Op.TILE_MIN for node in nest.nodes) for nest in nests([statement]))


class Thread(Printer):
    """Prints the code of one GPU thread. `%scratch`, `%last` and `%thread` must precede `locate`."""

    def __init__(self, module: Module, block: Block) -> None:
        super().__init__(Function(module), Tile(1, block.worlds, {}, ""))
        self.block, self._shares_rows = block, False
        self.held: dict[Node, str] = {}
        """The scalars that the current loop keeps in registers, and the variable of each."""

    def locate(self, first: str) -> None:
        """Finds this thread's team, its lane of scratch memory, and its world in the tile that starts at `first`."""
        emit, pointer, worlds = self.function.emit, self.function.module.pointer, self.block.worlds
        lane = emit(f"zext i32 {emit(f'urem i32 %thread, {worlds}')} to i64")
        self.team = emit(f"udiv i32 %thread, {worlds}")
        world = self.function.operate(Op.MIN, "i64", 1, emit(f"add i64 {first}, {lane}"), "%last")
        scratch = {size: emit(f"getelementptr [{size} x i8], {pointer} %scratch, i64 {lane}") for size in (4, 8)}
        self.tile = Tile(1, worlds, scratch, world)

    def alone(self, statements: Sequence[Statement]) -> None:
        """Only the first team works."""
        self.function.when(
            lambda: self.function.emit(f"icmp eq i32 {self.team}, 0"), lambda: self.statements(statements)
        )

    def together(self, nest: Nest) -> None:
        """Each team takes some of the rows."""
        self._shares_rows = True
        self.nest(nest)
        self._shares_rows = False

    def turn(self, indices: list[str]) -> Turn:
        """A turn that defers its stores."""
        return _DeferringTurn(self, indices)

    def rows(self, spans: Sequence[Span], body: Body) -> None:
        """Within `together`, a strided loop: team `t` takes the rows `t`, `t + teams`, and so on."""
        if not self._shares_rows:
            return super().rows(spans, body)
        sizes = tuple(end for _, end in spans)  # a threaded program skips no rows
        emit, count, teams = self.function.emit, math.prod(sizes), self.block.teams

        def at(row: str) -> list[str]:
            quotients = [row if stride == 1 else emit(f"udiv i32 {row}, {stride}") for stride in dense(sizes)]
            indices = [quotients[0], *(emit(f"urem i32 {x}, {n}") for x, n in zip(quotients[1:], sizes[1:]))]
            return body([emit(f"zext i32 {index} to i64") for index in indices], [])

        def own_rows() -> None:
            if count <= teams:
                at(self.team)
            else:
                first = emit(f"zext i32 {self.team} to i64")
                self.function.loop(count, lambda row, _: at(emit(f"trunc i64 {row} to i32")), start=first, step=teams)

        return self.function.when(lambda: emit(f"icmp ult i32 {self.team}, {count}"), own_rows)

    def control(self, statement: Control, inside: Callable[[Sequence[Statement]], None]) -> None:
        """Promotes the scalars of a private loop to registers.

        A sweep is one chain of dependent results, which a trip to memory in each turn would lengthen.
        """
        if self.held or not is_private(statement):
            return super().control(statement, inside)
        nodes, function = [node for nest in nests([statement]) for node in nest.nodes], self.function
        held = {home: function.variable(type_of(home.dtype)) for home in _plain_scalars(nodes)}
        outer = [home for home in held if all(home.block.depth < node.block.depth for node in nodes)]
        memory = Memory(function, self.tile, [])
        for home in outer:
            function.assign(held[home], type_of(home.dtype), memory.load(memory.address(home.whole()), home.dtype, 1))
        self.held = held
        super().control(statement, inside)
        self.held, memory = {}, Memory(function, self.tile, [])
        for home in outer:
            memory.store(memory.address(home.whole()), home.dtype, function.value(held[home], type_of(home.dtype)))
        return None

    def tile_min(self, turn: Turn, node: Node) -> str:
        """Reads all worlds from scratch memory, between two barriers."""
        worlds = self.block.worlds
        if worlds == 1 or not varies(node.args[0]):
            return turn.read(node.args[0], 1)
        whole = Memory(self.function, Tile(worlds, worlds, {4: "%scratch", 8: "%scratch"}, ""), turn.memory.indices)
        values = whole.load(whole.address(node.args[0]), node.dtype, worlds)
        return self.function.least_lane(values, node.dtype, worlds)


def _plain_scalars(nodes: Sequence[Node]) -> list[Node]:
    """The homes of one element that `nodes` write, and never reach through a computed address."""
    computed = {
        source.home
        for node in nodes
        for place, (read, _, _) in enumerate(node.args)
        if read.op is Op.VIEW or (place == 0 and node.op in (Op.LOAD, Op.PUT))
        for source in read.sources()
    }
    written = dict.fromkeys(node.home for node in nodes if node.is_stored and node.op is not Op.OUTPUT)
    return [home for home in written if home.size == 1 and home not in computed]


class _DeferringTurn(Turn):
    """Makes its stores late. A thread issues in order, and ptxas moves no load above a store that may overlap it."""

    def __init__(self, thread: Thread, indices: list[str]) -> None:
        super().__init__(thread, indices)
        self._held, self._deferred = thread.held, list[tuple[Node, Address, str]]()

    def load(self, operand: Operand, address: Address, width: int) -> str:
        node = operand[0]
        if node.home in self._held:
            return self.function.value(self._held[node.home], type_of(node.dtype))
        if any(source.home is home for source in node.sources() for home, _, _ in self._deferred):
            self.finish()
        return super().load(operand, address, width)

    def write(self, node: Node, address: Address, value: str) -> None:
        if node.home in self._held:
            return self.function.assign(self._held[node.home], type_of(node.dtype), value)
        self._deferred.append((node.home, address, value))
        return self.finish() if len(self._deferred) >= MOST_DEFERRED else None

    def fence(self) -> None:
        """Only a CPU's instructions are scheduled by LLVM."""

    def finish(self) -> None:
        for deferred in self._deferred:
            super().write(*deferred)
        self._deferred.clear()
