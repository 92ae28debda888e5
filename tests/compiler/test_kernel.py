"""A kernel must be indistinguishable from its function, under every transformation."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from steel_jax.collision.ordering import argsort
from steel_jax.compiler.backend import PLAIN, Backend
from steel_jax.compiler.busy import where_busy
from steel_jax.compiler.call import call_kernel
from steel_jax.compiler.repeat import repeat
from steel_jax.compiler.rules import graph_of
from steel_jax.compiler.schedule import nests, schedule
from steel_jax.math.indexing import add_at, argmin, choose, min_at, row, set_row, take


def plain(weights, x):
    """Uses each kind of rule."""
    table = jnp.sin(weights * x[:, None])
    rows = take(table, argsort(lax.stop_gradient(x))[:5]) + take(table, np.array([3, 1, 4, 1, 5]))
    spread = add_at(jnp.zeros((4, 3)), argmin(rows), rows) + add_at(jnp.zeros((4, 3)), np.array([0, 3, 3, 1, 0]), rows)
    for size in (4, 13):
        at = jnp.remainder(3 * argsort(lax.stop_gradient(x)), size)
        spread += (add_at(jnp.zeros((size, 3)), at, table) * min_at(jnp.full((size, 3), 0.1), at, table))[-4:]
    total, partial = lax.scan(lambda total, row: (0.9 * total + row, jnp.max(row)), jnp.zeros(3), table, reverse=True)
    total = lax.scan(lambda total, row: (total * row + 0.5, total), total, table[:4], reverse=True, unroll=True)[1].sum(
        0
    )
    total = where_busy(jnp.arctan2, x[0] > 1, total, table[5])
    return jnp.sum(spread.T.reshape(2, 6)[:, 1:], 0) * jnp.cos(total[0]), jnp.sum(
        table[:, None] * table[None]
    ) + jnp.arctan2(partial, 2.0)


def kernel(weights, x, backend=Backend()):  # noqa: B008
    return call_kernel("toy", lambda args: plain(*args), (weights, x), backend)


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
    RNG.normal(size=(131, 11)).astype("f"),
)


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * np.abs(b).max())


@pytest.mark.parametrize("name", TRANSFORMS)
def test_kernel_equals_its_function(name):
    found, expected = (jax.jit(TRANSFORMS[name], static_argnums=0)(f, WEIGHTS, WORLDS) for f in (kernel, plain))
    assert_same(found, expected)


@pytest.mark.parametrize("backend", [PLAIN, Backend(gpu="interpret")], ids=["plain", "interpreted"])
def test_other_backends_equal_the_function(backend):
    transform = jax.jit(TRANSFORMS["grad of vmap"], static_argnums=0)
    found, expected = (transform(f, WEIGHTS, WORLDS) for f in (functools.partial(kernel, backend=backend), plain))
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["uneven tiles", "jacfwd", "grad of vmap", "hessian", "reverse over reverse"])
def test_repeat_equals_a_masked_loop(name):
    def shrink(weights, x):
        return 0.6 * x + 0.05 * jnp.sin(weights[:, 0] * x)

    def large(x):
        return jnp.abs(x[0]) > 0.1

    def masked(weights, x):
        return (lax.fori_loop(0, 12, lambda _, x: choose(large(x), shrink(weights, x), x), x),)

    def repeated(weights, x):
        return (repeat("toy", shrink, large, 12, weights, x, Backend(), enter=lambda _, x: x, leave=lambda x: x),)

    found, expected = (jax.jit(TRANSFORMS[name], static_argnums=0)(f, WEIGHTS, WORLDS) for f in (repeated, masked))
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["jacfwd", "grad of vmap", "reverse over reverse"])
def test_where_busy_has_the_derivatives_of_a_mask(name):
    def masked(weights, x):
        return (jnp.where(x[0] > 0, jnp.arctan2(x, 1 + weights[:, 0]), x),)

    def branched(weights, x):
        def one(args):
            return (where_busy(jnp.arctan2, args[1][0] > 0, args[1], 1 + args[0][:, 0]),)

        return call_kernel("branched", one, (weights, x), Backend())

    # Tiles in which all worlds are busy, some, and none.
    x = WORLDS[np.argsort(-WORLDS[:, 0])]
    assert_same(*(jax.jit(TRANSFORMS[name], static_argnums=0)(f, WEIGHTS, x) for f in (branched, masked)))


def test_kernel_runs_eagerly_and_with_jit_disabled():
    with jax.disable_jit():
        chex.assert_trees_all_close(
            call_kernel("square", jnp.square, jnp.arange(3.0), Backend()), jnp.array([0.0, 1.0, 4.0])
        )


def test_kernel_takes_a_large_constant_and_scatters_into_a_long_table():
    table, places = jnp.arange(5000.0), np.random.default_rng(0).integers(0, 5000, (3, 7)).astype("i")

    def one(places):
        return call_kernel("long", lambda args: add_at(2 * args[0], args[1], take(*args)), (table, places), Backend())

    expected = [(2 * table).at[row].add(table[row]) for row in places]
    np.testing.assert_array_equal(jax.jit(lambda x: jax.lax.map(jax.vmap(one), x))(np.stack([places] * 2))[1], expected)


@pytest.mark.parametrize("worlds", [(), (1,), (11,)], ids=str)
def test_loop_of_kernels_that_overwrite_their_state_equals_its_function(worlds):
    """Each result reads other rows and other inputs than the one that it replaces, as does each cotangent."""

    def turn(args):
        weights, (x, y, z) = args
        return jnp.sin(y[::-1] * weights[:, 0]), x, take(z, argsort(lax.stop_gradient(y))) + jnp.roll(x, 1)

    def compiled(args):
        return call_kernel("carried", turn, args, Backend(), carries=True)

    def outcome(f, x):
        def last(x):
            return lax.scan(lambda now, _: (f((jnp.asarray(WEIGHTS), now)), None), (x, 2 * x, x * x), length=3)[0]

        return last(x), jax.grad(lambda x: sum(jnp.sum(y**3) for y in last(x)))(x)

    x = WORLDS[: worlds[0]] if worlds else WORLDS[0]
    functions = (functools.partial(outcome, f) for f in (compiled, turn))
    assert_same(*(jax.jit(jax.vmap(f) if worlds else f)(x) for f in functions))


def test_empty_table_is_not_cleared_and_keeps_what_is_written():
    def written(x):
        return lax.fori_loop(0, 11, lambda i, table: set_row(table, 3 * i, row(x, i)), lax.empty((500,), x.dtype))[
            :33:3
        ]

    graph = graph_of(jax.make_jaxpr(written)(WORLDS[0]), [True])
    assert all(nest.domain != (500,) for nest in nests(schedule(graph, threaded=False).tile))
    np.testing.assert_array_equal(jax.vmap(lambda x: call_kernel("empty", written, x, Backend()))(WORLDS), WORLDS)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lax.lgamma, "primitive 'lgamma'"),
        (lambda x: (jax.debug.print("{}", x), x)[1], "debug_.*cpu_kernels=False"),
        (lambda x: lax.while_loop(lambda x: x < 9, lambda x: 2 * x, x), "same in all worlds"),
        (lambda x: lax.cond(x > 0, jnp.sin, jnp.cos, x), "same in all worlds"),
        (lambda x: x.astype(jnp.float16), "float16"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, message):
    with pytest.raises(NotImplementedError, match=message):
        jax.vmap(lambda x: call_kernel("bad", function, x, Backend()))(jnp.ones(3))


def test_effect_in_a_kernel_whose_results_are_unused_is_not_dropped():
    def noisy(x):
        call_kernel("noisy", lambda x: (jax.debug.print("{}", x), x)[1], x, Backend())
        return x

    with pytest.raises(NotImplementedError, match="debug_"):
        jax.jit(noisy)(1.0)


def test_nan_and_wild_integers_give_xlas_results():
    x = np.array([0, 1, -1, 7.5, -7.5, 3e9, -3e9, np.inf, -np.inf, np.nan], "f")

    def function(x):
        whole = x.astype(jnp.int32)
        integers = whole, lax.div(whole[:, None], whole[None]), lax.rem(whole[:, None], whole[None]), jnp.abs(whole)
        return 0 * x, jnp.maximum(x, 0), jnp.min(x), lax.round(x), jnp.sign(x), *(i.astype("f") for i in integers)

    batch = np.stack([x, x[::-1]])
    found = jax.vmap(lambda x: call_kernel("wild", function, x, Backend()))(batch)
    jax.tree.map(np.testing.assert_array_equal, found, jax.vmap(function)(batch))


def test_tiny_numbers_round_alike_on_every_thread():
    def shrink(x):
        return call_kernel("tiny", lambda x: lax.fori_loop(0, 9, lambda _, x: 0.5 * x, x), x, Backend())

    found = jax.jit(jax.vmap(shrink))(np.full((100_000, 50), 1e-37, "f"))
    assert len(np.unique(np.asarray(found).view(np.int32))) == 1


@pytest.mark.parametrize("name", ["uneven tiles", "grad of vmap"])
def test_matrix_products_are_those_of_jax(name):
    def products(weights, x):
        table = jnp.sin(weights * x[:, None])
        square, pairs = table.T @ weights, jnp.einsum("ki,kj->kij", table, weights)
        return jnp.einsum("kij,ji->k", pairs @ square, square), x @ table + x[:0] @ table[:0]

    def compiled(weights, x):
        return call_kernel("products", lambda args: products(*args), (weights, x), Backend())

    assert_same(*(jax.jit(functools.partial(TRANSFORMS[name], f))(WEIGHTS, WORLDS) for f in (compiled, products)))


def test_product_of_boolean_matrices_is_that_of_jax():
    def linked(x):
        return ((x > 0) @ (x < 0).T).astype(x.dtype)

    np.testing.assert_array_equal(call_kernel("linked", linked, WORLDS[:8], Backend()), linked(WORLDS[:8]))


def test_lone_world_gathers_from_each_column_of_a_boolean_argument():
    def masked(args):
        table, index, x = args
        return jnp.where(jnp.take_along_axis(table, index, 0, mode="clip"), jnp.sin(x), 0)

    rng = np.random.default_rng(0)
    args = rng.random((9, 16)) < 0.5, rng.integers(0, 9, (1, 16), "i"), rng.normal(size=(1, 16)).astype("f")
    assert_same(call_kernel("masked", masked, args, Backend()), masked(args))
