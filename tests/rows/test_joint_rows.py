"""Closed forms for what Steel cannot run on a CPU, and for switches at run time."""

import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from examples.tutorials import scenes as tutorials
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import approx, run

MASS, FRICTION, WEIGHT = 2.0, 3.0, 2.0 * 9.81


@pytest.fixture(scope="module")
def slider():
    scene = scenes.builder()
    body = scene.add_link(mass=MASS, inertia=np.eye(3))
    scene.add_articulation([scene.add_joint_prismatic(-1, body, axis=(1.0, 0.0, 0.0), friction=FRICTION)])
    return model_from_newton(scene.finalize())


def speed_after_a_second(model, force, options=None):
    return run(model, model.state(), 240, model.control().replace(joint_f=jnp.array([force])), options).joint_qd[0]


@pytest.mark.parametrize(("force", "net"), [(2.9, 0.0), (-2.9, 0.0), (5.0, 2.0), (-5.0, -2.0)])
def test_joint_sticks_below_its_friction_and_slides_against_it_above(slider, force, net):
    assert speed_after_a_second(slider, force) == approx(net / MASS, abs=1e-4)


def test_friction_grows_with_the_load_on_the_joint(slider):
    loaded = slider.replace(joint_friction_load_coefficient=jnp.array([0.1]))
    assert speed_after_a_second(loaded, 4.5) == approx(0, abs=1e-4)
    assert speed_after_a_second(loaded, 10.0) == approx((10 - FRICTION - 0.1 * np.hypot(10, WEIGHT)) / MASS, rel=1e-4)


def test_limits_set_after_loading_are_enforced_unless_steels_defaults_are_asked_for(slider):
    fast, short = (
        slider.replace(joint_velocity_limit=jnp.array([0.5])),
        slider.replace(joint_limit_upper=jnp.array([0.1])),
    )
    assert speed_after_a_second(fast, 5.0) == approx(0.5, abs=1e-4)
    assert speed_after_a_second(short, 5.0) == approx(0, abs=1e-4)
    assert speed_after_a_second(fast, 5.0, sj.Options.steel()) == approx(2.5, rel=1e-4)


@pytest.mark.filterwarnings("ignore:Adding a FIXED joint")
def test_weld_holds_until_it_is_released():
    scene = scenes.builder()
    body = scene.add_body(xform=scenes.pose((0, 0, 1)), mass=MASS, inertia=np.eye(3))
    weld = scene.add_joint_fixed(-1, body, parent_xform=scenes.pose((0.3, 0, 1)), child_xform=scenes.pose((0.3, 0, 0)))
    model, options = model_from_newton(scene.finalize()), sj.Options(enable_bilateral_preelimination=True)
    held = run(model, model.state(), 120, options=options)
    np.testing.assert_allclose(held.joint_q, model.joint_q, atol=1e-4)
    # The weld carries the weight, so the free joint carries nothing.
    np.testing.assert_allclose(
        sj.observe(model, held, model.control(), scenes.DT, options)[1].body_parent_f, 0, atol=5e-3 * WEIGHT
    )
    released = run(model.replace(joint_enabled=model.joint_enabled.at[weld].set(0)), held, 120, options=options)
    assert released.joint_qd[2] == approx(-9.81 / 2, rel=1e-3)
    sj.check(released)


@pytest.mark.slow
def test_mimic_can_be_switched_off():
    model, options = (
        model_from_newton(tutorials.four_bar().finalize()),
        sj.Options(iterations=2, enable_bilateral_preelimination=True),
    )
    after = run(model.replace(mimic_enabled=jnp.array([1.0, 1.0, 1.0, 0.0])), model.state(), 60, options=options)
    np.testing.assert_allclose(after.joint_q[3:6], after.joint_q[0], atol=1e-2)
    assert abs(after.joint_q[6] - after.joint_q[0]) > 0.5
