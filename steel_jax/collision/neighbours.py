"""Search among the slots that share a key, such as the contacts of one pair of bodies. It has no derivative.

The slots are kept in a hash table with separate chaining, and a search walks the chains of all slots together.
So it costs the number of slots times the longest chain. Its result does not depend on where the slots lie.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any, tile_min
from steel_jax.math.indexing import choose, counter, first_true, row, set_row, take

BUCKETS_PER_SLOT = 4
"""The table's load factor is at most the inverse of this, so few chains hold more than one key."""

Judge = Callable[[Array, Any], Array]
"""(a neighbour for each slot, those neighbours' rows of a table) -> [slot]"""
Walk = tuple[Array, Array, Array]
"""Per slot: the next neighbour, the best so far, and its distance."""


class Neighbours(NamedTuple):
    """A slot's neighbours are those whose entry in `among` is its key. A negative key has none."""

    keys: Array
    among: Array
    start: Array
    """[slot]: the first of `among` in the key's bucket."""
    following: Array
    """[entry]: the next in the chain after each of `among`. `len(among)` ends a chain."""

    def first(self, test: Judge, table: Any, default: Array | int = 0) -> tuple[Array, Array]:
        """[slot]: the first neighbour that passes `test`, or `default`, and whether there is one."""
        neighbour, distance = self.nearest(lambda *its: jnp.where(test(*its), 0, jnp.float32(jnp.inf)), table, enough=0)
        return jnp.where(distance == 0, neighbour, default), distance == 0

    def nearest(self, distance: Judge, table: Any, *, enough: float = -1) -> tuple[Array, Array]:
        """[slot]: the nearest neighbour, or the first within `enough`, and its `distance`. With none, 0 and inf."""
        end = len(self.among)

        def apart(neighbour: Array) -> Array:
            return lax.stop_gradient(distance(neighbour, take(table, neighbour)))

        def emptied(walk: Walk) -> Walk:
            """Changes nothing, but shows the compiler that it can skip the padding."""
            return choose(self.keys < 0, (end, 0, jnp.inf), walk)

        def advance(walk: Walk) -> Walk:
            cursor, best, least = emptied(walk)
            neighbour = jnp.minimum(cursor, end - 1)
            new = apart(neighbour)
            better = (cursor < end) & (take(self.among, neighbour) == self.keys) & (new < least)
            best, least = choose(better, (neighbour, new), (best, least))
            return jnp.where((cursor < end) & (least > enough), take(self.following, neighbour), end), best, least

        far = jnp.full(len(self.keys), jnp.inf, jax.eval_shape(apart, self.start).dtype)
        walk = self.start, jnp.zeros_like(self.start), far
        return emptied(lax.while_loop(lambda walk: tile_any(walk[0] < end), advance, walk))[1:]


def neighbours(keys: Array, among: Array) -> Neighbours:
    """Builds the hash table of the integer keys `among` [entry], and finds the bucket of each of `keys` [slot]."""
    keys, among = jnp.asarray(keys, jnp.int32), jnp.asarray(among, jnp.int32)
    end, buckets = len(among), BUCKETS_PER_SLOT * len(among) + 1

    def bucket(key: Array, spare: int) -> Array:
        return jnp.where(key < 0, spare, lax.rem(key, jnp.int32(buckets)))

    # Negative keys go into one spare bucket, and look into another.
    sought, is_entry = bucket(keys, buckets + 1), among >= 0
    first, last = tile_min(first_true(is_entry, end)), -tile_min(-jnp.max(jnp.where(is_entry, counter(end), -1)))

    def prepend(turn: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        (heads, following), slot = tables, last - turn
        place = bucket(row(among, slot), buckets)
        return set_row(heads, place, slot), set_row(following, slot, row(heads, place))

    # Only the buckets that are searched are cleared, so that spare slots cost little.
    heads = (
        lax.empty((buckets + 2,), jnp.int32).at[sought].set(end, mode="promise_in_bounds", wrap_negative_indices=False)
    )
    heads, following = lax.fori_loop(jnp.int32(0), last + 1 - first, prepend, (heads, lax.empty((end,), jnp.int32)))
    return Neighbours(keys, among, take(heads, sought), following)
