"""Sharing work among the lanes changes no result, whichever worlds share a tile."""

import jax
import jax.numpy as jnp
import numpy as np

from steel_jax.collision.ordering import compacted
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.rules import graph_of
from steel_jax.compiler.schedule import schedule
from steel_jax.compiler.sharing import share
from steel_jax.math.indexing import choose, counter, take
from tests.compiler.test_random_programs import assert_agree, run

ITEMS = 13


def shared(args):
    """Two stages. They read a shared table by runs, the world's own input, and what it computed."""
    table, x, count = args
    filled, scaled, sines, total = counter(ITEMS) >= ITEMS - count, 2 * table, jnp.sin(x), jnp.sum(x)

    def first(fetch, item):
        own = fetch(x, item)
        return fetch(scaled, (own[0] > 0) + 2 * (own[1] > 0)) * own[2] + fetch(total[None], 0), own[0] > -0.5

    found = share(first, filled)
    places, near, _ = compacted(filled & found.whole()[1], ITEMS)

    def second(fetch, item):
        place = fetch(places, item)
        return found.at(place, fetch)[0][:3] + fetch(sines, place)

    return (
        choose(filled, found.whole()[0], 0.0),
        choose(near, share(second, near).whole(), 0.0),
        take(scaled, count % 4),
    )


def alone(table, x, count):
    rows = 2 * table[(x[:, 0] > 0) + 2 * (x[:, 1] > 0)] * x[:, 2:] + x.sum()
    filled = np.arange(ITEMS) >= ITEMS - count
    later = (rows[:, :3] + np.sin(x))[filled & (x[:, 0] > -0.5)]
    return rows * filled[:, None], np.pad(later, ((ITEMS - len(later), 0), (0, 0))), 2 * table[count % 4]


def test_shared_work_gives_each_world_its_own_results():
    rng = np.random.default_rng(0)
    counts = np.r_[rng.integers(0, ITEMS + 1, 16), [0] * 16, [ITEMS] * 16, 0, 1, ITEMS].astype(np.int32)
    table, x = rng.normal(size=(4, 61)).astype("f"), rng.normal(size=(len(counts), ITEMS, 3)).astype("f")
    expected = map(np.array, zip(*(alone(table, *world) for world in zip(x, counts))))
    for found, wanted in zip(run(shared, Backend(), (table, x, counts)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert_agree(shared, (table, x, counts), 1e-6)

    graph = graph_of(jax.make_jaxpr(shared)((table, x[0], counts[0])), [False, True, True], 8)
    schedule(graph, threaded=False)
    assert any(node.is_compact for node in graph.nodes)


def test_shared_work_can_be_batched_within_a_world():
    def twice(args):
        table, x, count = args
        return jax.vmap(lambda x, count: shared((table, x, count)))(jnp.stack([x, -x]), jnp.stack([count, count // 2]))

    rng = np.random.default_rng(1)
    args = rng.normal(size=(4, 9)).astype("f"), rng.normal(size=(11, ITEMS, 3)).astype("f"), np.arange(11, dtype="i")
    for found, wanted in zip(run(twice, Backend(), args), run(twice, None, args), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
