"""Checks of what the passes hand to each other. They run where `STEEL_JAX_VERIFY` is 1, as in the compiler's tests."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from steel_jax.compiler.dump import of_node
from steel_jax.compiler.graph import Block, Graph, Node, Operand
from steel_jax.compiler.opcodes import COMPARISONS, CONTROL, EXTERNAL, IN_MEMORY, NO_CODE, UNSCHEDULED, Op
from steel_jax.compiler.schedule import Nest, Program, Statement, nests
from steel_jax.compiler.scratch import SLOT_BYTES, item_bytes

_SIGNATURES = {
    **dict.fromkeys((Op.CONST, Op.INPUT, Op.VIEW, Op.VAR, Op.BLANK, Op.LANE), ""),
    **dict.fromkeys((Op.ABS, Op.CEIL, Op.FLOOR, Op.NEG, Op.NOT, Op.ROUNDEVEN, Op.SQRT, Op.TILE_MIN), "="),
    **dict.fromkeys((Op.COPY, Op.OWN, Op.ALIAS, Op.CARRY, Op.OUTPUT, Op.REDUCE), "="),
    **dict.fromkeys((Op.ADD, Op.AND, Op.DIV, Op.MAX, Op.MIN, Op.MUL, Op.OR, Op.REM, Op.SUB, Op.XOR), "=="),
    **dict.fromkeys((Op.BITCAST, Op.CONVERT, Op.RESULT), "*"),
    **dict.fromkeys(COMPARISONS, "**"),
    Op.FMA: "===",
    Op.SELECT: "?==",
    Op.PADDED: "#?",
    Op.LOAD: "=#",
    Op.PUT: "=#=?",
    Op.WHILE: "?",
}
"""A character for each operand: `=` has the node's own type, `?` is a boolean, `#` an integer, and `*` anything."""


class InvalidProgram(RuntimeError):
    """A fault in the compiler."""


def is_on() -> bool:
    """Whether the environment asks for the checks."""
    return os.environ.get("STEEL_JAX_VERIFY") == "1"


def _require(holds: object, node: Node, fault: str) -> None:
    if not holds:
        raise InvalidProgram(f"{of_node(node)} {fault}")


def _encloses(outer: Block, inner: Block | None) -> bool:
    while inner is not None and inner.depth > outer.depth:
        inner = inner.parent
    return inner is outer


def graph(graph: Graph) -> None:
    """Each operand has the right type, exists before its user and in a block around it, and is read within bounds."""
    for node in graph.nodes:
        signature = "?" * len(node.data) if node.op is Op.COND else _SIGNATURES[node.op]
        signature += "#" * (node.op is Op.LOAD and len(node.args) > len(signature))
        _require(len(node.args) == len(signature), node, f"needs {len(signature)} operands")
        if node.op in COMPARISONS:
            _require(node.dtype == "i1" and node.args[0][0].dtype == node.args[1][0].dtype, node, "has wrong types")
        for (source, offset, strides), wanted in zip(node.args, signature):
            types = {"=": node.dtype, "?": "i1", "#": "i32 i64", "*": source.dtype}[wanted]
            _require(source.dtype in types.split(), node, f"reads {source.dtype} in place of {types}")
            _require(source.index < node.index, node, "reads a later node")
            if node.op not in (Op.WHILE, Op.RESULT):  # a loop tests its own variable, and a result only names its loop
                _require(_encloses(source.block, node.block), node, "reads a node of a block that it is not in")
                _require(len(strides) == len(node.domain), node, "needs a stride for each axis")
                reach = [stride * (size - 1) for stride, size in zip(strides, node.domain)]
                first, last = offset + sum(x for x in reach if x < 0), offset + sum(x for x in reach if x > 0)
                _require(not node.size or 0 <= first <= last < source.size, node, "reads out of bounds")


def program(program: Program, slots: int) -> None:
    """Each value is computed before it is read. Unless it is of the same nest, it is stored, and not overwritten."""
    run = _Run(slots)
    run.statements(program.shared, 0)
    run.loop(program.tile, 1)


def _sources(operands: Sequence[Operand]) -> Iterator[Node]:
    return (source for node, _, _ in operands for source in node.sources() if source.op not in EXTERNAL)


class _Run:
    """Goes through a program in order, and notes whose value each slot of scratch memory holds."""

    def __init__(self, slots: int) -> None:
        self.owners = np.full(slots, -1)
        self.computed: set[Node] = set()
        self.written: set[Node] = set()

    def _slots(self, home: Node) -> np.ndarray:
        each = item_bytes(home.dtype) // SLOT_BYTES
        found = self.owners[home.slot :: each * home.spacing][: home.size]
        _require(len(found) == home.size, home, "lies beyond the scratch memory")
        return found

    def _read(self, source: Node, user: Node) -> None:
        is_code = source.op not in UNSCHEDULED | NO_CODE | CONTROL
        _require(source in self.computed or not is_code, user, f"reads {of_node(source)} before that is computed")
        if source.nest is not user.nest or source.op in IN_MEMORY:
            _require(source.is_stored, user, f"reads {of_node(source)}, which is not stored")
            is_intact = source.home not in self.written or np.all(self._slots(source.home) == source.home.index)
            _require(is_intact, user, f"reads {of_node(source)}, which has been overwritten")

    def nest(self, nest: Nest) -> None:
        """Its rows take turns, so what it writes may not overlap anything else that it reads."""
        for node in nest.nodes:
            if node.op is Op.PUT and node.args[0][0].nest is not nest:
                self._read(node.args[0][0], node)
            if node.is_stored and node.op is not Op.OUTPUT:
                self._slots(node.home)[:] = node.home.index
                self.written.add(node.home)
        for node in nest.nodes:
            for source in _sources(node.args):
                self._read(source, node)
            self.computed.add(node)

    def loop(self, body: Sequence[Statement], depth: int) -> None:
        """A second turn shows whether the first has overwritten something from outside."""
        self.statements(body, depth)
        self.written = {home for home in self.written if home.block.depth < depth}
        for home in self.written & _homes_read(body):
            _require(np.all(self._slots(home) == home.index), home, "is overwritten before a loop's next turn")

    def statements(self, statements: Sequence[Statement], depth: int) -> None:
        for statement in statements:
            if isinstance(statement, Nest):
                self.nest(statement)
            else:
                for body in statement.bodies:
                    (self.loop if statement.repeats else self.statements)(body, depth + 1)


def _homes_read(body: Sequence[Statement]) -> set[Node]:
    return {source.home for nest in nests(body) for node in nest.nodes for source in _sources(node.args)}
