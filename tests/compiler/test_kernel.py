"""A kernel must be indistinguishable from its function, under every transformation."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from steel_jax.compiler import lanes, tiles
from steel_jax.compiler.kernel import call_kernel
from steel_jax.compiler.repeat import repeat
from steel_jax.math.indexing import add_at, argmin, choose, min_at, take
from steel_jax.math.ordering import argsort


def plain(weights, x):
    """Uses each kind of lowering rule, and a primitive that has none."""
    table = jnp.sin(weights * x[:, None])
    rows = take(table, argsort(lax.stop_gradient(x))[:5]) + take(table, np.array([3, 1, 4, 1, 5]))
    spread = add_at(jnp.zeros((4, 3)), argmin(rows), rows) + add_at(jnp.zeros((4, 3)), np.array([0, 3, 3, 1, 0]), rows)
    for size in (4, lanes.MASKED_ROWS + 1):
        at = jnp.remainder(3 * argsort(lax.stop_gradient(x)), size)
        spread += (add_at(jnp.zeros((size, 3)), at, table) * min_at(jnp.full((size, 3), 0.1), at, table))[-4:]
    total, partial = lax.scan(lambda total, row: (0.9 * total + row, jnp.max(row)), jnp.zeros(3), table, reverse=True)
    return jnp.sum(spread.T.reshape(2, 6)[:, 1:], 0) * jnp.exp(total[0]), jnp.sum(
        table[:, None] * table[None]
    ) + jnp.log1p(partial**2)


def kernel(weights, x):
    return call_kernel("toy", lambda args: plain(*args), (weights, x))


def scalar(f):
    return lambda weights, x: sum(jnp.sum(y**2) for y in f(weights, x))


def over_worlds(f):
    return jax.vmap(f, (None, 0))


TRANSFORMS = {
    "one world": lambda f, w, x: f(w, x[0]),
    "uneven tiles": lambda f, w, x: over_worlds(f)(w, x),
    "nested, other axes": lambda f, w, x: jax.vmap(jax.vmap(f, (None, 1)), (2, None))(
        jnp.stack([w, 2 * w], 2), x[:3].T
    ),
    "jacfwd": lambda f, w, x: jax.jacfwd(f, (0, 1))(w, x[0]),
    "jacrev": lambda f, w, x: jax.jacrev(f, 1)(w, x[0]),
    "grad of vmap": lambda f, w, x: jax.grad(scalar(over_worlds(f)), (0, 1))(w, x),
    "vmap of grad": lambda f, w, x: over_worlds(jax.grad(scalar(f)))(w, x[:3]),
    "hessian": lambda f, w, x: jax.hessian(scalar(f), 1)(w, x[0]),
    "reverse over reverse": lambda f, w, x: jax.grad(lambda x: jnp.sum(jax.grad(scalar(f))(w, x) ** 2))(x[0]),
}
RNG = np.random.default_rng(0)
WEIGHTS, WORLDS = (
    RNG.normal(0, 0.3, (11, 3)).astype("f"),
    RNG.normal(size=(2 * tiles.CPU_TILE + 3, 11)).astype("f"),
)


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * np.abs(b).max())


@pytest.mark.parametrize("name", TRANSFORMS)
def test_kernel_equals_its_function(name):
    found, expected = (jax.jit(TRANSFORMS[name], static_argnums=0)(f, WEIGHTS, WORLDS) for f in (kernel, plain))
    assert_same(found, expected)


def test_layout_for_accelerators_equals_vmap():
    jaxpr = jax.make_jaxpr(jax.grad(scalar(plain), (0, 1)))(WEIGHTS, WORLDS[0])
    found = jax.jit(lambda *args: tiles.run_whole(jaxpr, args, (False, True)))(WEIGHTS, WORLDS)
    assert_same(found, over_worlds(jax.grad(scalar(plain), (0, 1)))(WEIGHTS, WORLDS))


@pytest.mark.parametrize("name", ["uneven tiles", "jacfwd", "grad of vmap", "hessian", "reverse over reverse"])
def test_repeat_equals_a_masked_loop(name):
    def shrink(weights, x):
        return 0.6 * x + 0.05 * jnp.sin(weights[:, 0] * x)

    def large(x):
        return jnp.abs(x[0]) > 0.1

    def masked(weights, x):
        return (lax.fori_loop(0, 12, lambda _, x: choose(large(x), shrink(weights, x), x), x),)

    def repeated(weights, x):
        return (repeat("toy", shrink, large, 12, weights, x),)

    found, expected = (jax.jit(TRANSFORMS[name], static_argnums=0)(f, WEIGHTS, WORLDS) for f in (repeated, masked))
    assert_same(found, expected)


def test_kernel_runs_eagerly_and_with_jit_disabled():
    with jax.disable_jit():
        chex.assert_trees_all_close(call_kernel("square", jnp.square, jnp.arange(3.0)), jnp.array([0.0, 1.0, 4.0]))


def test_kernel_takes_a_large_constant_and_scatters_into_a_long_table():
    table, places = jnp.arange(5000.0), np.random.default_rng(0).integers(0, 5000, (3, 7)).astype("i")

    def one(places):
        return call_kernel("long", lambda args: add_at(2 * args[0], args[1], take(*args)), (table, places))

    expected = [(2 * table).at[row].add(table[row]) for row in places]
    np.testing.assert_array_equal(jax.jit(lambda x: jax.lax.map(jax.vmap(one), x))(np.stack([places] * 2))[1], expected)
