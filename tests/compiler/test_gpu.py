"""Kernels on a real GPU, against the CPU's code. Without a GPU these skip, and the interpreter's tests stand in."""

import jax
import numpy as np
import pytest

from steel_jax.compiler import selftest
from steel_jax.compiler.backend import Backend
from tests.compiler.random_programs import Program, arguments
from tests.compiler.test_random_programs import run
from tests.compiler.test_steps import SCENES, distances, shaken, with_gradient

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def test_gpu_passes_the_self_test():
    """Otherwise the tests below would compare plain JAX."""
    assert Backend().kind("cuda") == "gpu" and selftest.passes("gpu")


def on_cpu():
    return jax.default_device(jax.devices("cpu")[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SCENES)
def test_step_and_gradient_are_the_cpus(name, dtype):
    with jax.enable_x64(dtype == "float64"):
        with on_cpu():
            model, states = jax.device_get(shaken(name, dtype))
            expected = jax.device_get(jax.jit(jax.vmap(with_gradient(model)))(states))
        found = jax.device_get(jax.jit(jax.vmap(with_gradient(model)))(states))
    apart = [distances(*pair) for pair in zip(found, expected)]
    print("median and largest, of the step and the gradient:", [(np.median(x), x.max()) for x in apart])
    if dtype == "float64":
        assert np.max(apart) < 1e-12
    else:
        # Division and roots are approximate there. In an emulator that moves the Go2's median world by 4e-5.
        assert np.median(apart[0]) < 1e-4
        assert np.median(apart[1]) < 1e-3


@pytest.mark.parametrize("name", ["ant", "bouncing"])
def test_a_world_has_the_same_bits_in_a_batch_of_any_size(name):
    model, states = shaken(name, "float32")
    function = jax.jit(jax.vmap(with_gradient(model)))
    expected = function(states)
    for worlds in (1, 3001, 40_003):
        order = np.random.default_rng(0).integers(35, size=worlds)
        moved, wanted = jax.tree.map(lambda x, order=order: x[order], (states, expected))
        jax.tree.map(np.testing.assert_array_equal, function(moved), wanted)


@pytest.mark.parametrize("seed", range(12))
def test_random_program_agrees_with_the_cpus(seed, x64):
    args = jax.device_get(arguments(35, "d"))
    with on_cpu():
        expected = run(Program(seed), Backend(), args)
    for found, wanted in zip(run(Program(seed), Backend(), args), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-14, atol=1e-300)
