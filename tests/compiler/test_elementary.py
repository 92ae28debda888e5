"""The compiler's own functions, against NumPy's in extended precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, np.inf, -np.inf, np.nan, np.pi / 2, np.pi]
ONE = "sin cos tan arcsin arccos arctan exp expm1 log log1p tanh".split()
TWO = "arctan2 fmod power".split()


def arguments(dtype):
    rng, count = np.random.default_rng(0), len(SPECIAL)
    exponents = np.log(np.finfo(dtype).max) * rng.uniform(-0.98, 0.999, 3000)
    x = np.concatenate([*(rng.uniform(-size, size, 3000) for size in (1e-3, 1, 7, 1e5)), exponents])
    pairs = [np.repeat(SPECIAL, count), x], [np.tile(SPECIAL, count), rng.permutation(x)]
    return [np.concatenate(parts).astype(dtype) for parts in pairs]


def compiled(function, *args, backend=Backend()):  # noqa: B008
    return jax.vmap(lambda *one: call_kernel("elementary", lambda x: function(*x), one, backend))(*args)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_are_right_to_rounding(dtype):
    (x, y), info = arguments(dtype), np.finfo(dtype)

    def functions(x, y, spread, library=jnp):
        found = {name: getattr(library, name)(x) for name in ONE} | {name: getattr(library, name)(x, y) for name in TWO}
        logistic = lax.logistic(x) if library is jnp else 1 / (1 + np.exp(-x))
        return found | {"log of any size": library.log(spread), "logistic": logistic}

    with jax.enable_x64(dtype == "float64"), np.errstate(all="ignore"):
        spread = np.exp(np.clip(x, np.log(info.tiny) + 1, None))
        found = compiled(functions, x, y, spread)
        expected = functions(*(a.astype(np.longdouble) for a in (x, y, spread)), np)
        exponent = np.nan_to_num(np.abs(y * np.log(np.abs(x))), posinf=0)
        for name, wanted in expected.items():
            ulps = {"fmod": 0, "power": 3 + 2 * exponent, "tan": 4}.get(name, 3)
            # The zeros of the sine and the cosine lie between floats, and a subnormal number is taken as 0.
            least = 1e-3 * info.eps if name in ("sin", "cos", "tan") else info.tiny
            got, wanted = np.asarray(found[name]), wanted.astype(dtype)
            is_near = np.abs(got - wanted) <= ulps * info.eps * np.abs(wanted) + least
            is_right = (is_near & np.isfinite(wanted)) | (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            assert is_right.all(), (name, x[~is_right], y[~is_right], got[~is_right], wanted[~is_right])


def test_small_network_and_running_sums_have_jaxs_values_and_gradients_on_every_backend():
    rng = np.random.default_rng(0)
    weights, x = rng.normal(0, 0.5, (12, 5)).astype("f"), rng.normal(size=(9, 5)).astype("f")

    def network(x):
        hidden = weights @ x
        hidden = jax.nn.softplus(hidden) + jax.nn.gelu(hidden) + jax.nn.elu(hidden) + jax.nn.silu(hidden)
        hidden += sum(getattr(jnp, name)(0.5 + 0.3 * jnp.sin(x[0])) for name in ONE) + jnp.abs(x[1]) ** x[2]
        table = (jax.nn.softmax(hidden) * jnp.abs(hidden) ** 1.5 + hidden % 0.7).reshape(4, 3)
        return jnp.sum(jnp.cumsum(table, 0) * lax.cumsum(table, 1, reverse=True) + lax.cummax(table, 0))

    both = jax.value_and_grad(network)
    first, second = (compiled(both, x, backend=backend) for backend in (Backend(), Backend(gpu="interpret")))
    jax.tree.map(np.testing.assert_array_equal, first, second)
    for found, expected in zip(first, jax.jit(jax.vmap(both))(x)):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
