import dataclasses
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.data import storage
from steel_jax.data.record import field_kinds
from steel_jax.data.topology import FrictionMix
from tests import scenes
from tests.running import approx, run, start
from tests.scenes import DT


def brick(mass=1.0, size=1.0, mu=0.5):
    return model_from_newton(
        scenes.dropped(
            "box", size * np.array([0.1, 0.07, 0.05]), 0.06, density=float(1000 * mass / size**3), mu=float(mu)
        )
    )


def test_core_loads_a_saved_model_without_newton_and_changes_no_setting(tmp_path):
    sj.save(tmp_path / "ant", scenes.robot("ant"))
    code = f"""
import sys, jax
before = dict(jax.config.values)
import steel_jax as sj
assert all(jax.config.values[name] == value for name, value in before.items())
assert sj.use_all_cores() == jax.device_count("cpu")
assert sj.load({str(tmp_path / "ant")!r}).body_id("torso") == 0
assert not {{"newton", "warp"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_saved_model_is_whole_and_bad_files_are_named(tmp_path, monkeypatch):
    path, model = tmp_path / "robot.npz", scenes.robot("humanoid")
    sj.save(path, model)
    chex.assert_trees_all_equal(sj.load(path), model)
    with pytest.raises(ValueError, match="takes one world"):
        sj.save(path, sj.replicate(model, 2))
    chex.assert_trees_all_equal(sj.load(path), model)
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="damaged"):
        sj.load(tmp_path / "cut.npz")
    monkeypatch.setattr(storage, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="has format 4"):
        sj.load(path)


def test_model_saved_in_format_1_opens_whole_and_keeps_steels_rules(tmp_path):
    """Format 1 has the fields that have no default, and Newton's four optional leaves."""
    model = brick().replace(shape_torsion_radius=jnp.array([0.1, 0.2]))
    tables = [x.name for x in dataclasses.fields(model.topology) if x.default is x.default_factory]
    leaves = [*field_kinds(sj.Model), "shape_torsion_radius"]
    assert (len(tables), len(leaves)) == (31, 52)
    arrays = {f"topology.{name}": getattr(model.topology, name) for name in tables}
    np.savez(tmp_path / "old.npz", steel_jax_model_version=1, **arrays, **{x: getattr(model, x) for x in leaves})
    opened = sj.load(tmp_path / "old.npz")
    chex.assert_trees_all_equal(opened, model)
    assert opened.topology.friction_mix == FrictionMix.STEEL


def test_model_saved_in_format_2_opens_whole(tmp_path):
    sj.save(tmp_path / "new.npz", model := brick())
    arrays = dict(np.load(tmp_path / "new.npz")) | {"steel_jax_model_version": 2, "topology.motors_bound_drives": 1}
    np.savez(tmp_path / "old.npz", **arrays)
    chex.assert_trees_all_equal(sj.load(tmp_path / "old.npz"), model)


def test_model_saved_in_format_3_opens_whole_with_its_sensors(tmp_path):
    declared = '<sensor><gyro name="now" site="s"/><gyro name="late" site="s" delay=".1" nsample="9"/></sensor>'
    model = scenes.mjcf('<body><joint/><geom size="1"/><site name="s"/></body>', rest=declared)
    sj.save(tmp_path / "new.npz", model)
    added = "muscles sample_count delay_is_linear is_all_soft mixes_in_series late_sensors sensor_camera magnetic"
    arrays = {name: x for name, x in np.load(tmp_path / "new.npz").items() if name.split(".")[-1] not in added.split()}
    np.savez(tmp_path / "old.npz", **arrays | {"steel_jax_model_version": 3})
    expected = model.replace(extras=model.extras.replace(sensor_camera=None, magnetic=None))
    chex.assert_trees_all_equal(sj.load(tmp_path / "old.npz"), expected)


