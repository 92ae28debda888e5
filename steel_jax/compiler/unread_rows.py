"""Starts a node where all its users start. Its earlier rows may differ from each other, but nothing reads them."""

import functools
from collections.abc import Sequence

import numpy as np

from steel_jax.compiler.graph import ELEMENT_BITS, ELEMENT_MASK, Node, Operand, Shape, Start, dense, elements
from steel_jax.compiler.opcodes import UNSCHEDULED, Op


def skip_unread_rows(nodes: Sequence[Node]) -> None:
    """Sets the `start` of some of `nodes`, which must compute each row from the operands alone."""
    out_of_step = functools.cache(_out_of_step)
    for node in reversed(nodes):
        if node.start or not node.shape or node.op in (Op.PUT, *UNSCHEDULED):
            continue
        row, *others = {user.start and user.start.row for user in node.users}
        # The row must be known by the time that the node is computed.
        if others or not row or row[0].index > node.index or row[0].block.depth > node.block.depth:
            continue
        if any(
            (user.op is Op.LOAD and place == 0) or node in out_of_step(operand, user.domain, user.start.axis)
            for user in set(node.users)
            for place, operand in enumerate(user.args)
            if node in operand[0].sources()
        ):
            continue
        removed = node.data[1] if node.op is Op.REDUCE else ()
        node.start = Start(row, next(axis for axis in range(len(node.domain)) if axis not in removed))
        if row[0].block is node.block and row[0].op not in UNSCHEDULED:
            node.needs.append((row[0], False))


def _out_of_step(operand: Operand, domain: Shape, axis: int) -> set[Node]:
    """The sources of which index `i` along `axis` reads anything but row `i`."""
    node, offset, strides = operand
    ids = node.data[0] if node.op is Op.VIEW else (node.index << ELEMENT_BITS) + np.arange(node.size)
    ids = np.moveaxis(elements(ids, offset, strides, domain), axis, -1)
    sources = sorted(node.sources(), key=lambda source: source.index)
    owners = np.searchsorted([source.index for source in sources], ids >> ELEMENT_BITS)
    counts, pitches = np.array([(x.shape[0], dense(x.shape)[0]) if x.shape else (0, 1) for x in sources]).T
    strays = ((ids & ELEMENT_MASK) // pitches[owners] != np.arange(domain[axis])) | (counts[owners] != domain[axis])
    return {sources[owner] for owner in np.unique(np.broadcast_to(owners, strays.shape)[strays]).tolist()}
