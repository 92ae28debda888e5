"""No NaN in float32 at kinks, at zeros and infinities, or from a neighbouring world."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.solve.friction_disk import disk
from tests import scenes
from tests.running import all_finite, start
from tests.scenes import DT

KINDS = ("box", "sphere", "capsule", "capsule", "cylinder", "cylinder", "box", "sphere", "cone", "ellipsoid", "hull")


@pytest.fixture(scope="module")
def model():
    """Every shape pair, and a chain with a massless link in the middle."""
    scene = scenes.builder()
    scene.add_ground_plane()
    for i, kind in enumerate(KINDS):
        scenes.add_shape(scene, scene.add_body(xform=scenes.pose((i, 0, 5))), kind, (0.125, 0.125, 0.125))
    middle, end = scene.add_link(), scene.add_link(mass=1.0, inertia=np.eye(3), com=(0.0, 0.0, -1.0))
    scene.add_articulation(
        [
            scene.add_joint_revolute(-1, middle, axis=(1.0, 0.0, 0.0)),
            scene.add_joint_revolute(middle, end, axis=(0.0, 1.0, 0.0)),
        ]
    )
    made = model_from_newton(scene.finalize(), contact_capacity=32)
    return made.replace(body_mass=made.body_mass.at[middle].set(0), body_inertia=made.body_inertia.at[middle].set(0))


def total(model, state, control):
    after = sj.step(model, state, control, DT)
    return jnp.sum(after.joint_q) + jnp.sum(after.joint_qd), after


with_gradient = jax.jit(jax.value_and_grad(total, (0, 1, 2), has_aux=True))
BOX, SPHERE, CAPSULE, OTHER_CAPSULE = 0, 7, 14, 21
KINKS = {
    "all slots empty, identity rotation, no spin": ({}, {}),
    "gap exactly 0, zero slip": ({BOX: (0, 0, 0.125)}, {}),
    "box lifting off": ({BOX: (0, 0, 0.125)}, {2: 9.81 * DT}),
    "sphere on a face": ({SPHERE: (0, 0, 5.25)}, {8: -1.0}),
    "sphere on an edge": ({SPHERE: (0.125, 0, 5.25)}, {8: -1.0}),
    "sphere on a corner": ({SPHERE: (0.125, 0.125, 5.25)}, {8: -1.0}),
    "sphere centred in a box": ({SPHERE: (0, 0, 5)}, {}),
    "parallel capsules": ({OTHER_CAPSULE: (2.25, 0, 5)}, {18: -1.0}),
    "all stacked in line": (
        {7 * i: (0, 0, z) for i, z in enumerate((0.125, 0.375, 0.75, 1.25, 1.625, 1.875, 2.125, 2.375))},
        {},
    ),
    "all concentric": ({7 * i: (0, 0, 0) for i in range(len(KINDS))}, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("kink", KINKS)
def test_gradient_of_everything_is_finite_at(model, kink):
    infinite = {
        name: sign * jnp.inf * jnp.ones_like(model.joint_qd)
        for name, sign in (
            ("joint_limit_lower", -1),
            ("joint_limit_upper", 1),
            ("joint_effort_limit", 1),
            ("joint_velocity_limit", 1),
        )
    }
    extreme = model.replace(
        shape_material_mu=0 * model.shape_material_mu, body_angular_damping=0 * model.body_mass, **infinite
    )
    for variant in (model, extreme, model.replace(shape_material_restitution=model.shape_material_mu)):
        assert all_finite(with_gradient(variant, start(model, *KINKS[kink]), model.control()))


@pytest.mark.slow
def test_differentiating_changes_no_value_for_any_shape_pair(model):
    rng = np.random.default_rng(0)
    for _ in range(20):
        poses = {
            7 * i: (*rng.uniform(-0.3, 0.3, 2), rng.uniform(0.1, 0.5), *rng.normal(size=4)) for i in range(len(KINDS))
        }
        state = start(model, poses)
        (_, found), slopes = with_gradient(model, state, model.control())
        assert all_finite(slopes)
        np.testing.assert_array_equal(found.joint_qd, sj.step(model, state, model.control(), DT).joint_qd)


@pytest.mark.slow
def test_a_world_of_nan_is_flagged_and_touches_no_other_value_or_gradient():
    model = model_from_newton(scenes.dropped("sphere", (0.1,), 0.11, restitution=0.5))

    @jax.jit
    def losses(model, gain, qd, weights):
        def world(model, gain, qd):
            def policy(state, _):
                return model.control().replace(joint_f=-gain * state.joint_qd)

            last, _ = sj.rollout(model, model.state().replace(joint_qd=qd), policy, DT, steps=20)
            return jnp.sum(last.joint_q), last

        values, pull, last = jax.vjp(sj.vmap_worlds(world, (None, None, 0)), model, gain, qd, has_aux=True)
        return values, last, pull(weights)

    qd = np.random.default_rng(0).normal(size=(5, 6)).astype("f")
    others, spoiled = np.arange(5) != 1, qd.copy()
    spoiled[1, 2] = np.nan
    values, _, slopes = losses(model, 0.1, qd, others.astype("f"))
    spoiled_values, last, spoiled_slopes = losses(model, 0.1, spoiled, np.ones(5, "f"))
    np.testing.assert_array_equal(spoiled_values[others], values[others])
    jax.tree.map(np.testing.assert_array_equal, spoiled_slopes, slopes)
    assert slopes[0].gravity[2] != 0
    np.testing.assert_array_equal(sj.flagged(last), ~others)
    with pytest.raises(sj.SimulationError, match=r"1 of 5 worlds \(first: \[1\]\) reached a state that is not finite"):
        sj.check(last)
    assert not sj.flagged(sj.reset(last, sj.flagged(last), model.state())).any()


@pytest.mark.slow
def test_a_world_that_blows_up_stops_and_spoils_no_policy_in_a_users_own_scan():
    model = model_from_newton(scenes.dropped("sphere", (0.1,), 0.11))

    def loss(weights, pushes):
        def turn(state, push):
            return sj.step(model, state, model.control().replace(joint_f=weights @ state.joint_qd + push), DT), None

        last = jax.lax.scan(turn, model.state(), pushes)[0]
        return jnp.sum(last.joint_q), last

    pushes, weights = np.random.default_rng(0).normal(size=(4, 10, 6)).astype("f"), -0.1 * jnp.eye(6)
    pushes[1, 4, 0], pushes[2, 4, 0] = np.nan, 1e30
    slopes, last = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (None, 0)))(weights, pushes)
    np.testing.assert_array_equal(last.status.nonfinite, [0, 1, 1, 0])
    assert all_finite((slopes, last.joint_q, last.joint_qd))
    np.testing.assert_array_equal(np.any(slopes != 0, (1, 2)), [True, False, False, True])


@pytest.mark.slow
def test_no_nan_appears_under_debug_nans():
    model = model_from_newton(scenes.dropped("sphere", (0.125,), 0.125))
    with jax.debug_nans():
        assert all_finite(jax.grad(lambda model: total(model, model.state(), model.control())[0])(model))


@pytest.mark.slow
def test_third_derivatives_of_the_friction_disk_are_finite_with_next_to_no_slip_or_load():
    small = 0, 1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 1
    inputs = jnp.array([(a, 0, a, b, 0.3 * b, radius) for a in (1e-3, 1, 1e3) for b in small for radius in small])

    def slope(function):
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    assert all_finite(jax.vmap(slope(slope(jax.grad(lambda x: sum(disk(*x))))))(inputs))


@pytest.mark.slow
def test_second_derivatives_are_finite_at_rest_in_sticking_and_at_lift_off():
    scene = scenes.builder()
    scene.add_ground_plane(cfg=scenes.Shape(collision_group=1))
    for i, (kind, height) in enumerate({"sphere": 0.125, "box": 0.125, "capsule": 0.25}.items()):
        body = scene.add_body(xform=scenes.pose((i, 0, height)))
        scenes.add_shape(scene, body, kind, (0.125, 0.125, 0.125), cfg=scenes.Shape(collision_group=-1))
    model = model_from_newton(scene.finalize())
    speeds = np.zeros((7, 3, 6), "f")
    speeds[1:4, :, 2], speeds[4:, :, 0] = [[-1], [9.81 * DT], [0.1]], [[1e-9], [1e-6], [1e-3]]
    assert len(model.topology.shape_pairs) == 3

    def loss(qd):
        last = sj.rollout(model, model.state().replace(joint_qd=qd), model.control(), DT, steps=5)[0]
        return jnp.sum(last.joint_q**2) + jnp.sum(last.joint_qd**2)

    products = jax.jit(jax.vmap(lambda qd: jax.jvp(jax.grad(loss), (qd,), (jnp.ones_like(qd),))[1]))(
        speeds.reshape(7, -1)
    )
    assert all_finite(products), products
    assert np.any(products.reshape(speeds.shape) != 0, 2).all()
