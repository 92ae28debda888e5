"""Run a one-world jaxpr over a batch: in cache-sized tiles on a CPU, all at once elsewhere."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from steel_jax.lowering import lanes
from steel_jax.lowering.program import Program, Segment

CPU_TILE = int(os.environ.get("TILE", 64))


def _width(args: Sequence[Array], batched: Sequence[bool]) -> int:
    return next((len(x) for x, mapped in zip(args, batched) if mapped), 1)


def _to_lanes(args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    return [jnp.moveaxis(x, 0, -1) if mapped else x[..., None] for x, mapped in zip(args, batched)]


def _from_lanes(results: Sequence[Array], width: int, batched: Sequence[bool]) -> list[Array]:
    return [jnp.moveaxis(lanes.widen(x, width), -1, 0) if any(batched) else x[..., 0] for x in results]


def run_whole(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The outputs for every world. Batched arguments and results have the worlds on their first axis."""
    tile = lanes.Tile(_width(args, batched), native=False)
    return _from_lanes(lanes.evaluate(jaxpr, _to_lanes(args, batched), tile), tile.width, batched)


def _run_natively(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """`run_whole` as a few native functions: LLVM compiles those side by side, and far sooner than one."""
    width, program = _width(args, batched), Program(jaxpr)
    program.choose_stored()
    arrays = dict(zip(program.inputs, _to_lanes(args, batched)))
    for segment in program.segments():
        run = functools.partial(lanes.run, segment, tile=lanes.Tile(width, native=True))
        arrays.update(zip(segment.outputs, _as_native_function(run, [arrays[value] for value in segment.inputs])))
    passed = Segment([], list(arrays), program.outputs)
    return _from_lanes(lanes.run(passed, list(arrays.values()), lanes.Tile(width, native=True)), width, batched)


def _as_native_function(function: Callable[[Sequence[Array]], list[Array]], args: Sequence[Array]) -> list[Array]:
    """`function(args)`, compiled by XLA as one function.

    XLA's CPU runtime dispatches each fused operation separately, which costs more than these small
    operations do. It marks small loops with the attributes below to avoid that, and so do we.
    """
    if os.environ.get("THUNKS"):
        return function(args)

    @jax.jit
    def call(*passed: Array | None) -> tuple[list[Array], list[Array]]:
        results = function([jnp.zeros_like(x) if given is None else given for x, given in zip(args, passed)])
        # XLA aborts on such a function if it has a parameter that nothing reads.
        return results, [x.ravel()[0] for x in passed if x is not None]

    results = call(*(x if x.size else None for x in args))
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")[0]


def run_tiled(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """`run_whole`, a tile at a time, each tile as one native function."""

    def native(*tile: Array) -> list[Array]:
        return _run_natively(jaxpr, tile, batched)

    worlds = next((len(x) for x, mapped in zip(args, batched) if mapped), 1)
    if worlds <= CPU_TILE:
        return native(*args)
    count = -(-worlds // CPU_TILE)

    def split(x: Array) -> Array:
        filler = jnp.broadcast_to(x[:1], (count * CPU_TILE - worlds, *x.shape[1:]))
        return jnp.concatenate([x, filler]).reshape(count, CPU_TILE, *x.shape[1:])

    results = lax.map(
        lambda tile: native(*(x if part is None else part for x, part in zip(args, tile))),
        [split(x) if mapped else None for x, mapped in zip(args, batched)],
    )
    return [x.reshape(count * CPU_TILE, *x.shape[2:])[:worlds] for x in results]
