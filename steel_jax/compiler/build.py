"""From a jaxpr to code for one target."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from steel_jax.compiler import cpu, dump, gpu, toolchain, verify
from steel_jax.compiler.garbage import without_collection
from steel_jax.compiler.gpu_thread import Block
from steel_jax.compiler.graph import Graph
from steel_jax.compiler.handler import handler
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.rules import LARGEST_COPIED, graph_of
from steel_jax.compiler.schedule import Program, nests, schedule
from steel_jax.compiler.scratch import SLOT_BYTES, allocate
from steel_jax.compiler.toolchain import Machine

LARGEST_TILE = 2**31
"""Bytes of scratch memory. Places in it are counted in 32 bits."""
Kind = Literal["cpu", "gpu", "interpreter"]


class Target(NamedTuple):
    """All that generated code depends on, besides the kernel and which of its inputs are batched."""

    kind: Kind
    machine: Machine
    width: int
    """Worlds per tile."""
    teams: int = 1
    """On a GPU, the threads per world."""

    @property
    def block(self) -> Block:
        """The shape of a GPU's thread block."""
        return Block(self.width, self.teams)


class Compiled(NamedTuple):
    """A kernel's code, and what a caller must know to run it. The cache stores this."""

    code: list[bytes]
    """Object files that define `handler`, or for a GPU the PTX that defines `kernel`."""
    buffers: list[int]
    """See `Program.buffers`."""
    packs: list[list[int]]
    """Inputs that are passed as one, in the place of the first."""
    spent: list[int]
    """See `Program.spent`."""
    world_bytes: int
    """Of scratch memory."""
    operations: int
    """In one world, with each loop of run-time length taken once."""


def _pack(graph: Graph, program: Program) -> list[list[int]]:
    """Gives the small inputs one buffer for each type, and another for those that the worlds share.

    On a GPU, XLA makes a pack in one launch. It would otherwise spend one on each input that it fills with a constant,
    slices from a sequence, or copies so that a loop can overwrite it.
    """
    packs = defaultdict(list)
    for node in graph.nodes:
        if node.op is Op.INPUT and node.data in program.buffers and node.size <= LARGEST_COPIED:
            packs[node.is_varying, node.dtype].append(node)
    numbers = [[node.data for node in pack] for pack in packs.values()]
    for pack, (first, *others) in zip(packs.values(), numbers):
        starts = [0, *itertools.accumulate(node.size for node in pack)]
        for node, start in zip(pack, starts):
            node.data, node.slot, node.pitch = first, start, starts[-1]
        program.buffers = [number for number in program.buffers if number not in others]
    return numbers


@without_collection()
def build(jaxpr: Any, batched: Sequence[bool], target: Target, name: str = "kernel") -> Compiled:
    """Runs all passes: graph, loop program, memory layout, IR, machine code.

    `jaxpr` is for one world. `batched` says which of its inputs will have a leading axis of worlds.
    """
    lanes = target.width if target.kind == "cpu" and any(batched) else 1
    checks, graph = verify.is_on(), graph_of(jaxpr, batched, lanes)
    dump.graph(name, graph)
    if checks:
        verify.graph(graph)
    program = schedule(graph, threaded=target.kind != "cpu", by_rows=target.kind == "cpu" and target.width == 1)
    packs = [] if target.kind == "cpu" else _pack(graph, program)
    slots = allocate(program, interleaves=target.kind == "cpu" and target.width > 1)
    dump.program(name, program)
    if checks:
        verify.program(program, slots)
    if slots * SLOT_BYTES * target.width >= LARGEST_TILE:
        raise ValueError(
            f"one world needs {slots * SLOT_BYTES / 1e6:.0f} MB of working memory, and the limit on this device is "
            f"{LARGEST_TILE / target.width / 1e6:.0f}; use fewer contact slots or DOFs, or "
            "Options(cpu_kernels=False, gpu_kernels=False)"
        )
    if target.kind == "gpu":
        code = [
            toolchain.translate(dump.ir(name, gpu.kernel(program, slots, target.block)), target.machine, assembly=True)
        ]
    else:
        inputs = sum(number < len(batched) for number in program.buffers)
        entry = handler(inputs, len(program.buffers) - inputs, target.width, batched=any(batched))
        modules = (
            cpu.modules(program, target.width, is_arm=target.machine.is_arm)
            if target.kind == "cpu"
            else [gpu.interpreter(program, slots, target.block)]
        )
        texts = (dump.ir(f"{name}.{number}", module) for number, module in enumerate(itertools.chain(modules, [entry])))
        code = toolchain.translate_all(texts, target.machine)
    operations = sum(nest.length * math.prod(nest.domain) for nest in nests(program.tile))
    return Compiled(code, program.buffers, packs, program.spent, slots * SLOT_BYTES, operations)
