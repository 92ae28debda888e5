import base64
import inspect
import json

import chex
import jax
import newton
import numpy as np
import pytest
import warp as wp
from newton.solvers import SolverSteel

from examples.tutorials import common, drive_rows, row_schedule
from examples.tutorials import scenes as tutorials
from steel_jax import adapters
from steel_jax.adapters import SolverSteelJax
from steel_jax.adapters.newton.files import newton_builder
from tests import scenes
from tests.reference import assert_parity
from tests.scenes import DT


def many(template, count):
    scene = scenes.builder()
    scene.replicate(template, count)
    scene.add_ground_plane()
    return scene.finalize()


def ants(count=3):
    return many(newton_builder(adapters.example_path("nv_ant.xml"), self_collisions=False), count)


def test_many_worlds_go_there_and_back():
    source, rng = ants(), np.random.default_rng(0)
    batch = adapters.batch_from_newton(source)

    def shaken(tree):
        return jax.tree.map(lambda x: x * rng.uniform(0.9, 1.1, x.shape).astype("f") + 0.01, tree)

    names = (
        "body_mass",
        "joint_damping",
        "body_angular_damping",
        "gravity",
        "actuator_gear",
        "actuator_ctrlrange",
        "joint_q",
    )
    fitted = batch.replace(**{name: shaken(getattr(batch, name)) for name in names})
    adapters.model_to_newton(fitted, source)
    chex.assert_trees_all_equal(adapters.batch_from_newton(source), fitted)
    np.testing.assert_allclose(source.body_inv_mass.numpy() * source.body_mass.numpy(), 1, rtol=1e-6)
    with pytest.raises(ValueError, match="shape that they share"):
        adapters.model_to_newton(fitted.replace(shape_material_mu=shaken(fitted.shape_material_mu)), source)

    state = adapters.state_from_newton(fitted, source, source.state())
    state, control = (
        state.replace(joint_qd=shaken(state.joint_qd)),
        shaken(jax.vmap(type(batch).control)(batch)),
    )
    newton_state = adapters.state_to_newton(fitted, source, state)
    newton_control = adapters.control_to_newton(source, control, state=newton_state)
    chex.assert_trees_all_equal(adapters.state_from_newton(fitted, source, newton_state), state)
    chex.assert_trees_all_equal(adapters.control_from_newton(fitted, source, newton_control, newton_state), control)

    pipeline = newton.CollisionPipeline(source)
    found = pipeline.contacts()
    pipeline.collide(newton_state, found)
    contacts = adapters.contacts_from_newton(fitted, source, found)
    assert np.all(contacts.shape0[:, 0] >= 0)
    back = adapters.contacts_to_newton(source, contacts, pipeline.contacts())
    chex.assert_trees_all_equal(adapters.contacts_from_newton(fitted, source, back), contacts)


def test_solver_takes_every_keyword_of_steel_with_its_default():
    def defaults(solver):
        return {name: parameter.default for name, parameter in inspect.signature(solver).parameters.items()}

    assert defaults(SolverSteelJax) == defaults(SolverSteel)
    model = scenes.pendulum()
    solver = SolverSteelJax(model, **{name: value for name, value in defaults(SolverSteel).items() if name != "model"})
    assert isinstance(solver, newton.solvers.SolverBase)
    with pytest.warns(newton.NewtonWarning, match="usual solve in place of solve_mode='colored'"):
        SolverSteelJax(model, solve_mode="colored")
    with pytest.raises(TypeError, match="iterations"):
        SolverSteelJax(model, iteration=3)
    with pytest.raises(AttributeError, match="fixed at construction"):
        solver.iterations = 3
    solver.contact_gap_gate = 0.1
    assert solver.options.contact_gap_gate == 0.1


