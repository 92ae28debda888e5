"""A jaxpr as one flat list of operations, and the choice of which results to store.

XLA's CPU compiler fuses generously: it recomputes shared values in every consumer, and puts branches for
concatenations inside loops, which then do not vectorise. So the places where fusion must stop are chosen here.
"""

import dataclasses
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

KERNEL = "steel_kernel"
ELEMENTWISE = frozenset(
    """abs acos add add_any and asin atan2 ceil clamp convert_element_type copy cos div eq exp floor ge gt
    integer_pow is_finite le log lt max min mul ne neg not or pow rem round rsqrt select_n sign sin sqrt
    square stop_gradient sub tanh xor""".split()
)
REDUCTIONS = frozenset({"reduce_sum", "reduce_min", "reduce_max", "reduce_and", "reduce_or"})
SCATTERS = frozenset({"scatter-add", "scatter-min"})
_CALLS = frozenset({"jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "remat2", "checkpoint"})
_VIEWS = frozenset(
    {
        "broadcast_in_dim",
        "reshape",
        "squeeze",
        "transpose",
        "slice",
        "unstack",
        "split",
        "dynamic_slice",
        "stop_gradient",
    }
)
_JOINS = frozenset({"concatenate", "stack", "pad"})
_SLOW = {"div": 4, "sqrt": 4, "rsqrt": 8, "sin": 30, "cos": 30, "atan2": 50}

UNROLLED = 9
"""The most terms of a reduction that are written out rather than looped over."""
RECOMPUTED = {"cpu": 1, "gpu": 3}
"""The most operations that are worth repeating to save storing a value."""


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: Any
    constant: Any = None
    stored: bool = False


@dataclasses.dataclass(eq=False)
class Operation:
    eqn: JaxprEqn
    inputs: list[Value]
    outputs: list[Value]

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def terms(self) -> int:
        """How many inputs a reduction combines in each output."""
        count = 1
        for axis in self.eqn.params["axes"] if self.name in REDUCTIONS else ():
            count *= self.inputs[0].shape[axis]
        return count

    @property
    def encloses_kernel(self) -> bool:
        """Whether this is a loop around a kernel: a whole pass of a step, too long for one function."""
        return self.name == "while" and _has_kernel(self.eqn.params["body_jaxpr"])

    @property
    def fuses(self) -> bool:
        if self.name == "gather":
            return self.inputs[1].constant is not None
        return self.name in ELEMENTWISE | _VIEWS | {"iota"} or (self.name in REDUCTIONS and self.terms <= UNROLLED)


class Segment(NamedTuple):
    operations: list[Operation]
    inputs: list[Value]
    outputs: list[Value]


class Program:
    """A jaxpr, open or closed, with its calls inlined and its dead code removed."""

    def __init__(self, closed: Any) -> None:
        self.operations: list[Operation] = []
        self.inputs = [Value(var.aval.shape, var.aval.dtype) for var in getattr(closed, "jaxpr", closed).invars]
        self.outputs = self._inline(closed, self.inputs)
        needed, live = set(self.outputs), []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                live.append(operation)
        self.operations = live[::-1]

    def _inline(self, closed: Any, args: list[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = {
            var: Value(var.aval.shape, var.aval.dtype, constant)
            for var, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()))
        }
        values.update(zip(jaxpr.invars, args, strict=True))

        def read(var: Any) -> Value:
            if not isinstance(var, Literal):
                return values[var]
            aval: Any = var.aval
            return Value(aval.shape, aval.dtype, np.asarray(var.val, aval.dtype))

        for eqn in jaxpr.eqns:
            inputs = [read(var) for var in eqn.invars]
            if eqn.primitive.name in _CALLS:
                outputs = self._inline(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], inputs)
            else:
                outputs = [Value(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
                self.operations.append(Operation(eqn, inputs, outputs))
            values.update(zip(eqn.outvars, outputs))
        return [read(var) for var in jaxpr.outvars]

    def choose_stored(self, device: str) -> None:
        """Mark each value that would otherwise be computed again and again."""
        users: dict[Value, int] = defaultdict(int)
        for operation in self.operations:
            for value in set(operation.inputs):
                users[value] += 1
        self._store_rows_of_updated(users)
        # What it takes to compute each value from stored ones, supposing that dear shared values are stored.
        cost: dict[Value, int] = defaultdict(int)
        inherited: dict[Value, int] = defaultdict(int)
        for operation in self.operations:
            if operation.fuses:
                own = 0 if operation.name in _VIEWS else _SLOW.get(operation.name, 1)
                total = own + operation.terms * sum(inherited[value] for value in set(operation.inputs))
                for value in operation.outputs:
                    cost[value] = total
                    inherited[value] = 0 if total > RECOMPUTED[device] and users[value] > 1 else total

        # The loops in which each value would be computed. A value read more than once in one counts twice.
        loops: dict[Value, set[Any]] = defaultdict(set)
        for value in self.outputs:
            loops[value].add(value)
        for operation in reversed(self.operations):
            for value in operation.outputs:
                copied = operation.name in _JOINS | {"gather"} and not operation.fuses
                value.stored |= copied or (
                    operation.fuses
                    and operation.name not in _VIEWS
                    and len(loops[value]) > 1
                    and cost[value] > RECOMPUTED[device]
                )
            reached = set().union(
                *({value} if value.stored or not operation.fuses else loops[value] for value in operation.outputs)
            )
            repeats = operation.name in ELEMENTWISE | SCATTERS | {"broadcast_in_dim", "gather"}
            for place, value in enumerate(operation.inputs):
                loops[value] |= {(loop, place) for loop in reached} if operation.name in _JOINS else reached
                if repeats and (operation.name in SCATTERS | {"gather"} or _size(value) < _size(operation.outputs[0])):
                    loops[value] |= {"again", "and again"}

    def _store_rows_of_updated(self, users: dict[Value, int]) -> None:
        """A row that is read from its table after the table's update would make XLA copy the whole table."""
        updated = {operation.inputs[0] for operation in self.operations if operation.name == "dynamic_update_slice"}
        rows: set[Value] = set()
        for operation in self.operations:
            if operation.name in _VIEWS and (operation.inputs[0] in rows or operation.inputs[0] in updated):
                rows.update(operation.outputs)
                for value in operation.outputs:
                    value.stored |= users[value] > 1

    def whole(self) -> Segment:
        return Segment(self.operations, self.inputs, self.outputs)

    def is_root(self, operation: Operation) -> bool:
        """Whether `operation` has a loop of its own, in which the fused ones before it are computed."""
        return not operation.fuses or any(value.stored or value in self.outputs for value in operation.outputs)

    def segments(self, groups: list[list[Operation]]) -> list[Segment]:
        """A part for each group of roots. The parts pass only stored values on, and repeat the cheap ones."""
        outputs = set(self.outputs)
        producer = {value: operation for operation in self.operations for value in operation.outputs}
        owned = {operation for group in groups for operation in group}
        segments, wanted = [], outputs
        for group in reversed(groups):
            members, pending = set(group), list(group)
            inputs: dict[Value, None] = {}
            while pending:
                for value in pending.pop().inputs:
                    source = producer.get(value)
                    if source is not None and source not in owned and source not in members:
                        members.add(source)
                        pending.append(source)
                    elif source not in members and value.constant is None:
                        inputs[value] = None
            results = [value for operation in group for value in operation.outputs if value in wanted]
            segments.append(
                Segment(
                    [operation for operation in self.operations if operation in members],
                    list(inputs),
                    results,
                )
            )
            wanted = wanted | set(inputs)
        return segments[::-1]


def scan_operands(eqn: JaxprEqn) -> tuple[int, int]:
    """Where a scan's carry starts and ends among its operands. JAX versions name this differently; ranks agree."""
    body = eqn.params["jaxpr"]
    carried, end = (
        sum(var.aval.ndim == inner.ndim for var, inner in zip(outer, avals))  # type: ignore[attr-defined]
        for outer, avals in ((eqn.outvars, body.out_avals), (eqn.invars, body.in_avals))
    )
    return end - carried, end


def _has_kernel(closed: Any) -> bool:
    eqns = getattr(closed, "jaxpr", closed).eqns
    return any(eqn.primitive.name == KERNEL or any(map(_has_kernel, jaxprs_in_params(eqn.params))) for eqn in eqns)


def _size(value: Value) -> int:
    return int(np.prod(value.shape))
