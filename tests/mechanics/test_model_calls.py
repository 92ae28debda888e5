"""Inertia, Jacobians, momentum and inverse dynamics: against MuJoCo on random files, and by identities."""

import copy
import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.test_util import check_grads

import steel_jax as sj
from steel_jax.adapters import model_from_mujoco, model_from_newton, state_from_mujoco
from steel_jax.adapters.mjcf import coordinates
from tests import scenes
from tests.adapters.random_mjcf import random_mjcf
from tests.running import approx, slow_but

SEEDS = slow_but(range(6), 3)


@functools.cache
def both(seed):
    """The two models at one random state, and the matrix that turns `qvel` into `joint_qd`."""
    m, rng = mujoco.MjModel.from_xml_string(random_mjcf(seed)), np.random.default_rng(seed)
    model, d = model_from_mujoco(m), mujoco.MjData(m)
    mujoco.mj_integratePos(m, d.qpos, rng.normal(0, 0.3, m.nv), 1)
    d.qvel = rng.normal(size=m.nv)
    mujoco.mj_forward(m, d)
    state = state_from_mujoco(model, d)
    change = coordinates.from_dofs(m, model.topology, model.body_com, state.joint_q, np.eye(m.nv), forces=False).T
    return m, d, model, state, change


@pytest.mark.parametrize("seed", SEEDS)
def test_mass_matrix_is_mujocos(seed):
    m, d, model, state, change = both(seed)
    theirs, ours = np.zeros((m.nv, m.nv)), np.asarray(sj.mass_matrix(model, state))
    mujoco.mj_fullM(m, d, theirs)
    np.testing.assert_allclose(change.T @ ours @ change, theirs, atol=2e-5 * theirs.max())
    assert np.linalg.eigvalsh(ours).min() > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_jacobians_are_mujocos(seed):
    m, d, model, state, change = both(seed)
    point, theirs = np.array([0.1, -0.2, 0.3]), np.zeros((m.nbody + m.nsite, 6, m.nv))
    for body in range(m.nbody):
        mujoco.mj_jac(m, d, *np.split(theirs[body], 2), d.xpos[body] + d.xmat[body].reshape(3, 3) @ point, body)
    for site in range(m.nsite):
        mujoco.mj_jacSite(m, d, *np.split(theirs[m.nbody + site], 2), site)
    of_bodies = sj.jacobian(model, state, body=range(-1, m.nbody - 1), point=point)
    of_sites = sj.jacobian(model, state, site=[m.site(i).name for i in range(m.nsite)])
    np.testing.assert_allclose(np.concatenate([of_bodies, of_sites]) @ change, theirs, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_centroidal_quantities_are_mujocos(seed):
    m, d, model, state, change = both(seed)
    name = None if seed % 2 else "body-1"
    body, theirs = m.body(name or "world").id, np.zeros((2, 3, m.nv))
    mujoco.mj_subtreeVel(m, d)
    mujoco.mj_jacSubtreeCom(m, d, theirs[0], body)
    mujoco.mj_angmomMat(m, d, theirs[1], body)
    mass = m.body_subtreemass[body]
    if name is None:  # MuJoCo's world has the mass of its own geoms
        assert mass == pytest.approx(float(model.body_mass.sum()))
    momentum = np.r_[mass * d.subtree_linvel[body], d.subtree_angmom[body]]
    assert sj.center_of_mass(model, state, name) == approx(d.subtree_com[body], abs=1e-5)
    assert sj.centroidal_momentum(model, state, name) == approx(momentum, abs=2e-4)
    np.testing.assert_allclose(
        sj.centroidal_matrix(model, state, name) @ change, np.r_[mass * theirs[0], theirs[1]], atol=1e-4
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_inverse_dynamics_is_mujocos_with_coulombs_friction(seed):
    m, d, model, state, change = both(seed)
    d, qacc, h = copy.copy(d), np.random.default_rng(0).normal(size=m.nv), 1e-6
    d.qacc = qacc
    mujoco.mj_inverse(m, d)
    rubs = np.isin(
        d.efc_type, (int(mujoco.mjtConstraint.mjCNSTR_FRICTION_DOF), int(mujoco.mjtConstraint.mjCNSTR_FRICTION_TENDON))
    )
    friction, theirs = np.zeros(m.nv), d.qfrc_inverse + d.qfrc_constraint
    mujoco.mj_mulJacTVec(m, d, friction, rubs * d.efc_frictionloss * np.sign(d.efc_vel))
    later = d.qpos.copy()
    mujoco.mj_integratePos(m, later, d.qvel, h)
    now, then = (
        coordinates.from_dofs(
            m, model.topology, model.body_com, coordinates.from_qpos(m, model.topology, q), v, forces=False
        )
        for q, v in ((d.qpos, d.qvel), (later, d.qvel + h * qacc))
    )
    ours = sj.inverse_dynamics(model, state, (then - now) / h)
    np.testing.assert_allclose(change.T @ ours, theirs + friction, atol=2e-5 * np.abs(theirs).max())


@pytest.fixture
def zoo(x64):
    model, rng = model_from_newton(scenes.zoo()).astype(float), np.random.default_rng(0)
    change = rng.normal(0, 0.2, 2 * model.topology.dof_count)
    return model, sj.perturb(model, model.state(), change), jnp.asarray(rng.normal(size=model.topology.dof_count))


@pytest.mark.slow
def test_a_short_step_under_the_inverse_dynamics_has_that_acceleration(zoo):
    model, state, qdd = zoo
    none = 0 * qdd
    model = model.with_collisions(without="*").replace(
        joint_target_ke=none,
        joint_target_kd=none,
        joint_friction=none + 0.2,
        body_linear_damping=model.body_mass * 0 + 0.3,
    )
    options, dt = (
        sj.Options(enable_joint_limits=False, energy_projection=False, iterations=200, contact_tolerance=np.inf),
        1e-7,
    )
    after = sj.step(model, state, model.control().replace(joint_f=sj.inverse_dynamics(model, state, qdd)), dt, options)
    assert (after.joint_qd - state.joint_qd) / dt == approx(qdd, abs=2e-3)


@pytest.mark.slow
def test_identities_hold_and_gradients_match_differences(zoo):
    model, state, qdd = zoo
    mass, slope = (
        sj.mass_matrix(model, state),
        jax.jacfwd(lambda x: sj.inverse_dynamics(model.replace(joint_friction_load_coefficient=0 * qdd), state, x))(
            qdd
        ),
    )
    np.testing.assert_allclose(slope, mass, atol=1e-12)
    twists = sj.jacobian(model, state, body=range(model.topology.body_count), point=model.body_com) @ state.joint_qd
    np.testing.assert_allclose(twists, sj.forward_kinematics(model, state).body_qd, atol=1e-12)
    np.testing.assert_allclose(
        sj.centroidal_matrix(model, state) @ state.joint_qd, sj.centroidal_momentum(model, state), atol=1e-12
    )

    @jax.jit
    def everything(q, qd, masses, centres):
        own, now = model.replace(body_mass=masses, body_com=centres), state.replace(joint_q=q, joint_qd=qd)
        calls = sj.mass_matrix, sj.centroidal_matrix, sj.centroidal_momentum, functools.partial(sj.jacobian, body=2)
        return [sj.inverse_dynamics(own, now, qdd), *(call(own, now) for call in calls)]

    check_grads(
        everything, (state.joint_q, state.joint_qd, model.body_mass, model.body_com), 1, modes=["rev"], eps=1e-6
    )


def test_friction_at_rest_opposes_the_acceleration_and_batches():
    model = scenes.mjcf('<body><joint type="slide" axis="1 0 0" frictionloss="3"/><geom size="0.1" mass="2"/></body>')
    forces = jax.vmap(sj.inverse_dynamics, (None, None, 0))(model, model.state(), jnp.array([[-1.0], [0], [2]]))
    assert forces[:, 0] == approx([-5, 0, 7])


def test_bad_arguments_are_named():
    _, _, model, state, _ = both(3)
    with pytest.raises(ValueError, match="one number for each"):
        sj.inverse_dynamics(model, state, [1.0])
    with pytest.raises(TypeError, match="either body= or site="):
        sj.jacobian(model, state)
    with pytest.raises(IndexError, match="index is from -1"):
        sj.jacobian(model, state, body=99)
    with pytest.raises(ValueError, match="vmap"):
        sj.mass_matrix(model, sj.replicate(state, 2))
