"""Gradients under the solver's other modes, and for what is neither model nor state, against float64 differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.gradients.test_exact import direction_like, measure
from tests.running import approx
from tests.scenes import DT

pytestmark = pytest.mark.usefixtures("x64")


def assert_slopes_match_differences(loss, inputs):
    """For each of the named `inputs` alone, along a random direction."""
    both, rng = jax.jit(jax.value_and_grad(loss)), np.random.default_rng(0)
    slopes = both(inputs)[1]
    for name, value in inputs.items():
        direction = direction_like(rng, value) if np.ndim(value) else value
        slope = np.sum(slopes[name] * direction)
        # The loss has 1e-13 of rounding, so a faint input needs a longer step.
        step = 1e-7 / np.clip(abs(slope), 1e-2, 1)
        low, high = (both(inputs | {name: value + h * direction})[0] for h in (-step, step))
        assert abs(high - low) > 1e-6 * step, name
        assert slope == approx((high - low) / (2 * step), rel=1e-4, abs=3e-8), name


WARM = {"contact_warmstart": True, "contact_warmstart_decay": 0.9, "iterations": 4}
MODES = {
    "warm start, drive rows frozen in velocity iterations": WARM | {"drive_mode": "rows", "velocity_iterations": 3},
    "sticky warm start, pre-elimination, active drive rows": WARM
    | {"contact_matching": "sticky", "enable_bilateral_preelimination": True}
    | {"drive_mode": "rows", "velocity_iterations": 2, "velocity_drive_mode": "active"},
}
"""Each takes 20 s to compile, so the modes are combined."""


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_gradient_in_each_mode(mode):
    model = model_from_newton(scenes.zoo(loop=True)).astype(float)
    options = sj.Options(**MODES[mode])
    leaves = ["body_mass", "joint_qd", "joint_target_ke", "joint_target_q", "joint_X_p", "shape_material_mu"]
    numbers = ["baumgarte", "contact_warmstart_decay"]

    def loss(inputs):
        varied = model.replace(**{name: inputs[name] for name in leaves})
        chosen = options.replace(**{name: inputs[name] for name in numbers})
        return measure(sj.rollout(varied, varied.state(), varied.control(), inputs["dt"], chosen, steps=48)[0])

    inputs = {name: getattr(model, name) for name in leaves} | {name: getattr(options, name) for name in numbers}
    assert_slopes_match_differences(loss, inputs | {"dt": DT})


@pytest.mark.slow
def test_gradient_for_the_step_length_the_options_and_given_contacts():
    model = model_from_newton(scenes.dropped("box", (0.1, 0.07, 0.05), 0.05, mu=0.4)).astype(float)
    rng = np.random.default_rng(1)
    corners = np.array([[1, 1, -1], [1, -1, -1], [-1, 1, -1], [-1, -1, -1]]) * [0.1, 0.07, 0.05]
    given = {
        "point0": corners * [1, 1, 0] + rng.normal([0, 0, -2e-3], 1e-3, (4, 3)),
        "point1": corners + rng.normal(0, 1e-3, (4, 3)),
        "normal": rng.normal([0, 0, 1], 0.01, (4, 3)),
        "margin0": np.full(4, 1e-3),
        "margin1": np.full(4, 5e-4),
        "surface_velocity": rng.normal(0, 0.1, (4, 3)),
    }
    numbers = {"baumgarte": 0.2, "cfm": 1e-2, "relaxation": 0.9, "contact_speculative_scale": 0.8}
    numbers |= {"contact_warmstart_decay": 0.9}
    start = model.state().replace(joint_qd=jnp.array([0.3, 0.1, -0.4, 0.5, -1.0, 0.2]))

    def loss(inputs):
        contacts = sj.Contacts(jnp.zeros(4), jnp.ones(4), **{name: inputs[name] for name in given})
        options = sj.Options(iterations=3, contact_warmstart=True, **{name: inputs[name] for name in numbers})

        def step(state, _):
            return sj.step(model, state, model.control(), inputs["dt"], options, contacts), None

        return measure(jax.lax.scan(step, start, length=6)[0])

    assert_slopes_match_differences(loss, given | numbers | {"dt": DT})
