"""Which slots each contact is compared with: all of them if they are few, and otherwise a window."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.math.indexing import Index, Tree, counter, take
from steel_jax.math.ordering import argsort, first_at_least
from steel_jax.topology import Topology

MOST_DENSE = 96
WIDEST_PATCH = 8
"""A window holds patches that lie within this many neighbouring slots, as one pair's contacts do."""


class Peers(NamedTuple):
    slots: Index
    """[slot, column], or [1, column] if `dense`."""
    dense: bool
    """Whether every slot has all."""

    def of(self, values: Tree) -> Tree:
        """[slot or 1, column, ...]: each peer's entry."""
        return jax.tree.map(lambda x: x[None], values) if self.dense else take(values, self.slots)

    def slot(self, column: Array) -> Array:
        """[slot]: the peer in each one's `column`."""
        if self.dense:
            return column
        return jnp.sum(jnp.where(counter(self.slots.shape[1]) == column[:, None], self.slots, 0), 1, dtype=jnp.int32)


def one_shape_each(topology: Topology) -> bool:
    """Whether no body collides with more than one shape or hull."""
    owners = topology.shape_body[np.concatenate([np.unique(topology.shape_pairs), topology.hull_shape])]
    return bool(np.bincount(owners[owners >= 0]).max(initial=0) <= 1)


def patch_span(topology: Topology, count: int) -> int:
    """How many of `count` slots apart two contacts of a patch can be."""
    one_pair_each = one_shape_each(topology) and np.all(topology.shape_terrain < 0)
    return count - 1 if count <= (4 * WIDEST_PATCH if one_pair_each else MOST_DENSE) else WIDEST_PATCH - 1


def window_of(slot: Any, count: int, span: int) -> tuple[Any, int]:
    """The first of the slots within `span` of each `slot`, and their number."""
    width = min(2 * span + 1, count)
    return (slot - span).clip(0, count - width), width


def neighbours(count: int, span: int) -> Peers:
    """The slots that can share a patch with each."""
    slots = np.arange(count, dtype=np.int32)
    first, width = window_of(slots, count, span)
    return Peers(slots[None], True) if width == count else Peers(first[:, None] + slots[:width], False)


def namesakes(keys: Array, old_keys: Array) -> Peers:
    """Old slots among which are those with each one's key."""
    if len(old_keys) <= MOST_DENSE:
        return neighbours(len(old_keys), len(old_keys))
    order = argsort(old_keys)
    first = jnp.minimum(first_at_least(take(old_keys, order), keys), len(order) - WIDEST_PATCH)
    return Peers(take(order, first[:, None] + counter(WIDEST_PATCH)), False)
