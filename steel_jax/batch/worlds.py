"""Many worlds at once, over all devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from steel_jax.compiler import toolchain
from steel_jax.compiler.lowering import filled
from steel_jax.compiler.staging import staged
from steel_jax.math.indexing import Tree, choose


def use_all_cores() -> int:
    """Make each CPU core a JAX device, to shard arrays over. Call it before any array exists.

    A step uses all cores without it.

    Returns:
        The number of cores.
    """
    cores = toolchain.cores()
    try:
        jax.config.update("jax_num_cpu_devices", cores)
    except RuntimeError as error:
        raise RuntimeError("JAX has already started; call use_all_cores() right after the imports") from error
    return cores


def replicate(tree: Tree, worlds: int) -> Tree:
    """A batch of `worlds` copies of a state, control or model: each array gets a leading axis of that length."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (worlds, *jnp.shape(leaf))), tree)


def reset(batch: Tree, mask: ArrayLike, fresh: Tree) -> Tree:
    """Start some worlds of a batch again. Their flags and solver memory are replaced too.

    Args:
        batch: A state, or any other pytree, with the worlds on its leading axes.
        mask: [world]. True for the worlds to replace. Under `vmap` it is a scalar.
        fresh: What replaces them: one world's, or a whole batch.

    Returns:
        `batch`, with `fresh` in the worlds of `mask`.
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
    """`jax.vmap`, with the worlds divided among all devices.

    Any number of worlds will do. Gradients of arguments that the worlds share are summed over devices. Where the caller
    has chosen the devices, by a mesh or an outer `vmap_worlds`, that choice stands.

    Args:
        function: A function of one world.
        in_axes: Each argument's world axis, or None if the worlds share it, as in `jax.vmap`.
        out_axes: Each result's world axis.

    Returns:
        The function for a batch. It takes positional arguments only.
    """

    @functools.wraps(function)
    def mapped(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        axes = _leaf_axes(tuple(in_axes) if isinstance(in_axes, list) else in_axes, args)
        sizes = {jnp.shape(x)[axis] if jnp.ndim(x) else 0 for x, axis in zip(leaves, axes) if axis is not None}
        mesh, vmapped = _mesh(min(sizes, default=1)), jax.vmap(function, in_axes, out_axes)
        # jax.vmap words the errors for a batch of no size or of several.
        if mesh.size == 1 or len(sizes) != 1:
            return vmapped(*args)
        for x, axis in zip(leaves, axes):
            if axis is not None and jax.typeof(x).sharding.spec[axis]:
                return _along_explicit_mesh(vmapped, args, axes, x, axis)
        # A traced array may turn out to be pinned to one device, and JAX would then refuse a mesh of all. Where the
        # devices are one process's cores, a step needs no mesh to use them.
        if jax.sharding.get_abstract_mesh().axis_names or (_are_cores() and _is_traced(leaves)):
            return vmapped(*args)
        (worlds,) = sizes

        def one_world(*batches: Array | None) -> Any:
            return function(
                *jax.tree.unflatten(structure, [x if batch is None else batch for x, batch in zip(leaves, batches)])
            )

        def divided() -> Any:
            batches = [
                None if axis is None else filled(jnp.moveaxis(x, axis, 0), worlds + -worlds % mesh.size)
                for x, axis in zip(leaves, axes)
            ]
            split = PartitionSpec("worlds")
            spread = jax.shard_map(jax.vmap(one_world), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
            results = spread(*batches)
            outputs, shape = jax.tree.flatten(results)
            return jax.tree.unflatten(
                shape,
                [
                    x[0] if axis is None else jnp.moveaxis(x[:worlds], 0, axis)
                    for x, axis in zip(outputs, _leaf_axes(out_axes, results))
                ],
            )

        return staged(divided, functools.partial(_unpinned, mesh))

    return mapped


def _is_traced(leaves: list[Any]) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in (*leaves, jax.lax.iota(np.int32, 1)))


def _are_cores() -> bool:
    return jax.default_backend() == "cpu" and jax.process_count() == 1


def _along_explicit_mesh(
    vmapped: Callable[..., Any], args: Any, axes: list[int | None], batch: Array, axis: int
) -> Any:
    """For a `batch` whose type says how it is sharded, `jax.vmap` needs its mesh set, and all batches sharded alike."""
    (leaves, structure), sharding = jax.tree.flatten(args), jax.typeof(batch).sharding
    specs = [
        None if own is None else PartitionSpec(*[None] * (own % x.ndim), sharding.spec[axis])
        for x, own in zip(leaves, axes)
    ]
    if _is_traced(leaves):
        context: Any = jax.sharding.use_abstract_mesh(sharding.mesh)
    else:
        context = jax.set_mesh(batch.sharding.mesh)  # type: ignore[attr-defined]
    with context:
        leaves = [x if spec is None else jax.reshard(x, spec) for x, spec in zip(leaves, specs)]
        return vmapped(*jax.tree.unflatten(structure, leaves))


def _unpinned(mesh: Mesh, x: Any) -> Any:
    """An array that is committed to other devices than the mesh's, or to them in another order, is moved."""
    if not isinstance(x, Array) or isinstance(x, jax.core.Tracer) or not x.committed:
        return x
    if isinstance(x.sharding, NamedSharding) and list(x.sharding.mesh.devices.flat) == list(mesh.devices.flat):
        return x
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec())) if jax.process_count() == 1 else jax.device_get(x)


def _leaf_axes(prefix: Any, tree: Any) -> list[int | None]:
    axes: list[int | None] = []
    jax.tree.map(
        lambda axis, part: axes.extend([axis] * len(jax.tree.leaves(part))),
        prefix,
        tree,
        is_leaf=lambda x: x is None,
    )
    return axes
