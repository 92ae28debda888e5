"""What MJX's programs do: scans, batches of models, gradients and conversions. MuJoCo is the reference."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import mjx
from tests.running import approx

LEG = mujoco.MjModel.from_xml_string("""<mujoco><option timestep="0.004"/><worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="hip" pos="0 0 0.6"><joint name="lift" type="slide"/><geom size="0.1" mass="2"/>
      <body name="shin" pos="0 0 -0.1"><joint name="knee" type="slide" ref="0.1" damping="100"/><site name="cell"/>
        <geom name="foot" size="0.1" pos="0 0 -0.3" mass="1"/>
        <site name="sole" pos="0 0 -0.4" size="0.05"/></body></body>
    </worldbody><actuator><position joint="knee" kp="500"/></actuator>
    <sensor><contact geom1="foot" geom2="floor" data="found force"/><touch site="sole"/><force site="cell"/>
      <accelerometer site="cell"/><rangefinder site="sole"/></sensor></mujoco>""")
MODEL = mjx.put_model(LEG)


@jax.jit
def run(model, data):
    return jax.lax.scan(lambda data, _: (mjx.step(model, data), None), data, length=300)[0]


def in_mujoco(m, steps=300):
    d = mujoco.MjData(m)
    mujoco.mj_step(m, d, steps)
    mujoco.mj_rnePostConstraint(m, d)
    return d


@pytest.mark.slow
def test_a_batch_of_randomised_models_ends_as_in_mujoco_and_is_read_outside_jit():
    masses, refs = np.array([[0, 2, 1], [0, 5, 1.0]]), np.array([[0, 0.1], [0, 0.05]])
    axes = jax.tree.map(lambda _: None, MODEL).tree_replace({"body_mass": 0, "qpos0": 0})
    models = MODEL.tree_replace({"body_mass": masses, "qpos0": refs})
    ours = jax.vmap(run, (axes, None))(models, mjx.make_data(LEG))
    mjx.check(ours)
    for world, copy in enumerate(mjx.get_data(LEG, ours)):
        m = LEG.__copy__()
        m.body_mass, m.qpos0 = masses[world], refs[world]
        theirs = in_mujoco(m)
        for name in ("time", "qpos", "xpos", "site_xpos", "geom_xpos"):
            np.testing.assert_allclose(getattr(ours, name)[world], getattr(theirs, name), atol=1e-4, err_msg=name)
        for name in ("sensordata", "actuator_force", "cfrc_ext"):
            np.testing.assert_allclose(getattr(ours, name)[world], getattr(theirs, name), atol=0.05, err_msg=name)
        contact = ours[world]._impl.contact
        assert contact.geom[contact.dist < 0].tolist() == theirs.contact.geom.tolist()
        assert contact.frame[contact.dist < 0][0, 0] == approx(theirs.contact.frame[0, :3])
        assert copy.qpos == approx(ours.qpos[world])


@pytest.mark.slow
def test_gradients_through_contact_match_differences(x64):
    model = mjx.put_model(LEG.__copy__())

    @jax.jit
    def height(x):
        own = model.tree_replace({"body_mass": model.body_mass * x[0], "opt.gravity": model.opt.gravity * x[1]})
        data = run(own, mjx.make_data(model).replace(ctrl=x[2:]))
        return data.xpos[1, 2] + 0.01 * data.sensordata[1]

    x = np.array([1.0, 1.0, 0.05])
    differences = [(height(x + h) - height(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert jax.grad(height)(x) == approx(differences, rel=1e-4)


def test_poses_are_those_of_the_steps_start_until_kinematics():
    d = mujoco.MjData(LEG)
    d.qvel = 1, 0
    data = mjx.step(MODEL, mjx.put_data(LEG, d))
    mujoco.mj_step(LEG, d)
    assert data.qpos == approx(d.qpos, abs=1e-4) and data.xpos[:, 2] == approx(d.xpos[:, 2])
    mujoco.mj_kinematics(LEG, d)
    assert mjx.kinematics(MODEL, data).xpos[:, 2] == approx(d.xpos[:, 2], abs=1e-4)
    spec = mujoco.mjtState.mjSTATE_FULLPHYSICS
    state = np.zeros(mjx.state_size(MODEL, spec))
    mujoco.mj_getState(LEG, d, state, spec)
    assert mjx.get_state(MODEL, mjx.set_state(MODEL, data, state, spec), spec) == approx(state)
    distance, geom = mjx.ray(
        MODEL, data, np.array([0, 0, 2.0]), np.array([0, 0, -2.0]), [1, 0, 0, 0, 0, 0], bodyexclude=1
    )
    assert (distance, geom) == (approx(0.85), mjx.name2id(MODEL, mujoco.mjtObj.mjOBJ_GEOM, "foot"))


@pytest.mark.slow
def test_fields_follow_the_model_of_the_last_step():
    longer = LEG.__copy__()
    longer.body_pos[1, 2] += 1
    data, heights = mjx.make_data(MODEL), []
    for model in (MODEL.replace(body_pos=longer.body_pos), MODEL, mjx.put_model(longer)):
        data = mjx.forward(model, data)
        heights.append(data.xpos[1, 2] - LEG.body_pos[1, 2])
    assert heights == approx([1, 0, 1], abs=1e-6)


def test_what_would_have_no_effect_or_is_lacking_is_named():
    ghost = "<body><freejoint/><geom size='1' contype='0' conaffinity='0' group='2'/></body>"
    data, free = (
        mjx.make_data(MODEL),
        mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{ghost}</worldbody></mujoco>"),
    )
    with pytest.raises(NotImplementedError, match=r"opt\.iterations"):
        MODEL.replace(opt=MODEL.opt.replace(iterations=1))
    with pytest.raises(NotImplementedError, match="dof_damping"):
        mjx.put_model(free).tree_replace({"dof_damping": np.ones(6)})
    with pytest.raises(ValueError, match="body_mass needs the shape"):
        MODEL.tree_replace({"body_mass": np.ones(7)})
    with pytest.raises(NotImplementedError, match="xpos"):
        data.replace(xpos=None)
    with pytest.raises(AttributeError, match="efc_J"):
        _ = data._impl.efc_J
    with pytest.raises(NotImplementedError, match=r"groups \[2\]"):
        mjx.ray(mjx.put_model(free), mjx.make_data(free), np.zeros(3), np.ones(3))
    with pytest.raises(ValueError, match="vmap"):
        mjx.step(MODEL, sj.replicate(data, 2))
    assert MODEL.replace(opt=MODEL.opt.replace(timestep=0.01)).opt.timestep == 0.01


@pytest.mark.slow
def test_a_traced_change_that_would_have_no_effect_flags_the_world_and_warns():
    with pytest.warns(RuntimeWarning, match="invalid"):
        data = jax.jit(lambda x: mjx.step(MODEL.replace(body_gravcomp=x), mjx.make_data(MODEL)))(jnp.ones(3))
        jax.block_until_ready(data)
    with pytest.raises(sj.SimulationError, match="tree_replace"):
        mjx.check(data)


@pytest.mark.slow
def test_delays_mocap_bodies_and_released_welds_act_as_in_mujoco():
    m = mujoco.MjModel.from_xml_string("""<mujoco><default><geom size="0.1" contype="0"/></default><worldbody>
        <body name="hand" mocap="true"/><body name="load"><freejoint/><geom/></body>
        <body><joint name="wheel"/><geom/></body></worldbody><equality><weld body1="hand" body2="load"/></equality>
        <actuator><motor joint="wheel" delay="0.01" nsample="8"/></actuator></mujoco>""")
    model, d, step = mjx.put_model(m), mujoco.MjData(m), jax.jit(mjx.step)
    data = mjx.make_data(m)
    for number in range(60):
        d.ctrl, d.mocap_pos, d.eq_active = 0.01 * number, (0.001 * number, 0, 0), number < 40
        data = step(model, data.replace(**{x: np.array(getattr(d, x)) for x in ("ctrl", "mocap_pos", "eq_active")}))
        mujoco.mj_step(m, d)
    assert data.qpos == approx(d.qpos, abs=2e-4)
    assert data.actuator_force == approx(d.actuator_force, abs=1e-5)
