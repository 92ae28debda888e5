"""Which slots each contact is compared with: all of them if they are few, and otherwise a window."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.math.indexing import Index, counter, take
from steel_jax.math.ordering import argsort, first_at_least

Tree = TypeVar("Tree")

MOST_DENSE = 96
WIDEST_PATCH = 8
"""Above `MOST_DENSE` slots, a patch lies within this many neighbouring slots, as one pair's contacts do."""


class Peers(NamedTuple):
    slots: Index
    """[slot, column], or [1, column] where every slot has all."""

    def of(self, values: Tree) -> Tree:
        """[slot or 1, column, ...]: each peer's entry."""
        return jax.tree.map(lambda x: x[None], values) if len(self.slots) == 1 else take(values, self.slots)

    def slot(self, column: Array) -> Array:
        """[slot]: the peer in each one's `column`."""
        if len(self.slots) == 1:
            return column
        return jnp.sum(jnp.where(counter(self.slots.shape[1]) == column[:, None], self.slots, 0), 1, dtype=jnp.int32)


def patch_span(count: int) -> int:
    """How many slots apart two contacts of a patch can be."""
    return count - 1 if count <= MOST_DENSE else WIDEST_PATCH - 1


def neighbours(count: int) -> Peers:
    """The slots that can share a patch with each."""
    span = patch_span(count)
    if count <= MOST_DENSE:
        return Peers(np.arange(count, dtype=np.int32)[None])
    first = np.clip(np.arange(count) - span, 0, count - 2 * span - 1)
    return Peers((first[:, None] + np.arange(2 * span + 1)).astype(np.int32))


def namesakes(keys: Array, old_keys: Array) -> Peers:
    """Old slots among which are those with each one's key."""
    if len(old_keys) <= MOST_DENSE:
        return neighbours(len(old_keys))
    order = argsort(old_keys)
    first = jnp.minimum(first_at_least(take(old_keys, order), keys), len(order) - WIDEST_PATCH)
    return Peers(take(order, first[:, None] + counter(WIDEST_PATCH)))
