"""Search among the slots that share a key, such as the contacts of one pair of bodies.

Few slots are all compared with each other. Many are chained in a hash table, and a search walks the chains of all
slots together. Both ways give the same answer. Nothing here has a derivative.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any
from steel_jax.math.indexing import argmin, choose, counter, first_true, row, set_row, take

MOST_DENSE = 32

Judge = Callable[[Array, Any], Array]
"""(some peers' slots, their entries of a table), each [slot or 1, column, ...] -> [slot, column]"""


class Peers(NamedTuple):
    """A slot's peers are those whose entry in `among` is its key. A negative key has none."""

    keys: Array
    among: Array
    chains: tuple[Array, Array] | None
    """The first of `among` in each key's bucket, and the next after each of `among`. `len(among)` ends a chain."""

    def first(self, test: Judge, table: Any, default: Array | int = 0) -> tuple[Array, Array]:
        """[slot]: the first peer that passes `test`, or `default`, and whether there is one."""
        if self.chains is None:
            same, passes = self._compare_all(test, table)
            slot = first_true(same & passes, len(self.among))
        else:
            slot, _ = self._walk(lambda *peer: jnp.where(test(*peer), 0.0, jnp.inf), table, 0.0)
        found = slot < len(self.among)
        return jnp.where(found, slot, default), found

    def nearest(self, distance: Judge, table: Any) -> tuple[Array, Array]:
        """[slot]: the first peer at the least `distance`, and that distance. With no peer, slot 0 at infinity."""
        if self.chains is None:
            apart = jnp.where(*self._compare_all(distance, table), jnp.inf)
            return argmin(apart), jnp.min(apart, 1)
        slot, least = self._walk(distance, table, -jnp.inf)
        return jnp.where(slot < len(self.among), slot, 0), least

    def _compare_all(self, judge: Judge, table: Any) -> tuple[Array, Array]:
        verdict = judge(*jax.tree.map(lambda x: x[None], (counter(len(self.among)), table)))
        return jnp.where(self.keys < 0, -2, self.keys)[:, None] == jnp.maximum(self.among, -1), lax.stop_gradient(
            verdict
        )

    def _walk(self, distance: Judge, table: Any, enough: float) -> tuple[Array, Array]:
        """A slot stops at the end of its chain, or at a peer that is near `enough`."""
        assert self.chains is not None
        (start, following), end = self.chains, len(self.among)

        def apart(peer: Array) -> Array:
            return distance(peer[:, None], take(table, peer[:, None]))[:, 0]

        def emptied(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """Changes nothing, but shows the compiler that it can skip the padding."""
            return choose(self.keys < 0, (end, end, jnp.inf), carry)

        def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            cursor, best, least = emptied(carry)
            peer = jnp.minimum(cursor, end - 1)
            new = lax.stop_gradient(apart(peer))
            better = (cursor < end) & (take(self.among, peer) == self.keys) & (new < least)
            best, least = jnp.where(better, peer, best), jnp.where(better, new, least)
            return jnp.where((cursor < end) & (least > enough), take(following, peer), end), best, least

        carry = start, jnp.full_like(start, end), jnp.full(len(start), jnp.inf, jax.eval_shape(apart, start).dtype)
        return emptied(lax.while_loop(lambda carry: tile_any(carry[0] < end), advance, carry))[1:]


def peers(keys: Array, among: Array) -> Peers:
    keys, among = jnp.asarray(keys, jnp.int32), jnp.asarray(among, jnp.int32)
    end = len(among)
    if end <= MOST_DENSE:
        return Peers(keys, among, None)
    buckets = 4 * end + 1

    def bucket(key: Array, unused: int) -> Array:
        return jnp.where(key < 0, unused, lax.rem(key, jnp.int32(buckets)))

    def prepend(heads: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        return set_row(heads, *entry), row(heads, entry[0])

    # Negative keys go into one spare bucket, and look into another.
    empty = jnp.full(buckets + 2, end, jnp.int32)
    heads, following = lax.scan(prepend, empty, (bucket(among, buckets), counter(end)), reverse=True)
    return Peers(keys, among, (take(heads, bucket(keys, buckets + 1)), following))
