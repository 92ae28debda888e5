"""The derivative is that of the step as computed."""

import jax
import jax.numpy as jnp
import newton
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.batch import rollout
from steel_jax.data.record import field_kinds
from tests import scenes
from tests.running import all_finite, approx, gradient, slow_but, start
from tests.scenes import DT

pytestmark = pytest.mark.usefixtures("x64")
STEPS = (-2e-6, -1e-7, -5e-9, 5e-9, 1e-7, 2e-6)
SURFACE_LEAVES = (
    "hull_vertices",
    "hfield_heights",
    "mesh_velocity",
    "shape_material_mu_torsional",
    "shape_material_mu_rolling",
)


def measure(state):
    return jnp.sum(jnp.sin(1 + jnp.arange(len(state.joint_q))) * state.joint_q) + 0.1 * jnp.sum(jnp.cos(state.joint_qd))


def direction_like(rng, leaf):
    return np.where(np.abs(leaf) < 1e5, rng.normal(size=leaf.shape) * np.maximum(np.abs(leaf), 0.1), 0)


@pytest.mark.slow
def test_every_leaf_of_a_tree_with_every_joint_a_loop_and_a_self_contact_in_both_modes():
    rng, model = (
        np.random.default_rng(0),
        model_from_newton(scenes.zoo(loop=True, self_contact=True)).astype(float),
    )
    model = model.replace(
        topology=model.topology.replace(actuator_dof=[6], actuator_label=["servo"]),
        **{
            f"actuator_{name}": jnp.array([value])
            for name, value in {
                "gear": 1.5,
                "gain": 2.0,
                "bias": (0.1, -2.0, -0.1),
                "ref": 0.1,
                "ctrlrange": (-0.4, 0.5),
                "forcerange": (-0.7, 0.8),
            }.items()
        },
        key_ctrl=jnp.zeros((0, 1)),
        joint_limit_lower=0.2 * model.joint_limit_lower,
        joint_limit_upper=0.2 * model.joint_limit_upper,
        joint_velocity_limit=0.3 * model.joint_velocity_limit,
        joint_friction=model.joint_friction + 0.02,
        joint_friction_load_coefficient=model.joint_friction_load_coefficient + 1e-3,
        joint_target_ke=model.joint_target_ke + 1e-2,
        joint_target_kd=model.joint_target_kd + 1e-2,
        joint_damping=model.joint_damping + 1e-2,
        body_linear_damping=model.body_linear_damping + 0.1,
        shape_material_restitution=model.shape_material_restitution + 0.1,
    )
    controls = jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.3, (56, *x.shape))), model.control())

    def loss(model, controls):
        own = model.control()
        last, states = sj.rollout(model, model.state(), jax.tree.map(jnp.add, own, controls), DT)
        return measure(last), states

    (_, states), gradients = jax.jit(jax.value_and_grad(loss, (0, 1), has_aux=True))(model, controls)
    forward = jax.jit(lambda args, change: jax.jvp(lambda args: loss(*args)[0], (args,), (change,)))
    sj.check(states)
    touched = model.topology.shape_body[np.asarray(states.memory.shapes, int)[np.any(states.memory.impulse != 0, -1)]]
    assert {(-1, 0), (0, 2)} <= set(map(tuple, touched))
    assert np.any(states.memory.body_impulse[:, 7])

    args, moving = (model, controls), set()
    zeros = jax.tree.map(jnp.zeros_like, args)
    for which, name in [(i, name) for i, kind in enumerate((sj.Model, sj.Control)) for name in field_kinds(kind)]:
        # The inertias are about a hundredth of the least change that `direction_like` makes.
        direction = direction_like(rng, getattr(args[which], name)) * (0.01 if name == "body_inertia" else 1)
        change = tuple(part.replace(**{name: direction}) if i == which else part for i, part in enumerate(zeros))
        reverse = np.sum(getattr(gradients[which], name) * direction)
        ends = [forward(jax.tree.map(lambda x, d, h=h: x + h * d, args, change), zeros)[0] for h in STEPS]
        # A short step suffers from rounding, and a long one may cross a switch.
        assert reverse in [
            approx((ends[-1 - i] - ends[i]) / (2 * STEPS[-1 - i]), rel=1e-4, abs=1e-6) for i in range(3)
        ], name
        assert reverse == approx(forward(args, change)[1], rel=1e-7, abs=1e-11), name
        moving |= {name} if reverse else set()
    switches = {"joint_enabled", "mimic_enabled", "shape_gap", "key_q", "key_qd", "key_ctrl"}
    switches |= {"shape_material_ke", "shape_material_kd"}  # see test_further_physics.py
    assert set(field_kinds(sj.Model)) | set(field_kinds(sj.Control)) == moving | switches | set(SURFACE_LEAVES)


