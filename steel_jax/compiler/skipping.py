"""Finds the nodes whose loops can start at the last row of padding.

A `padded` mask is false in every row before some start, and in the start itself unless that is row 0. What is computed
row by row from the mask, and from values that all rows share, is then the same in those rows. It is computed from the
start on. A reader of the rows before is sent to the start, or where that cannot be done, the start is copied to them.
A sum or scatter leaves them out if they add nothing. Padding must be finite: here, unlike elsewhere, 0 times anything
is taken as 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from steel_jax.compiler.graph import DTYPES, ELEMENT_BITS, ELEMENT_MASK, FOLDS, Node, Operand, Start, dense, elements
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.unread_rows import skip_unread_rows

_OPAQUE = frozenset({Op.ALIAS, Op.BLANK, Op.CARRY, Op.COND, Op.OUTPUT, Op.OWN, Op.RESULT, Op.VAR, Op.VIEW, Op.WHILE})
_DIFFERS = object()
"""In place of a value in the padding: it is not the same in all rows. None: it is the same, but not known."""


class Floor(NamedTuple):
    """A read of a row before `row` goes to that row."""

    row: Operand
    axis: int | None
    """The reader's axis that goes along the rows. None for the table of a load, whose rows are `pitch` apart."""
    pitch: int = 1


class Padding(NamedTuple):
    """A node's entries are all the same up to `start`."""

    start: Start
    value: Any


def mark_skips(live: list[Node], *, by_rows: bool) -> None:
    """Sets each node's `start`, and how skipped rows are read: by a reader's `floors`, or else after a `fill`.

    Operands come before their users. A vector of rows cannot have a floor, so `by_rows` gives them to loads alone.
    """
    paddings: dict[Node, Padding] = {}
    for node in live:
        if node.op is Op.PADDED and node.domain:
            paddings[node] = Padding(Start((*node.args[0][:2], ()), 0), False)
        elif node.op is Op.CARRY:
            node.start = _start_of_carry(node, paddings)
        elif node.op not in _OPAQUE:
            indices = {paddings[s].start.row: None for x in node.args for s in x[0].sources() if s in paddings}
            # Where two axes have padding, as when all slots are compared, every node must choose the same.
            starts = (Start(index, axis) for axis in range(len(node.domain)) for index in indices)
            node.start = next((start for start in starts if _can_skip(node, start, paddings)), None)
    skip_unread_rows([node for node in live if node.op not in _OPAQUE and node not in paddings])
    floored = []
    for user in live:
        for place, operand in enumerate(user.args):
            skipped = [source for source in operand[0].sources() if source.start and source in paddings]
            if not skipped or (user.start and _follows(user, operand, user.start, paddings)):
                continue
            row = paddings[skipped[0]].start.row
            if user.op is Op.LOAD and place == 0:
                floor = _floor_of_load(user, row, paddings)
            else:
                axes = () if by_rows or user.op in (Op.OUTPUT, Op.TILE_MIN) else range(len(user.domain))
                floor = next((Floor(row, a) for a in axes if _follows(user, operand, Start(row, a), paddings)), None)
            if floor:
                floored.append((user, place, floor, skipped))
            for source in () if floor else skipped:
                source.fill = paddings[source].start
    for user, place, floor, skipped in floored:
        if not all(source.fill for source in skipped):
            user.floors = {**user.floors, place: floor}


def _start_of_carry(carry: Node, paddings: dict[Node, Padding]) -> Start | None:
    """A loop's variable need not be written in the padding, if it starts with the 0 that each turn would write."""
    new, first = carry.args[0], carry.data.data[0].args if carry.data.op is Op.VAR else ()
    padding = paddings.get(new[0])
    if not (padding and first and _is_zero(padding.value) and _follows(carry, new, padding.start, paddings)):
        return None
    old = paddings.get(first[0][0])
    is_same = old and _is_zero(old.value) and _follows(carry, first[0], padding.start, paddings)
    is_fixed = padding.start.row[0].block.depth < carry.block.depth
    return padding.start if is_fixed and (is_same or _is_zero(first[0][0].scalar)) else None


def _floor_of_load(load: Node, row: Operand, paddings: dict[Node, Padding]) -> Floor | None:
    """There is one if the load moves by whole rows from the first, in nodes that have the same padding."""
    (table, offset, strides), count = load.args[:2]
    pitch, *others = {math.prod(source.shape[1:]) for source in table.sources()}
    if others or any(source not in paddings or paddings[source].start != (row, 0) for source in table.sources()):
        return None
    ids = table.data[0] & ELEMENT_MASK if table.op is Op.VIEW else np.arange(table.size)
    is_by_rows = pitch == 1 or (count[0].op is Op.MUL and any(x[0].scalar == pitch for x in count[0].args))
    return Floor(row, None, pitch) if is_by_rows and elements(ids, offset, strides, load.domain).max() < pitch else None


