import functools
import os
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.batch import worlds
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel
from tests import scenes


def scaled(weight, x):
    return call_kernel("scaled", lambda args: jnp.sum(jnp.sin(args[0] * args[1])), (weight, x), Backend())


@pytest.fixture(params=["cores", "accelerators"])
def either_kind(request, monkeypatch):
    """Devices other than cores are given their worlds under transformations too."""
    if request.param == "accelerators":
        monkeypatch.setattr(worlds, "_are_cores", lambda: False)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_gradient_of_a_shared_parameter_is_summed_over_devices(count, either_kind):
    x = np.arange(3.0 * count, dtype="f").reshape(count, 3)
    found = jax.grad(lambda weight: sj.vmap_worlds(scaled, (None, 0))(weight, x).sum())(jnp.float32(0.3))
    assert found == pytest.approx(np.sum(x * np.cos(0.3 * x)), rel=1e-5)


def test_batch_pinned_to_one_device_is_spread():
    x = jax.device_put(jnp.ones((4, 3)), jax.devices()[1])
    found = sj.vmap_worlds(scaled)(x, x)
    assert len(found.devices()) == 2
    np.testing.assert_allclose(found, 3 * np.sin(1), rtol=1e-6)


PENDULUM = model_from_newton(scenes.pendulum())


def swing(gravity, torques, options=None):
    model = PENDULUM.replace(gravity=gravity)
    controls = model.control().replace(joint_f=torques)
    return sj.rollout(model, model.state(), controls, 0.05, options, substeps=2)[0].joint_q[0]


GRAVITY, TORQUES = np.array([0, 0, -9.81], "f"), np.linspace(-1, 2, 24, dtype="f").reshape(8, 3, 1)
SPLIT = PartitionSpec("x")


def meshed(kind):
    return jax.make_mesh((2,), ("x",), axis_types=(kind,))


def sharded(kind):
    return jax.device_put(TORQUES, NamedSharding(meshed(kind), SPLIT))


def under_set_mesh(kind, mapper, f):
    with jax.set_mesh(meshed(kind)):
        return jax.jit(mapper(f, (None, 0)))(GRAVITY, sharded(kind))


def pinned(x):
    return jax.device_put(x, jax.devices()[1])


def in_shard_map(f, kind):
    mapped = jax.vmap(f, (None, 0))
    return jax.shard_map(mapped, mesh=meshed(kind), in_specs=(PartitionSpec(), SPLIT), out_specs=SPLIT)


AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
PLACEMENTS = {
    "auto, vmap": lambda f: jax.jit(jax.vmap(f, (None, 0)))(GRAVITY, sharded(AUTO)),
    "auto, vmap_worlds": lambda f: sj.vmap_worlds(f, (None, 0))(GRAVITY, sharded(AUTO)),
    "auto, jit of vmap_worlds": lambda f: jax.jit(sj.vmap_worlds(f, (None, 0)))(GRAVITY, sharded(AUTO)),
    "explicit, vmap_worlds": lambda f: sj.vmap_worlds(f)(np.tile(GRAVITY, (8, 1)), sharded(EXPLICIT)),
    "explicit, jit of vmap_worlds": lambda f: jax.jit(sj.vmap_worlds(f, (None, 0)))(GRAVITY, sharded(EXPLICIT)),
    "set_mesh, auto": functools.partial(under_set_mesh, AUTO, sj.vmap_worlds),
    "set_mesh, explicit": functools.partial(under_set_mesh, EXPLICIT, sj.vmap_worlds),
    "set_mesh, explicit, vmap": functools.partial(under_set_mesh, EXPLICIT, jax.vmap),
    "nested": lambda f: sj.vmap_worlds(sj.vmap_worlds(f, (None, 0)), (None, 0))(GRAVITY, TORQUES.reshape(2, 4, 3, 1)),
    "pinned": lambda f: sj.vmap_worlds(functools.partial(f, pinned(GRAVITY)))(pinned(TORQUES)),
    "pinned, jit": lambda f: jax.jit(sj.vmap_worlds(f, (None, 0)))(pinned(GRAVITY), pinned(TORQUES)),
    "shard_map, auto": lambda f: jax.jit(in_shard_map(f, AUTO))(GRAVITY, TORQUES),
    "shard_map, explicit": lambda f: jax.jit(in_shard_map(f, EXPLICIT))(GRAVITY, sharded(EXPLICIT)),
}


PLAINLY = "auto, vmap", "explicit, vmap_worlds", "shard_map, explicit"
"""XLA compiles the whole plain step for each placement, so these stand for the three kinds."""


@pytest.mark.parametrize(
    ("name", "compiled"),
    [*((name, True) for name in PLACEMENTS), *(pytest.param(name, False, marks=pytest.mark.slow) for name in PLAINLY)],
)
def test_rollout_and_its_gradient_are_the_same_wherever_the_worlds_are(name, compiled):
    both = jax.value_and_grad(functools.partial(swing, options=sj.Options(cpu_kernels=compiled)), 1)
    found, expected = PLACEMENTS[name](both), jax.vmap(both, (None, 0))(GRAVITY, TORQUES)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(np.ravel(a), np.ravel(b), atol=1e-6), found, expected)


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT])
def test_gradient_of_what_sharded_worlds_share_is_summed(kind):
    def slope(mapped, torques):
        return jax.jit(jax.grad(lambda gravity, torques: mapped(gravity, torques).sum()))(GRAVITY, torques)

    expected = slope(jax.vmap(swing, (None, 0)), TORQUES)
    with jax.set_mesh(meshed(kind)):
        for mapped in (in_shard_map(swing, kind), jax.vmap(swing, (None, 0))):
            np.testing.assert_allclose(slope(mapped, sharded(kind)), expected, rtol=1e-5)


def test_step_keeps_an_explicit_sharding_with_no_mesh_set():
    batch = jax.device_put(sj.replicate(PENDULUM.state(), 4), NamedSharding(meshed(EXPLICIT), SPLIT))
    after = jax.jit(jax.vmap(lambda state: sj.step(PENDULUM, state, PENDULUM.control(), 0.01)))(batch)
    assert after.joint_q.sharding.is_equivalent_to(batch.joint_q.sharding, 2)
    np.testing.assert_allclose(after.memory.dt, 0.01)


def test_no_worlds_give_no_results():
    values, slopes = sj.vmap_worlds(jax.value_and_grad(swing, 1), (None, 0))(GRAVITY, TORQUES[:0])
    assert (values.shape, slopes.shape) == ((0,), (0, 3, 1))


@pytest.mark.slow
def test_two_hosts_fit_what_one_does():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "examples.many_hosts", "--coordinator", address]
    runs = [
        subprocess.Popen([*command, *extra.split()], stdout=subprocess.PIPE, text=True, env=os.environ)
        for extra in ("", "--hosts 2 --host 0", "--hosts 2 --host 1")
    ]
    try:
        alone, together, _ = (run.communicate(timeout=300)[0] for run in runs)
    finally:
        for run in runs:
            run.kill()
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert "on 2 devices" in together
    expected, found = ([float(x) for x in re.findall(r"damping (\S+)", text)] for text in (alone, together))
    assert found == pytest.approx(expected, abs=1e-5)
    assert found[-1] == pytest.approx(0.3, rel=0.01)
