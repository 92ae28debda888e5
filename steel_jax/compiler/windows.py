"""Gathers, scatters and dynamic slices, all as windows into a table. Every run-time index is clamped to the table."""

from typing import Any, NamedTuple

import numpy as np

from steel_jax.compiler.graph import ELEMENT_BITS, Node, Operand, Shape, dense
from steel_jax.compiler.opcodes import EXTERNAL, Op
from steel_jax.compiler.tensors import Builder, Tensor, compressed, loop_axes


class Window(NamedTuple):
    """Entry `i` of an array of `shape` is the table's at `coordinates[i] + starts[i]`."""

    shape: Shape
    coordinates: list[Any]
    """For each axis of the table, integers that broadcast to `shape`."""
    starts: dict[int, tuple[Tensor, int]]
    """For some axes, a start that broadcasts to `shape`, and the largest that keeps the window inside."""


def _along(shape: Shape, axis: int) -> np.ndarray:
    return np.arange(shape[axis]).reshape(-1, *(1,) * (len(shape) - axis - 1))


def slice_window(table: Tensor, shape: Shape, starts: list[Tensor]) -> Window:
    """The window of a dynamic slice, or its update, with a scalar start for each axis."""
    return Window(
        shape,
        [_along(shape, axis) for axis in range(len(shape))],
        {axis: (start, table.shape[axis] - shape[axis]) for axis, start in enumerate(starts)},
    )


def indexed_window(table: Tensor, shape: Shape, index: Tensor, numbers: Any) -> Window:
    """That of a gather's result or a scatter's updates. Their dimension numbers have the same five fields."""
    window_axes, collapsed, indexed, batching, index_batching = numbers
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    spanned = [axis for axis in range(len(table.shape)) if axis not in (*collapsed, *batching)]
    sources = dict(zip(spanned, window_axes)) | {a: batch_axes[b] for a, b in zip(batching, index_batching)}
    starts = {
        axis: (
            index.rearranged(np.expand_dims(index.ids[..., place], window_axes)),
            table.shape[axis] - (shape[sources[axis]] if axis in sources else 1),
        )
        for place, axis in enumerate(indexed)
    }
    coordinates = [_along(shape, sources[axis]) if axis in sources else 0 for axis in range(len(table.shape))]
    return Window(shape, coordinates, starts)


def is_inside(builder: Builder, window: Window) -> Tensor:
    """The mask of the entries whose starts need no clamping."""
    inside = builder.constant(True, "i1")
    for start, most in window.starts.values():
        for op, bound in ((Op.GE, 0), (Op.LE, most)):
            inside = builder.map(
                Op.AND, "i1", inside, builder.map(op, "i1", start, builder.constant(bound, start.dtype))
            )
    return inside


def _settled(window: Window) -> Window:
    """`window` with its constant starts added to its coordinates."""
    coordinates, starts = list(window.coordinates), {}
    for axis, (start, most) in window.starts.items():
        if most and (known := start.known()) is not None:
            coordinates[axis] = coordinates[axis] + np.clip(known, 0, most)
        elif most:
            starts[axis] = start, most
    return Window(window.shape, coordinates, starts)


def _corner(table: Tensor, window: Window) -> Tensor:
    return table.rearranged(np.broadcast_to(table.ids[tuple(window.coordinates)], window.shape))


def _strides(table: Tensor, window: Window) -> list[Any] | None:
    """How far apart in memory each of the window's entries lies along each indexed axis, if evenly and forwards."""
    ids, axes, strides = compressed(table.ids), tuple(window.starts), []
    for axis in axes:
        steps = np.diff(ids, axis=axis) if ids.shape[axis] > 1 else np.zeros_like(ids)
        first = steps[tuple(slice(1) if other in axes else slice(None) for other in range(ids.ndim))]
        if (first < 0).any() or (steps != first).any() or np.diff(ids >> ELEMENT_BITS, axis=axis).any():
            return None
        strides.append(
            np.broadcast_to(first, table.shape)[tuple(window.coordinates)] if np.ptp(first) else first.item(0)
        )
    owners = np.unique(ids.take([0], axes[0]) >> ELEMENT_BITS).tolist()
    return None if len(owners) > 1 and any(table.graph.nodes[i].op in EXTERNAL for i in owners) else strides


def _clamped(builder: Builder, index: Tensor, most: int) -> Tensor:
    for op, bound in ((Op.MAX, 0), (Op.MIN, most)):
        index = builder.map(op, index.dtype, index, builder.constant(bound, index.dtype))
    return index


