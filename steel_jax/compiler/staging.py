"""`jax.jit` for closures. Their code is found again by what they trace to, so a new closure compiles nothing.

JAX's own cache goes by the function object. It would miss on each new closure, and on an old one it would keep the
values that it closed over at first.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

_DESCRIPTIONS: "weakref.WeakKeyDictionary[Any, Hashable]" = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class _Program:
    description: Hashable
    jaxpr: Any = dataclasses.field(compare=False)


class _Itself:
    """Equal only for the same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value


def staged(function: Callable[[], Any], prepare: Callable[[Any], Any] = lambda x: x) -> Any:
    """`function()` as one compiled call. The arrays that it closes over are its arguments, after `prepare`."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return function()
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    # The cache must not keep the arrays alive. In newer JAX they are a part of the jaxpr itself.
    jaxpr = closed.with_consts([]) if hasattr(closed, "with_consts") else closed.jaxpr
    results = _compiled(_Program(_of_jaxpr(jaxpr), jaxpr))(*map(prepare, closed.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


@functools.lru_cache(64)
def _compiled(program: _Program) -> Callable[..., Any]:
    return jax.jit(lambda *constants: jax.core.eval_jaxpr(program.jaxpr, constants))


def _of_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def of_variable(var: Any) -> Hashable:
        return var.aval, _of(np.asarray(var.val)) if isinstance(var, Literal) else numbers.setdefault(var, len(numbers))

    head = tuple(map(of_variable, (*jaxpr.constvars, *jaxpr.invars)))
    body = tuple(
        (eqn.primitive, eqn.ctx, _of(tuple(eqn.params.items())), tuple(map(of_variable, (*eqn.invars, *eqn.outvars))))
        for eqn in jaxpr.eqns
    )
    return head, body, tuple(map(of_variable, jaxpr.outvars))


def _of(value: Any) -> Any:
    if hasattr(value, "eqns"):
        if value not in _DESCRIPTIONS:
            constants = tuple(map(_Itself, getattr(value, "consts", ())))
            _DESCRIPTIONS[value] = constants, _of_jaxpr(getattr(value, "jaxpr", value))
        return _DESCRIPTIONS[value]
    if isinstance(value, tuple | list):
        return type(value), *map(_of, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    try:
        hash(value)
    except TypeError:
        return _Itself(value)
    return type(value), value
