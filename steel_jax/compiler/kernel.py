"""A kernel: a function of one world's arrays, and the kernels that are its derivatives.

Reverse mode keeps a kernel's inputs and recomputes the rest, unless the kernel brings an adjoint of its own.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.sharding import AbstractMesh

from steel_jax.compiler import cache
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.fingerprint import Fingerprint, Memo

Mask = tuple[bool, ...]
FlatFunction = Callable[[Sequence[Array], bool], Sequence[Array]]
"""(arrays, lazy) -> arrays. The flag `lazy` allows loops of run-time length, which have no reverse-mode derivative."""
TRACED_CODE = Memo(jax.make_user_context())
"""Which version of the code is being traced. JAX's caches of traces go by it, so none outlives a patch."""


def kept(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    """The values at which `mask` is true."""
    return [value for value, keep in zip(values, mask, strict=True) if keep]


def merged(values: Sequence[Any], mask: Sequence[bool], replacements: Sequence[Any]) -> list[Any]:
    """`values`, with `replacements` in turn where `mask` is true. It undoes `kept`."""
    new = iter(replacements)
    return [next(new) if replace else value for value, replace in zip(values, mask, strict=True)]


def all_finite(tree: Any) -> Array:
    """Whether no leaf has a NaN or an infinity."""
    return functools.reduce(jnp.logical_and, [jnp.all(jnp.isfinite(x)) for x in jax.tree.leaves(tree)])


def types_of(values: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    """The shape and dtype of each."""
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in values]


class Kernel:
    """A function of fixed input types with float outputs, and the kernels derived from it.

    It is traced only when its code is not found under its `identity`.
    """

    def __init__(
        self,
        name: str,
        function: FlatFunction,
        inputs: Sequence[Any],
        backend: Backend,
        *,
        lazy: bool,
        source: Fingerprint | None = None,
    ) -> None:
        self.name, self.function, self.inputs, self.backend, self.lazy = name, function, types_of(inputs), backend, lazy
        self.source = source
        """All that `function` can depend on, as it was when the kernel was made."""
        self.lineage: tuple[Any, ...] = ()
        """How it was derived from the kernel that was made from `source`."""
        self.x64, self.code = bool(jax.enable_x64.value), TRACED_CODE.value.value
        self.effects: Any = frozenset()
        self.recorder: Kernel | None = None
        """With an `Adjoint`, the kernel that gives the outputs and then the tape."""
        self.pull: Callable[..., Sequence[Array]] | None = None
        self.drops_nonfinite = False
        self.tangent_of: tuple[Kernel, Mask] | None = None
        """For a JVP, the primal kernel and the mask of its inputs that have tangents."""
        self.carried = range(0)
        """The inputs that the outputs replace in the next call."""
        self.groups: list[range] = []
        """Inputs that are all batched if any of them, or any before them, is. Fewer variants are then compiled."""
        self.jaxpr = functools.cache(self._trace)
        self.tangent = functools.cache(self._tangent)
        self.cotangent = functools.cache(self._cotangent)

    def __repr__(self) -> str:
        return self.name

    @property
    def identity(self) -> str | None:
        """What determines its jaxpr in any process while the `source` holds. None if only tracing can tell."""
        return (
            cache.digest(self.source.digest, self.x64, self.lineage)
            if self.source and self.source.is_portable
            else None
        )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The settings for one world's code, whenever and wherever it comes to be traced."""
        with jax.enable_x64(self.x64), jax.disable_jit(False), jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            yield

    def as_made(self) -> contextlib.AbstractContextManager[Any]:
        """For a later trace. It shares JAX's caches with the earlier ones, unless the code has changed since."""
        if self.source is None:
            return contextlib.nullcontext()
        return TRACED_CODE.value(self.code if self.source.holds() else object())

    def _trace(self, lazy: bool) -> Any:
        if lazy and not self.lazy:
            return self.jaxpr(False)
        with self.tracing(), self.as_made():
            jaxpr = jax.make_jaxpr(lambda *args: list(self.function(args, lazy)))(*self.inputs)
        # Buffers may have been sized for the outputs that were promised.
        if "outputs" in vars(self) and types_of(jaxpr.out_avals) != self.outputs:
            raise TypeError(f"kernel {self.name} gives {jaxpr.out_avals} in place of {self.outputs}")
        return jaxpr

    @functools.cached_property
    def outputs(self) -> list[jax.ShapeDtypeStruct]:
        """The types of one world's results. Where they are known, assigning them saves a trace."""
        return types_of(self.jaxpr(True).out_avals)

    @property
    def tape(self) -> list[jax.ShapeDtypeStruct]:
        """The types of the residuals that an `Adjoint` records. Without one there are none."""
        return self.recorder.outputs[len(self.outputs) :] if self.recorder else []

    def derived(
        self, suffix: str, function: FlatFunction, inputs: Sequence[Any], *variant: Mask, lazy: bool
    ) -> "Kernel":
        """A new kernel with this one's settings. Its identity follows from this one's, `suffix` and `variant`."""
        kernel = Kernel(f"{self.name}_{suffix}", function, inputs, self.backend, lazy=lazy, source=self.source)
        kernel.lineage = (*self.lineage, suffix, variant)
        kernel.x64, kernel.code, kernel.effects, kernel.groups = self.x64, self.code, self.effects, list(self.groups)
        return kernel

    def _of(self, moving: Mask, args: Sequence[Array], lazy: bool) -> Callable[..., list[Array]]:
        """This kernel as a function of its `moving` arguments."""
        return lambda *varied: jaxpr_as_fun(self.jaxpr(lazy))(*merged(args, moving, varied))

    def _tangent(self, moving: Mask) -> "Kernel":
        """(inputs, tape, tangents of the moving inputs) -> tangents of the outputs."""
        count, known = len(self.inputs), len(self.inputs) + len(self.tape)

        def function(args: Sequence[Array], lazy: bool) -> Sequence[Array]:
            primals = args[:count]
            return jax.jvp(self._of(moving, primals, lazy), kept(primals, moving), list(args[known:]))[1]

        inputs = self.inputs + self.tape + kept(self.inputs, moving)
        kernel = self.derived("jvp", function, inputs, moving, lazy=self.lazy)
        kernel.tangent_of, kernel.outputs = (self, moving), self.outputs
        return kernel

    def _cotangent(self, moving: Mask, seeded: Mask) -> "Kernel":
        """(inputs, tape, cotangents of the seeded outputs) -> cotangents of the moving inputs."""
        count, known = len(self.inputs), len(self.inputs) + len(self.tape)

        def function(args: Sequence[Array], lazy: bool) -> Sequence[Array]:
            seeds = merged([jnp.zeros(x.shape, x.dtype) for x in self.outputs], seeded, args[known:])
            if self.pull:
                return kept(self.pull([*args[:known], *seeds], moving, lazy), moving)
            primals = args[:count]
            results, pull = jax.vjp(self._of(moving, primals, False), *kept(primals, moving))
            if not self.drops_nonfinite:
                return pull(seeds)
            is_finite = all_finite(results)
            return [jnp.where(is_finite, x, 0) for x in pull(seeds)]

        inputs = self.inputs + self.tape + kept(self.outputs, seeded)
        kernel = self.derived("vjp", function, inputs, moving, seeded, lazy=self.pull is not None)
        kernel.outputs = kept(self.inputs, moving)
        if self.carried:
            kernel.groups.append(range(count, len(inputs)))
        return kernel
