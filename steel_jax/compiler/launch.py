"""A kernel's compiled code as a call in an XLA program."""

import ctypes
import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.compiler import cache, toolchain
from steel_jax.compiler.build import Compiled, Target, build
from steel_jax.compiler.handler import ALIGNMENT

if TYPE_CHECKING:
    from steel_jax.compiler.kernel import Kernel

Pairs = tuple[tuple[int, int], ...]
"""Numbers of inputs, each with that of an output."""
OPERATIONS_PER_THREAD = 50_000
"""The least work that is worth another thread. It takes about as long as waking one."""
LOADED: dict[str, Compiled] = {}
"""All that this process has compiled or found, by the name that XLA knows it by."""
_LOADING = threading.Lock()


def world_count(args: Sequence[Any], batched: Sequence[bool]) -> int:
    """The size of the batch, or 1 if no argument is batched."""
    return next((x.shape[0] for x, mapped in zip(args, batched) if mapped), 1)


def _names(kernel: "Kernel", batched: Sequence[bool], target: Target) -> tuple[str, str]:
    """The code's key in the cache, and its name for XLA."""
    key = cache.digest(kernel.identity, tuple(batched), target)
    return key, f"steel_jax_{kernel.name}_{key[:32]}"


def compiled(kernel: "Kernel", batched: Sequence[bool], target: Target) -> tuple[str, Compiled]:
    """The code and its name. It depends neither on the number of worlds nor on the caller."""

    def make() -> tuple[Any, ...]:
        with kernel.tracing():
            return tuple(build(kernel.jaxpr(True), batched, target))

    key, name = _names(kernel, batched, target)
    with _LOADING:
        if name not in LOADED:
            found = Compiled(*(cache.remembered(key, make) if kernel.persists else make()))
            if target.kind != "gpu":
                address = ctypes.c_void_p(toolchain.link(found.code, "handler"))
                jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(address), platform="cpu")
                found = found._replace(code=[])
            LOADED[name] = found
    return name, LOADED[name]


def launch(
    kernel: "Kernel", args: Sequence[Array], batched: Sequence[bool], replaced: Pairs, target: Target, cores: int
) -> list[Array]:
    """The outputs for every world, on one device. Batched arguments and results have the worlds on their first axis."""
    worlds = world_count(args, batched)
    types = [jax.ShapeDtypeStruct((worlds,) * any(batched) + x.shape, x.dtype) for x in kernel.outputs]
    results = [None if math.prod(x.shape) else jnp.zeros(x.shape, x.dtype) for x in types]
    written = [x for x in types if math.prod(x.shape)]
    if not written:
        return results  # type: ignore[return-value]
    if worlds == 1 and target.kind == "cpu" and _names(kernel, batched, target)[1] not in LOADED:
        # A batch of one lies in memory as one world does, whose code is faster. That is not worth a second compile.
        batched, target = [False] * len(batched), target._replace(width=1)
    name, code = compiled(kernel, batched, target)
    buffers = dict(enumerate(args))
    for pack in code.packs:
        count = worlds if batched[pack[0]] else 1
        buffers[pack[0]] = jnp.concatenate([args[number].reshape(count, -1) for number in pack], 1)
    read = [buffers[number] for number in code.buffers if number in buffers]
    tiles, tile_bytes = -(-worlds // target.width), code.world_bytes * target.width
    if target.kind == "gpu":
        written.append(jax.ShapeDtypeStruct((tiles, max(tile_bytes, 1)), np.uint8))
        found = iter(_on_gpu(code, tiles, target.block.threads, [jnp.full(1, worlds, np.int32), *read], written))
    else:
        threads = max(min(cores, tiles, tiles * code.operations // OPERATIONS_PER_THREAD), 1)
        written.append(jax.ShapeDtypeStruct((threads, tile_bytes + ALIGNMENT), np.uint8))
        # In a rollout, XLA would otherwise copy each result back to where the next step reads it.
        aliases = {
            code.buffers.index(number): sum(empty is None for empty in results[:place])
            for number, place in replaced
            if number in code.spent and args[number].shape == types[place].shape
        }
        found = iter(jax.ffi.ffi_call(name, written, input_output_aliases=aliases)(*read))
    return [next(found) if empty is None else empty for empty in results]


def _on_gpu(code: Compiled, blocks: int, threads: int, args: Sequence[Array], types: Sequence[Any]) -> Sequence[Array]:
    """XLA's own target for PTX launches the kernel on its stream, with the arguments and results as parameters."""
    text = code.code[0].decode().translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\t"): " "})
    fields = {"name": '"kernel"', "kernel_type": '"ptx"', "kernel_data": f'"{text}"', "shared_mem_bytes": 0}
    fields |= {"grid_x": blocks, "grid_y": 1, "grid_z": 1, "block_x": threads, "block_y": 1, "block_z": 1}
    fields["output_indices"] = list(range(len(args), len(args) + len(types)))
    config = "{" + ", ".join(f"{name} = {value}" for name, value in fields.items()) + "}"
    return jax.ffi.ffi_call("__gpu$xla.gpu.ptx", types, custom_call_api_version=2, legacy_backend_config=config)(*args)
