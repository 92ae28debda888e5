"""Code that is refused or wrong on a device is not used there."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax.compiler import assembly, backend, launch, selftest, toolchain
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.rules import graph_of
from steel_jax.compiler.schedule import nests, schedule

X = np.arange(12.0, dtype="f").reshape(4, 3)


@pytest.fixture(autouse=True)
def _untested(monkeypatch):
    monkeypatch.setattr(selftest._VERDICTS, "value", {})


def added_up(factor):
    return jax.jit(jax.vmap(lambda x: call_kernel("sum", lambda x: factor * x.sum(), x, Backend())))


def refuse(*_):
    raise OSError("no executable memory")


BREAKS = {
    "no executable memory": lambda patch: patch.setattr(toolchain, "link", refuse),
    "away from that of plain JAX": lambda patch: patch.setitem(assembly._INSTRUCTIONS["f"], Op.ADD, "fsub"),
}


@pytest.mark.parametrize("cause", BREAKS)
def test_broken_code_warns_once_with_the_cause_and_runs_as_plain_jax(cause, monkeypatch):
    BREAKS[cause](monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"plain JAX.*{cause}") as caught:
        for factor in (2, 3):
            np.testing.assert_array_equal(added_up(factor)(X), factor * X.sum(1))
    assert len(caught) == 1


def test_launch_that_a_gpus_runtime_refuses_gives_way_to_plain_jax(monkeypatch):
    """The CPU stands for the GPU. Its runtime has no target for PTX, so the real launch is refused."""
    monkeypatch.setattr(backend, "gpus", lambda: jax.devices("cpu"))
    monkeypatch.setattr(Backend, "kind", lambda *_: "gpu")
    for module in (backend, launch):
        monkeypatch.setattr(module, "multiprocessors", lambda: 2)
    monkeypatch.setattr(selftest, "_driver_version", lambda: 12090)
    with pytest.warns(RuntimeWarning, match=r"plain JAX.*xla\.gpu\.ptx"):
        np.testing.assert_array_equal(added_up(2)(X), 2 * X.sum(1))


@pytest.mark.parametrize("kind", ["cpu", "interpreter"])
def test_sound_code_passes_in_silence_under_any_settings(kind, monkeypatch):
    monkeypatch.setenv("STEEL_JAX_CACHE", "/dev/null")
    with warnings.catch_warnings(action="error"), jax.enable_x64(), jax.transfer_guard("disallow"), jax.disable_jit():
        assert selftest.passes(kind)


def test_program_has_each_kind_of_statement_and_of_node_that_is_no_arithmetic():
    x = jnp.ones((selftest.ROWS, 3))
    graph = graph_of(jax.make_jaxpr(selftest.program)(x, x, jnp.ones(selftest.ROWS, "i")), [False, True, True], 8)
    program = schedule(graph, threaded=False)
    assert program.shared and any(nest.start for nest in nests(program.tile))
    arithmetic = "abs and ceil floor ge gt le lt max min ne neg not or xor".split()
    assert set(Op) - {node.op for node in graph.nodes} <= set(arithmetic)


def test_switch_in_the_environment_turns_every_kernel_off(monkeypatch):
    assert "steel_jax_sum" in added_up(2).lower(X).as_text()
    monkeypatch.setenv("STEEL_JAX_KERNELS", "0")
    assert "steel_jax_sum" not in added_up(2).lower(X).as_text()
