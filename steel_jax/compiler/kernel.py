"""A one-world function as one JAX primitive, with its own JVP, transpose and batching rules.

`Kernel` holds a function and derives its derivatives, `call_kernel` makes and calls one, and `kernel_p` is the
primitive. Batching only notes which operands have a world axis; code is generated when the kernel is lowered.
A derivative of a kernel is another kernel, so every order and mode composes with `vmap`. Reverse mode
keeps a kernel's inputs and recomputes the rest, unless the kernel brings an `Adjoint`.
"""

import contextlib
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from steel_jax.compiler import cache, lowering
from steel_jax.compiler.fingerprint import fingerprint
from steel_jax.compiler.flatten import KERNEL
from steel_jax.compiler.launch import Pairs
from steel_jax.compiler.lowering import NO_MESH, Backend

Mask = tuple[bool, ...]
FlatFunction = Callable[[Sequence[Array], bool], Sequence[Array]]
"""(arrays, lazy) -> arrays. The flag `lazy` allows loops of run-time length, which have no reverse-mode derivative."""


class Adjoint(NamedTuple):
    """A hand-written reverse mode. Both functions take the flag `lazy` of `FlatFunction` last."""

    record: Callable[..., Any]
    """(arguments) -> (results, tape of floats)"""
    pull: Callable[..., Any]
    """(arguments, tape, the results' cotangents, mask of the leaves that matter) -> the arguments' cotangents"""
    tape: Any = None
    """Arrays like the tape, if they are known without tracing `record`."""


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


def _types(values: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in values]


class Kernel:
    """A function of fixed input types with float outputs, and the kernels derived from it.

    It is traced only when its code is not found under its `identity`.
    """

    def __init__(
        self, name: str, function: FlatFunction, inputs: Sequence[Any], backend: Backend, *, lazy: bool
    ) -> None:
        self.name, self.function, self.inputs, self.backend, self.lazy = name, function, _types(inputs), backend, lazy
        self.identity, self.persists = uuid.uuid4().hex, False
        self.x64 = bool(jax.enable_x64.value)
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

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The settings for one world's code, whenever and wherever it comes to be traced."""
        with jax.enable_x64(self.x64), jax.disable_jit(False), jax.sharding.use_abstract_mesh(NO_MESH):
            yield

    def _trace(self, lazy: bool) -> Any:
        if lazy and not self.lazy:
            return self.jaxpr(False)
        with self.tracing():
            jaxpr = jax.make_jaxpr(lambda *args: list(self.function(args, lazy)))(*self.inputs)
        # Buffers may have been sized for the outputs that were promised.
        if "outputs" in vars(self) and _types(jaxpr.out_avals) != self.outputs:
            raise TypeError(f"kernel {self.name} gives {jaxpr.out_avals} in place of {self.outputs}")
        return jaxpr

    @functools.cached_property
    def outputs(self) -> list[jax.ShapeDtypeStruct]:
        """The types of one world's results. Where they are known, assigning them saves a trace."""
        return _types(self.jaxpr(True).out_avals)

    @property
    def tape(self) -> list[jax.ShapeDtypeStruct]:
        """The types of the residuals that an `Adjoint` records. Without one there are none."""
        return self.recorder.outputs[len(self.outputs) :] if self.recorder else []

    def derived(
        self, suffix: str, function: FlatFunction, inputs: Sequence[Any], *variant: Mask, lazy: bool
    ) -> "Kernel":
        """A new kernel with this one's settings. Its identity follows from this one's, `suffix` and `variant`."""
        kernel = Kernel(f"{self.name}_{suffix}", function, inputs, self.backend, lazy=lazy)
        kernel.identity, kernel.persists = cache.digest(self.identity, suffix, variant), self.persists
        kernel.x64, kernel.effects, kernel.groups = self.x64, self.effects, list(self.groups)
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


