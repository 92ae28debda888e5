"""Arrays whose entries are elements of a graph's nodes, and the choice of which axes become loops.

A tensor's *loop axes* are the domain of its nodes. It has a *column*, one operand, for each index on the other axes.
So an operation on `[n, 3, 3]` is nine nodes of `n` rows. Slices, stacks and transposes only rearrange element ids.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from steel_jax.compiler.graph import DTYPES, ELEMENT_BITS, ELEMENT_MASK, Graph, Node, Operand, Shape, dense, elements
from steel_jax.compiler.opcodes import Op

MOST_COLUMNS = 56
"""Beyond this many columns, another axis becomes a loop."""
MOST_ACCUMULATORS = 12
"""A loop along a reduced axis keeps a register for each result."""
COMPONENTS = 4
"""An axis of up to this size is taken for the components of a vector or a quaternion, and so is unrolled."""
SPATIAL = 6
"""So is one of up to this size, that of a spatial vector, unless it leads or is an operand's loop axis."""
SHORTEST_CHAIN = 4
"""Terms. Each step of a sum waits for the one before, so a long sum is split into chains of at least this length."""
_NAMES = {np.dtype(kind): name for name, kind in DTYPES.items()}


def dtype_name(dtype: Any) -> str:
    """The compiler's name for a NumPy type, such as `f32`. Raises for a type that it does not support."""
    if dtype not in _NAMES:
        raise NotImplementedError(f"steel_jax compiles for float32, float64, int32, int64 and bool, not for {dtype}")
    return _NAMES[dtype]


def compressed(ids: np.ndarray) -> np.ndarray:
    """A broadcast array with its repeated axes at size 1."""
    return ids[tuple(slice(None) if stride else slice(1) for stride in ids.strides)] if 0 in ids.strides else ids


