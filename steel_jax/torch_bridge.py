"""JAX functions inside PyTorch's autograd. It needs the `torch` extra.

Each derivative of a bridged function is another bridged function, so every order and mode composes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from steel_jax.compiler.kernel import Mask, kept, merged


def _to_jax(tensor: Any) -> Any:
    tensor = tensor.detach()
    if tensor.is_cuda and jax.default_backend() == "gpu":
        return jnp.from_dlpack(tensor)
    tensor = tensor.cpu()
    # NumPy is a far shorter way than DLPack, for the types that it has.
    if tensor.dtype in (torch.float32, torch.float64, torch.int32, torch.uint32):
        return tensor.numpy()
    # An array from DLPack is pinned to one CPU device, and could not meet a state that is spread over all.
    return jax.device_get(jnp.from_dlpack(tensor))


def _to_torch(array: jax.Array, device: Any) -> Any:
    """A copy, because PyTorch may write to it. With no `device`, it stays on JAX's GPU if PyTorch can use that."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array
    source = min(array.devices(), key=lambda device: device.id)
    if source.platform == "gpu" and (torch.cuda.is_available() if device is None else device.type == "cuda"):
        # A batch that is spread over devices is gathered first.
        return torch.from_dlpack(jax.device_put(array, source)).to(device=device, copy=True)
    host = np.array(array)
    if host.dtype.isbuiltin == 1:
        return torch.from_numpy(host).to(device=device)
    return torch.from_numpy(host.view(f"i{host.itemsize}")).view(getattr(torch, host.dtype.name)).to(device=device)


def _device_of(args: Sequence[Any]) -> Any:
    """That of the first tensor off the CPU, as when PyTorch meets a CPU scalar. None if there is no tensor."""
    return min((x.device for x in args if torch.is_tensor(x)), key=lambda device: device.type == "cpu", default=None)


def _given(values: Sequence[Any]) -> Mask:
    return tuple(value is not None for value in values)


class _Bridged:
    """A function from arrays to a pytree, and those derived from it. Each is compiled once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = jax.jit(function)
        self.vjp, self.jvp, self.vmap = (functools.cache(method) for method in (self._vjp, self._jvp, self._vmap))

    def __call__(self, *args: Any) -> Any:
        # Copies, because JAX and the backward pass read them later, and PyTorch may have written to them by then.
        copies = [x.clone(memory_format=torch.contiguous_format) if torch.is_tensor(x) else x for x in args]
        *leaves, structure = _Call.apply(self, *copies)
        return structure.unflatten(leaves)

    def _part(self, args: Sequence[Any], moving: Mask, wanted: Mask) -> Callable[..., list[Any]]:
        """The `wanted` results as a function of the `moving` arguments. An infinite slope elsewhere makes no NaN."""
        return lambda *varied: kept(jax.tree.leaves(self.function(*merged(args, moving, varied))), wanted)

    def _vjp(self, moving: Mask, seeded: Mask) -> "_Bridged":
        def pull(*values: Any) -> Any:
            args, seeds = values[: len(moving)], list(values[len(moving) :])
            return jax.vjp(self._part(args, moving, seeded), *kept(args, moving))[1](seeds)

        return _Bridged(pull)

    def _jvp(self, moving: Mask, wanted: Mask) -> "_Bridged":
        def push(*values: Any) -> Any:
            args, tangents = values[: len(moving)], list(values[len(moving) :])
            return jax.jvp(self._part(args, moving, wanted), kept(args, moving), tangents)[1]

        return _Bridged(push)

    def _vmap(self, axes: tuple[int | None, ...]) -> "_Bridged":
        return _Bridged(jax.vmap(self.function, axes))


class _Call(torch.autograd.Function):
    """(a `_Bridged`, its arguments) -> the leaves of its result, and then that result's structure."""

    @staticmethod
    def forward(bridged: _Bridged, *args: Any) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(bridged.function(*(_to_jax(x) if torch.is_tensor(x) else x for x in args)))
        device = _device_of(args)
        return *(_to_torch(x, device) for x in leaves), structure

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        context.bridged, *args = inputs
        context.is_tensor = tuple(map(torch.is_tensor, args))
        context.constants = [None if torch.is_tensor(x) else x for x in args]
        context.is_float = tuple(torch.is_tensor(x) and x.is_floating_point() for x in outputs[:-1])
        context.save_for_backward(*kept(args, context.is_tensor))
        context.save_for_forward(*kept(args, context.is_tensor))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        args, moving = merged(context.constants, context.is_tensor, context.saved_tensors), context.needs_input_grad[1:]
        gradients = context.bridged.vjp(moving, _given(seeds[:-1]))(*args, *kept(seeds, _given(seeds)))
        gradients = [gradient.to(x.device) for gradient, x in zip(gradients, kept(args, moving))]
        return None, *merged([None] * len(args), moving, gradients)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        args, moving = merged(context.constants, context.is_tensor, context.saved_tensors), _given(tangents)
        results = context.bridged.jvp(moving, context.is_float)(*args, *kept(tangents, moving))
        return *merged([None] * len(context.is_float), context.is_float, results), None

    @staticmethod
    def vmap(_: Any, axes: tuple[int | None, ...], bridged: _Bridged, *args: Any) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(bridged.vmap(axes[1:])(*args))
        return (*leaves, structure), (*(0 if torch.is_tensor(x) else None for x in leaves), None)


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a JAX function part of PyTorch's autograd.

    Derivatives of any order, in either mode, flow through its float arguments and results, and `torch.func` can
    transform it.

    Args:
        function: A function that `jax.jit` can compile, with positional arguments.

    Returns:
        The compiled function, on pytrees of tensors. Arguments may also hold JAX arrays, which are constants. Random
            keys stay JAX arrays in the results. Results are on the arguments' device, or on the first that is no CPU
            if they differ, and each gradient is on its argument's.
    """

    @functools.cache
    def bridged(structure: Any) -> _Bridged:
        return _Bridged(lambda *leaves: function(*structure.unflatten(leaves)))

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        return bridged(structure)(*leaves)

    return call
