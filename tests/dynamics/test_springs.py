"""Explicit springs neither gain nor lose energy, at any stiffness."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from tests.adapters.texts import WEIGHTLESS, converted
from tests.running import start
from tests.scenes import DT

pytestmark = pytest.mark.slow
BODY = '<body pos="0 {} 0">{}<inertial pos="{} 0 0" mass="2" diaginertia=".01 .02 .025"/>{}</body>'
SPRING = '<joint type="{}" stiffness="1" axis="0 1 0"/>'


@jax.jit
def swing(model, state):
    return sj.rollout(model, state, model.control(), DT, steps=2400, record=lambda now: (now.joint_q, now.joint_qd))[1]


def test_joint_springs_keep_their_amplitude_and_soft_ones_their_period():
    chain = BODY.format(0.3, SPRING.format("hinge"), 0.3, BODY.format(0.1, SPRING.format("hinge"), 0.2, ""))
    singles = [BODY.format(0, SPRING.format(kind), 0.3, "") for kind in ("hinge", "slide", "ball", "free")]
    model = converted("".join(singles) + chain, WEIGHTLESS)
    half = np.sin(0.05), np.cos(0.05)
    state = start(model, {0: (0.1, 0.1, 0, *half[:1], 0, half[1]), 6: (0.05, 0.02, 0.1), 13: (0.1, -0.1)})
    for stiffness in (30, 3e4, 1e6, 1e9):
        q, _ = swing(model.replace(joint_stiffness=stiffness * model.joint_stiffness), state)
        away = np.abs(q - model.joint_rest_q)
        assert away[:, [0, 1, 3]].max() < 0.145 and away.max() < 0.4
        assert away[-240:, :2].max(0).min() > 0.099
        if stiffness == 30:
            for coordinate, inertia in ((0, 0.02 + 2 * 0.3**2), (1, 2)):
                phase = np.sqrt(30 / inertia) * DT * (np.arange(240) + 1.5)
                np.testing.assert_allclose(q[:240, coordinate], 0.1 * np.cos(phase), atol=1e-3)


@pytest.mark.parametrize("band", [1, 1e-3])
def test_tendon_springs_gain_no_energy_and_soft_ones_lose_little(band):
    slides = "".join(BODY.format(y, f'<joint name="{y}" type="slide"/>', 0, "") for y in (0, 1))
    tendon = '<fixed stiffness="1" springlength="{}"><joint joint="{}" coef="2"/></fixed>'
    model = converted(
        slides, f"{WEIGHTLESS}<tendon>{tendon.format(0, 0)}{tendon.format(f'-{band} {band}', 1)}</tendon>"
    )
    for stiffness in (30, 3e3, 1e5, 1e6, 1e9):
        q, qd = swing(model.replace(tendon_stiffness=jnp.full(2, float(stiffness))), start(model, {0: 0.1}, {1: 1.3}))
        assert np.abs(q[-240:, 0]).max() > 0.099 and np.abs(q[:, 0]).max() < 0.145
        assert np.abs(qd[:, 1]).max() < 1.301 and (stiffness > 30 or np.abs(qd[-480:, 1]).max() > 1.27)


def test_weight_on_a_slack_spring_never_bounces_higher_and_rests_at_its_sag():
    tendon = '<tendon><fixed stiffness="1" springlength="-.3 9"><joint joint="j" coef="1"/></fixed></tendon>'
    model = converted(BODY.format(0, '<joint name="j" type="slide"/>', 0, ""), tendon)
    for stiffness in (2e3, 1e5, 1e6, 1e7):
        stiff = model.replace(tendon_stiffness=jnp.full(1, stiffness))
        assert swing(stiff, model.state())[0].max() <= 0
        q, _ = swing(stiff.replace(tendon_damping=jnp.full(1, 20.0)), model.state())
        assert q[-1, 0] == pytest.approx(-0.3 - 2 * 9.81 / stiffness, abs=2e-6)
