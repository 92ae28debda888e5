"""A model that has been to MuJoCo and back moves as its file does there."""

import jax
import jax.numpy as jnp
import mujoco
import newton
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters
from steel_jax.adapters.mjcf import coordinates
from tests.adapters.random_mjcf import random_mjcf
from tests.adapters.texts import FLOOR, converted, crate
from tests.running import approx, data_file, slow_but

G, WELD, CONTACT = 9.81, mujoco.mjtEq.mjEQ_WELD, mujoco.mjtConstraint.mjCNSTR_CONTACT_FRICTIONLESS


def assert_same_accelerations(spec, seed=0):
    original, model, rng = spec.compile(), adapters.model_from_mujoco(spec), np.random.default_rng(seed)
    twins = original, adapters.model_to_mujoco(model).compile()
    q, speeds = (
        np.asarray(sj.perturb(model, model.state(), 0.05 * rng.normal(size=2 * len(model.joint_qd))).joint_q),
        rng.normal(size=original.nv),
    )
    ctrl, act, found = rng.normal(size=original.nu), 0.1 * rng.normal(size=original.na), []
    for twin in twins:
        data = mujoco.MjData(twin)
        data.qpos, data.qvel, data.ctrl, data.act = coordinates.to_qpos(twin, q), speeds, ctrl, act
        mujoco.mj_forward(twin, data)
        # Welds are left out, since we tie them at another point.
        rows = (data.efc_type != 0) | (np.append(twin.eq_type, 0)[data.efc_id * (data.efc_type == 0)] != int(WELD))
        errors = (data.efc_pos - data.efc_margin)[rows & (data.efc_type < int(CONTACT))]
        now = data.qacc_smooth.copy(), np.linalg.norm(errors), data.efc_frictionloss.sum()
        twin.opt.timestep = 0.002
        mujoco.mj_step(twin, data)
        found.append((*now, data.act))
    for ours, theirs in zip(found[1], found[0]):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max(initial=0))


@pytest.mark.parametrize("seed", slow_but(range(12), 1))
def test_random_file_keeps_its_accelerations(seed):
    assert_same_accelerations(mujoco.MjSpec.from_string(random_mjcf(seed)), seed)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["go2/go2.xml", "g1/g1_29dof.xml", "panda/panda.xml", "robotiq_2f85/2f85.xml"])
def test_robot_keeps_its_accelerations(file):
    assert_same_accelerations(mujoco.MjSpec.from_file(str(data_file(file))))


def run_in_mujoco(base, model, state, steps, dt=0.005):
    simulator = adapters.MujocoSimulator(base, dt)
    return lambda *args: jax.lax.fori_loop(0, steps, lambda _, x: simulator(model(*args), x, base.control()), state)


def test_each_world_has_its_own_friction_and_reports_its_contacts():
    model = converted(FLOOR + crate())
    state = model.state().replace(joint_qd=jnp.zeros(6).at[0].set(2))
    run = run_in_mujoco(model, lambda mu: model.replace(shape_material_mu=jnp.full(2, mu)), state, 240)
    last = jax.vmap(run)(jnp.array([0.3, 0.5]))
    assert last.joint_q[:, 0] == approx(2 / (G * np.array([0.3, 0.5])), rel=0.03)
    force = sj.sensors.contact_force(model.topology.body_label[0], shapes=["crate", "floor"])
    weight = G * model.body_mass[0]
    assert jax.vmap(force, (None, 0))(model, last)[:, 2::3].ravel() == approx([weight, weight, -weight] * 2, rel=0.01)


def test_height_field_keeps_its_heights():
    heights = np.array([[-0.2, -0.2, 0.3, 0.3], [-0.2, -0.2, 0.3, 0.3], [0.1, 0.1, 0.3, 0.3]])
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{crate()}</worldbody></mujoco>")
    model = adapters.model_from_mujoco(spec, ground=newton.Heightfield(heights, 3, 4, 3.0, 2.0))
    twin = adapters.model_to_mujoco(model).compile()
    mujoco.mj_forward(twin, data := mujoco.MjData(twin))
    for x, y, height in ((-2, -1, -0.2), (2, 1, 0.3), (-2, 1, -0.05)):
        assert 1 - mujoco.mj_ray(twin, data, [x, y, 1], [0, 0, -1], None, 1, -1, None) == approx(height, abs=1e-5)


def test_world_that_blows_up_is_flagged_and_what_mujoco_lacks_is_named():
    model = converted(FLOOR + crate())
    control = model.control().replace(joint_f=jnp.full(6, 1e20))
    last = adapters.MujocoSimulator(model, 0.002)(model, model.state(), control)
    assert sj.flagged(last) and np.array_equal(last.joint_q, model.joint_q)
    with pytest.raises(NotImplementedError, match="conveyors"):
        adapters.model_to_mujoco(model.replace(shape_surface_velocity=jnp.ones((2, 6))))
