"""Skipping the rows of padding changes no result, whichever worlds share a tile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax.compiler.padding import inert, padded
from steel_jax.compiler.rules import graph_of
from steel_jax.compiler.schedule import nests, schedule
from steel_jax.math.indexing import add_at, choose, counter, min_at, take
from tests.compiler.test_random_programs import assert_agree

ROWS = 61


def program(args):
    """Work that can be skipped, and work that only looks so."""
    table, x, first = args
    filled = padded(counter(ROWS) >= first)
    index = jnp.where(filled, (7 * counter(ROWS)) % len(table), 2)
    rows, zeroed = inert(filled, jnp.sin(take(table, index)) + choose(filled, x, 0.5)), choose(filled, x, 0.0)
    pairs = jnp.sum(rows[:, None] * rows[None], -1)
    wide = jnp.concatenate([rows, zeroed, rows * zeroed], 1)
    grid = rows[:, :1] * table.ravel()[:12]
    turned = jax.lax.fori_loop(0, 3, lambda _, y: jnp.cos(y) * rows + y[::-1], zeroed)
    kept = jax.lax.fori_loop(
        0, 3, lambda _, ys: tuple(choose(filled, jnp.cos(y) + y[::-1], 0.0) for y in ys), (zeroed, x, 0 * rows + 1)
    )
    return [
        *kept,
        *(rows * zeroed, rows + x, rows[::-1] * rows, jnp.roll(rows, 1, 0) + zeroed, rows.reshape(3, -1) * 2, turned),
        *(jnp.sum(wide * wide, axis) for axis in (0, 1)),
        *(reduce(pairs, axis) for reduce in (jnp.sum, jnp.max) for axis in (0, 1)),
        *(scatter(table, index, y) for scatter in (add_at, min_at) for y in (rows, zeroed * rows)),
        take(rows * rows, index[::-1]) + zeroed,
        take((rows + 1)[2:], index[::-1]),
        take((rows + 2).ravel(), 5 * index),
        take(grid, index[::-1]),
        jax.lax.scan(lambda total, row: (total + row, total), jnp.zeros(12, x.dtype), grid * grid)[1],
        choose(filled, jnp.cos(x) + take(x, index), 0.0),
        choose(filled, jnp.cos(2 * x)[::-1], 0.0),
        choose(filled, jnp.sum(x[:, :1] * table.ravel(), 1), 0.0),
    ]


def arguments(dtype):
    rng = np.random.default_rng(0)
    first = np.concatenate([rng.integers(low, ROWS + 1, 8) for low in (0, 1, 2, 30, ROWS)])
    first[0], first[8] = 0, 1
    return rng.normal(size=(9, 3)).astype(dtype), rng.normal(size=(40, ROWS, 3)).astype(dtype), first.astype(np.int32)


def test_skipping_padding_changes_no_result():
    table, x, first = arguments("f")
    graph = graph_of(jax.make_jaxpr(program)((table, x[0], first[0])), [False, True, True])
    found = list(nests(schedule(graph, threaded=False).tile))
    assert sum(nest.length for nest in found if nest.start) > 50
    assert any(node.op == "carry" for nest in found if nest.start for node in nest.nodes)
    floors = [floor for nest in found for node in nest.nodes for floor in node.floors.values()]
    assert {floor.axis for floor in floors} >= {None, 0}
    assert_agree(program, (table, x, first), 2e-5)


def test_rows_that_nothing_reads_are_skipped():
    def masked(x, first):
        return choose(padded(counter(ROWS) >= first), jnp.sqrt(x), 0.0)

    graph = graph_of(jax.make_jaxpr(masked)(np.ones(ROWS, "f"), np.int32(0)), [True, True])
    found = nests(schedule(graph, threaded=False).tile)
    assert [bool(nest.start) for nest in found for node in nest.nodes if node.op == "sqrt"] == [True]


@pytest.mark.slow
def test_skipping_padding_changes_no_gradient(x64):
    def gradient(args):
        return jax.grad(lambda *x: sum(jnp.sum(jnp.sin(y)) for y in program((*x, args[2]))), (0, 1))(*args[:2])

    assert_agree(gradient, arguments("d"), 1e-11)
