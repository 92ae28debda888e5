"""Evaluate a one-world jaxpr for many worlds at once, with the worlds on the last axis.

`jax.vmap` keeps moving the batch to the front, which leaves the short axes of a physics step innermost
and defeats vectorisation. Here every value has a trailing lane axis: of the tile's width, or of size 1 if
it is the same in all worlds. Derivatives are taken before this runs, so none need to pass through it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}

_ELEMENTWISE = """abs acos add add_any and asin atan2 ceil clamp convert_element_type copy cos div eq exp floor
    ge gt integer_pow is_finite le log lt max min mul ne neg not or pow rem round rsqrt select_n sign sin
    sqrt square stop_gradient sub tanh xor"""


def evaluate(closed: Any, args: Sequence[Array], width: int) -> list[Array]:
    """The outputs of a jaxpr, open or closed, on arguments that carry a lane axis."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.constvars, (jnp.asarray(c)[..., None] for c in getattr(closed, "consts", ()))))
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> Array:
        return jnp.asarray(var.val, var.aval.dtype)[..., None] if isinstance(var, Literal) else values[var]

    for eqn in jaxpr.eqns:
        with jax.named_scope(str(eqn.source_info.name_stack) or "."):
            results = RULES.get(eqn.primitive.name, _through_vmap)(eqn, width, *map(read, eqn.invars))
        values.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
    return [read(var) for var in jaxpr.outvars]


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def widen(x: Array, lanes: int) -> Array:
    return jnp.broadcast_to(x, (*x.shape[:-1], lanes))


def _common(args: Sequence[Array]) -> list[Array]:
    lanes = max(x.shape[-1] for x in args)
    return [widen(x, lanes) for x in args]


def _shape(eqn: JaxprEqn) -> tuple[int, ...]:
    return eqn.outvars[0].aval.shape  # type: ignore[attr-defined]


def _through_vmap(eqn: JaxprEqn, width: int, *args: Array) -> Any:
    """Right for any primitive, and slow for most."""
    bind = functools.partial(eqn.primitive.bind, **eqn.primitive.get_bind_params(eqn.params))
    return jax.vmap(bind, -1, -1, axis_size=max((x.shape[-1] for x in args), default=1))(
        *(args and _common(args))
    )


@rule(*_ELEMENTWISE.split())
def _elementwise(eqn: JaxprEqn, width: int, *args: Array) -> Array:
    shape = (*_shape(eqn), max(x.shape[-1] for x in args))
    return eqn.primitive.bind(*(jnp.broadcast_to(x, shape) for x in args), **eqn.params)


@rule("concatenate", "stack", "unstack", "split", "squeeze", "rev")
@rule("reduce_max", "reduce_min", "reduce_and", "reduce_or")
def _on_leading_axes(eqn: JaxprEqn, width: int, *args: Array) -> Any:
    return eqn.primitive.bind(*_common(args), **eqn.params)


@rule("optimization_barrier")
def _barrier(eqn: JaxprEqn, width: int, *args: Array) -> list[Array]:
    return [lax.optimization_barrier(x) for x in args]


def _reduce(x: Array, axes: Sequence[int], start: Any, combine: Callable[[Array, Array], Array]) -> Array:
    """A reduction that XLA compiles itself.

    It hands plain float reductions to a library, which is ten times slower at these sizes and cannot be
    called from a single native function. Rounding to the type's own precision, a no-op, hides the pattern.
    """
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return lax.reduce(x, jnp.array(start, x.dtype), combine, axes)
    bits = jnp.finfo(x.dtype)
    return lax.reduce(
        x,
        jnp.array(start, x.dtype),
        lambda a, b: lax.reduce_precision(combine(a, b), bits.nexp, bits.nmant),
        axes,
    )


@rule("reduce_sum")
def _sum(eqn: JaxprEqn, width: int, x: Array) -> Array:
    return _reduce(x, eqn.params["axes"], 0, lax.add)


@rule("reduce_min", "reduce_max")
def _extreme(eqn: JaxprEqn, width: int, x: Array) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return eqn.primitive.bind(x, **eqn.params)
    start, combine = (jnp.inf, lax.min) if eqn.primitive.name == "reduce_min" else (-jnp.inf, lax.max)
    return _reduce(x, eqn.params["axes"], start, combine)


@rule("broadcast_in_dim")
def _broadcast(eqn: JaxprEqn, width: int, x: Array) -> Array:
    shape = _shape(eqn)
    return lax.broadcast_in_dim(x, (*shape, x.shape[-1]), (*eqn.params["broadcast_dimensions"], len(shape)))


@rule("reshape")
def _reshape(eqn: JaxprEqn, width: int, x: Array) -> Array:
    order = eqn.params["dimensions"]
    return lax.reshape(x, (*_shape(eqn), x.shape[-1]), order and (*order, len(order)))


@rule("transpose")
def _transpose(eqn: JaxprEqn, width: int, x: Array) -> Array:
    return lax.transpose(x, (*eqn.params["permutation"], x.ndim - 1))


@rule("slice")
def _slice(eqn: JaxprEqn, width: int, x: Array) -> Array:
    start, limit, strides = (eqn.params[name] for name in ("start_indices", "limit_indices", "strides"))
    return lax.slice(x, (*start, 0), (*limit, x.shape[-1]), strides and (*strides, 1))


