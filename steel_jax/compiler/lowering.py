"""Which way a kernel runs on each platform: as our own code, divided among the devices, or as plain JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from steel_jax.compiler import selftest, toolchain
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.build import Kind
from steel_jax.compiler.kernel import Kernel
from steel_jax.compiler.launch import Pairs, launch, world_count


def trusted_kind(backend: Backend, platform: str) -> Kind | None:
    """The kind of our own code that runs on one of JAX's platforms, or None for plain JAX."""
    kind = backend.kind(platform)
    return kind if kind and selftest.passes(kind) else None


def over_worlds(function: Callable[..., Any], args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """Plain JAX: `function` under `jax.vmap` over the `batched` arguments."""
    return (jax.vmap(function, [0 if mapped else None for mapped in batched]) if any(batched) else function)(*args)


def filled(x: Array, count: int) -> Array:
    """A batch made up to `count` worlds with copies of its first, which are as safe to compute as it is."""
    return x if len(x) == count else jnp.concatenate([x, jnp.broadcast_to(x[:1], (count - len(x), *x.shape[1:]))])


def _spread(run: Callable[..., list[Array]], batched: Sequence[bool], devices: int, *args: Array) -> list[Array]:
    """Shards the worlds among the devices. XLA cannot partition a call that it cannot see into."""
    worlds = world_count(args, batched)
    if devices == 1 or not worlds:
        return run(args)
    split = PartitionSpec("worlds") if any(batched) else PartitionSpec()
    results = jax.shard_map(
        lambda *shares: run(shares),
        mesh=AbstractMesh((devices,), ("worlds",), (AxisType.Auto,)),
        in_specs=tuple(split if mapped else PartitionSpec() for mapped in batched),
        out_specs=split,
        check_vma=False,
    )(*(filled(x, worlds + -worlds % devices) if mapped else x for x, mapped in zip(args, batched)))
    return [x[:worlds] for x in results] if any(batched) else results


def lower(
    platform: str, context: mlir.LoweringRuleContext, *args: Any, kernel: Kernel, batched: Any, replaced: Pairs
) -> Any:
    """The primitive's lowering rule: a call of our own code, or the kernel's jaxpr for XLA to compile."""
    module, axes = context.module_context, context.module_context.axis_context
    # An exported program must run where this process's code is not loaded.
    kind = None if module.lowering_parameters.for_export else trusted_kind(kernel.backend, platform)
    if kind is None:

        def function(*values: Array) -> list[Array]:
            return over_worlds(jaxpr_as_fun(kernel.jaxpr(True)), values, batched)

    else:
        # Inside a `shard_map` the program is that of one device, and the context has a mesh in place of a count.
        devices = getattr(axes, "num_devices", 1)
        sharing = min(axes.mesh.size if hasattr(axes, "mesh") else devices, jax.local_device_count())

        def run(values: Sequence[Array]) -> list[Array]:
            return launch(kernel, values, batched, replaced, kind, toolchain.cores() // sharing)

        function = functools.partial(_spread, run, batched, devices)

    def bare(avals: Sequence[Any]) -> list[Any]:
        return [jax.core.ShapedArray(x.shape, x.dtype) for x in avals]

    with kernel.tracing():
        return mlir.lower_fun(function)(
            context.replace(avals_in=bare(context.avals_in), avals_out=bare(context.avals_out)), *args
        )
