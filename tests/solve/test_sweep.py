import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel
from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.solve.contact_laws import Contact
from steel_jax.solve.friction_disk import TangentBlock, disk
from steel_jax.solve.laws import Interval
from steel_jax.solve.records import Block, Rows, Support
from steel_jax.solve.sweep import Problem, sweep

pytestmark = pytest.mark.usefixtures("x64")


def random_numbers(seed):
    rng = np.random.default_rng(seed)
    shapes = {
        "axes": (4, 1, 5),
        "tree": (7, 3, 5),
        "free": (7, 3, 2, 6),
        "bias": (7, 3),
        "ends": (4,),
        "start": (5,),
    }
    return {name: jnp.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}


def problem(numbers, idle=True):
    """Limits with a response of their own, and contacts in three patches of which the first two are distant."""
    contact = Block(numbers["tree"], numbers["free"])
    mass, one = contact.product(contact), jnp.ones(7)
    bias = numbers["bias"].at[:2, 0].add(50.0)
    tangent = TangentBlock(mass[:, 1, 1], mass[:, 1, 2], mass[:, 2, 2])
    contacts = Rows.of(
        Contact(bias, 1 / mass[:, 0, 0], mass[:, 1:, 0], tangent, friction=0.4 * one, relaxation=0.9),
        jacobian=contact,
        impulse=jnp.zeros((7, 3)),
        weight=jnp.diagonal(mass, axis1=1, axis2=2),
        idle_below=jnp.where(idle & (jnp.arange(7) < 2), bias[:, 0] / jnp.sqrt(mass[:, 0, 0]), -1),
        support=Support(bodies=jnp.array([[0, 1], [1, 2], [0, 2], [0, 2], [1, 2], [1, 2], [1, 2]], jnp.int32)),
        patch=jnp.array([0, 0, 2, 2, 4, 4, 4], jnp.int32),
    )
    gain, ends = 1 / jnp.sum(numbers["axes"] ** 2, (1, 2)), numbers["ends"]
    limits = Rows.of(
        Interval(gain, gain * ends, gain * (ends + 0.2), 0.3),
        jacobian=Block(numbers["axes"]),
        response=Block(0.8 * numbers["axes"]),
        impulse=jnp.zeros((4, 1)),
        weight=1 / gain[:, None],
        idle_below=-one[:4],
    )
    return Problem((limits, contacts), ScaledVelocity(numbers["start"], jnp.zeros((3, 6))))


def reference_sweep(problem):
    """Six sweeps as the plainest loop, for JAX's own autodiff."""

    def visit(rows, k, carry):
        change, impulses = carry
        block = jax.tree.map(lambda x: x[k], rows)
        others = 0.0 if rows.patch is None else jnp.sum((rows.patch == block.patch) * impulses[:, 0]) - impulses[k, 0]
        new = rows.law(block.coefficients, block.jacobian.speed(change, block.support), impulses[k], others)
        return block.pushes.push(change, block.support, new - impulses[k]), impulses.at[k].set(new)

    def once(_, carry):
        change, impulses = carry[0], []
        for rows, old in zip(problem.families, carry[1]):
            change, new = jax.lax.fori_loop(0, len(old), functools.partial(visit, rows), (change, old))
            impulses.append(new)
        return change, impulses

    return jax.lax.fori_loop(0, 6, once, (problem.change, [rows.impulse for rows in problem.families]))


def loss(solve, numbers):
    return sum(jnp.sum(jnp.sin(x)) for x in jax.tree.leaves(solve(problem(numbers))))


@pytest.mark.slow
def test_adjoint_and_hessian_products_equal_plain_autodiff():
    def derivatives(solve, numbers):
        return jax.jvp(jax.value_and_grad(functools.partial(loss, solve)), (numbers,), (random_numbers(9),))

    def compiled(problem):
        return call_kernel("solve", lambda problem: sweep(*problem, 6), problem, Backend())

    ours = jax.jit(functools.partial(derivatives, compiled))
    # Without optimisation, XLA never finishes running the reference.
    reference = jax.jit(
        functools.partial(derivatives, reference_sweep), compiler_options={"xla_backend_optimization_level": 1}
    )
    for seed in range(5):
        found, expected = (jax.tree.leaves(solve(random_numbers(seed))) for solve in (ours, reference))
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)
        assert np.abs(expected[2]).max() > 0


def test_skipping_idle_rows_changes_nothing():
    solve = jax.jit(lambda numbers, idle: sweep(*problem(numbers, idle), 6))
    for seed in range(5):
        jax.tree.map(
            np.testing.assert_array_equal,
            solve(random_numbers(seed), True),
            solve(random_numbers(seed), False),
        )


@pytest.mark.slow
def test_friction_is_the_least_cost_on_the_disk():
    rng = np.random.default_rng(0)
    for _ in range(60):
        root = rng.normal(size=(2, 2))
        a, b, radius = root @ root.T + 0.2 * np.eye(2), rng.normal(size=2) * 3, rng.uniform(0.1, 2)
        expected = np.linalg.solve(a, b)
        if np.linalg.norm(expected) > radius:
            angles = np.linspace(0, 2 * np.pi, 200_000)
            rim = radius * np.stack([np.cos(angles), np.sin(angles)], 1)
            expected = rim[np.argmin(0.5 * np.sum(rim @ a * rim, 1) - rim @ b)]
        found = disk(*map(jnp.asarray, (a[0, 0], a[0, 1], a[1, 1], *b, radius)))
        np.testing.assert_allclose(found, expected, atol=2e-3 * radius)
