"""What Steel has only on CUDA, against closed forms and its published figures."""

import jax
import jax.numpy as jnp
import newton
import numpy as np
import pytest

import steel_jax as sj
from examples.tutorials import scenes as tutorials
from steel_jax.adapters import SolverSteelJax, model_from_newton
from steel_jax.solve.contact_laws import CoupledContact
from steel_jax.solve.friction_disk import TangentBlock
from tests import scenes
from tests.running import approx, run, start
from tests.scenes import DT

G, RADIUS = 9.81, 0.1
STILL = {"steel:rigid_body_angular_damping": 0.0}


def on_floor(kinds, *, linked=False, torsion=0.0):
    scene = scenes.builder()
    scene.add_ground_plane(cfg=scenes.Shape(mu=0.5))
    for i, kind in enumerate(kinds):
        body = scene.add_link(xform=scenes.pose((0, i, RADIUS)), custom_attributes=STILL)
        size, radius = (RADIUS,) * (3 if kind == "box" else 1), {"steel:min_torsional_patch_radius": torsion}
        scenes.add_shape(scene, body, kind, size, cfg=scenes.Shape(mu=0.5), custom_attributes=radius)
        joints = [scene.add_joint_free(body)]
        if linked:
            joints.append(scene.add_joint_fixed(body, scene.add_link(mass=1e-6, inertia=1e-9 * np.eye(3))))
        scene.add_articulation(joints)
    return scene.finalize()


@pytest.mark.parametrize("mode", ["bisection", pytest.param("coulomb_newton", marks=pytest.mark.slow)])
def test_coupled_friction_stops_a_box_and_rolls_a_ball(mode):
    model = model_from_newton(on_floor(["box", "sphere"]))
    options = sj.Options(friction_mode=mode, friction_anchor_beta=0.0)
    last = run(model, start(model, qd={0: 2.0, 6: 2.0}), 150, options=options)
    assert last.joint_q[0] == approx(0.4036, rel=0.01)
    assert last.joint_qd[6] == approx(2 * 5 / 7, rel=2e-3)
    assert last.joint_q[np.array([2, 9])] == approx([RADIUS] * 2, abs=1e-4)


@pytest.mark.slow
def test_de_saxce_lifts_a_sliding_free_body_as_steel_does():
    model = model_from_newton(on_floor(["sphere"]))
    options = sj.Options(friction_mode="bisection_desaxce", friction_anchor_beta=0.0, iterations=48)
    first = run(model, start(model, qd={0: 2.0}), 1, options=options).joint_qd
    assert first[2] == approx(0.5 * (first[0] - RADIUS * first[4]), rel=0.02)
    assert run(model, start(model, qd={0: 2.0}), 240, options=options).joint_qd[0] == approx(2 * 5 / 7, rel=2e-3)


def test_one_coupled_visit_meets_the_coulomb_conditions():
    rng, count = np.random.default_rng(0), 500
    factor = np.eye(3) + rng.normal(0, 0.2, (count, 3, 3))
    mass, free, mu = factor @ factor.transpose(0, 2, 1), rng.normal(size=(count, 3)), rng.uniform(0, 0.8, count)
    tangent, zero = TangentBlock(mass[:, 1, 1], mass[:, 1, 2], mass[:, 2, 2]), np.zeros((count, 3))
    law = CoupledContact(free, 1 / mass[:, 0, 0], mass[:, 1:, 0], tangent, mu, 1 + 0 * mu)
    impulse = np.asarray(jax.jit(jax.vmap(CoupledContact.visit))(law, zero, zero, zero[:, 0]))
    speed = free + np.einsum("kij,kj->ki", mass, impulse)
    slip, rub = np.linalg.norm(speed[:, 1:], axis=1), np.linalg.norm(impulse[:, 1:], axis=1)
    assert np.all(rub <= mu * impulse[:, 0] + 1e-3)
    assert np.percentile(np.abs(np.minimum(impulse[:, 0], speed[:, 0])), 95) < 1e-3
    assert np.abs(np.sum(impulse[:, 1:] * speed[:, 1:], 1) + mu * impulse[:, 0] * slip).max() < 1e-2


def test_torsion_stops_a_linked_ball_on_time_and_shares_its_friction_with_sliding():
    arm, spin = 0.02, 20.0
    model = model_from_newton(on_floor(["sphere"] * 2, linked=True, torsion=arm))
    begin = start(model, qd={5: spin, 6: 2.0, 11: spin})
    _, speeds = sj.rollout(model, begin, model.control(), DT, steps=300, record=lambda s: s.joint_qd)
    spinning, sliding = 0.4 * RADIUS**2 * spin / (arm * 0.5 * G), 2 * 2.0 / (7 * 0.5 * G)
    assert DT * np.sum(speeds[:, [5, 11]] > 1e-3, 0) == approx([spinning, spinning + sliding], rel=0.01)


def test_compliant_ball_rests_at_its_depth_and_its_stiffness_is_found_from_a_drop():
    model, options = model_from_newton(on_floor(["sphere"])), sj.Options(contact_compliance=True)
    begin = start(model, q={2: RADIUS + 0.02})

    @jax.jit
    def heights(log_stiffness):
        def drop(log_stiffness):
            soft = model.replace(shape_material_ke=jnp.full(2, jnp.exp(log_stiffness)))
            return sj.rollout(soft, begin, model.control(), DT, options, steps=480, record=lambda s: s.joint_q[2])[1]

        return jax.jvp(drop, (log_stiffness,), (jnp.ones(()),))

    measured, guess = heights(jnp.log(8000.0))[0], jnp.log(4000.0)
    assert RADIUS - measured[-1] == approx(model.body_mass[0] * G / 8000, rel=1e-3)
    for _ in range(8):
        simulated, slope = heights(guess)
        guess += slope @ (measured - simulated) / (slope @ slope)
    assert np.exp(guess) == approx(8000, rel=1e-3)


@pytest.mark.slow
def test_drop_in_reads_compliance_from_the_contacts():
    source = on_floor(["sphere"])
    solver, pipeline = SolverSteelJax(source, contact_compliance=True), newton.CollisionPipeline(source)
    state, contacts = source.state(), newton.Contacts(pipeline.rigid_contact_max, 0, per_contact_shape_properties=True)
    with pytest.raises(ValueError, match="stiffness"):
        solver.step(state, state, None, pipeline.contacts(), DT)
    for _ in range(480):
        pipeline.collide(state, contacts)
        contacts.rigid_contact_stiffness.fill_(5000.0)
        contacts.rigid_contact_damping.fill_(100.0)
        solver.step(state, state, None, contacts, DT)
    assert RADIUS - state.joint_q.numpy()[2] == approx(source.body_mass.numpy()[0] * G / 5000, rel=1e-3)


@pytest.mark.slow
def test_momentum_cuts_a_stacks_sag():
    model = model_from_newton(tutorials.stack().finalize())
    sag = [
        1e3 * float(0.75 - run(model, model.state(), 480, options=options).joint_q[-5])
        for options in (sj.Options.steel(), sj.Options.steel(nesterov_momentum=True))
    ]
    print(f"sag {sag[0]:.2f} mm, with momentum {sag[1]:.2f}")
    assert sag == approx([2.1, 0.63], rel=0.2)