@pytest.mark.slow
def test_many_worlds_forces_edits_and_resets_follow_steel():
    template = scenes.builder()
    base, arm = template.add_link(), template.add_link()
    scenes.add_shape(template, base, "box", (0.2, 0.1, 0.05))
    scenes.add_shape(template, arm, "capsule", (0.03, 0.1), xform=scenes.pose((0, 0, 0.15)))
    root = template.add_joint_free(base)
    hinge = template.add_joint_revolute(
        base,
        arm,
        axis=(0.0, 1.0, 0.0),
        parent_xform=scenes.pose((0.1, 0, 0.05), (0, 0.3, 0)),
        target_ke=5.0,
        target_kd=0.2,
    )
    template.add_articulation([root, hinge])
    template.joint_q[2] = 0.048
    model = many(template, 3)
    pipeline, state = newton.CollisionPipeline(model), model.state()
    state.joint_qd.assign(np.random.default_rng(0).normal(0, 0.3, 21).astype("f"))
    newton.eval_fk(model, state.joint_q, state.joint_qd, state)
    contacts, solvers = pipeline.contacts(), [SolverSteel(model), SolverSteelJax(model)]
    seen = [solver.observables({"contact_f", "body_parent_f"}, contacts=contacts) for solver in solvers]
    errors = []
    for step in range(30):
        if step == 10:
            model.joint_target_ke.assign(10 * model.joint_target_ke.numpy())
            model.body_mass.assign(model.body_mass.numpy() * np.repeat([1, 2, 3], 2))
        pipeline.collide(state, contacts)
        outputs = model.state(), model.state()
        for solver, output, observables in zip(solvers, outputs, seen):
            if step == 10:
                solver.baumgarte = 0.5
                solver.notify_model_changed(newton.ModelFlags.BODY_INERTIAL_PROPERTIES)
            if step == 20:
                solver.reset(state, wp.array([False, True, False, False], dtype=wp.bool))
            solver.step(state, output, None, contacts, DT, observables=observables)
        for name, tolerance in {"joint_qd": 5e-3, "body_q": 1e-4, "body_qd": 5e-3}.items():
            np.testing.assert_allclose(*(getattr(output, name).numpy() for output in outputs[::-1]), atol=tolerance)
        # Rounding decides which of two level corners reports an anchor's friction, so worlds are summed.
        shapes = contacts.rigid_contact_shape0.numpy(), contacts.rigid_contact_shape1.numpy()
        in_world = np.arange(3)[:, None] == model.shape_world.numpy()[np.stack(shapes)].max(0)
        expected, found = (np.concatenate([in_world @ x.contact_f.numpy(), x.body_parent_f.numpy()]) for x in seen)
        errors.append(np.abs(found - expected).max() / np.abs(expected).max())
        state = outputs[0]
    # Each solver keeps its own anchors, and now and then one lets go a step sooner.
    assert np.median(errors) < 1e-3 and max(errors) < 3e-2
    assert np.abs(seen[1].contact_f.numpy()).max() > 10
    solvers[1].check_constraint_capacity()


@pytest.mark.slow
def test_solver_leaves_a_servo_out_and_starts_awake_as_steel_does(tmp_path):
    (path := tmp_path / "servo.xml").write_text(
        """<mujoco><worldbody><body><joint name="j"/><geom size=".1"/></body></worldbody>
        <actuator><general joint="j" gainprm="50" biastype="affine" biasprm="0 -50 -5"/></actuator></mujoco>"""
    )
    model, seen = newton_builder(path).finalize(), []
    for kind in (SolverSteel, SolverSteelJax):
        solver, before, after = kind(model, enable_sleeping=True), model.state(), model.state()
        awake = solver.observables([kind.ObservableKind.BODY_AWAKE]).body_awake.numpy().tolist()
        before.joint_q.fill_(1.0)
        solver.step(before, after, model.control(), None, DT)
        seen.append((awake, after.joint_qd.numpy().tolist()))
    assert seen[0] == seen[1] == ([True], [0.0])


def stepped_together(solvers, steps):
    """Yields each step's contacts, of which two in three are stiff. All solvers start from the last one's state."""
    model = solvers[0].model
    pipeline, state, after = newton.CollisionPipeline(model), model.state(), model.state()
    contacts = pipeline.contacts()
    for name, value in (("stiffness", 1e5), ("damping", 0), ("friction", 0)):
        values = value * (np.arange(contacts.rigid_contact_max) % 3 > 0)
        setattr(contacts, f"rigid_contact_{name}", wp.array(values, dtype=float))
    newton.eval_fk(model, state.joint_q, state.joint_qd, state)
    for _ in range(steps):
        stiffness = contacts.rigid_contact_stiffness.numpy().copy()
        pipeline.collide(state, contacts)
        contacts.rigid_contact_stiffness.assign(stiffness)
        for solver in solvers:
            solver.step(state, after, model.control(), contacts, DT)
        state, after = after, state
        yield contacts


def ball_with_speed_limit():
    scene = scenes.builder()
    scene.add_ground_plane()
    ball = scene.add_body(xform=scenes.pose((0, 0, 0.1)), custom_attributes={"steel:rigid_body_max_linear_velocity": 2})
    scenes.add_shape(scene, ball, "sphere", (0.1,))
    return scene.finalize()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "keywords"),
    [
        (ants, {"enable_joint_limits": True, "joint_limit_activation_gap": 0.3, "contact_friction_gap_max": 0.01}),
        (lambda: tutorials.gripper().finalize(), {"drive_mode": "rows", "enable_joint_velocity_limits": True}),
        (lambda: tutorials.stack(3).finalize(), {"friction_anchor_beta": 0.0, "contact_gap_gate": 0.005}),
        (lambda: scenes.zoo(loop=True), {"enable_joint_limits": True}),
        (scenes.tethered, {"enable_joint_limits": True}),
        (ball_with_speed_limit, {}),
    ],
)
def test_row_watermarks_are_steels(scene, keywords):
    model = scene()
    solvers = ours, steel = [kind(model, row_watermark=True, **keywords) for kind in (SolverSteelJax, SolverSteel)]
    for _ in stepped_together(solvers, 60):
        assert ours.constraint_row_watermarks() == steel.constraint_row_watermarks()
    assert ours.constraint_row_watermarks() != SolverSteelJax(model).constraint_row_watermarks()


