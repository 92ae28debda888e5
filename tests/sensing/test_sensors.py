"""Sensors against MuJoCo's, closed forms and finite differences."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters, envs, sensors, sysid
from tests.running import approx, data_file, run

PLACES = 'objtype="site" objname="imu"', 'objtype="body" objname="tip"', 'objtype="geom" objname="rod"'
REFERENCES = "", 'reftype="xbody" refname="base"', 'reftype="camera" refname="eye"'
FRAMES = "".join(
    f"<frame{kind} {place} {reference}/>"
    for kind in ("pos", "quat", "yaxis", "linvel", "angvel")
    for place, reference in zip(PLACES, REFERENCES)
)
FLYING = f"""<mujoco><worldbody><geom type="plane" size="0 0 1" pos="0 0 -1"/>
  <camera name="eye" pos="1 2 3" euler="9 8 7"/>
  <body name="base" pos="0 0 1"><freejoint/><geom type="box" size=".2 .1 .05"/><site name="up" pos="0 0 .3"/>
    <body pos=".3 0 0"><joint name="hinge" axis="0 1 0" ref="20" damping=".1"/>
      <geom name="rod" type="capsule" size=".03" fromto="0 0 0 .3 .1 0"/>
      <site name="imu" pos=".1 .05 0" euler="30 20 10"/>
      <body name="tip" pos=".4 .1 0"><joint name="slide" type="slide" axis="1 0 0"/>
        <geom type="box" size=".05 .03 .02" pos=".02 0 0" euler="0 40 10"/>
        <site name="wrist" pos="0 .02 0" euler="170 0 0"/></body></body></body></worldbody>
  <actuator><motor joint="hinge" gear="2"/><position joint="slide" kp="30" kv="1"/></actuator>
  <sensor>{FRAMES}<jointpos joint="hinge"/><jointvel joint="slide"/><jointactuatorfrc joint="hinge"/>
    <jointactuatorfrc joint="slide"/><gyro site="imu"/><gyro site="imu" cutoff=".3"/><velocimeter site="imu"/>
    <accelerometer name="felt" site="imu"/><force site="wrist"/><torque name="twist" site="wrist"/>
    <rangefinder site="wrist"/><rangefinder site="up"/></sensor></mujoco>"""
STANDING = """<mujoco><worldbody><geom type="plane" size="0 0 1"/><body name="bench" pos="0 0 .05"><freejoint/>
    <geom name="left" size=".05" pos="-.1 0 0" mass="1"/><geom name="right" size=".05" pos=".3 .2 0" mass="2"/>
    <geom name="back" size=".05" pos=".3 -.2 0" mass="3"/><site name="imu"/>
    <site name="around" type="box" size=".06 .06 .06" pos="-.1 0 0"/><site name="above" size=".02" pos="-.1 0 0"/>
    <site name="below" type="cylinder" size=".02 .01" pos=".3 .2 -.1"/></body></worldbody>
  <sensor><touch name="around" site="around"/><touch name="above" site="above"/><touch name="below" site="below"/>
    <accelerometer site="imu"/></sensor></mujoco>"""


def both(text):
    reference = mujoco.MjModel.from_xml_string(text)
    return adapters.model_from_mujoco(reference), reference, mujoco.MjData(reference)


def assert_read_alike(model, reference, data, readings, tolerance):
    assert len(readings) == reference.nsensor
    for index, name in enumerate(sensors.from_file(model)):
        ours, expected = np.asarray(readings[name]), data.sensor(index).data
        if reference.sensor_type[index] in map(
            int, (mujoco.mjtSensor.mjSENS_FRAMEQUAT, mujoco.mjtSensor.mjSENS_BALLQUAT)
        ):
            ours = np.roll(ours, 1) * np.sign(np.roll(ours, 1) @ expected)
        np.testing.assert_allclose(ours, expected, atol=tolerance, rtol=tolerance, err_msg=name)


def shaken(model, reference, data, seed):
    rng = np.random.default_rng(seed)
    mujoco.mj_resetData(reference, data)
    mujoco.mj_integratePos(reference, data.qpos, rng.normal(0, 0.1, reference.nv), 1.0)
    data.qvel, data.ctrl = rng.normal(size=reference.nv), rng.normal(size=reference.nu)
    mujoco.mj_forward(reference, data)
    return adapters.state_from_mujoco(model, data), adapters.control_from_mujoco(model, data)


@pytest.mark.usefixtures("x64")
def test_sensors_of_a_file_read_as_in_mujoco(tmp_path):
    model, reference, data = both(FLYING)
    sj.save(tmp_path / "model.npz", model)
    model = sj.load(tmp_path / "model.npz").astype(jnp.float64)
    declared = sensors.from_file(model)
    read = jax.jit(lambda *args: sensors.read(declared, model, *args, 1e-6, sj.Options(energy_projection=False)))
    for seed in range(3):
        assert_read_alike(model, reference, data, read(*shaken(model, reference, data, seed)), 1e-3)
    assert data.sensordata[-2] > 0 and data.sensordata[-1] == -1


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_sensors_of_the_go2_read_as_in_mujoco():
    reference = mujoco.MjModel.from_xml_path(str(data_file("go2/go2.xml")))
    reference.dof_frictionloss[:], reference.jnt_limited[:] = 0, 0  # MuJoCo's are soft
    model, data = adapters.model_from_mujoco(reference, self_collisions=False), mujoco.MjData(reference)
    model = model.astype(jnp.float64)
    readings = sensors.read(sensors.from_file(model), model, *shaken(model, reference, data, 0), 1e-6)
    assert_read_alike(model, reference, data, readings, 1e-3)


@pytest.mark.slow
def test_touch_shares_a_weight_as_in_mujoco_and_feels_a_bounce():
    model, reference, data = both(STANDING)
    mujoco.mj_step(reference, data, 1000)
    state, dt = run(model, model.state(), 60), 1 / 240
    assert_read_alike(model, reference, data, sensors.read(sensors.from_file(model), model, state, dt=dt), 1e-2)
    assert data.sensor("around").data > 0 and data.sensor("below").data > 0 == data.sensor("above").data
    touch = sensors.touch(shapes=["left", "right", "back"], bodies=["bench"])
    assert touch(model, state, dt=dt) / 9.81 == approx([1, 2, 3, 6], rel=1e-2)

    bouncy = model.replace(shape_material_restitution=jnp.full_like(model.shape_margin, 0.5))
    falling = state.replace(joint_q=state.joint_q.at[2].add(1e-3), joint_qd=state.joint_qd.at[2].set(-2.0))
    assert touch(bouncy, falling, dt=dt)[-1] * dt == approx(6 * 2 * 1.5, rel=2e-2)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("text", [FLYING, STANDING], ids=["flying", "standing"])
def test_readings_have_the_gradient_of_differences(text):
    model = both(text)[0].astype(jnp.float64)
    declared, rng = sensors.from_file(model), np.random.default_rng(0)

    def loss(values):
        changed, state = model.replace(body_mass=values["mass"]), sj.perturb(model, model.state(), values["change"])
        return sum(jnp.sum(jnp.sin(0.1 * x)) for x in sensors.read(declared, changed, state, dt=1 / 240).values())

    change = rng.normal(0, 0.1 if text == FLYING else 1e-5, 2 * model.topology.dof_count)
    report = sj.check_gradient(loss, {"mass": model.body_mass, "change": change})
    assert report.ok and all(leaf.gradient != 0 for leaf in report.leaves), report


def test_what_cannot_be_read_is_named():
    extra = '<e_kinetic name="energy"/><gyro name="late" site="imu" delay=".1" nsample="50"/>'
    extra += '<gyro name="spin" site="imu"/></sensor>'
    model = both(STANDING.replace("</sensor>", extra))[0]
    with pytest.raises(NotImplementedError, match=r"energy \(of type e_kinetic\), late \(with a delay"):
        jax.jit(sensors.from_file)(model)
    with pytest.raises(KeyError, match="spinn"):
        sensors.from_file(model, "spinn")
    with pytest.raises(ValueError, match="give dt"):
        sensors.accelerometer("imu")(model, model.state())
    with pytest.raises(TypeError, match="lists of names"):
        sensors.touch(shapes="left")
    assert sensors.from_file(model, "spin")["spin"](model, model.state()).shape == (3,)


@pytest.mark.slow
def test_task_reads_the_torque_that_its_limited_motors_give():
    class Wave(envs.Task):
        model = both(FLYING)[0]

        def observe(self, now):
            return now.read(sensors.joint_torque("hinge"))

        def reward(self, now):
            return {}

    for limit, expected in ((None, 1.6), (envs.TorqueSpeed(1.0, 1e6), 1.0)):
        env = envs.Env(Wave(), torque_speed=limit)
        assert env.step(env.reset(jax.random.key(0)), jnp.array([0.8, 0.0])).obs == approx([expected], rel=1e-3)


@pytest.mark.slow
def test_mass_is_identified_from_mujocos_accelerometer_and_torque_sensor():
    model, reference, data = both(FLYING)
    dt = reference.opt.timestep = 1e-4
    controls, logged = np.c_[np.sin(300 * dt * np.arange(100)), np.zeros(100)], {"felt": [], "twist": []}
    for data.ctrl in controls:
        mujoco.mj_step(reference, data)
        for name, values in logged.items():
            values.append(data.sensor(name).data.copy())
    declared = {name: sysid.Sensor(x, 1e-2) for name, x in sensors.from_file(model, *logged).items()}
    measured = {name: (dt * np.arange(100), values) for name, values in logged.items()}
    log = sysid.Trajectory(measured, controls=model.control().replace(ctrl=controls))
    guess = model.scale_bodies(mass=jnp.array([1, 1, 2.0]))
    fit = sysid.fit(sysid.Problem(guess, [sysid.mass("tip")], declared, [log], dt, fit_starts=False))
    assert fit.model.body_mass == approx(model.body_mass, rel=1e-2)
