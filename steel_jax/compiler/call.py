"""`call_kernel`, the compiler's entry: a function of one world's pytrees, run as one kernel."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import jaxpr_as_fun

from steel_jax.compiler import cache
from steel_jax.compiler.backend import PLAIN, Backend
from steel_jax.compiler.fingerprint import Fingerprint, Memo
from steel_jax.compiler.kernel import TRACED_CODE, Kernel, Mask, types_of
from steel_jax.compiler.primitive import bind


class Adjoint(NamedTuple):
    """A hand-written reverse mode. Both functions take the flag `lazy` of `FlatFunction` last."""

    record: Callable[..., Any]
    """(arguments) -> (results, tape of floats)"""
    pull: Callable[..., Any]
    """(arguments, tape, the results' cotangents, mask of the leaves that matter) -> the arguments' cotangents"""
    tape: Any = None
    """Arrays like the tape, if they are known without tracing `record`."""


def call_kernel(
    name: str,
    function: Callable[..., Any],
    args: Any,
    backend: Backend,
    *,
    adjoint: Adjoint | None = None,
    drops_nonfinite: bool = False,
    carries: bool = False,
) -> Any:
    """`function(args)` as one primitive. `function` must close over no traced value.

    Args:
        adjoint: With one, `function` takes the flag `lazy` of `FlatFunction` too.
        drops_nonfinite: A world whose results are not finite has zero gradient, so it cannot spoil that of
            arguments which worlds share.
        carries: The result is like `args[-1]`, and replaces it in the next call.
    """
    leaves, structure = jax.tree.flatten(args)
    source, skeleton = None, jax.tree.unflatten(structure, [...] * len(leaves))
    if backend != PLAIN:
        types = [(x.shape, str(x.dtype)) for x in leaves]
        code = TRACED_CODE.value.value
        base = code if isinstance(code, Fingerprint) and code.holds() else None
        source = Fingerprint(call_kernel, function, adjoint, skeleton, types, drops_nonfinite, carries, base=base)
    # A copy has none of what was derived from the static data and kept with it, perhaps by code that has changed since.
    structure = jax.tree.structure(copy.deepcopy(skeleton))
    shapes: dict[str, Any] = {}

    def flat(key: str, result: Any) -> list[Array]:
        values, shapes[key] = jax.tree.flatten(result)
        return values

    def forward(values: Sequence[Array], lazy: bool) -> list[Array]:
        return flat("results", function(jax.tree.unflatten(structure, values), *([lazy] if adjoint else [])))

    kernel = Kernel(name, forward, leaves, backend, lazy=adjoint is not None, source=source)
    kernel.drops_nonfinite = drops_nonfinite
    if carries:
        kernel.outputs = types_of(flat("results", args[-1]))
        kernel.carried = range(len(leaves) - len(kernel.outputs), len(leaves))
        kernel.groups.append(kernel.carried)
    if cache.remembered(kernel.identity, lambda: bool(kernel.jaxpr(True).effects)):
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
            kernel.recorder.outputs = kernel.outputs + types_of(flat("tape", adjoint.tape))
    results = bind(kernel, leaves, (False,) * len(leaves), tuple(zip(kernel.carried, itertools.count())))
    return shapes["results"].unflatten(results)


def fused(name: str, function: Callable[[Any], Any], args: Any, backend: Backend) -> Any:
    """`call_kernel` for a function that closes over objects of any library. Its code is found by what it traces to."""
    leaves, structure = jax.tree.flatten(args)
    types = jax.tree.unflatten(structure, types_of(leaves))
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(types)
    kernel = Kernel(name, lambda values, _: jaxpr_as_fun(closed)(*values), leaves, backend, lazy=False)
    kernel.outputs, kernel.drops_nonfinite = types_of(closed.out_avals), True
    return jax.tree.unflatten(jax.tree.structure(shapes), bind(kernel, leaves, (False,) * len(leaves)))


def jit_current(function: Callable[..., Any], static_argnums: Sequence[int] = ()) -> Callable[..., Any]:
    """`jax.jit` for a function that calls a kernel. It traces again if any code that it can reach has been patched."""
    compiled, latest = jax.jit(function, static_argnums=static_argnums), Memo[list[Fingerprint]]([])

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if not latest.value or not latest.value[0].holds():
            latest.value[:] = [Fingerprint(function)]
        with TRACED_CODE.value(latest.value[0]):
            return compiled(*args)

    return call
