"""The Pallas kernels, interpreted, against the plain path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from examples.tutorials.scenes import arm
from steel_jax.adapters import example_path, load_model, model_from_newton
from steel_jax.dynamics import articulated
from steel_jax.dynamics.tree import tree_of
from steel_jax.compiler.gpu import launch
from steel_jax.compiler.gpu.block import THREADS
from steel_jax.compiler.kernel import call_kernel
from steel_jax.compiler.program import KERNEL
from steel_jax.solve.sweep import sweep
from tests.lowering import test_kernel
from tests.scenes import DT
from tests.solve.test_sweep import problem, random_numbers


def assert_interpreted_equals_plain(function, batch):
    def with_gradient(gpu):
        def loss(x):
            results = call_kernel("test", function, x, gpu=gpu) if gpu else function(x)
            return sum(jnp.sum(jnp.sin(y)) for y in jax.tree.leaves(results)), results

        return jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(batch)

    test_kernel.assert_same(with_gradient("interpret"), with_gradient(False))


@pytest.fixture
def launched(monkeypatch):
    """Grows by one for each kernel that is written."""
    calls, real = [], launch._launch
    monkeypatch.setattr(launch, "_launch", lambda *args, **keywords: calls.append(args) or real(*args, **keywords))
    return calls


def test_each_kind_of_operation_over_two_blocks(launched):
    batch = np.random.default_rng(0).normal(size=(THREADS + 3, 11)).astype("f")
    assert_interpreted_equals_plain(lambda x: test_kernel.plain(jnp.asarray(test_kernel.WEIGHTS), x), batch)
    assert launched


def test_sweep_and_its_adjoint_are_one_kernel_each(launched):
    def solve(numbers):
        families, change = problem(numbers)
        return sweep(families, change, 4)

    batch = jax.tree.map(lambda *worlds: jnp.stack(worlds), *map(random_numbers, range(3)))
    assert_interpreted_equals_plain(solve, batch)
    assert {"sweep", "sweep_record", "sweep_vjp"} <= {
        operation.eqn.params["kernel"].name
        for _, segment, _ in launched
        for operation in segment.operations
        if operation.name == KERNEL
    }


def test_factorisation_is_one_kernel(launched):
    tree, random = tree_of(load_model(example_path("nv_ant.xml")).topology), np.random.default_rng(0)
    dofs, bodies = len(tree.dofs), len(tree.bodies)
    roots = random.normal(size=(3, bodies, 6, 6))
    parts = [random.normal(size=(3, dofs, 6)), roots @ roots.mT, random.normal(size=(3, bodies, 6))]
    batch = [x.astype("f") for x in (*parts, np.ones((3, dofs)), random.normal(size=(3, dofs)))]
    assert_interpreted_equals_plain(lambda args: articulated.factor(tree, *args), batch)
    assert sum(operation.name == "scan" for _, segment, _ in launched for operation in segment.operations) == 3


@pytest.mark.slow
@pytest.mark.parametrize("bounces", [False, True])
def test_whole_step_of_a_box_on_an_arm(bounces, launched):
    model = model_from_newton(arm().finalize())
    model = model.replace(shape_material_restitution=model.shape_material_restitution + 0.5 * bounces)
    start = model.state().replace(joint_qd=model.joint_qd.at[3].set(-1.0))
    found, expected = (
        sj.rollout(model, start, model.control(), DT, sj.Options(gpu_kernels=gpu), steps=20)[0]
        for gpu in ("interpret", False)
    )
    assert launched
    np.testing.assert_allclose(found.joint_qd, expected.joint_qd, atol=1e-3)