def test_output_fed_back_and_new_numbers_compile_once():
    @jax.jit
    @chex.assert_max_traces(1)
    def step(model, state):
        return sj.step(model, state, model.control(), DT)

    first = step(brick(), step(brick(), brick().state()))
    assert step(brick(mass=2.0, mu=0.1), first).joint_q[2] < first.joint_q[2]


@pytest.fixture
def compilations():
    seen = []

    def note(event, *_, **__):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.parametrize("mapper", [None, jax.vmap, sj.vmap_worlds])
@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "gradient"])
def test_second_call_without_jit_compiles_nothing_and_sees_new_values(mapper, transform, compilations):
    model = model_from_newton(scenes.pendulum())

    def call(gain):
        def angle(torque):
            def policy(state, _):
                return model.control().replace(joint_f=gain * torque - state.joint_q)

            return sj.rollout(model, model.state(), policy, DT, steps=5, record=lambda s: s.joint_q, clip_gradient=9.0)[
                1
            ].sum()

        return mapper(transform(angle))(jnp.ones(4)) if mapper else transform(angle)(jnp.ones(()))

    gains = jnp.ones(1), 2 * jnp.ones(1)
    first = np.asarray(call(gains[0]))
    assert compilations or mapper
    compilations.clear()
    np.testing.assert_allclose(call(gains[1]), 2 * first, rtol=1e-4)
    assert not compilations


def test_donating_a_state_or_control_leaves_the_model_whole():
    model = model_from_newton(scenes.pendulum())
    step = jax.jit(lambda state, control: (sj.step(model, state, control, DT), control), donate_argnums=(0, 1))
    state, control = model.state(), model.control()
    step(state, control)
    assert state.joint_q.is_deleted() and control.joint_f.is_deleted()
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(model))


def test_batched_models_equal_models_built_so_on_any_layout():
    masses, sizes, mus = np.array([[1.0, 2.0, 0.5], [1.0, 0.8, 1.1], [0.5, 0.1, 0.9]], "f")
    base, shifts = brick(), np.array([[0, 0, 0], [0.01, 0, 0], [0, 0.02, 0]], "f")

    def vary(mass, size, mu, shift):
        return base.scale_bodies(mass=mass, size=size).replace(shape_material_mu=jnp.full(2, mu), body_com=shift[None])

    def slide(model):
        return sj.rollout(model, start(base, qd={0: 1.0}), base.control(), DT, steps=10, substeps=4)[0].joint_q

    models = jax.vmap(vary)(masses, sizes, mus, shifts)
    built = [brick(*numbers).replace(body_com=shift[None]) for *numbers, shift in zip(masses, sizes, mus, shifts)]
    expected = [run(model, start(base, qd={0: 1.0}), 40).joint_q for model in built]
    np.testing.assert_allclose(jax.jit(jax.vmap(slide))(models), expected, atol=2e-4)
    np.testing.assert_allclose(sj.vmap_worlds(slide, out_axes=1)(models).T, expected, atol=2e-4)


def test_a_worlds_result_does_not_depend_on_its_neighbours():
    model, rng = scenes.robot("ant"), np.random.default_rng(0)
    simulate = jax.jit(
        jax.vmap(lambda ctrl: sj.rollout(model, model.state(), model.control().replace(ctrl=ctrl), DT, substeps=8)[0])
    )
    actions = rng.uniform(-1, 1, (131, 30, 8)).astype("f")
    among_active, among_idle = simulate(actions), simulate(actions * (np.arange(131) == 3)[:, None, None])
    sj.check(among_active)
    np.testing.assert_array_equal(among_active.joint_q[3], among_idle.joint_q[3])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ant", "humanoid", "quadruped"])
