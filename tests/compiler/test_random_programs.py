import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel
from steel_jax.compiler.toolchain import Machine
from tests.compiler.random_programs import Program, arguments
from tests.running import slow_but

BACKENDS = [Backend(width=width) for width in (1, 4, 8, 16)] + [Backend(gpu="interpret")]


def run(function, backend, args):
    def one(*args):
        return function(args) if backend is None else call_kernel("random", function, args, backend)

    return jax.jit(jax.vmap(one, (None, 0, 0)))(*args)


def assert_agree(function, args, tolerance):
    """Every width, and the GPU's program, gives the same bits, and those are XLA's but for rounding."""
    first, *others = (run(function, backend, args) for backend in BACKENDS)
    for found, expected in zip(first, run(function, None, args), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance * max(1, np.abs(expected).max()))
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, other, first)


@pytest.mark.parametrize("seed", slow_but(range(6), 2))
def test_random_program_agrees_with_xla(seed):
    with jax.enable_x64(bool(seed % 2)):
        assert_agree(Program(seed), arguments(35, "fd"[seed % 2]), (2e-5, 1e-12)[seed % 2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", (0, 2))
def test_code_for_other_processors_agrees_too(seed, monkeypatch):
    """Arm has its own form for booleans and addresses."""
    monkeypatch.setattr(Machine, "is_arm", False)
    assert_agree(Program(seed), arguments(35, "f"), 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [100])
def test_gradient_of_a_random_program_agrees_with_xla(seed, x64):
    program = Program(seed, differentiable=True)

    def gradient(args):
        return jax.grad(lambda *x: sum(jnp.sum(jnp.sin(y)) for y in program((*x, args[2]))), (0, 1))(*args[:2])

    assert_agree(gradient, arguments(35, "d"), 1e-11)