class Tensor:
    """Holds element ids or columns, and derives either from the other when asked."""

    __slots__ = ("_columns", "_ids", "axes", "dtype", "graph", "shape")

    def __init__(self, graph: Graph, dtype: str, shape: Shape) -> None:
        self.graph, self.dtype, self.shape = graph, dtype, shape
        self.axes: Shape | None = None
        """The loop axes with which it was computed."""
        self._ids: np.ndarray | None = None
        self._columns: dict[Shape, list[Operand]] = {}

    @classmethod
    def of_columns(cls, graph: Graph, dtype: str, shape: Shape, axes: Shape, columns: list[Operand]) -> "Tensor":
        """From one operand on the loop `axes` for each index of the other axes, in row-major order."""
        tensor = cls(graph, dtype, shape)
        tensor.axes, tensor._columns[axes] = axes, columns
        return tensor

    @classmethod
    def of_ids(cls, graph: Graph, dtype: str, ids: Any) -> "Tensor":
        """From an array of element ids, which gives its shape."""
        tensor = cls(graph, dtype, np.shape(ids))
        tensor._ids = np.asarray(ids)
        return tensor

    @classmethod
    def of_node(cls, graph: Graph, node: Node, shape: Shape) -> "Tensor":
        """All elements of `node`, in row-major order."""
        return cls.of_ids(graph, node.dtype, ((node.index << ELEMENT_BITS) + np.arange(node.size)).reshape(shape))

    @classmethod
    def constant(cls, graph: Graph, values: Any, dtype: str) -> "Tensor":
        """From values that are known at compile time."""
        values = np.asarray(values, DTYPES[dtype])
        if not values.size:
            return cls.of_ids(graph, dtype, np.zeros(values.shape, np.int64))
        if not values.shape:
            return cls.of_columns(graph, dtype, (), (), [(graph.table(values, dtype), 0, ())])
        whole = cls.of_columns(graph, dtype, values.shape, tuple(range(values.ndim)), [graph.constant(values, dtype)])
        return whole.rearranged(whole.ids)  # so that it suggests no loop axes

    def rearranged(self, ids: Any) -> "Tensor":
        """A tensor of the same type with these element ids. It adds no node."""
        return Tensor.of_ids(self.graph, self.dtype, ids)

    def broadcast(self, shape: Shape) -> "Tensor":
        """As `np.broadcast_to`. It adds no node."""
        return self if shape == self.shape else self.rearranged(np.broadcast_to(self.ids, shape))

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    def known(self) -> np.ndarray | None:
        """Its values, if all are constant."""
        values = self.graph.values(compressed(self.ids), self.dtype)
        return None if values is None else np.broadcast_to(values, self.shape)

    def zeros(self) -> np.ndarray:
        """The mask of the entries that are the constant 0."""
        zero = self.graph.table(np.zeros(1, DTYPES[self.dtype]), self.dtype)
        return self.ids == zero.index << ELEMENT_BITS

    @property
    def ids(self) -> np.ndarray:
        """The element id of each entry, in the tensor's shape; see `ELEMENT_BITS`."""
        if self._ids is None:
            assert self.axes is not None
            columns, domain = self._columns[self.axes], self.domain(self.axes)
            ids = np.array([(node.index << ELEMENT_BITS) + offset for node, offset, _ in columns])
            if domain:
                strides = np.array([strides for _, _, strides in columns]).T
                for size, stride in zip(domain, strides):
                    ids = ids[..., None] + stride.reshape(-1, *(1,) * ids.ndim) * np.arange(size)
                for place, (node, _, _) in enumerate(columns):
                    if node.op is Op.VIEW:
                        ids[place] = node.data[0][ids[place] & ELEMENT_MASK]
            order = self._order(self.axes)
            self._ids = ids.reshape([self.shape[axis] for axis in order]).transpose(_inverse(order))
        return self._ids

    def domain(self, axes: Shape) -> Shape:
        """The iteration space of a loop over `axes`."""
        return tuple([self.shape[axis] for axis in axes])

    def _order(self, axes: Shape) -> Shape:
        return (*(axis for axis in range(len(self.shape)) if axis not in axes), *axes)

    def columns(self, axes: Shape) -> list[Operand]:
        """One operand on the loop `axes` for each index of the others. One that is not affine is a `view`."""
        if axes not in self._columns:
            self._columns[axes] = columns = self.addresses(axes)
            for place, (node, offset, strides) in enumerate(columns):
                if node.op is Op.CONST and node.size > 1:
                    values = elements(node.data, offset, strides, self.domain(axes))
                    columns[place] = self.graph.constant(values, self.dtype)
        return self._columns[axes]

    def addresses(self, axes: Shape) -> list[Operand]:
        """`columns`, which point into the very nodes that the ids name, even where those are constants."""
        nodes = self.graph.nodes
        if not axes:
            return [(nodes[i >> ELEMENT_BITS], i & ELEMENT_MASK, ()) for i in self.ids.ravel().tolist()]
        ids, rank = self.ids.transpose(self._order(axes)), len(axes)
        ids = ids[(..., *(slice(None) if stride else slice(1) for stride in ids.strides[-rank:]))]
        ids = ids.reshape(-1, *ids.shape[-rank:])
        first, steps = ids[(slice(None), *(slice(1),) * rank)], []
        expected = first
        for axis, size in enumerate(ids.shape[1:]):
            second = slice(1, 2) if size > 1 else slice(1)
            step = ids[(slice(None), *(second if other == axis else slice(1) for other in range(rank)))] - first
            expected = expected + step * np.arange(size).reshape(-1, *(1,) * (rank - axis - 1))
            steps.append(step.ravel().tolist())
        is_affine = ((ids == expected) & (ids >> ELEMENT_BITS == first >> ELEMENT_BITS)).reshape(len(ids), -1).all(1)
        return [
            (nodes[i >> ELEMENT_BITS], i & ELEMENT_MASK, strides) if fits else self.graph.view(ids[place], self.dtype)
            for place, (i, strides, fits) in enumerate(zip(first.ravel().tolist(), zip(*steps), is_affine.tolist()))
        ]

    def natural_axes(self) -> Shape:
        """The axes along which its entries are the rows of computed nodes. Loops along those can fuse."""
        if self.axes is not None:
            return self.axes
        ids, rank = self.ids, len(self.shape)
        for corner in (0, -1):
            here = (corner,) * rank
            first = ids.item(here)
            node = self.graph.nodes[first >> ELEMENT_BITS]
            if node.op is not Op.CONST:
                rows, sign = tuple(zip(node.shape, dense(node.shape))), 1 + 2 * corner
                return tuple(
                    axis
                    for axis, size in enumerate(self.shape)
                    if size > COMPONENTS
                    and (size, sign * (ids.item((*here[:axis], corner + sign, *here[axis + 1 :])) - first)) in rows
                )
        return ()


@functools.cache
def _inverse(order: Shape) -> Shape:
    return tuple(order.index(axis) for axis in range(len(order)))


@functools.cache
def loop_axes(shape: Shape, natural: Shape = (), reduced: Shape = (), required: Shape = ()) -> Shape:
    """Which axes of an operation become loops. The rest are unrolled into columns.

    The `required` axes always do. The `natural` ones are preferred, since loops along them can fuse. A later
    reduction removes the `reduced` ones.
    """
    axes = list(required)
    if not axes:
        crowded = math.prod(size for axis, size in enumerate(shape) if axis not in reduced) > MOST_ACCUMULATORS
        long = [
            axis
            for axis, size in enumerate(shape)
            if size > SPATIAL or axis in natural or (size > COMPONENTS and axis == 0 and len(shape) > 1)
        ]
        if long:
            axes.append(min(long, key=lambda a: (crowded and a in reduced, a not in natural, a > 0, -shape[a])))
    while math.prod(size for axis, size in enumerate(shape) if axis not in axes) > MOST_COLUMNS:
        rest = [axis for axis, size in enumerate(shape) if axis not in axes and size > 1]
        axes.append(min(rest, key=lambda a: (shape[a] <= COMPONENTS, a in reduced, a not in natural, -shape[a])))
    return tuple(sorted(axes))