@pytest.mark.slow
def test_hulls_terrains_conveyors_and_rolling_friction_match_differences():
    rng, scene = np.random.default_rng(0), scenes.builder()
    scene.default_shape_cfg.friction_mode = newton.ShapeFrictionMode.SLIDING_TORSIONAL_ROLLING
    scene.default_shape_cfg.mu_rolling = 0.002
    scenes.add_terrain(scene, scenes.terrain("hfield", scenes.hills(1.0, 0.1, 0.02), 1.0))
    belt = scenes.terrain("mesh", np.zeros((2, 2)), 1.0, enable_surface_velocity=True)
    scenes.add_terrain(scene, belt, xform=scenes.pose((2, 0, 0)))
    for kind, place in (("hull", (0, 0, 0.08)), ("ellipsoid", (0.01, 0, 0.2)), ("cone", (2, 0.2, 0.08))):
        scenes.add_shape(scene, scene.add_body(xform=scenes.pose(place, (0.2, 0.3, 0))), kind, (0.06, 0.05, 0.04))
    model = model_from_newton(scene.finalize()).astype(float)
    varied = {name: getattr(model, name) for name in ("mesh_velocity", *SURFACE_LEAVES[3:])}
    model = model.replace(
        **{name: x + rng.uniform(0, 0.3 if x.ndim > 1 else 1e-3, x.shape) for name, x in varied.items()}
    )
    # A face of four level vertices has a kink in each.
    model = model.replace(hull_vertices=model.hull_vertices + rng.normal(0, 0.02, model.hull_vertices.shape))
    _, slopes, _, _ = gradient(measure, model, model.state(), [model.control()] * 64)

    def loss(model):
        last = model.state()
        for _ in range(64):
            last = sj.step(model, last, model.control(), DT)
        sj.check(last)
        return measure(last)

    for name in (*SURFACE_LEAVES, "shape_scale", "shape_transform"):
        leaf = getattr(model, name)
        direction = direction_like(rng, leaf)
        low, high = (loss(model.replace(**{name: leaf + h * direction})) for h in (-1e-8, 1e-8))
        assert np.sum(getattr(slopes, name) * direction) == approx((high - low) / 2e-8, rel=1e-4), name
        assert high != low


@pytest.mark.parametrize("name", slow_but(["ant", "humanoid"], "ant"))
def test_robot_gradient_matches_differences(name):
    rng, model = np.random.default_rng(0), scenes.robot(name).astype(float)
    state = start(model, q={2: 0.46} if name == "ant" else {})
    state = sj.perturb(model, state, rng.normal(0, np.repeat([1e-3, 0.3], model.topology.dof_count)))
    controls = [model.control().replace(ctrl=rng.uniform(-0.1, 0.1, model.topology.actuator_count)) for _ in range(64)]
    _, of_model, of_state, of_controls = gradient(measure, model, state, controls)
    assert all_finite((of_model, of_state, of_controls))

    def along(h):
        walk = np.random.default_rng(1)
        varied, at = (
            model.replace(body_mass=model.body_mass * (1 + h)),
            state.replace(joint_qd=state.joint_qd + h),
        )
        contact = 0
        for control in controls:
            at = sj.step(varied, at, control.replace(joint_f=h * walk.normal(size=len(control.joint_f))), DT)
            contact += np.abs(sj.contact_forces(model, at)).sum()
        assert contact > 0
        return float(measure(at))

    walk = np.random.default_rng(1)
    slope = (
        of_model.body_mass @ model.body_mass
        + of_state.joint_qd.sum()
        + sum(c.joint_f @ walk.normal(size=len(c.joint_f)) for c in of_controls)
    )
    # The humanoid's rounding needs a longer step.
    h = 1e-7 if name == "humanoid" else 1e-8
    assert slope == approx((along(h) - along(-h)) / (2 * h), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("iterations", [1, 8])
def test_every_mode_runs_and_agrees(iterations):
    model = model_from_newton(scenes.dropped("sphere", (0.1,), 0.0999, mu=0.3)).astype(float)
    options = sj.Options(iterations=iterations)

    def speed(qd):
        return jnp.sum(sj.step(model, model.state().replace(joint_qd=qd), model.control(), DT, options).joint_qd ** 2)

    starts = jnp.array([[1.0, 0.3, -0.2, 0.5, 0, 2], [0.001, 0, -0.1, 0, 0, 0]])
    expected = jax.vmap(jax.jacfwd(speed))(starts)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(jax.vmap(jax.grad(speed))(starts), expected, atol=1e-10)
    np.testing.assert_allclose(jax.grad(lambda x: jax.vmap(speed)(x).sum())(starts), expected, atol=1e-10)
    np.testing.assert_allclose(jax.jacrev(speed)(starts[0]), expected[0], atol=1e-10)
    np.testing.assert_allclose(jax.grad(speed)(starts[0]), expected[0], atol=1e-10)
    if iterations == 8:
        product = jax.jvp(jax.grad(speed), (starts[0],), (starts[1],))[1]
        low, high = (jax.grad(speed)(starts[0] + h * starts[1]) for h in (-1e-6, 1e-6))
        np.testing.assert_allclose(product, (high - low) / 2e-6, atol=1e-6)


@pytest.mark.slow
def test_checkpointed_rollout_equals_the_plain_one(monkeypatch):
    model = model_from_newton(scenes.pendulum()).astype(float)

    def loss(torque):
        last, angles = sj.rollout(
            model,
            model.state(),
            model.control().replace(joint_f=torque),
            DT,
            substeps=2,
            record=lambda state: state.joint_q,
        )
        return measure(last) + jnp.sum(angles**2)

    torque = np.random.default_rng(0).normal(size=(53, 1))
    plain = jax.value_and_grad(loss)(torque)
    monkeypatch.setattr(rollout, "KEPT_STATES", 16)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-10), jax.value_and_grad(loss)(torque), plain)
