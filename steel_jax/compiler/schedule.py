"""The loop program: a graph's nodes, grouped into loop nests (loop fusion) and put in order."""

import dataclasses
import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from steel_jax.compiler.dataflow import analyse, is_transfer, lifted, mark_compact
from steel_jax.compiler.graph import Block, Graph, Node, Operand, Shape, Start
from steel_jax.compiler.opcodes import CONTROL, IN_MEMORY, NO_CODE, UNSCHEDULED, Op
from steel_jax.compiler.registers import in_register_order
from steel_jax.compiler.skipping import mark_skips

LONGEST_NEST = 1500
"""Nodes. LLVM's time grows faster than the length of straight code."""


@dataclasses.dataclass(eq=False)
class Nest:
    """Computes `nodes`, in order, at each index of `domain`. The loops along the `reduced` axes are innermost."""

    domain: Shape
    reduced: Shape
    nodes: list[Node]
    start: Start | None = None

    @property
    def length(self) -> int:
        """The size of its code, in nodes."""
        return len(self.nodes)


@dataclasses.dataclass(eq=False)
class Control:
    """Runs each body if, or while, its predicate holds."""

    repeats: bool
    predicates: Sequence[Operand]
    bodies: list[list["Statement"]]

    @property
    def length(self) -> int:
        """The size of its code, in nodes, with that of its bodies."""
        return 1 + sum(statement.length for body in self.bodies for statement in body)


Statement = Nest | Control


@dataclasses.dataclass
class Program:
    """A kernel as loop nests and control flow, before it is printed for a device."""

    shared: list[Statement]
    """The work on what all worlds share."""
    tile: list[Statement]
    buffers: list[int]
    """The numbers of the inputs that it reads, and then of the outputs that it writes."""
    spent: list[int]
    """The inputs that a tile has done with before it writes an output of their size, so one can take their place."""


def nests(statements: Sequence[Statement]) -> Iterator[Nest]:
    """All nests of the statements in order, also those inside loops and branches."""
    for statement in statements:
        if isinstance(statement, Nest):
            yield statement
        else:
            for body in statement.bodies:
                yield from nests(body)


def is_serial(node: Node) -> bool:
    """Whether the rows of `node` cannot be given to different threads."""
    return node.op is Op.PUT or (node.op is Op.REDUCE and not node.shape)


def schedule(graph: Graph, *, threaded: bool, by_rows: bool = False) -> Program:
    """Analyses `graph`, and fuses its nodes into nests.

    Rows go to different threads if `threaded`, and to the lanes of a vector if `by_rows`. In both cases, what is
    serial gets a nest of its own.
    """
    live = analyse(graph)
    if not threaded:
        mark_skips(live, by_rows=by_rows)
    if not threaded and not by_rows:
        mark_compact(live)
    spent = [] if threaded else _read_first(graph, live)
    members: dict[Block, list[Node]] = defaultdict(list)
    for node in live:
        if node.op not in UNSCHEDULED:
            members[node.block].append(node)

    def statements(block: Block) -> list[Statement]:
        found: list[Statement] = []
        for group in _groups(members[block], functools.partial(_kind, threaded, by_rows)):
            first = group[0]
            if first.op in CONTROL:
                found.append(Control(first.op is Op.WHILE, first.args, list(map(statements, first.data))))
                continue
            ordered = [node for node in in_register_order(group) if node.op not in NO_CODE]
            for start in range(0, len(ordered), LONGEST_NEST):
                nodes = ordered[start : start + LONGEST_NEST]
                reduced = next((node.data[1] for node in nodes if node.op is Op.REDUCE), ())
                found.append(Nest(first.domain, reduced, nodes, first.start))
                for node in nodes:
                    node.nest = found[-1]
        return found

    buffers = sorted({node.data for node in live if node.op in (Op.INPUT, Op.OUTPUT)})
    program = Program(statements(graph.root), statements(graph.tile), buffers, [node.data for node in spent])
    for node in live:
        node.is_stored |= node.op in IN_MEMORY or any(user.nest is not node.nest for user in node.users)
        for table in node.args[0][0].sources() if node.op is Op.LOAD and len(node.args) > 2 else ():
            table.is_stored = True
    return program


def _read_first(graph: Graph, live: list[Node]) -> list[Node]:
    """Makes each output wait for the readers of the tile's inputs of its size, and returns those inputs."""
    inputs = [node for node in live if node.op is Op.INPUT and node.block is graph.tile]
    spent = [node for node in inputs if all(user.op is not Op.OUTPUT for user in node.users)]
    for output in graph.outputs:
        readers = {lifted(user, graph.tile): None for node in spent if node.size == output.size for user in node.users}
        output.needs += [(reader, False) for reader in readers if reader]
    return spent


def _kind(threaded: bool, by_rows: bool, node: Node) -> Any:
    """Only nodes of one kind share a nest."""
    if node.op in CONTROL or (threaded and node.op is Op.TILE_MIN):
        return node
    if by_rows and node.domain:
        # Vectors overlap, so a row may be computed twice. It must not have been overwritten by then.
        return node.domain, node.start, is_serial(node), node.op is Op.CARRY
    return node.domain, node.start, (bool(node.domain) and is_serial(node)) if threaded else is_transfer(node)


def _groups(nodes: list[Node], kind: Callable[[Node], Any]) -> list[list[Node]]:
    """Greedy typed fusion, from the end: the latest node whose users are placed opens a nest, and all that can join."""
    waiting = Counter(need for node in nodes for need, _ in node.needs)
    ready: dict[Any, list[Node]] = defaultdict(list)
    latest: list[tuple[int, Node]] = []
    placed: set[Node] = set()

    def release(node: Node) -> None:
        ready[kind(node)].append(node)
        heapq.heappush(latest, (-node.index, node))

    for node in nodes:
        if node not in waiting:
            release(node)
    groups = []
    while latest:
        first = heapq.heappop(latest)[1]
        if first in placed:
            continue
        pool, group, barred, later = ready[kind(first)], [], set[Node](), []
        reduced = first.data[1] if first.op is Op.REDUCE else None
        while pool:
            node = pool.pop()
            if node in barred or (node.op is Op.REDUCE and (reduced := reduced or node.data[1]) != node.data[1]):
                later.append(node)
                continue
            group.append(node)
            for need, joins in node.needs:
                if not joins:
                    barred.add(need)
                waiting[need] -= 1
                if not waiting[need]:
                    release(need)
        pool += later
        placed.update(group)
        groups.append(group[::-1])
    assert len(placed) == len(nodes), "the nodes of a block wait for each other"
    return groups[::-1]
