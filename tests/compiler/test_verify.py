"""The verifier notices what a faulty pass would do, and the dump shows each stage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from steel_jax.compiler import verify
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.rules import graph_of
from steel_jax.compiler.schedule import nests, schedule
from steel_jax.compiler.scratch import allocate

X = np.ones((3, 200), "f")


def function(x):
    roots = jnp.sqrt(x)
    return lax.fori_loop(0, 3, lambda _, y: jnp.flip(y * roots) + x.sum(), jnp.flip(roots))


def root_of(graph):
    return next(node for node in graph.nodes if node.op is Op.SQRT)


@pytest.fixture
def graph():
    return graph_of(jax.make_jaxpr(function)(X[0]), [True])


@pytest.mark.parametrize(
    ("field", "value", "fault"),
    [
        ("dtype", lambda node: "f64", "in place of"),
        ("args", lambda node: node.args * 2, "needs 1 operands"),
        ("args", lambda node: [(node.args[0][0], 1, (1,))], "out of bounds"),
        ("args", lambda node: [node.whole()], "later node"),
        ("block", lambda node: node.block.parent, "block that it is not in"),
    ],
)
def test_faulty_graph_is_refused(graph, field, value, fault):
    verify.graph(graph)
    setattr(root_of(graph), field, value(root_of(graph)))
    with pytest.raises(verify.InvalidProgram, match=fault):
        verify.graph(graph)


@pytest.mark.parametrize("fault", ["before that is computed", "not stored", "overwritten", "beyond the scratch"])
def test_faulty_loop_program_is_refused(graph, fault):
    program = schedule(graph, threaded=False)
    slots = allocate(program)
    verify.program(program, slots)
    if fault == "before that is computed":
        program.tile.reverse()
    elif fault == "not stored":
        root_of(graph).is_stored = False
    else:
        carry = next(x for nest in nests(program.tile) for x in nest.nodes if x.op is Op.CARRY and x.dtype == "f32")
        root_of(graph).slot = carry.home.slot if fault == "overwritten" else slots
    with pytest.raises(verify.InvalidProgram, match=fault):
        verify.program(program, slots)


def test_one_switch_writes_the_graph_the_loop_program_and_the_ir(tmp_path, monkeypatch):
    monkeypatch.setenv("STEEL_JAX_DUMP", str(tmp_path))
    jax.vmap(lambda x: call_kernel("shown", function, x, Backend()))(X)
    texts = {
        kind: "".join(x.read_text() for x in tmp_path.glob(f"*shown*.{kind}")) for kind in ("graph", "program", "ll")
    }
    assert "f32[200] = sqrt" in texts["graph"]
    assert "while %" in texts["program"] and "-> slot" in texts["program"]
    assert "@llvm.sqrt" in texts["ll"]