@pytest.mark.slow
def test_compliant_and_skipped_contacts_are_those_that_steel_gives_rows_and_none():
    """Steel has compliance only on CUDA, and chooses the same contacts without it."""
    model, gate, seen = ants(), {"contact_gap_gate": 0.02, "friction_anchor_beta": 0.0}, []
    solvers = ours, steel = SolverSteelJax(model, contact_compliance=True, **gate), SolverSteel(model, **gate)
    for contacts in stepped_together(solvers, 100):
        count = contacts.rigid_contact_count.numpy()[0]
        stiff, has_row = contacts.rigid_contact_stiffness.numpy()[:count] > 0, steel._contact_path.numpy()[:count] >= 0
        seen.append((ours.compliance_contact_count, ours.compliance_skipped_contact_count))
        assert seen[-1] == (np.sum(stiff & has_row), np.sum(stiff & ~has_row))
    assert np.all(np.max(seen, 0) > 0)
    assert ours.constraint_row_watermarks() == steel.constraint_row_watermarks()


def test_solver_grows_its_capacity_instead_of_dropping_contacts():
    scene = scenes.builder()
    tray = scene.add_body(xform=scenes.pose((0, 0, 0.049)))
    scenes.add_shape(scene, tray, "box", (0.5, 0.5, 0.05))
    for x, y in np.ndindex(4, 3):
        scenes.add_shape(scene, -1, "sphere", (0.05,), xform=scenes.pose((0.2 * x - 0.3, 0.3 * y - 0.3, -0.05)))
    model = scene.finalize()
    assert adapters.model_from_newton(model).topology.contact_capacity < 12
    assert adapters.replay(model, 3, DT).one_step.max() < 1e-3


def test_full_contact_buffer_is_reported_until_reset():
    model = tutorials.stack().finalize()
    pipeline, state = (
        newton.CollisionPipeline(model, rigid_contact_max=10, verify_buffers=False),
        model.state(),
    )
    contacts, solver = pipeline.contacts(), SolverSteelJax(model)
    pipeline.collide(state, contacts)
    solver.step(state, model.state(), None, contacts, DT)
    with pytest.raises(RuntimeError, match="rigid_contact_max"):
        solver.check_constraint_capacity()
    solver.snapshot_constraint_status()
    solver.reset(state)
    solver.check_constraint_capacity()
    with pytest.raises(RuntimeError, match="rigid_contact_max"):
        solver.check_constraint_capacity(snapshot=True)
    solver.reset(state)
    solver.check_constraint_capacity(snapshot=True)


@pytest.mark.slow
def test_replay_of_the_grasp_reports_and_writes_the_pages_format(tmp_path):
    def drive(step, control, _):
        control.joint_target_q.assign(np.r_[row_schedule.TARGETS[step], control.joint_target_q.numpy()[3:]])

    result = adapters.replay(tutorials.gripper().finalize(), 960, DT, drive=drive, **row_schedule.GRASP)
    assert_parity(result.one_step, (1.8e-6, 1.8e-5))
    assert 0 < result.drift.max() < 0.01
    assert "accumulated distance" in result.table()
    result.plot(tmp_path / "replay.png")
    assert (tmp_path / "replay.png").read_bytes().startswith(b"\x89PNG")
    result.write_json(tmp_path / "replay.json")
    steel, ours = json.loads((tmp_path / "replay.json").read_text())["variants"]
    assert (steel["frames"], steel["ghost"], ours["ghost"], len(ours["shapes"])) == (121, False, True, 5)
    np.testing.assert_array_equal(
        np.frombuffer(base64.b64decode(ours["poses"]), "<f4").reshape(121, 4, 7), result.ours.body_q[::8]
    )


@pytest.mark.slow
def test_pusher_with_active_drives_is_nearer_to_steel_than_steel_is_to_itself_a_micrometre_aside():
    def path(solver, aside=0.0):
        scene, keywords = tutorials.pusher(), {"velocity_iterations": 8, "velocity_drive_mode": "active"}
        scene.joint_q[2] += aside
        return common.drop_in(scene, 6 * DT, solver=solver, **drive_rows.PUSHER | keywords).body_q[..., [0, 2]]

    steel = path(newton.solvers.SolverSteel)
    spread = max(np.abs(path(newton.solvers.SolverSteel, x) - steel).max() for x in (-1e-6, 1e-6))
    assert np.abs(path(adapters.SolverSteelJax) - steel).max() < min(spread, 4e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "keywords", "measured"),
    [
        (tutorials.pusher, drive_rows.PUSHER, (2.3e-5, 6.3e-3)),
        (tutorials.arm, row_schedule.ARM, (1.2e-5, 3.4e-5)),
        (tutorials.four_bar, {"iterations": 2}, (1.4e-6, 5.8e-6)),
    ],
)
def test_tutorial_scene_steps_as_steel_does(scene, keywords, measured):
    assert_parity(adapters.replay(scene().finalize(), 480, DT, **keywords).one_step, measured)
