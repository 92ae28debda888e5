"""Places the stored values of a loop program in scratch memory. Space is used again as soon as its value is dead."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from steel_jax.compiler.graph import Node, Operand
from steel_jax.compiler.opcodes import EXTERNAL, Op
from steel_jax.compiler.schedule import Nest, Program, Statement, nests

SLOT_BYTES = 4
"""For one world."""


def item_bytes(dtype: str) -> int:
    """Booleans are stored as masks of 32 bits."""
    return 8 if dtype.endswith("64") else 4


def allocate(program: Program, *, interleaves: bool = False) -> int:
    """Sets the `slot` of each node that owns memory, and returns how many slots a world needs.

    With `interleaves`, the columns of a table alternate row by row. Each size of element has a region of its own.
    Otherwise one world's lane would come to lie on another's, which on a GPU is another thread's.
    """
    lives, top = _lifetimes(program), 0
    groups = _tables(program, lives) if interleaves else []
    grouped = {home for group in groups for home in group}
    groups += [[home] for home in lives if home not in grouped]
    for size in (4, 8):
        born: dict[int, list[list[Node]]] = defaultdict(list)
        dying: dict[int, list[list[Node]]] = defaultdict(list)
        for group in groups:
            if item_bytes(group[0].dtype) == size:
                born[min(lives[home][0] for home in group)].append(group)
                dying[max(lives[home][1] for home in group)].append(group)
        free, slots = _FreeList(top), size // SLOT_BYTES
        for time in sorted({*born, *dying}):
            for group in born[time]:
                first = free.take(len(group) * group[0].size * slots)
                for place, home in enumerate(group):
                    home.slot, home.spacing = first + place * slots, len(group)
            for group in dying[time]:
                free.give(group[0].slot, len(group) * group[0].size * slots)
        top = free.top
    return top


def _tables(program: Program, lives: dict[Node, list[int]]) -> list[list[Node]]:
    """Columns that a nest indexes together, or that live equally long. Side by side, a row takes few pages."""
    indexing = [node for nest in nests(program.tile) for node in nest.nodes if node.op in (Op.LOAD, Op.PUT)]
    # An index into a view goes equally far in all of its sources.
    taken = {source.home for node in indexing if node.args[0][0].op is Op.VIEW for source in node.args[0][0].sources()}
    taken |= {home for home in lives if home.is_compact}
    tables: dict[Any, list[Node]] = defaultdict(list)
    for node in indexing:
        home, count = node.args[0][0].home, node.args[1][0]
        if not node.domain and home.op not in {Op.VIEW, *EXTERNAL} and home not in taken:
            taken.add(home)
            tables[count, home.size, item_bytes(home.dtype)].append(home)
    for home, life in lives.items():
        if home not in taken:
            tables[*life, home.size, item_bytes(home.dtype)].append(home)
    return list(tables.values())


def _lifetimes(program: Program) -> dict[Node, list[int]]:
    """The live range of each, in statements. A value that a loop uses from outside lives through all of that loop."""
    lives: dict[Node, list[int]] = {}
    clock = 0

    def homes(operands: Sequence[Operand]) -> list[Node]:
        return [s.home for node, _, _ in operands for s in node.sources() if s.is_stored and s.op not in EXTERNAL]

    def note(touched: Sequence[Node], first: int) -> None:
        for home in touched:
            life = lives.setdefault(home, [first, clock])
            life[:] = min(life[0], first), clock

    def walk(statements: Sequence[Statement], depth: int) -> list[Node]:
        """Returns what the statements use of outer blocks."""
        nonlocal clock
        outer: dict[Node, None] = {}
        for statement in statements:
            clock += 1
            first = clock
            if isinstance(statement, Nest):
                touched = homes([operand for node in statement.nodes for operand in node.args])
                touched += homes([statement.start.row] if statement.start else [])
                touched += homes([floor.row for node in statement.nodes for floor in node.floors.values()])
                touched += [node.home for node in statement.nodes if node.is_stored]
            else:
                touched = homes(statement.predicates)
                touched += [home for body in statement.bodies for home in walk(body, depth + 1)]
            note(touched, first)
            outer.update((home, None) for home in touched if home.block.depth < depth)
        return list(outer)

    walk(program.shared, 0)
    first = clock + 1
    note(walk(program.tile, 1), first)
    return lives


class _FreeList:
    """Best fit, with neighbouring gaps joined."""

    def __init__(self, start: int) -> None:
        self.top = start
        self._gaps: list[tuple[int, int]] = []
        self._size_from: dict[int, int] = {}
        self._size_to: dict[int, int] = {}

    def take(self, size: int) -> int:
        place = bisect.bisect_left(self._gaps, (size, 0))
        if place == len(self._gaps):
            start = self.top - self._size_to.get(self.top, 0)
            if start < self.top:
                self._close(start)
            self.top = start + size
            return start
        start = self._gaps[place][1]
        if (found := self._close(start)) > size:
            self._open(start + size, found - size)
        return start

    def give(self, start: int, size: int) -> None:
        if start + size in self._size_from:
            size += self._close(start + size)
        if start in self._size_to:
            start -= self._size_to[start]
            size += self._close(start)
        self._open(start, size)

    def _open(self, start: int, size: int) -> None:
        self._size_from[start] = self._size_to[start + size] = size
        bisect.insort(self._gaps, (size, start))

    def _close(self, start: int) -> int:
        size = self._size_from.pop(start)
        del self._size_to[start + size], self._gaps[bisect.bisect_left(self._gaps, (size, start))]
        return size
