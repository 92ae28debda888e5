"""Which operations of a program share a Pallas kernel, and the launch of each such kernel.

Loops and small operations go in kernels, where they need no launch of their own. Wide operations stay with XLA,
which spreads one world's entries over many threads.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import jaxprs_in_params

from steel_jax.lowering import lanes, tiles
from steel_jax.lowering.gpu import threads
from steel_jax.lowering.gpu.block import THREADS, Block, in_memory
from steel_jax.lowering.gpu.entries import RULES
from steel_jax.lowering.program import KERNEL, SCATTERS, Operation, Program, Segment, Value

NARROW = 1024
"""The most entries, or terms, of an operation outside any loop that one thread works through."""
FEWEST = 10
"""The fewest operations that get a kernel. XLA fuses fewer into their neighbours, which saves the launch."""


def run_fused(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool], *, interpret: bool) -> list[Array]:
    """`tiles.run_whole`, with kernels. `interpret` runs them as plain JAX, on any device."""
    worlds = tiles.world_count(args, batched)
    width = THREADS * -(-worlds // THREADS)
    if not any(batched):
        alone = run_fused(jaxpr, [x[None] for x in args], [True] * len(args), interpret=interpret)
        return [x[0] for x in alone]
    full = [tiles.filled(x, width) if mapped else x for x, mapped in zip(args, batched)]
    return [x[:worlds] for x in tiles.run_whole(jaxpr, full, batched, parts=functools.partial(_parts, interpret))]


def _fits(operation: Operation) -> bool:
    """Whether a thread can do `operation`."""
    eqn = operation.eqn
    if operation.name not in RULES or operation.encloses_kernel:
        return False
    if operation.name in SCATTERS | {"gather"}:
        table, index = operation.inputs[:2]
        rows = (operation.outputs[0] if operation.name == "gather" else operation.inputs[2]).shape
        return lanes.moves_whole_rows(eqn, table.shape, index.shape, rows) and table.shape[0] <= lanes.SEARCHED_ROWS
    jaxprs = [eqn.params["kernel"].jaxpr(True)] if operation.name == KERNEL else jaxprs_in_params(eqn.params)
    return all(_fits(inner) for jaxpr in jaxprs for inner in Program(jaxpr).operations)


def _work(operation: Operation, varying: set[Value]) -> int:
    if operation.name in threads.LOOPS:
        return 0
    if operation.name in SCATTERS or (operation.name == "gather" and operation.inputs[1] in varying):
        moved = operation.inputs[2] if operation.name in SCATTERS else operation.outputs[0]
        return math.prod(moved.shape) * (operation.inputs[0].shape[0] if operation.inputs[1] in varying else 1)
    return operation.terms * max(math.prod(value.shape) for value in operation.outputs)


def _parts(interpret: bool, program: Program, args: Sequence[Array], tile: lanes.Tile) -> Iterator[lanes.Part]:
    """XLA and a kernel take turns, and each does all that it can before the other must go on."""
    varying = {value for value, x in zip(program.inputs, args) if x.shape[-1] > 1}
    turn: dict[Value, int] = defaultdict(int)
    groups: dict[int, list[Operation]] = defaultdict(list)
    for operation in program.operations:
        now, fits = max((turn[value] for value in operation.inputs), default=0), _fits(operation)
        varies = operation.name != "tile_min" and not varying.isdisjoint(operation.inputs)
        if not fits or operation.name == "tile_min" or program.is_root(operation):
            in_kernel = fits and varies and _work(operation, varying) <= NARROW
            now += now % 2 != in_kernel
            groups[now].append(operation)
        turn.update(dict.fromkeys(operation.outputs, now))
        varying.update(operation.outputs if varies else ())
    order = sorted(groups)
    for now, segment in zip(order, program.segments([groups[now] for now in order]), strict=True):
        worthwhile = len(groups[now]) >= FEWEST or any(operation.name in threads.LOOPS for operation in groups[now])
        run = functools.partial(_launch, interpret) if now % 2 and worthwhile else lanes.run
        yield segment, functools.partial(run, segment, tile=tile)


def _launch(interpret: bool, segment: Segment, args: Sequence[Array], tile: lanes.Tile) -> list[Array]:
    def write(block: Block) -> None:
        inputs = [block.region(i, x.shape[:-1], x.dtype, uniform=x.shape[-1] == 1) for i, x in enumerate(args)]
        targets = {value: block.region(value, value.shape, value.dtype, uniform=False) for value in segment.outputs}
        for result, target in zip(threads.run(block, segment, inputs, targets=targets), targets.values()):
            block.copy(result, target)

    survey = Block()
    write(survey)
    given: dict[Any, Array] = {
        i: x.astype(in_memory(x.dtype)).reshape((-1,) if x.shape[-1] == 1 else (-1, tile.width))
        for i, x in enumerate(args)
        if x.size
    }
    given |= {("table", kind): jnp.asarray(np.array(table, kind)) for kind, table in survey.tables.items() if table}
    sizes: dict[Any, Any] = {value: (math.prod(value.shape), in_memory(value.dtype)) for value in segment.outputs}
    sizes |= {("scratch", kind): (size, kind) for kind, size in survey.scratch.items()}
    written = {key: jax.ShapeDtypeStruct((size, tile.width), kind) for key, (size, kind) in sizes.items() if size}

    def worlds(*refs: Any) -> None:
        write(Block(dict(zip([*given, *written], refs, strict=True)), interpret=interpret))

    types, grid = list(written.values()), (tile.width // THREADS,)
    if interpret:
        kernel = pl.pallas_call(worlds, types, grid=grid, interpret=True)
    else:
        params = plgpu.CompilerParams(unsafe_no_auto_barriers=True, lowering_semantics=plgpu.LoweringSemantics.Lane)
        kernel = plgpu.kernel(worlds, out_type=types, grid=grid, grid_names=("block",), compiler_params=params)
    results = kernel(*given.values())
    found = dict(zip(written, results))
    return [
        found.get(value, jnp.zeros(0)).reshape(*value.shape, tile.width).astype(value.dtype)
        for value in segment.outputs
    ]
