"""Sorting and choosing, in array operations that vectorise over worlds. None has a derivative."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.busy import updated_if, while_busy
from steel_jax.compiler.padding import padded
from steel_jax.math.indexing import Index, add_at, choose, counter, first_true, min_at, row, set_row, take

UNROLLED = 6
"""The longest vector that is sorted without a loop."""
COUNTED = 128
"""The longest vector that is sorted by comparing all pairs."""
SCANNED = 48
"""The longest that is searched by comparing with every entry."""
BISECTIONS = 20
"""The most halvings of the threshold in `_least`. Scores that are still not told apart count as ties."""


def argsort(x: Array) -> Array:
    """A stable `jnp.argsort` of a short vector, by comparing all pairs."""
    x, position = lax.stop_gradient(x), counter(len(x))
    if len(x) <= UNROLLED:
        earlier = jnp.where(position < position[:, None], x <= x[:, None], x < x[:, None])
        return first_true(jnp.sum(earlier, 1, dtype=jnp.int32) == position[:, None])
    return _placed(position, jnp.sum(x < x[:, None], 1, dtype=jnp.int32), position)


def radix_argsort(keys: Array, below: int) -> Array:
    """A stable `jnp.argsort` of a vector of integers from 0 to `below` - 1, by radix sort."""
    if len(keys) <= COUNTED:
        return argsort(keys)
    bits, order = (below - 1).bit_length(), counter(len(keys))
    width = -(-bits // -(-bits // len(keys).bit_length()))  # about as many buckets as keys
    for shift in range(0, bits, width):
        digits = lax.div(take(keys, order), jnp.int32(1 << shift)) & ((1 << width) - 1)
        sizes = add_at(jnp.zeros(1 << width, jnp.int32), digits, jnp.ones_like(digits))
        order = _placed(order, digits, _running(sizes)[1] - sizes)
    return order


def _placed(values: Array, buckets: Array, starts: Array) -> Array:
    """A permutation `values` in the order of their `buckets`. Each bucket takes the places from its start in turn."""

    def place(free: Array, bucket: Array) -> tuple[Array, Array]:
        return set_row(free, bucket, row(free, bucket) + 1), row(free, bucket)

    places, last = lax.scan(place, starts, buckets)[1], len(values) - 1
    return min_at(jnp.full_like(values, last), jnp.minimum(places, last), values)


def _running(x: Array) -> tuple[Array, Array]:
    """The sum of integers, and their cumulative sums."""
    return lax.scan(lambda total, one: (total + one, total + one), jnp.int32(0), x)


def first_at_least(rising: Array, wanted: Array) -> Array:
    """For each of `wanted`, the first place in `rising` that reaches it, or the last place."""
    if len(rising) <= SCANNED:
        return jnp.minimum(jnp.sum(rising < wanted[:, None], 1, dtype=jnp.int32), len(rising) - 1)

    def halve(below: Array, width: Array) -> tuple[Array, None]:
        further = jnp.minimum(below + width, len(rising))
        return jnp.where(take(rising, further - 1) < wanted, further, below), None

    widths = jnp.asarray(1 << np.arange(len(rising).bit_length(), dtype=np.int32)[::-1])
    return jnp.minimum(lax.scan(halve, jnp.zeros(wanted.shape, jnp.int32), widths, unroll=True)[0], len(rising) - 1)


class _Bracket(NamedTuple):
    low: Array
    high: Array
    taken: Array
    """How many scores are below `low`."""
    iterations: Array


def lowest(score: Array, usable: Index, count: int) -> tuple[Array, Array, Array]:
    """The places of the `count` usable entries of least score, in their own order, after any padding.

    Also gives the `padded` mask of the places that are filled, and the mask of the usable entries left out.
    """
    chosen = usable = jnp.asarray(usable)
    if count < len(score):
        crowded, score = jnp.sum(usable, dtype=jnp.int32) > count, lax.stop_gradient(score)
        chosen = updated_if(crowded, lambda: _least(score, usable, count), usable)
    return *compacted(chosen, count)[:2], usable & ~chosen


def compacted(mask: Array, count: int) -> tuple[Array, Array, Array]:
    """The places of up to `count` true entries, after any padding; the `padded` mask of those; and each one's row."""
    total, running = _running(mask.astype(jnp.int32))
    wanted = total + (counter(count) + (1 - count))
    filled = padded(wanted > 0)
    places = jnp.where(filled, first_at_least(running, jnp.where(filled, wanted, 0)), 0)
    return places, filled, jnp.where(mask, running + (count - 1 - total), 0)


def _least(score: Array, usable: Array, count: int) -> Array:
    """The mask of the `count` least scores, by bisection of a threshold, if more are usable."""
    score = jnp.where(usable, score, jnp.inf)

    def below(level: Array | float) -> Array:
        return jnp.sum(score < level, dtype=score.dtype)

    def halve(now: _Bracket) -> _Bracket:
        middle = 0.5 * (now.low + now.high)
        under = below(middle)
        low, high, taken = choose(under <= count, (middle, now.high, under), (now.low, middle, now.taken))
        return _Bracket(low, high, taken, now.iterations + 1)

    top, zero = jnp.max(jnp.where(usable, score, -jnp.inf)), jnp.zeros((), score.dtype)
    crowded = below(jnp.inf) > count
    low, high, taken, _ = while_busy(
        lambda now: crowded & (now.taken < count) & (now.iterations < BISECTIONS),
        halve,
        _Bracket(jnp.min(score), top, zero, zero),
    )

    # All that are below `low` fit. The earliest of the ties with it take the room that is left.
    def admit(room: Array, value: Array) -> tuple[Array, Array]:
        tie = (value >= low) & (value <= high) & (room > 0)
        return room - tie, tie | (value < low)

    return lax.scan(admit, count - taken, score)[1]