def call_kernel(
    name: str,
    function: Callable[..., Any],
    args: Any,
    backend: Backend,
    *,
    adjoint: Adjoint | None = None,
    drops_nonfinite: bool = False,
    carries: bool = False,
    identity: str | None = None,
) -> Any:
    """`function(args)` as one primitive. `function` must close over no traced value.

    Args:
        adjoint: With one, `function` takes the flag `lazy` of `FlatFunction` too.
        drops_nonfinite: A world whose results are not finite has zero gradient, so it cannot spoil that of
            arguments which worlds share.
        carries: The result is like `args[-1]`, and replaces it in the next call.
        identity: What else `function` depends on, besides this package's code, its `name`, and the structure and
            types of `args` as they print. With it, compiled code is kept for other processes.
    """
    leaves, structure = jax.tree.flatten(args)
    shapes: dict[str, Any] = {}

    def flat(key: str, result: Any) -> list[Array]:
        values, shapes[key] = jax.tree.flatten(result)
        return values

    def forward(values: Sequence[Array], lazy: bool) -> list[Array]:
        return flat("results", function(jax.tree.unflatten(structure, values), *([lazy] if adjoint else [])))

    kernel = Kernel(name, forward, leaves, backend, lazy=adjoint is not None)
    kernel.drops_nonfinite = drops_nonfinite
    if identity is not None:
        types = [(x.shape, str(x.dtype)) for x in kernel.inputs]
        kernel.identity = cache.digest(fingerprint(), name, identity, str(structure), types, kernel.x64)
        kernel.persists = True
    if carries:
        kernel.outputs = _types(flat("results", args[-1]))
        kernel.carried = range(len(leaves) - len(kernel.outputs), len(leaves))
        kernel.groups.append(kernel.carried)
    if not kernel.persists or cache.remembered(kernel.identity, lambda: bool(kernel.jaxpr(True).effects)):
        kernel.effects = kernel.jaxpr(True).effects
    if adjoint:

        def record(values: Sequence[Array], lazy: bool) -> list[Array]:
            results, tape = adjoint.record(jax.tree.unflatten(structure, values), lazy)
            return jax.tree.leaves(results) + flat("tape", tape)

        def pull(values: Sequence[Array], moving: Mask, lazy: bool) -> list[Array]:
            parts = jax.tree_util.treedef_tuple([structure, shapes["tape"], shapes["results"]])
            return jax.tree.leaves(adjoint.pull(*jax.tree.unflatten(parts, values), moving, lazy))

        kernel.recorder, kernel.pull = kernel.derived("record", record, leaves, lazy=True), pull
        if adjoint.tape is not None:
            kernel.recorder.outputs = kernel.outputs + _types(flat("tape", adjoint.tape))
    results = _bind(kernel, leaves, (False,) * len(leaves), tuple(zip(kernel.carried, itertools.count())))
    return shapes["results"].unflatten(results)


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


def _bind(kernel: Kernel, args: Sequence[Array], batched: Sequence[bool], replaced: Pairs = ()) -> list[Array]:
    """`replaced` pairs inputs with the outputs that take their place in a loop, and so had best overwrite them."""
    args = made_varying(args, varying_axes(args))
    return kernel_p.bind(*args, kernel=kernel, batched=tuple(batched), replaced=replaced)


@kernel_p.def_impl
def _run(*args: Array, kernel: Kernel, batched: Mask, **_: Pairs) -> list[Array]:
    if kernel.backend.kind(jax.default_backend()) is None:
        # Operation by operation, which is what `disable_jit` and `debug_nans` come here for.
        return lowering.over_worlds(lambda *values: list(kernel.function(values, True)), args, batched)
    with jax.disable_jit(False):
        return _run_compiled(kernel, args, batched)


_run_compiled = jax.jit(_bind, static_argnums=(0, 2))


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
    recorded = _bind(kernel.recorder or kernel, primals, batched)
    tape = recorded[count:]
    return recorded[:count], _bind(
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
    pulled = _bind(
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
    for group in kernel.groups if kernel.backend != lowering.PLAIN else ():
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
    results = _bind(kernel, flat, now, replaced)
    return results if inner is None else [x.reshape(outer, inner, *x.shape[1:]) for x in results], [0] * len(results)


ad.primitive_jvps[kernel_p] = _jvp
ad.primitive_transposes[kernel_p] = _transpose
batching.primitive_batchers[kernel_p] = _batch
mlir.register_lowering(kernel_p, functools.partial(lowering.lower, "other"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(kernel_p, functools.partial(lowering.lower, _platform), platform=_platform)
