"""JAX functions inside PyTorch's autograd. It needs the `torch` extra."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch


def _to_jax(tensor: Any) -> jax.Array:
    # A copy, because JAX reads it later, and PyTorch may have written to it by then.
    return jnp.from_dlpack(tensor.detach().clone(memory_format=torch.contiguous_format))


def _to_torch(array: jax.Array) -> Any:
    """A copy, because PyTorch may write to it. A batch that is spread over devices is gathered first."""
    return torch.from_dlpack(jax.device_put(array, min(array.devices(), key=lambda device: device.id))).clone()


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, compiled, on pytrees of tensors. Gradients flow through its float arguments and results.

    Arguments may also hold JAX arrays, which are constants. Random keys stay JAX arrays in the results.
    """

    def spreadable(array: jax.Array) -> Any:
        """An array from DLPack is pinned to one CPU device, and could not meet a state that is spread over all."""
        return jax.device_get(array) if next(iter(array.devices())).platform == "cpu" else array

    def flat(varied: list[Any], fixed: list[Any], structure: Any) -> Any:
        return function(*structure.unflatten([x if y is None else y for x, y in zip(fixed, varied)]))

    def floats(results: Any) -> list[jax.Array]:
        return [x for x in jax.tree.leaves(results) if jnp.issubdtype(x.dtype, jnp.floating)]

    forward = jax.jit(flat, static_argnums=2)

    @jax.jit(static_argnums=2)
    def backward(varied: list[Any], fixed: list[Any], structure: Any, seeds: list[jax.Array]) -> list[Any]:
        return jax.vjp(lambda varied: floats(flat(varied, fixed, structure)), varied)[1](seeds)[0]

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        arrays = [spreadable(_to_jax(x)) if torch.is_tensor(x) else x for x in leaves]
        needs = [torch.is_tensor(x) and x.requires_grad for x in leaves]
        varied, fixed = ([x if need == wanted else None for x, need in zip(arrays, needs)] for wanted in (True, False))
        results = forward(varied, fixed, structure)

        class Bridge(torch.autograd.Function):
            @staticmethod
            def forward(*_: Any) -> Any:
                return tuple(map(_to_torch, floats(results)))

            @staticmethod
            @torch.autograd.function.once_differentiable
            def backward(_: Any, *seeds: Any) -> Any:
                gradients = backward(varied, fixed, structure, [spreadable(_to_jax(seed)) for seed in seeds])
                return tuple(_to_torch(x) for x in gradients if x is not None)

        linked = iter(Bridge.apply(*(x for x, need in zip(leaves, needs) if need)))

        def converted(x: jax.Array) -> Any:
            if jnp.issubdtype(x.dtype, jnp.floating):
                return next(linked)
            return x if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else _to_torch(x)

        return jax.tree.map(converted, results)

    return call