class Builder:
    """Array operations on the tensors of one graph."""

    def __init__(self, lanes: int = 1) -> None:
        self.graph = Graph()
        self.lanes = lanes
        """The worlds that can read each other's arrays; see `sharing.py`."""
        self.unrolled = 0
        """Operations of up to this many entries get no loop."""
        self.reduced: Shape = ()
        """The axes of the current operation's result that a later reduction removes."""
        self.expansions: dict[Any, Any] = {}
        """The primitives that have been traced in terms of simpler ones."""

    def constant(self, values: Any, dtype: str) -> Tensor:
        """`Tensor.constant` in this graph."""
        return Tensor.constant(self.graph, values, dtype)

    def empty(self, shape: Shape, dtype: str) -> Tensor:
        """A tensor of undefined values, as `lax.empty` gives."""
        return Tensor.of_node(self.graph, self.graph.anything(dtype), ()).broadcast(shape)

    def axes_for(self, shape: Shape, operands: Sequence[Tensor] = ()) -> Shape:
        """The loop axes for a result of `shape`. Where it can, it takes those of the `operands`."""
        if math.prod(shape) <= max(self.unrolled, COMPONENTS):
            return ()
        natural = {axis for x in operands if len(x.shape) == len(shape) for axis in x.natural_axes()}
        return loop_axes(shape, tuple(sorted(natural)), self.reduced)

    def map(self, op: Op, dtype: str, *operands: Tensor) -> Tensor:
        """An elementwise operation, with NumPy's broadcasting."""
        graph, shapes = self.graph, {x.shape for x in operands} - {()}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        axes = self.axes_for(shape, operands)
        domain = tuple([shape[axis] for axis in axes])
        count = math.prod(shape) // math.prod(domain)
        columns = [
            x.broadcast(shape).columns(axes) if x.shape else [(*x.columns(())[0][:2], (0,) * len(axes))] * count
            for x in operands
        ]
        return Tensor.of_columns(graph, dtype, shape, axes, [graph.apply(op, dtype, domain, a) for a in zip(*columns)])

    def reduce(self, op: Op, x: Tensor, removed: Shape) -> Tensor:
        """Axes that are columns are combined first, and those that are loops by an accumulator."""
        graph, self.reduced = self.graph, removed
        axes = self.axes_for(x.shape, [x]) if x.axes is None else x.axes
        domain, columns = x.domain(axes), x.columns(axes)
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        order = sorted(range(len(others)), key=lambda place: others[place] in removed)
        terms = math.prod(x.shape[axis] for axis in others if axis in removed)
        groups = np.arange(len(columns)).reshape([x.shape[axis] for axis in others]).transpose(order).reshape(-1, terms)

        def combined(first: Operand, second: Operand) -> Operand:
            return graph.apply(op, x.dtype, domain, (first, second))

        chains = 4 if terms >= 4 * SHORTEST_CHAIN and len(groups) <= 2 else 2 if terms >= 2 * SHORTEST_CHAIN else 1
        results = [
            functools.reduce(
                combined, [functools.reduce(combined, [columns[i] for i in group[c::chains]]) for c in range(chains)]
            )
            for group in groups.tolist()
        ]
        kept = [axis for axis in range(len(x.shape)) if axis not in removed]
        kept_axes = tuple(kept.index(axis) for axis in axes if axis in kept)
        shape = tuple(x.shape[axis] for axis in kept)
        if looped := tuple(place for place, axis in enumerate(axes) if axis in removed):
            rows = tuple(shape[axis] for axis in kept_axes)
            results = [
                graph.shared(Op.REDUCE, x.dtype, domain, [r], (op, looped)).resized(rows).whole() for r in results
            ]
        return Tensor.of_columns(graph, x.dtype, shape, kept_axes, results)

    def copied(self, op: Op, x: Tensor, axes: Shape, block: Any = None) -> Tensor:
        """`x` with a node of its own for each column."""
        graph, domain = self.graph, x.domain(axes)
        nodes = [
            graph.shared(op, x.dtype, domain, [column])
            if block is None
            else graph.add(op, x.dtype, domain, [column], block)
            for column in x.columns(axes)
        ]
        return Tensor.of_columns(graph, x.dtype, x.shape, axes, [node.whole() for node in nodes])
