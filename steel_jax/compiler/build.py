"""From a jaxpr to code for one target."""

import contextlib
import gc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from steel_jax.compiler import cpu, gpu, toolchain
from steel_jax.compiler.handler import handler
from steel_jax.compiler.rules import LARGEST_COPIED, graph_of
from steel_jax.compiler.schedule import nests, schedule
from steel_jax.compiler.scratch import SLOT_BYTES, allocate
from steel_jax.compiler.toolchain import Machine

LARGEST_TILE = 2**31
"""Bytes of scratch memory. Places in it are counted in 32 bits."""


class Target(NamedTuple):
    kind: Literal["cpu", "gpu", "interpreter"]
    machine: Machine
    width: int
    """Worlds per tile."""


class Compiled(NamedTuple):
    code: list[bytes]
    """Object files that define `handler`, or for a GPU the PTX that defines `kernel`."""
    buffers: list[int]
    """See `Program.buffers`."""
    packed: list[int]
    """The inputs that are passed as one, in the place of the first."""
    world_bytes: int
    """Of scratch memory."""
    operations: int
    """In one world, with each loop of run-time length taken once."""


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A graph is a million objects that all stay alive, and searching them for garbage would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _packable(types: Sequence[Any], batched: Sequence[bool]) -> list[int]:
    """The small, shared inputs. On a GPU, XLA would fill each constant one that is uniform by a launch of its own."""
    small = [number for number, x in enumerate(types) if not batched[number] and 0 < x.size <= LARGEST_COPIED]
    return [number for number in small if types[number].dtype == types[small[0]].dtype]


@_without_collection()
def build(jaxpr: Any, batched: Sequence[bool], target: Target) -> Compiled:
    packed = [] if target.kind == "cpu" else _packable(jaxpr.in_avals, batched)
    program = schedule(graph_of(jaxpr, batched, packed), threaded=target.kind != "cpu")
    slots = allocate(program)
    if slots * SLOT_BYTES * target.width >= LARGEST_TILE:
        raise ValueError(
            f"one world needs {slots * SLOT_BYTES / 1e6:.0f} MB of working memory, and the limit on this device is "
            f"{LARGEST_TILE / target.width / 1e6:.0f}; use fewer contact slots or DOFs, or Options(cpu_kernels=False)"
        )
    if target.kind == "gpu":
        code = [toolchain.translate(str(gpu.kernel(program, slots)), target.machine, assembly=True)]
    else:
        inputs = sum(number < len(batched) for number in program.buffers)
        entry = handler(inputs, len(program.buffers) - inputs, target.width, batched=any(batched))
        modules = (
            cpu.modules(program, target.width, is_arm=target.machine.is_arm)
            if target.kind == "cpu"
            else [gpu.interpreter(program, slots)]
        )
        code = toolchain.translate_all(itertools.chain(modules, [entry]), target.machine)
    operations = sum(nest.length * math.prod(nest.domain) for nest in nests(program.tile))
    return Compiled(code, program.buffers, packed, slots * SLOT_BYTES, operations)