def _is_one_constant(node: Node) -> bool:
    """Whether it is the copy through which a view reads a constant, such as the zeros of a sparse array."""
    return node.op is Op.COPY and not node.domain and node.args[0][0].scalar is not None


def _follows(user: Node, operand: Operand, start: Start, paddings: dict[Node, Padding]) -> bool:
    """Whether row `i` of `user`, along the axis of `start`, reads only row `i` of nodes with that padding."""
    node, offset, strides = operand
    count, axis = user.domain[start.axis], start.axis
    pitches = {source.index: 0 for source in node.sources() if node.op is Op.VIEW and _is_one_constant(source)}
    for source in (source for source in node.sources() if source.index not in pitches):
        padding = paddings.get(source)
        if not padding or padding.start.row != start.row or source.shape[padding.start.axis] != count:
            return False
        pitches[source.index] = dense(source.shape)[padding.start.axis]
    if node.op is Op.VIEW:
        ids = np.moveaxis(elements(node.data[0], offset, strides, user.domain), axis, -1)
        owners = ids[..., :1] >> ELEMENT_BITS
        pitch = np.vectorize(pitches.get)(owners)
        is_first_row = (ids[..., :1] & ELEMENT_MASK) // np.maximum(pitch, 1) % count == 0
        return bool(np.all(is_first_row & (ids == ids[..., :1] + pitch * np.arange(count))))
    # No other index may carry over into that of the row.
    pitch, others = pitches[node.index], [x for other, x in enumerate(zip(user.domain, strides)) if other != axis]
    reach = offset % (count * pitch) + sum((size - 1) * (stride % (count * pitch)) for size, stride in others)
    return strides[axis] == pitch and reach < pitch


def _can_skip(node: Node, start: Start, paddings: dict[Node, Padding]) -> bool:
    """Whether `node` may begin at `start`. If its result then has padding, that is noted."""
    axis, follows = start.axis, [_follows(node, x, start, paddings) for x in node.args]
    if not any(follows) or (node.op in (Op.LOAD, Op.PUT) and node.args[0][2][axis]):
        return False

    def in_padding(operand: Operand, is_padded: bool) -> Any:
        if not is_padded:
            return _DIFFERS if operand[2][axis] else operand[0].scalar
        first, *others = (
            x.args[0][0].scalar if _is_one_constant(x) else paddings[x].value for x in operand[0].sources()
        )
        return first if all(other == first for other in others) else None

    values = list(map(in_padding, node.args, follows))
    if node.op is Op.PUT or (node.op is Op.REDUCE and axis in node.data[1]):
        how, terms = (node.data, values[2:3]) if node.op is Op.PUT else (node.data[0], values)
        return any(map(_is_zero, terms)) if how == Op.ADD else _are_same(values)
    if (value := _value(node, values)) is _DIFFERS:
        return False
    removed = sum(other < axis for other in node.data[1]) if node.op is Op.REDUCE else 0
    paddings[node] = Padding(Start(start.row, axis - removed), value)
    return True


def _is_zero(value: Any) -> bool:
    return value is not None and value is not _DIFFERS and value == 0


def _are_same(values: list[Any]) -> bool:
    return not any(value is _DIFFERS for value in values)


def _value(node: Node, values: list[Any]) -> Any:
    """What `node` is in the padding, from what its operands are."""
    op = node.op
    if op is Op.SELECT and values[0] is not None and values[0] is not _DIFFERS:
        return values[1] if values[0] else values[2]
    if op is Op.FMA and any(map(_is_zero, values[:2])):
        return values[2] if values[2] is _DIFFERS or _is_zero(values[2]) else None
    factors = values[:1] if op is Op.DIV else values[:2]
    if op in (Op.MUL, Op.AND, Op.DIV, Op.REDUCE, Op.COPY, Op.CONVERT) and any(map(_is_zero, factors)):
        return 0
    if op is Op.SELECT and all(map(_is_zero, values[1:])):
        return 0
    if not _are_same(values):
        return _DIFFERS
    if op not in FOLDS or op is Op.CONVERT or any(value is None for value in values):
        return None
    with np.errstate(all="ignore"):
        return FOLDS[op](*(np.asarray(value, DTYPES[x[0].dtype]) for value, x in zip(values, node.args))).item()
