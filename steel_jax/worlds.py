"""Many worlds at once, over all devices."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from steel_jax.compiler.lowering import filled
from steel_jax.math.indexing import Tree, choose


def use_all_cores() -> int:
    """Make each CPU core a JAX device, for `vmap_worlds` to use. Call it before any array exists."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        jax.config.update("jax_num_cpu_devices", cores)
    except RuntimeError as error:
        raise RuntimeError("JAX has already started; call use_all_cores() right after the imports") from error
    return cores


def replicate(tree: Tree, worlds: int) -> Tree:
    """A batch of `worlds` copies of a state, control or model."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (worlds, *jnp.shape(leaf))), tree)


def reset(batch: Tree, mask: ArrayLike, fresh: Tree) -> Tree:
    """`batch` with the worlds of `mask` replaced by `fresh`, which is one state or a batch of them.

    Flags and solver memory are replaced too. Under `vmap`, `mask` is a scalar.
    """
    chosen = jnp.asarray(mask).astype(bool)

    def replace(old: Array, new: Array) -> Array:
        if old.shape[: chosen.ndim] != chosen.shape:
            raise ValueError(f"the mask has shape {chosen.shape}, and needs one entry per world of {old.shape}")
        return choose(chosen, jnp.broadcast_to(new, old.shape), old)

    return jax.tree.map(replace, batch, fresh)


def _mesh(worlds: int) -> Mesh:
    # Every host must take part, even with no world to spare for it.
    return Mesh(np.array(jax.devices()[: max(worlds, 1) if jax.process_count() == 1 else None]), ("worlds",))


def on_devices(batch: Tree, worlds: int) -> Tree:
    """`batch` where `vmap_worlds` reads it, so that calls neither move it nor compile again once it has moved."""
    mesh = _mesh(worlds)
    if mesh.size == 1:
        return batch
    return jax.device_put(batch, NamedSharding(mesh, PartitionSpec(None if worlds % mesh.size else "worlds")))


def vmap_worlds(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`jax.vmap(function, in_axes, out_axes)`, with the worlds divided among all devices.

    Any number of worlds will do. Gradients of arguments that the worlds share are summed over devices.
    """

    @functools.wraps(function)
    def mapped(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        axes = _leaf_axes(tuple(in_axes) if isinstance(in_axes, list) else in_axes, args)
        sizes = {jnp.shape(x)[axis] if jnp.ndim(x) else 0 for x, axis in zip(leaves, axes) if axis is not None}
        mesh = _mesh(min(sizes, default=1))
        # jax.vmap words the errors for a batch of no size or of several.
        if mesh.size == 1 or len(sizes) != 1:
            return jax.vmap(function, in_axes, out_axes)(*args)
        (worlds,) = sizes
        is_batch = [axis is not None for axis in axes]
        # Plain Python values stay as they are, so that they can still be sizes and switches.
        is_array = [isinstance(x, Array | np.ndarray) for x in leaves]

        def padded(x: Array, axis: int | None) -> Array:
            if isinstance(x, Array) and not isinstance(x, jax.core.Tracer) and len(x.sharding.device_set) < mesh.size:
                x = jax.device_get(x)  # it may be pinned to its device
            if axis is None:
                return x
            return filled(jnp.moveaxis(x, axis, 0), worlds + -worlds % mesh.size)

        def one_world(*arrays: Array | None) -> Any:
            return function(
                *jax.tree.unflatten(structure, [x if array is None else array for x, array in zip(leaves, arrays)])
            )

        spread = jax.shard_map(
            jax.vmap(one_world, tuple(0 if batch else None for batch in is_batch)),
            mesh=mesh,
            in_specs=tuple(PartitionSpec("worlds") if batch else PartitionSpec() for batch in is_batch),
            out_specs=PartitionSpec("worlds"),
            check_vma=False,
        )
        results = jax.jit(spread)(
            *(padded(x, axis) if array else None for x, axis, array in zip(leaves, axes, is_array))
        )
        outputs, shape = jax.tree.flatten(results)
        return jax.tree.unflatten(
            shape,
            [
                x[0] if axis is None else jnp.moveaxis(x[:worlds], 0, axis)
                for x, axis in zip(outputs, _leaf_axes(out_axes, results))
            ],
        )

    return mapped


def _leaf_axes(prefix: Any, tree: Any) -> list[int | None]:
    axes: list[int | None] = []
    jax.tree.map(
        lambda axis, part: axes.extend([axis] * len(jax.tree.leaves(part))),
        prefix,
        tree,
        is_leaf=lambda x: x is None,
    )
    return axes