@rule("pad")
def _pad(eqn: JaxprEqn, width: int, x: Array, value: Array) -> Array:
    if value.shape[-1] > 1:
        return _through_vmap(eqn, width, x, value)
    return lax.pad(x, value[0], (*eqn.params["padding_config"], (0, 0, 0)))


def _shared_start(indices: Sequence[Array]) -> list[Array] | None:
    if any(i.shape[-1] > 1 for i in indices):
        return None
    return [*(i[0] for i in indices), jnp.zeros((), indices[0].dtype)]


@rule("dynamic_slice")
def _dynamic_slice(eqn: JaxprEqn, width: int, x: Array, *indices: Array) -> Array:
    if (start := _shared_start(indices)) is None:
        return _through_vmap(eqn, width, x, *indices)
    return lax.dynamic_slice(x, start, (*_shape(eqn), x.shape[-1]), allow_negative_indices=False)


@rule("dynamic_update_slice")
def _dynamic_update_slice(eqn: JaxprEqn, width: int, x: Array, update: Array, *indices: Array) -> Array:
    if (start := _shared_start(indices)) is None:
        return _through_vmap(eqn, width, x, update, *indices)
    x, update = _common([x, update])
    return lax.dynamic_update_slice(x, update, start, allow_negative_indices=False)


def _moves_whole_rows(eqn: JaxprEqn, table: Array, index: Array, rows: tuple[int, ...]) -> bool:
    """Whether a gather or scatter has the form that `math.indexing` writes."""
    windows, collapsed, mapped = eqn.params["dimension_numbers"][:3]
    return (
        (tuple(windows), tuple(collapsed), tuple(mapped)) == (tuple(range(1, table.ndim - 1)), (0,), (0,))
        and index.ndim == 3
        and rows[1:] == table.shape[1:-1]
        and eqn.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    )


@rule("gather")
def _gather(eqn: JaxprEqn, width: int, table: Array, index: Array) -> Array:
    if not _moves_whole_rows(eqn, table, index, _shape(eqn)):
        return _through_vmap(eqn, width, table, index)
    if index.shape[-1] == 1:
        return table.at[index[:, 0, 0]].get(mode="promise_in_bounds", wrap_negative_indices=False)
    index = index.reshape(len(index), *(1,) * (table.ndim - 2), width)
    return jnp.take_along_axis(table, index, 0, mode="promise_in_bounds", wrap_negative_indices=False)


@rule("scatter-add")
def _scatter_add(eqn: JaxprEqn, width: int, table: Array, index: Array, values: Array) -> Array:
    if not _moves_whole_rows(eqn, table, index, values.shape[:-1]):
        return _through_vmap(eqn, width, table, index, values)
    # XLA's scatter neither vectorises nor fits in a native function, so this is a masked sum.
    hit = index[None, :, 0] == jnp.arange(len(table), dtype=index.dtype)[:, None, None]
    hit = hit.reshape(*hit.shape[:2], *(1,) * (table.ndim - 2), hit.shape[-1])
    return table + _reduce(jnp.where(hit, values[None], 0), (1,), 0, lax.add)


@rule("tile_min")
def _tile_min(eqn: JaxprEqn, width: int, x: Array) -> Array:
    return jnp.min(x, -1, keepdims=True)


@rule("jit", "closed_call", "custom_jvp_call", "remat2", "checkpoint")
def _call(eqn: JaxprEqn, width: int, *args: Array) -> list[Array]:
    return evaluate(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], args, width)


def _carry(values: Sequence[Array], width: int) -> list[Array]:
    """Loop state has full width, except for counters: those are the same in all worlds."""
    return [x if x.shape == (1,) and jnp.issubdtype(x.dtype, jnp.integer) else widen(x, width) for x in values]


@rule("scan")
def _scan(eqn: JaxprEqn, width: int, *args: Array) -> list[Array]:
    body = eqn.params["jaxpr"]
    # The parameters that count these differ between JAX versions; the ranks do not.
    carried = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(eqn.outvars, body.out_avals))  # type: ignore[attr-defined]
    whole = sum(x.ndim - 1 == inner.ndim for x, inner in zip(args, body.in_avals))
    constants, start, slices = args[: whole - carried], args[whole - carried : whole], args[whole:]

    def advance(carry: list[Array], sliced: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        results = evaluate(body, [*constants, *carry, *sliced], width)
        return _carry(results[:carried], width), results[carried:]

    settings = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(advance, _carry(start, width), slices, **settings)
    return last + stacked


@rule("while")
def _while(eqn: JaxprEqn, width: int, *args: Array) -> list[Array]:
    split = eqn.params["cond_nconsts"]
    end = split + eqn.params["body_nconsts"]
    return lax.while_loop(
        lambda carry: evaluate(eqn.params["cond_jaxpr"], [*args[:split], *carry], width)[0].reshape(()),
        lambda carry: _carry(evaluate(eqn.params["body_jaxpr"], [*args[split:end], *carry], width), width),
        _carry(args[end:], width),
    )


@rule("cond")
def _cond(eqn: JaxprEqn, width: int, index: Array, *args: Array) -> list[Array]:
    if index.shape[-1] > 1:
        return _through_vmap(eqn, width, index, *args)

    def branch(jaxpr: Any) -> list[Array]:
        return [widen(x, width) for x in evaluate(jaxpr, args, width)]

    return lax.switch(index[0], [functools.partial(branch, jaxpr) for jaxpr in eqn.params["branches"]])