def _offset(builder: Builder, window: Window, strides: list[Any]) -> Tensor:
    offset = builder.constant(0, "i32")
    for (start, most), stride in zip(window.starts.values(), strides):
        start = _clamped(builder, start, most)
        if start.dtype != "i32":
            start = builder.map(Op.CONVERT, "i32", start)
        offset = builder.map(Op.ADD, "i32", offset, builder.map(Op.MUL, "i32", start, builder.constant(stride, "i32")))
    return offset


def read(builder: Builder, table: Tensor, window: Window, lane: Tensor | None = None) -> Tensor:
    """The table's entries in the window. Constant starts only rearrange ids, and run-time ones give loads.

    With a `lane`, which broadcasts to the window, they are those of the world in that lane.
    """
    graph, window = builder.graph, _settled(window)
    indexed, strides = tuple(window.starts), _strides(table, window) if window.starts else []
    if strides is None:
        axes = loop_axes(table.shape, required=tuple(sorted(indexed)))
        pairs = zip(table.columns(axes), builder.copied(Op.COPY, table, axes).columns(axes))
        kept = [old if old[0].op not in {Op.VIEW, *EXTERNAL} and old[1:] == new[1:] else new for old, new in pairs]
        table = Tensor.of_columns(graph, table.dtype, table.shape, axes, kept)
        strides = _strides(table, window)
        assert strides is not None
    corner = _corner(table, window)
    if lane is None and not any(map(np.any, strides)):
        return corner
    places = [
        _offset(builder, window, strides),
        *([] if lane is None else [_clamped(builder, lane, builder.lanes - 1)]),
    ]
    axes = builder.axes_for(window.shape, places)
    domain = corner.domain(axes)

    def loaded(base: Operand, offset: Operand, *lane: Operand) -> Operand:
        node = base[0]
        lane = () if node.block is graph.root else lane
        if node.op is Op.COPY and not any(node.args[0][2]) and not lane:  # a column that repeats one element
            return node.args[0][0], node.args[0][1], (0,) * len(domain)
        if offset[0].scalar == 0 and not lane:
            return base
        return graph.apply(Op.LOAD, table.dtype, domain, (base, offset, *lane))

    columns = list(map(loaded, corner.addresses(axes), *(x.broadcast(window.shape).columns(axes) for x in places)))
    return Tensor.of_columns(graph, table.dtype, window.shape, axes, columns)


def write(builder: Builder, table: Tensor, window: Window, values: Tensor, how: Op | None, inside: Tensor) -> Tensor:
    """`table` with `values` combined into the window where `inside`. `how` is None to replace."""
    graph, settled = builder.graph, _settled(window)
    if not settled.starts:
        places = np.broadcast_to(np.ravel_multi_index(settled.coordinates, table.shape), window.shape)
        is_unique = len(np.unique(places)) == places.size
        if not is_unique and how and places.size <= builder.unrolled and np.all(inside.known()):
            ids, terms = table.ids.flatten(), values.broadcast(window.shape).ids
            for place, value in zip(places.ravel().tolist(), terms.ravel()):
                ids[place] = builder.map(how, table.dtype, table.rearranged(ids[place]), values.rearranged(value)).ids
            return table.rearranged(ids.reshape(table.shape))
        if is_unique:
            old = _corner(table, settled)
            new = values if how is None else builder.map(how, table.dtype, old, values)
            ids = table.ids.flatten()
            ids[places] = builder.map(Op.SELECT, table.dtype, inside, new, old).ids
            return table.rearranged(ids.reshape(table.shape))
    window = window._replace(starts={axis: start for axis, start in window.starts.items() if start[1]})
    indexed = tuple(window.starts)
    table_axes = loop_axes(table.shape, required=tuple(sorted(indexed)))
    block = graph.block
    owned = builder.copied(Op.OWN, table, table_axes, block)
    offset = _offset(builder, window, [dense(owned.domain(table_axes))[table_axes.index(axis)] for axis in indexed])
    corner = _corner(owned, window)
    # One put writes one node.
    axes = builder.axes_for(window.shape, [values])
    axes = tuple(axis for axis in axes if not np.diff(compressed(corner.ids) >> ELEMENT_BITS, axis=axis).any())
    latest: dict[Node, Node] = {node: node for node, _, _ in owned.columns(table_axes)}
    operands = [x.broadcast(window.shape).columns(axes) for x in (offset, values, inside)]
    for (node, at, strides), *rest in zip(corner.addresses(axes), *operands):
        put = graph.add(Op.PUT, table.dtype, corner.domain(axes), [(latest[node], at, strides), *rest], block, how)
        latest[node] = put.resized(node.shape)
    return Tensor.of_columns(graph, table.dtype, table.shape, table_axes, [node.whole() for node in latest.values()])
