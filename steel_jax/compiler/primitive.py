"""A kernel as one JAX primitive, with its own JVP, transpose and batching rules.

Batching only notes which operands have a world axis; code is generated when the kernel is lowered. A derivative of a
kernel is another kernel, so every order and mode composes with `vmap`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from steel_jax.compiler import lowering
from steel_jax.compiler.backend import PLAIN
from steel_jax.compiler.flatten import KERNEL
from steel_jax.compiler.kernel import Kernel, Mask, kept, merged
from steel_jax.compiler.launch import Pairs

kernel_p = Primitive(KERNEL)
kernel_p.multiple_results = True


def varying_axes(values: Sequence[Any]) -> frozenset[str]:
    """The axes of an enclosing `jax.shard_map` along which any of the values differs."""
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in values))


def made_varying(tree: Any, axes: frozenset[str]) -> Any:
    """`tree`, typed as differing along these `axes` of an enclosing `jax.shard_map`."""

    def cast(x: Array) -> Array:
        missing = axes - varying_axes([x])
        return lax.pcast(x, tuple(sorted(missing)), to="varying") if missing else x

    return jax.tree.map(cast, tree) if axes else tree


def bind(kernel: Kernel, args: Sequence[Array], batched: Sequence[bool], replaced: Pairs = ()) -> list[Array]:
    """Calls the kernel. `replaced` pairs inputs with the outputs that had best overwrite them, in a loop."""
    args = made_varying(args, varying_axes(args))
    return kernel_p.bind(*args, kernel=kernel, batched=tuple(batched), replaced=replaced)


@kernel_p.def_impl
def _run(*args: Array, kernel: Kernel, batched: Mask, **_: Pairs) -> list[Array]:
    if lowering.trusted_kind(kernel.backend, jax.default_backend()) is None:
        # Operation by operation, which is what `disable_jit` and `debug_nans` come here for.
        return lowering.over_worlds(lambda *values: list(kernel.function(values, True)), args, batched)
    with jax.disable_jit(False):
        return _run_compiled(kernel, args, batched)


_run_compiled = jax.jit(bind, static_argnums=(0, 2))


@kernel_p.def_effectful_abstract_eval
def _result_types(*args: Any, kernel: Kernel, batched: Mask, **_: Pairs) -> tuple[list[Any], Any]:
    """The worlds are divided among devices as those of the arguments are."""
    batches = kept(args, batched)
    worlds = batches[0].shape[:1] if batches else ()
    for x, one, mapped in zip(args, kernel.inputs, batched, strict=True):
        if (x.shape, x.dtype) != (worlds * mapped + one.shape, one.dtype):
            raise TypeError(f"kernel {kernel.name} was made for {one}, not {x}; has jax_enable_x64 changed since?")
    meshed = [x for x in args if not x.sharding.mesh.empty]
    if not meshed:
        return [jax.core.ShapedArray(worlds + x.shape, x.dtype) for x in kernel.outputs], kernel.effects
    split = PartitionSpec(*[x.sharding.spec[0] for x in batches if x.sharding.spec[0]][:1])
    sharding, manual = NamedSharding(meshed[0].sharding.mesh, split), meshed[0].manual_axis_type
    types = [
        jax.core.ShapedArray(worlds + x.shape, x.dtype, sharding=sharding, manual_axis_type=manual)
        for x in kernel.outputs
    ]
    return types, kernel.effects


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, kernel: Kernel, batched: Mask, **_: Pairs
) -> tuple[list[Array], list[Array]]:
    """The JVP rule. No input is overwritten: reverse mode keeps them, and XLA would make a further copy of each."""
    moving = tuple(type(tangent) is not ad.Zero for tangent in tangents)
    count = len(kernel.outputs)
    recorded = bind(kernel.recorder or kernel, primals, batched)
    tape = recorded[count:]
    return recorded[:count], bind(
        kernel.tangent(moving),
        [*primals, *tape, *kept(tangents, moving)],
        [*batched, *[any(batched)] * len(tape), *kept(batched, moving)],
    )


def _transpose(seeds: Sequence[Any], *args: Any, kernel: Kernel, batched: Mask, **_: Pairs) -> list[Array | None]:
    """The transpose rule: it calls a cotangent kernel, and sums over the worlds for inputs that they share."""
    linear = tuple(map(ad.is_undefined_primal, args))
    if kernel.tangent_of:
        parent, moving = kernel.tangent_of
        count = len(parent.inputs) + len(parent.tape)
        known, wanted = list(args[:count]), (False,) * count + (True,) * (len(args) - count)
    else:
        # A linear map is its own derivative, at any point.
        parent, moving, wanted = kernel, linear, linear
        known = [jnp.zeros(x.aval.shape, x.aval.dtype) if unknown else x for x, unknown in zip(args, linear)]
    if all(type(seed) is ad.Zero for seed in seeds):
        return [None] * len(args)
    computed = tuple(moves or place in parent.carried for place, moves in enumerate(moving))
    replaced = tuple(
        (len(known) + place, sum(computed[:number]))
        for place, number in enumerate(parent.carried)
        if moving[number] and type(seeds[place]) is not ad.Zero
    )
    # One adjoint then serves every loss and every step of a rollout.
    seeds = list(map(ad.instantiate_zeros, seeds)) if parent.carried else seeds
    seeded = tuple(type(seed) is not ad.Zero for seed in seeds)
    pulled = bind(
        parent.cotangent(computed, seeded),
        [*known, *kept(seeds, seeded)],
        [*batched[: len(known)], *[any(batched)] * sum(seeded)],
        replaced,
    )
    pulled = merged([None] * len(args), wanted, kept(pulled, kept(moving, computed)))
    return [
        None if not unknown else x if mapped or not any(batched) else jnp.sum(x, 0)
        for x, unknown, mapped in zip(pulled, linear, batched)
    ]


def _batch(
    args: Sequence[Array], dims: Sequence[int | None], *, kernel: Kernel, batched: Mask, replaced: Pairs
) -> tuple[list[Array], list[int]]:
    """The batching rule. The axes of nested `vmap`s are flattened into one axis of worlds."""
    outer = next(x.shape[dim] for x, dim in zip(args, dims) if dim is not None)
    args = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(args, dims)]
    inner = next((x.shape[dim is not None] for x, dim, old in zip(args, dims, batched) if old), None)
    now = [old or dim is not None for old, dim in zip(batched, dims)]
    for group in kernel.groups if kernel.backend != PLAIN else ():
        now[group.start : group.stop] = [any(now[: group.stop])] * len(group)

    def flatten(x: Array, dim: int | None, old: bool, shape: tuple[int, ...]) -> Array:
        if inner is None:
            return x if dim is not None else jnp.broadcast_to(x, (outer, *shape))
        x = x.reshape(1 if dim is None else outer, inner if old else 1, *shape)
        return jnp.broadcast_to(x, (outer, inner, *shape)).reshape(outer * inner, *shape)

    flat = [
        flatten(x, dim, old, one.shape) if mapped else x
        for x, dim, old, mapped, one in zip(args, dims, batched, now, kernel.inputs)
    ]
    results = bind(kernel, flat, now, replaced)
    return results if inner is None else [x.reshape(outer, inner, *x.shape[1:]) for x in results], [0] * len(results)


ad.primitive_jvps[kernel_p] = _jvp
ad.primitive_transposes[kernel_p] = _transpose
batching.primitive_batchers[kernel_p] = _batch
mlir.register_lowering(kernel_p, functools.partial(lowering.lower, "other"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(kernel_p, functools.partial(lowering.lower, _platform), platform=_platform)