def test_robot_dropped_any_way_up_lies_on_the_ground_within_its_capacity(name):
    model = scenes.robot(name)
    for rotation in ((0, 0, 0, 1), (1, 0, 0, 0), (0, 0.7, 0, 0.7), (0, -0.7, 0, 0.7), (0.7, 0, 0, 0.7)):
        last = run(model, start(model, {2: (1.4, *rotation)}), 1200)
        sj.check(last)
        assert 0 < last.joint_q[2] < 0.7
        support = [sj.contact_forces(model, last := run(model, last, 1))[:, 2].sum() for _ in range(120)]
        assert np.mean(support) == approx(9.81 * model.body_mass.sum(), rel=0.15)


def test_trouble_is_flagged_with_its_mend():
    model = brick()
    with pytest.raises(sj.SimulationError, match="negative mass"):
        sj.check(run(model.replace(body_mass=-model.body_mass), model.state(), 1))
    cramped = model.with_contact_capacity(2)
    sj.check(run(cramped, cramped.state(), 5))
    with pytest.raises(sj.SimulationError, match=r"with_contact_capacity\(4\)"):
        sj.check(run(cramped, cramped.state(), 60))


def test_bad_arguments_are_refused_by_name():
    model = brick()
    state, control = model.state(), model.control()
    for message, call in {
        "dt must be a finite": lambda: sj.step(model, state, control, 0.0),
        "vmap_worlds": lambda: sj.step(model, sj.replicate(state, 3), control, DT),
        "another model": lambda: sj.step(model, scenes.robot("ant").state(), control, DT),
        "model.body_mass must be an array": lambda: sj.step(model.replace(body_mass=2.0), state, control, DT),
        "drive_mode must be one of": lambda: sj.Options(drive_mode="row"),
        "baumgarte must be": lambda: sj.Options(baumgarte=float("nan")),
        "itterations": lambda: sj.Options(itterations=3),
        "number of steps": lambda: sj.rollout(model, state, control, DT),
        "near it.*torso": lambda: scenes.robot("ant").body_id("torsp"),
    }.items():
        with pytest.raises((TypeError, ValueError, KeyError), match=message):
            call()


def test_world_past_a_size_limit_is_refused_before_it_compiles():
    model = brick().with_contact_capacity(10_000)
    wide = model.replace(topology=model.topology.replace(shape_pairs=np.tile([0, 1], (500_001, 1)), contact_capacity=4))
    scene = scenes.builder()
    links = [scene.add_link(mass=1.0, inertia=np.eye(3)) for _ in range(171)]
    scene.add_articulation([scene.add_joint_ball(parent, link) for parent, link in zip([-1, *links], links)])
    for message, large in {
        "500,001 pairs of shapes": wide,
        "513 DOFs in one articulation, and the limit is 512": model_from_newton(scene.finalize()),
    }.items():
        with pytest.raises(ValueError, match=message):
            sj.step(large, large.state(), large.control(), DT)
    with pytest.raises(ValueError, match="10,000 contact slots"):
        sj.step(model, model.state(), model.control(), DT)


def test_joints_of_one_body_are_found_by_their_own_names():
    model = scenes.robot("humanoid")
    assert (model.dofs("root"), model.coords("root")) == (slice(0, 6), slice(0, 7))
    assert (model.dofs("abdomen_y"), model.coords("abdomen_y")) == (slice(7, 8), slice(8, 9))
    assert model.joint_id("abdomen_y") == model.joint_id("abdomen_z")
    assert model.topology.actuator_dof[model.actuator_id("abdomen_y")] == 7
    assert model.shape_id("torso") != model.topology.site_shape[model.site_id("torso")]


def test_batch_spread_over_devices_can_go_on_under_plain_vmap():
    model = model_from_newton(scenes.pendulum())
    batch = sj.replicate(model.state(), 4).replace(joint_q=jnp.arange(4.0)[:, None])
    spread = sj.vmap_worlds(lambda state: state)(batch)
    assert len(spread.joint_q.devices()) == 2
    heights = jax.vmap(sj.forward_kinematics, (None, 0))(model, spread).body_q[:, 0, 2]
    np.testing.assert_allclose(heights, -0.5 * np.cos(np.arange(4)), atol=1e-6)
