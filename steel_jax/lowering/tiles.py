"""Run a one-world jaxpr over a batch: in cache-sized tiles on a CPU, all at once elsewhere."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from steel_jax.lowering import lanes

CPU_TILE = 64
"""Worlds per tile. LLVM unrolls shorter lane loops instead of vectorising them, and wider tiles leave the cache."""


def run_whole(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool], *, native: bool = False) -> list[Array]:
    """The outputs for every world. Batched arguments and results have the worlds on their first axis."""
    tile = lanes.Tile(next((len(x) for x, mapped in zip(args, batched) if mapped), 1), native)
    results = lanes.evaluate(
        jaxpr, [jnp.moveaxis(x, 0, -1) if mapped else x[..., None] for x, mapped in zip(args, batched)], tile
    )
    return [jnp.moveaxis(lanes.widen(x, tile.width), -1, 0) if any(batched) else x[..., 0] for x in results]


def run_tiled(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """`run_whole` in native functions, a tile at a time."""

    def native(*tile: Array) -> list[Array]:
        return run_whole(jaxpr, tile, batched, native=True)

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


def run_spread(jaxpr: Any, args: Sequence[Array], batched: Sequence[bool], devices: int) -> list[Array]:
    """`run_tiled` in a program for several devices. XLA would cut native functions up, and then cannot link them."""
    if devices == 1:
        return run_tiled(jaxpr, args, batched)
    divides = any(mapped and len(x) % devices == 0 for x, mapped in zip(args, batched))
    split = PartitionSpec("worlds") if divides else PartitionSpec()
    return jax.shard_map(
        lambda *shares: run_tiled(jaxpr, shares, batched),
        mesh=AbstractMesh((devices,), ("worlds",), (AxisType.Auto,)),
        in_specs=tuple(split if mapped else PartitionSpec() for mapped in batched),
        out_specs=split,
        check_vma=False,
    )(*args)
