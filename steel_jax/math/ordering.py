"""Sorting and choosing, in array operations that vectorise over worlds. None has a derivative."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.busy import updated_if, while_busy
from steel_jax.compiler.padding import padded
from steel_jax.math.indexing import Index, choose, counter, first_true, min_at, row, set_row, take

UNROLLED = 6
"""The longest vector that is sorted without a loop."""
COUNTED = 192
"""The longest vector that is sorted by comparing all pairs."""
SCANNED = 48
"""The longest that is searched by comparing with every entry."""
BISECTIONS = 20


def argsort(x: Array) -> Array:
    """A stable `jnp.argsort` of a vector."""
    x, position = lax.stop_gradient(x), counter(len(x))
    if len(x) > COUNTED:
        return _bitonic(x)
    if len(x) <= UNROLLED:
        earlier = jnp.where(position < position[:, None], x <= x[:, None], x < x[:, None])
        return first_true(jnp.sum(earlier, 1, dtype=jnp.int32) == position[:, None])

    def place(taken: Array, rank: Array) -> tuple[Array, Array]:
        """Equal entries have one rank, and take the places from there in turn."""
        return set_row(taken, rank, row(taken, rank) + 1), rank + row(taken, rank)

    _, places = lax.scan(place, jnp.zeros_like(position), jnp.sum(x < x[:, None], 1, dtype=jnp.int32))
    return min_at(jnp.full_like(position, len(x) - 1), jnp.minimum(places, len(x) - 1), position)


def _bitonic(x: Array) -> Array:
    """Batcher's network: every world compares the same places."""
    levels = (len(x) - 1).bit_length()
    place = counter(1 << levels)
    stages = np.array([(2 << level, 1 << step) for level in range(levels) for step in range(level, -1, -1)], np.int32)

    def exchange(mine: tuple[Array, Array], stage: Array) -> tuple[tuple[Array, Array], None]:
        (key, source), (other_key, other_source) = mine, take(mine, place ^ stage[1])
        smaller = (key < other_key) | ((key == other_key) & (source < other_source))
        keep = smaller == ((place & stage[0] == 0) == (place & stage[1] == 0))
        return (jnp.where(keep, key, other_key), jnp.where(keep, source, other_source)), None

    padded = jnp.concatenate([x, jnp.full(len(place) - len(x), jnp.max(x))])
    return jnp.minimum(lax.scan(exchange, (padded, place), jnp.asarray(stages))[0][1][: len(x)], len(x) - 1)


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
    turns: Array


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

    def add(total: Array, one: Array) -> tuple[Array, Array]:
        return total + one, total + one

    total, running = lax.scan(add, jnp.int32(0), mask.astype(jnp.int32))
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
        return _Bracket(low, high, taken, now.turns + 1)

    top, zero = jnp.max(jnp.where(usable, score, -jnp.inf)), jnp.zeros((), score.dtype)
    crowded = below(jnp.inf) > count
    low, high, taken, _ = while_busy(
        lambda now: crowded & (now.taken < count) & (now.turns < BISECTIONS),
        halve,
        _Bracket(jnp.min(score), top, zero, zero),
    )

    # All that are below `low` fit. The earliest of the ties with it take the room that is left.
    def admit(room: Array, value: Array) -> tuple[Array, Array]:
        tie = (value >= low) & (value <= high) & (room > 0)
        return room - tie, tie | (value < low)

    return lax.scan(admit, count - taken, score)[1]
