"""A kernel's compiled code as a call in an XLA program."""

import contextlib
import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.compiler import cache, dump, gpu, toolchain
from steel_jax.compiler.backend import multiprocessors
from steel_jax.compiler.build import Compiled, Kind, Target, build
from steel_jax.compiler.fingerprint import Fingerprint, Memo
from steel_jax.compiler.flatten import Flat
from steel_jax.compiler.handler import ALIGNMENT
from steel_jax.compiler.kernel import Kernel

Pairs = tuple[tuple[int, int], ...]
"""Numbers of inputs, each with that of an output."""
OPERATIONS_PER_THREAD = 50_000
"""The least work that is worth another thread. It takes about as long as waking one."""
LOADED = Memo(dict[str, Compiled]())
"""All that this process has compiled or found, by the name that XLA knows it by."""


class Variant(NamedTuple):
    """One of the codes of a kernel."""

    batched: tuple[bool, ...]
    target: Target


def world_count(args: Sequence[Any], batched: Sequence[bool]) -> int:
    """The size of the batch, or 1 if no argument is batched."""
    return next((x.shape[0] for x, mapped in zip(args, batched) if mapped), 1)


class _Outdated(Exception):
    """Code has been patched since the kernel was made, so its identity no longer says what it traces to."""


def _compiled(kernel: Kernel, variants: Sequence[Variant]) -> tuple[str, Variant, Compiled]:
    """The first of the `variants` that is loaded, or else the last. Each name and code serves any number of worlds."""

    def load(identity: str, *, by_source: bool, persists: bool) -> tuple[str, Variant, Compiled]:
        def make() -> tuple[Any, ...]:
            jaxpr = kernel.jaxpr(True)
            if by_source and not (kernel.source and kernel.source.holds()):
                raise _Outdated
            with kernel.tracing(), kernel.as_made():
                return tuple(build(jaxpr, *variant, name))

        with LOADED as loaded:
            for variant in variants:
                name = f"steel_jax_{kernel.name}_{cache.digest(identity, variant)[:32]}"
                if name in loaded:
                    return name, variant, loaded[name]
            code = Compiled(*cache.remembered(name if persists and not dump.folder() else None, make))
            if variant.target.kind != "gpu":
                address = ctypes.c_void_p(toolchain.link(code.code, "handler"))
                jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(address), platform="cpu")
                code = code._replace(code=[])
            loaded[name] = code
            return name, variant, code

    if kernel.identity:
        with contextlib.suppress(_Outdated):
            return load(kernel.identity, by_source=True, persists=True)
    # A kernel with code from elsewhere in it is known by what it traces to.
    compiler = Fingerprint(build)
    with kernel.as_made():
        identity = cache.digest(compiler.digest, Flat(kernel.jaxpr(True)).content)
    return load(identity, by_source=False, persists=compiler.is_portable)


def launch(
    kernel: Kernel, args: Sequence[Array], batched: Sequence[bool], replaced: Pairs, kind: Kind, cores: int
) -> list[Array]:
    """The outputs for every world, on one device. Batched arguments and results have the worlds on their first axis."""
    worlds = world_count(args, batched)
    types = [jax.ShapeDtypeStruct((worlds,) * any(batched) + x.shape, x.dtype) for x in kernel.outputs]
    results = [None if math.prod(x.shape) else jnp.zeros(x.shape, x.dtype) for x in types]
    written = [x for x in types if math.prod(x.shape)]
    if not written:
        return results  # type: ignore[return-value]
    target = kernel.backend.target(kind, worlds if any(batched) else None, max(x.dtype.itemsize for x in types))
    variants = [Variant(tuple(batched), target)]
    if worlds == 1 and kind == "cpu":
        # A batch of one lies in memory as one world does, whose code is faster. That is not worth a second compile.
        variants.append(Variant((False,) * len(batched), target._replace(width=1)))
    name, (batched, target), code = _compiled(kernel, variants)
    buffers = dict(enumerate(args))
    for pack in code.packs:
        count = worlds if batched[pack[0]] else 1
        buffers[pack[0]] = jnp.concatenate([args[number].reshape(count, -1) for number in pack], 1)
    read = [buffers[number] for number in code.buffers if number in buffers]
    tiles, tile_bytes = -(-worlds // target.width), code.world_bytes * target.width
    if kind == "gpu":
        blocks = min(tiles, gpu.resident_blocks(target.block, multiprocessors()))
        written.append(jax.ShapeDtypeStruct((blocks, max(tile_bytes, 1)), np.uint8))
        found = iter(_on_gpu(code, blocks, target.block.threads, [jnp.full(1, worlds, np.int32), *read], written))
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
