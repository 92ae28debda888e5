"""A jaxpr as one list of operations, with its calls inlined and its dead code removed."""

import functools
import weakref
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Literal

from steel_jax.compiler.cache import digest
from steel_jax.compiler.fingerprint import Memo
from steel_jax.compiler.operations import Operation, Value
from steel_jax.compiler.updates import in_place

KERNEL = "steel_kernel"
_CALLS = frozenset("checkpoint closed_call custom_jvp_call custom_vjp_call eval_jaxpr jit remat2".split())
_FLATTENED: "Memo[weakref.WeakKeyDictionary[Any, Flat]]" = Memo(weakref.WeakKeyDictionary())


class Flat:
    """The live operations of a jaxpr, open or closed. One that has an effect is always live."""

    def __init__(self, jaxpr: Any) -> None:
        self.operations: list[Operation] = []
        self._effectful: set[Operation] = set()
        self.inputs = [Value(var.aval.shape, var.aval.dtype) for var in getattr(jaxpr, "jaxpr", jaxpr).invars]
        self.outputs = self._inline(jaxpr, self.inputs)
        needed, live = set(self.outputs), []
        for operation in reversed(self.operations):
            if operation in self._effectful or not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                live.append(operation)
                _note_reduced_axes(operation)
        self.operations = in_place(live[::-1], self.outputs)

    @staticmethod
    def of(jaxpr: Any) -> "Flat":
        """`Flat(jaxpr)`, memoised for as long as the jaxpr lives."""
        if jaxpr not in _FLATTENED.value:
            _FLATTENED.value[jaxpr] = Flat(jaxpr)
        return _FLATTENED.value[jaxpr]

    @functools.cached_property
    def content(self) -> str:
        """A digest of all that the later passes read. Equal ones give equal code."""
        numbers: dict[Value, int] = {}

        def of(values: list[Value]) -> list[Any]:
            return [
                numbers.setdefault(x, len(numbers)) if x.constant is None else x.constant.tobytes() for x in values
            ] + [(x.shape, x.dtype.name) for x in values]

        head = of(self.inputs)
        body = [(x.name, _content(tuple(x.params.items())), of(x.inputs), of(x.outputs)) for x in self.operations]
        return digest(head, body, of(self.outputs))

    def _inline(self, closed: Any, args: list[Value], calls: tuple[JaxprEqn, ...] = ()) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = {
            var: Value(var.aval.shape, var.aval.dtype, np.asarray(constant, var.aval.dtype))
            for var, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()))
        }
        values.update(zip(jaxpr.invars, args, strict=True))

        def read(var: Any) -> Value:
            if not isinstance(var, Literal):
                return values[var]
            aval: Any = var.aval
            return Value(aval.shape, aval.dtype, np.asarray(var.val, aval.dtype))

        for eqn in jaxpr.eqns:
            inputs, name = [read(var) for var in eqn.invars], eqn.primitive.name
            if name == KERNEL and not any(eqn.params["batched"]):
                outputs = self._inline(eqn.params["kernel"].jaxpr(True), inputs, (*calls, eqn))
            elif name in _CALLS:
                outputs = self._inline(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], inputs, (*calls, eqn))
            else:
                outputs = self._record(eqn, inputs, calls)
            values.update(zip(eqn.outvars, outputs))
        return [read(var) for var in jaxpr.outvars]

    def _record(self, eqn: JaxprEqn, inputs: list[Value], calls: tuple[JaxprEqn, ...]) -> list[Value]:
        operation = Operation(eqn.primitive.name, eqn.params, inputs, [], (*calls, eqn))
        avals: list[Any] = [var.aval for var in eqn.outvars]
        operation.outputs = [Value(aval.shape, aval.dtype, None, operation) for aval in avals]
        self.operations.append(operation)
        if eqn.effects:
            self._effectful.add(operation)
        return operation.outputs


def _content(parameter: Any) -> Any:
    if isinstance(parameter, tuple):
        return list(map(_content, parameter))
    return Flat.of(parameter).content if hasattr(parameter, "eqns") else parameter


def _note_reduced_axes(operation: Operation) -> None:
    if operation.name.startswith("reduce_") and "axes" in operation.params:
        operation.inputs[0].reduced = tuple(operation.params["axes"])
    elif operation.outputs and (result := operation.outputs[0]).reduced and operation.name != "transpose":
        for value in operation.inputs:
            if value.shape == result.shape:
                value.reduced = result.reduced
