import os
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import steel_jax as sj
from steel_jax.compiler.kernel import call_kernel


def scaled(weight, x):
    return call_kernel("scaled", lambda args: jnp.sum(jnp.sin(args[0] * args[1])), (weight, x))


@pytest.mark.parametrize("worlds", [1, 2, 5])
def test_gradient_of_a_shared_parameter_is_summed_over_devices(worlds):
    x = np.arange(3.0 * worlds, dtype="f").reshape(worlds, 3)
    found = jax.grad(lambda weight: sj.vmap_worlds(scaled, (None, 0))(weight, x).sum())(jnp.float32(0.3))
    assert found == pytest.approx(np.sum(x * np.cos(0.3 * x)), rel=1e-5)


def test_batch_pinned_to_one_device_is_spread():
    x = jax.device_put(jnp.ones((4, 3)), jax.devices()[1])
    found = sj.vmap_worlds(scaled)(x, x)
    assert len(found.devices()) == 2
    np.testing.assert_allclose(found, 3 * np.sin(1), rtol=1e-6)


def test_shard_map_that_tracks_varying_values_is_refused():
    split = PartitionSpec("worlds")
    mapped = jax.shard_map(jax.vmap(scaled), mesh=Mesh(jax.devices(), ("worlds",)), in_specs=split, out_specs=split)
    with pytest.raises(NotImplementedError, match="check_vma=False"):
        jax.jit(mapped)(jnp.ones((4, 3)), jnp.ones((4, 3)))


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
