"""What only works where a step is plain JAX."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.dynamics import integration
from tests import scenes
from tests.scenes import DT

PLAIN = sj.Options(cpu_kernels=False)


PENDULUM = model_from_newton(scenes.pendulum())


def swing(speed, options=PLAIN):
    model = PENDULUM
    return sj.rollout(model, model.state().replace(joint_qd=speed[None]), model.control(), DT, options, steps=2)[0]


@pytest.fixture
def inside_step(monkeypatch):
    """Gives each step's new speed to a function."""

    def patch(function):
        damp = integration.damp
        monkeypatch.setattr(integration, "damp", lambda model, qd, dt: (function(qd[0]), damp(model, qd, dt))[1])
        jax.clear_caches()

    yield patch
    jax.clear_caches()


@pytest.mark.slow
def test_debug_print_prints_for_every_world_and_step_and_is_refused_when_compiled(inside_step, capsys):
    inside_step(lambda speed: jax.debug.print("speed {:.0f}", speed))
    jax.jit(lambda speeds: (jax.vmap(swing)(speeds), None)[1])(jnp.array([1.0, 2.0]))
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == ["speed 1"] * 2 + ["speed 2"] * 2
    assert jax.grad(lambda speed: swing(speed).joint_q[0])(jnp.float32(3)) == pytest.approx(2 * DT, rel=0.01)
    jax.effects_barrier()
    assert "speed 3" in capsys.readouterr().out
    with pytest.raises(NotImplementedError, match="cpu_kernels=False"):
        swing(jnp.float32(1), sj.Options())


@pytest.mark.slow
def test_disable_jit_runs_the_physics_on_numbers(inside_step):
    seen = []
    inside_step(lambda speed: isinstance(speed, jax.core.Tracer) or seen.append(float(speed)))
    with jax.disable_jit():
        swing(jnp.float32(1))
    assert seen == pytest.approx([1, 1], rel=0.01)


@pytest.mark.slow
def test_debug_nans_names_the_operation(inside_step):
    model = PENDULUM
    with jax.debug_nans(), pytest.raises(FloatingPointError, match=r"encountered in (?!steel_kernel|jit|advance)"):
        sj.step(model, model.state().replace(joint_qd=jnp.full(1, 1e30)), model.control(), DT, PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize("options", [PLAIN, sj.Options()], ids=["plain", "default"])
def test_exported_step_is_serialised_with_its_records(options):
    model = PENDULUM
    args = model, model.state().replace(joint_qd=jnp.ones(1)), model.control(), DT, options
    data = jax.export.export(jax.jit(sj.observe))(*args).serialize()
    assert b"steel_jax_step" not in data
    chex.assert_trees_all_close(jax.export.deserialize(data).call(*args), sj.observe(*args), rtol=1e-3, atol=1e-3)
    assert np.any(sj.observe(*args)[0].joint_q)
