"""The optional physics, all at once, against float64 differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes
from tests.running import all_finite, approx
from tests.scenes import DT

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.slow]


@pytest.mark.parametrize(
    ("options", "leaves"),
    [
        (
            {"nesterov_momentum": True, "contact_regularization": 0.2, "contact_friction_position_iterations": 8},
            ["body_max_linear_velocity", "body_max_angular_velocity", "body_max_depenetration_velocity"],
        ),
        (
            {"friction_mode": "bisection_desaxce", "contact_compliance": True, "enable_sleeping": True},
            ["shape_material_ke", "shape_material_kd", "shape_torsion_radius"],
        ),
    ],
)
def test_reverse_mode_matches_differences(options, leaves):
    rng, scene = np.random.default_rng(0), scenes.builder()
    scene.add_ground_plane()
    loose = scene.add_body(xform=scenes.pose((0, 0, 0.097), (0.01, 0.02, 0)))
    scenes.add_shape(scene, loose, "box", (0.1,) * 3)
    tied = scene.add_link()
    scenes.add_shape(scene, tied, "sphere", (0.1,))
    scene.add_articulation(
        [scene.add_joint_distance(-1, tied, parent_xform=scenes.pose((2, 0, 0.1)), max_distance=0.3)]
    )
    scene.joint_q[-7:] = [0.295, 0.01, -0.004, 0, 0, 0, 1]
    scene.joint_qd[:] = [0.9, 0.1, 0, 0, 0.2, 3, 0.36, 0.13, 0, -2, 3, 8]
    given = {"body_max_linear_velocity": [0.6] * 2, "body_max_angular_velocity": [2.0] * 2}
    given |= {"body_max_depenetration_velocity": [0.05] * 2, "shape_torsion_radius": [0, 0, 0.01]}
    model = model_from_newton(scene.finalize()).astype(float)
    model = model.replace(**{name: jnp.array(given[name]) for name in leaves if name in given})
    options = sj.Options(friction_anchor_beta=0.0, **options)

    def loss(model):
        last, _ = sj.rollout(model, model.state(), model.control(), DT, options, steps=24)
        return jnp.sum(jnp.sin(1 + jnp.arange(14)) * last.joint_q) + 0.1 * jnp.sum(jnp.cos(last.joint_qd))

    both = jax.jit(jax.value_and_grad(loss))
    gradient = both(model)[1]
    assert all_finite(gradient)
    for name in [*leaves, "joint_qd", "joint_limit_upper", "shape_material_mu"]:
        leaf = getattr(model, name)
        direction = np.where(np.abs(leaf) < 1e5, rng.normal(size=leaf.shape) * leaf, 0)
        low, high = (both(model.replace(**{name: leaf + h * direction}))[0] for h in (-1e-6, 1e-6))
        assert high != low, name
        assert np.sum(getattr(gradient, name) * direction) == approx((high - low) / 2e-6, rel=1e-4, abs=1e-8), name
