"""The graph, the loop program and the IR as text. They are written to the folder that `STEEL_JAX_DUMP` names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from steel_jax.compiler.graph import Block, Graph, Node, Operand
from steel_jax.compiler.opcodes import CONTROL, Op
from steel_jax.compiler.schedule import Nest, Program, Statement


def folder() -> Path | None:
    """Where to write, if anywhere."""
    chosen = os.environ.get("STEEL_JAX_DUMP")
    return Path(chosen) if chosen else None


def _write(name: str, lines: Iterable[str]) -> None:
    if target := folder():
        target.mkdir(parents=True, exist_ok=True)
        (target / name).write_text("".join(f"{line}\n" for line in lines))


def _of_operand(operand: Operand) -> str:
    node, offset, strides = operand
    if node.scalar is not None:
        return str(node.scalar)
    terms = [f"{stride}*{index}".removeprefix("1*") for stride, index in zip(strides, "ijklmnop") if stride]
    place = " + ".join(terms + [str(offset)] * bool(offset or not terms))
    return f"%{node.index}" + f"[{place}]" * (node.size > 1)


def _of_data(data: object) -> str:
    if isinstance(data, np.ndarray):
        return np.array2string(data, max_line_width=10**6, threshold=8)
    if isinstance(data, list | tuple):
        return f"({', '.join(map(_of_data, data))})"
    return f"%{data.index}" if isinstance(data, Node) else str(data)


def of_node(node: Node) -> str:
    """Such as `%7: f32[9] = mul %5[3*i + 1], 0.5`, where `i` runs over the node's domain."""
    data = None if node.op in CONTROL else node.data[1] if node.op is Op.VIEW else node.data
    text = f"%{node.index}: {node.dtype}{list(node.domain) or ''} = {node.op} {', '.join(map(_of_operand, node.args))}"
    return text.rstrip() + ("" if data is None else f" {{{_of_data(data)}}}")


def graph(name: str, graph: Graph) -> None:
    """Writes `name.graph`: all nodes in the order of their making, each after the number of its block."""
    numbers: dict[Block, int] = {graph.root: 0, graph.tile: 1}
    _write(f"{name}.graph", (f"{numbers.setdefault(x.block, len(numbers)):4}  {of_node(x)}" for x in graph.nodes))


def _lines(title: str, statements: Sequence[Statement]) -> Iterator[str]:
    yield f"{title}:"
    for statement in statements:
        if isinstance(statement, Nest):
            start = f" from {_of_operand(statement.start.row)}" if statement.start else ""
            yield f"  nest {list(statement.domain)}{start}:"
            for node in statement.nodes:
                yield f"    {of_node(node)}" + f" -> slot {node.home.slot}" * node.is_stored
        else:
            for predicate, body in zip(statement.predicates, statement.bodies):
                head = f"{'while' if statement.repeats else 'if'} {_of_operand(predicate)}"
                yield from (f"  {line}" for line in _lines(head, body))


def program(name: str, program: Program) -> None:
    """Writes `name.program`: the nests and control flow in order, with the place of each stored value."""
    parts = {"shared": program.shared, "tile": program.tile}
    _write(f"{name}.program", (line for part in parts.items() for line in _lines(*part)))


def ir(name: str, module: object) -> str:
    """Writes `name.ll`, and returns the module's text."""
    text = str(module)
    _write(f"{name}.ll", [text])
    return text
