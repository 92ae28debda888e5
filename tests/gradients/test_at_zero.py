"""A parameter at its bound of 0 has its one-sided slope, so that a fit can start there."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from tests.adapters.texts import converted, link
from tests.running import gradient, start
from tests.scenes import DT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]
OPTIONS = sj.Options(enable_restitution=False)
AT_ZERO = (
    *("joint_friction", "joint_friction_load_coefficient", "joint_damping", "joint_stiffness", "joint_armature"),
    *("joint_target_ke", "joint_target_kd", "tendon_friction", "tendon_damping", "tendon_stiffness"),
    *("shape_material_mu", "shape_material_mu_torsional", "shape_material_mu_rolling"),
)


def workshop():
    """An arm with a tendon, a ball joint with friction, and a ball on the floor."""
    floor = '<geom type="plane" size="5 5 .1" condim="6"/>'
    apart = 'contype="0" conaffinity="0" pos=".2 0 0"'
    arm = link('axis="0 1 0"', apart, link('axis="1 1 0"', apart, name="b", pos=".3 0 0"))
    ball = '<body pos="2 0 .1"><freejoint/><geom size=".1" condim="6" priority="1"/></body>'
    tendon = '<tendon><fixed><joint joint="a" coef="1"/><joint joint="b" coef=".4"/></fixed></tendon>'
    model = converted(floor + arm + link('type="ball" stiffness="1"', apart, name="c") + ball, tendon)
    model = jax.tree.map(lambda x: x.astype(float), model)
    return model.replace(**{name: jnp.zeros_like(getattr(model, name)) for name in AT_ZERO})


def test_slopes_at_zero_are_those_of_one_sided_differences():
    model = workshop()
    state = start(model, {0: (0.3, -0.2)}, {0: (1, -2, 1, 2, -1, 0.5, 0.2, 0, 1, -2, 3)})
    weights = np.random.default_rng(0).normal(size=len(state.joint_qd))

    def loss(last):
        return last.joint_qd @ weights

    @jax.jit
    def value(model):
        return loss(sj.rollout(model, state, model.control(), DT, OPTIONS, steps=5)[0])

    _, slopes, _, _ = gradient(loss, model, state, [model.control()] * 5, options=OPTIONS)
    for name in AT_ZERO:
        raised = model.replace(**{name: getattr(model, name) + 1e-8})
        expected = float(value(raised) - value(model)) / 1e-8
        assert abs(expected) > 1e-4 and getattr(slopes, name).sum() == pytest.approx(expected, rel=1e-3), name


def test_friction_of_zero_holds_nothing_at_rest():
    model = workshop().replace(gravity=jnp.zeros(3))
    state, control = model.state(), model.control()
    _, _, of_state, _ = gradient(
        lambda last: last.joint_qd[:5].sum() + last.joint_qd[10], model, state, [control], options=OPTIONS
    )
    np.testing.assert_allclose(of_state.joint_qd[np.array([0, 1, 2, 3, 4, 10])], 1, atol=1e-9)
