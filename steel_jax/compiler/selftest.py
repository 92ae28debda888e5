"""A small program that our code must get right on a device, against plain JAX, before any kernel runs there."""

import concurrent.futures
import ctypes
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler import backend, cache, gpu, toolchain
from steel_jax.compiler.build import Kind
from steel_jax.compiler.fingerprint import Fingerprint, Memo
from steel_jax.compiler.kernel import Kernel
from steel_jax.compiler.launch import launch
from steel_jax.compiler.padding import padded
from steel_jax.compiler.sharing import share
from steel_jax.compiler.tile_min import tile_any

ROWS = 9
TOLERANCE = 1e-4
"""The program's values are of order 1, and no rounding changes a choice in it."""
CPU_WORLDS = 4099
"""Enough for several threads, and the last tile is not full."""
_VERDICTS = Memo(dict[Kind, bool]())


def program(weights: Array, x: Array, places: Array) -> Array:
    """Has each kind of statement and node. `x` and the result are [row, 3], and so are the shared `weights`."""
    rows = lax.select(padded(places > 2)[:, None] & (weights != 0), lax.sin(x) * lax.sqrt(weights), 0.5 * x)
    table = lax.scatter_add(
        rows[np.arange(ROWS) * 4 % ROWS], places[:, None], x, lax.ScatterDimensionNumbers((1,), (0,), (0,))
    )

    def is_unfinished(now: tuple[Array, Array]) -> Array:
        return tile_any(now[0] < places[0])

    def turn(now: tuple[Array, Array]) -> tuple[Array, Array]:
        row = lax.dynamic_index_in_dim(table, now[0], keepdims=False, allow_negative_indices=False)
        return now[0] + 1, lax.select(now[0] < places[0], 0.5 * now[1] + row, now[1])

    total = lax.while_loop(is_unfinished, turn, (jnp.int32(0), x[0]))[1] + rows.sum(0)
    is_even = lax.rem(places[1], 2) == 0
    scale = lax.cond(tile_any(is_even), lambda: lax.select(is_even, lax.exp(-x.max()), x[0, 0]), lambda: x[0, 0])
    history = lax.scan(lambda last, row: (row - 0.5 * last, last), total, table)[1]
    gathered, filled = table.at[places].get(mode="promise_in_bounds"), jnp.arange(ROWS) >= places[2]
    shared = share(lambda fetch, item: fetch(table, item) * fetch(2 * weights.T, item % 3).max(), filled)
    gathered += jnp.where(filled[:, None], shared.whole(), 0)
    return lax.sin((history + scale * gathered) / (4 + places[:, None].astype(x.dtype)))


def passes(kind: Kind) -> bool:
    """Whether code of this kind is right on this process's devices. If not, it warns, once."""
    with _VERDICTS as verdicts:
        if kind not in verdicts:
            # This is called while JAX traces or lowers the caller's program. A new thread has none of that state.
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                fault = pool.submit(_first_fault, kind).result()
            verdicts[kind] = fault is None
            if fault:
                warnings.warn(
                    f"steel_jax runs as plain JAX, which is several times slower, because its own code failed a "
                    f"self-test on {fault}",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return verdicts[kind]


def _first_fault(kind: Kind) -> str | None:
    """Only a pass is kept on disk. A refusal may be a passing one, such as a lack of memory."""
    # With no GPU here, the program is being compiled for one elsewhere, and there is nothing to try.
    devices = backend.gpus() if kind == "gpu" else jax.local_devices(backend="cpu")
    for device in {device.device_kind: device for device in reversed(devices)}.values():
        try:
            code, where = Fingerprint(program), _driver_version() if kind == "gpu" else toolchain.host()
            key = cache.digest(code.digest, kind, device.device_kind, device.client.platform_version, where)
            cache.remembered(key if code.is_portable else None, lambda device=device: _compare(kind, device))  # type: ignore[misc]
        except Exception as error:
            return f"{device.device_kind}: {type(error).__name__}: {error}"
    return None


def _driver_version() -> int:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _worlds(kind: Kind) -> int:
    """On a GPU, more tiles than blocks, so that some block takes two."""
    if kind != "gpu":
        return CPU_WORLDS
    multiprocessors = backend.multiprocessors()
    block = gpu.block_for(2**30, multiprocessors)
    return (gpu.resident_blocks(block, multiprocessors) + 1) * block.worlds + 3


def _compare(kind: Kind, device: Any) -> bool:
    """Runs a batch and a lone world, in a loop as a rollout does. Raises unless they agree with plain JAX."""
    rng, worlds = np.random.default_rng(0), _worlds(kind)
    weights, x = (rng.uniform(0.1, 1, (*batch, ROWS, 3)).astype(np.float32) for batch in ((), (worlds,)))
    places = np.sort(rng.integers(ROWS, size=(worlds, ROWS), dtype=np.int32))

    def function(args: Sequence[Array], lazy: bool) -> list[Array]:
        return [program(*args)]

    def twice(step: Any, weights: Array, x: Array, places: Array) -> Array:
        return lax.fori_loop(0, 2, lambda _, x: step(weights, x, places), x)

    @jax.jit
    def errors(weights: Array, x: Array, places: Array) -> Array:
        def ours(*args: Array) -> Array:
            batched = (False, *[args[1].ndim > weights.ndim] * 2)
            return launch(kernel, args, batched, ((1, 0),), kind, toolchain.cores())[0]

        expected = twice(jax.vmap(program, (None, 0, 0)), weights, x, places)
        found = twice(ours, weights, x, places), twice(ours, weights, x[0], places[0])[None]
        return jnp.abs(jnp.concatenate([found[0] - expected, found[1] - expected[:1]]))

    with jax.enable_x64(False), jax.disable_jit(False), jax.transfer_guard("allow"), jax.numpy_rank_promotion("allow"):
        kernel = Kernel("selftest", function, (weights, x[0], places[0]), backend.Backend(), lazy=False)
        worst = np.max(np.asarray(errors(*jax.device_put((weights, x, places), device))))
    if not worst < TOLERANCE:
        raise ArithmeticError(f"a result is {worst:.2g} away from that of plain JAX")
    return True
