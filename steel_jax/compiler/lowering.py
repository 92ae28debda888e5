"""Which way a kernel runs on each platform: as our own code, divided among the devices, or as plain JAX."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from steel_jax.compiler import gpu, toolchain
from steel_jax.compiler.build import Kind, Target
from steel_jax.compiler.launch import Pairs, launch, world_count

if TYPE_CHECKING:
    from steel_jax.compiler.kernel import Kernel

NO_MESH = AbstractMesh((), ())
ASSUMED_CAPABILITY, ASSUMED_MULTIPROCESSORS = 9, 132
"""Those of an H100. With no GPU here, the program is being compiled for one elsewhere."""


class Backend(NamedTuple):
    """Where our own code runs. Elsewhere a kernel is plain JAX."""

    cpu: bool = True
    gpu: Literal[False, True, "interpret"] = False
    width: int | None = None
    """Worlds per vector on a CPU. By default, as many as suit its registers."""

    def kind(self, platform: str) -> Kind | None:
        """The kind of code to generate on one of JAX's platforms, or None for plain JAX."""
        if platform == "cpu" and sys.platform != "win32":
            return "interpreter" if self.gpu == "interpret" else "cpu" if self.cpu else None
        if platform not in ("cuda", "gpu") or not self.gpu:
            return None
        if self.gpu == "interpret":
            raise ValueError('gpu_kernels="interpret" is for a CPU; set JAX_PLATFORMS=cpu, or gpu_kernels=True')
        capability = float(getattr(jax.local_devices()[0], "compute_capability", ASSUMED_CAPABILITY))
        return "gpu" if capability >= gpu.OLDEST else None


PLAIN = Backend(cpu=False)


def target_of(kernel: "Kernel", batched: Sequence[bool], kind: Kind, worlds: int) -> Target:
    """What to compile for, to run a batch of `worlds` on one device."""
    if kind == "gpu":
        multiprocessors = getattr(jax.local_devices()[0], "core_count", ASSUMED_MULTIPROCESSORS)
        return Target(kind, gpu.MACHINE, *gpu.block_for(worlds, multiprocessors))
    if kind == "interpreter":  # as one multiprocessor, so that small batches meet every size of block
        return Target(kind, toolchain.host(), *gpu.block_for(worlds, 1))
    size = max((np.dtype(x.dtype).itemsize for x in kernel.outputs), default=4)
    width = kernel.backend.width or toolchain.host().vector_bytes // max(size, 4)
    return Target(kind, toolchain.host(), width if any(batched) else 1)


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
    platform: str, context: mlir.LoweringRuleContext, *args: Any, kernel: "Kernel", batched: Any, replaced: Pairs
) -> Any:
    """The primitive's lowering rule: a call of our own code, or the kernel's jaxpr for XLA to compile."""
    module, axes = context.module_context, context.module_context.axis_context
    # An exported program must run where this process's code is not loaded.
    kind = None if module.lowering_parameters.for_export else kernel.backend.kind(platform)
    if kind is None:

        def function(*values: Array) -> list[Array]:
            return over_worlds(jaxpr_as_fun(kernel.jaxpr(True)), values, batched)

    else:
        # Inside a `shard_map` the program is that of one device, and the context has a mesh in place of a count.
        devices = getattr(axes, "num_devices", 1)
        sharing = min(axes.mesh.size if hasattr(axes, "mesh") else devices, jax.local_device_count())

        def run(values: Sequence[Array]) -> list[Array]:
            target = target_of(kernel, batched, kind, world_count(values, batched))
            return launch(kernel, values, batched, replaced, target, toolchain.cores() // sharing)

        function = functools.partial(_spread, run, batched, devices)

    def bare(avals: Sequence[Any]) -> list[Any]:
        return [jax.core.ShapedArray(x.shape, x.dtype) for x in avals]

    with kernel.tracing():
        return mlir.lower_fun(function)(
            context.replace(avals_in=bare(context.avals_in), avals_out=bare(context.avals_out)), *args
        )
