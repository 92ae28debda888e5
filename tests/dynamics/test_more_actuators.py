"""Muscles, tendon armature, adhesion and delays, against MuJoCo's."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters, sensors
from tests import scenes
from tests.running import approx, slow_but
from tests.sensing.test_sensors import assert_read_alike, both, shaken

DT, STEPS = 5e-4, 800
ARM = """<site name="top" pos="0 0 .15"/><body><joint name="a" axis="0 1 0" range="-70 70" damping=".02" ref="10"/>
  <geom type="capsule" fromto="0 0 0 .3 0 0" size=".02"/><site name="upper" pos=".15 0 .03"/>
  <body pos=".3 0 0"><joint name="b" axis="0 1 0" range="-90 90" damping=".02"/>
  <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02"/><site name="lower" pos=".1 0 .04"/></body></body>"""
TENDONS = """<tendon><spatial name="s" {0}><site site="top"/><site site="upper"/><site site="lower"/></spatial>
  <fixed name="f" {0}><joint joint="a" coef=".1"/><joint joint="b" coef="-.2"/></fixed></tendon>"""
SCENES = {
    "muscles": (
        ARM,
        TENDONS.format("")
        + """<actuator><muscle tendon="s" force="60" lengthrange=".4 .5"/>
        <muscle joint="b" lengthrange="-1.6 1.6" scale="20" tausmooth=".4" range=".6 1.5"/></actuator>""",
    ),
    "armature": (
        ARM,
        TENDONS.format('armature=".8"') + '<actuator><motor tendon="s" gear="-9" armature=".01"/></actuator>',
    ),
    "delays": (
        ARM,
        """<actuator><motor joint="a" gear="-3" delay=".02" nsample="40"/><motor joint="b" gear=".2"/>
        <position joint="b" kp="2" delay=".0123" nsample="30" interp="linear"/></actuator>""",
    ),
    "adhesion": (
        """<geom type="plane" size="0 0 1" zaxis="0 0 -1"/>
        <body name="near" pos="0 0 -.06"><freejoint/><geom size=".05" gap=".03" mass="1"/></body>
        <body name="flat" pos=".3 0 -.05"><joint type="slide"/>
        <geom type="box" size=".05 .05 .0505" mass="1"/></body>""",
        """<actuator><adhesion body="near" ctrlrange="0 1" gain="40"/>
        <adhesion body="flat" ctrlrange="0 1" gain="14"/></actuator>""",
    ),
}


def reference(name):
    bodies, rest = SCENES[name]
    option = f'<option timestep="{DT}" integrator="implicitfast"/>'
    return mujoco.MjModel.from_xml_string(f"<mujoco>{option}<worldbody>{bodies}</worldbody>{rest}</mujoco>")


def commands(m):
    return 0.6 + 0.6 * np.cos(np.outer(DT * np.arange(STEPS), 9.0 + 4 * np.arange(m.nu)))


def in_mujoco(m):
    data, path = mujoco.MjData(m), []
    for data.ctrl in commands(m):
        mujoco.mj_step(m, data)
        path.append(data.qpos - m.qpos0)
    return np.array(path)


@pytest.mark.parametrize("name", slow_but(SCENES, "delays"))
def test_path_follows_mujoco_and_so_does_its_export(name):
    m = reference(name)
    model, theirs = adapters.model_from_mujoco(m, softness="mujoco"), in_mujoco(m)
    last, ours = sj.rollout(
        model, model.state(), model.control().replace(ctrl=commands(m)), DT, record=lambda x: x.joint_q
    )
    sj.check(last)
    spec = adapters.model_to_mujoco(model)
    spec.option.timestep = DT
    for path in (ours - model.joint_q, in_mujoco(spec.compile())):
        np.testing.assert_array_less(np.abs(path - theirs).max(0), 0.02 * np.abs(theirs).max(0) + 1e-6)


@pytest.mark.slow
def test_rigid_adhesion_holds_a_weight_below_its_force_and_drops_one_above():
    model = adapters.model_from_mujoco(reference("adhesion"))

    def heights(force):
        control = model.control().replace(ctrl=force / model.actuator_gain)
        return sj.rollout(model, model.state(), control, 1 / 240, steps=240)[0].joint_q[np.array([2, 7])]

    held, dropped = jax.jit(jax.vmap(heights))(jnp.array([10.5, 9.5]))
    assert held == approx([-0.05, -5e-4], abs=1e-4) and np.all(dropped < -1)


@pytest.mark.slow
@pytest.mark.parametrize("dt", [DT / 4, 8 * DT])
def test_delay_lasts_as_long_at_any_step(dt):
    model = adapters.model_from_mujoco(reference("delays"))
    model = model.replace(gravity=0 * model.gravity)
    control = model.control().replace(ctrl=jnp.array([1.0, 0, 0]))
    _, speeds = sj.rollout(model, model.state(), control, dt, steps=200, record=lambda x: x.joint_qd[0])
    assert dt * np.argmax(speeds != 0) == approx(0.02, abs=1.01 * max(dt, DT))


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_their_numbers_have_the_gradient_of_differences():
    actuators = SCENES["muscles"][1].partition("<actuator>")[2]
    rest = TENDONS.format('armature=".8"') + '<actuator><motor joint="a" delay=".0123" nsample="6" interp="linear"/>'
    m = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{ARM}</worldbody>{rest}{actuators}</mujoco>")
    model = adapters.model_from_mujoco(m).astype(jnp.float64)
    names = "muscle_gain", "muscle_bias", "muscle_length_range", "tendon_armature", "activation_time"

    def loss(numbers):
        delay = model.actuator_delay.at[0].set(numbers["delay"])
        changed = model.replace(**{name: numbers[name] for name in names}, actuator_delay=delay)
        control = model.control().replace(ctrl=commands(m)[::20])
        return jnp.sum(jnp.sin(sj.rollout(changed, model.state(), control, 1 / 240)[0].joint_q))

    report = sj.check_gradient(loss, {name: getattr(model, name) for name in names} | {"delay": 0.0123})
    assert report.ok and all(leaf.gradient != 0 for leaf in report.leaves), report


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("eliminates", [None, False])
def test_force_sensor_feels_a_tendons_inertia(eliminates):
    declared = '<sensor><force site="lower"/><torque site="upper"/></sensor>'
    model, m, data = both(f"<mujoco><worldbody>{ARM}</worldbody>{SCENES['armature'][1]}{declared}</mujoco>")
    model, options = model.astype(jnp.float64), sj.Options(enable_bilateral_preelimination=eliminates)
    readings = sensors.read(sensors.from_file(model), model, *shaken(model, m, data, 0), 1e-6, options)
    assert_read_alike(model, m, data, readings, 1e-3)


@pytest.mark.slow
def test_tendon_armature_couples_two_trees():
    """By the closed form. MuJoCo leaves out the terms between joints of which neither carries the other."""
    cart = '<body><joint name="{}" type="slide" axis="1 0 0"/><geom size=".1" mass="1" contype="0"/></body>'
    tendon = '<tendon><fixed armature="2"><joint joint="a" coef="1"/><joint joint="b" coef="-1"/></fixed></tendon>'
    model = scenes.mjcf(cart.format("a") + cart.format("b"), floor=False, rest=tendon)
    after = sj.step(model, model.state(), model.control().replace(joint_f=jnp.array([1.0, 0])), DT)
    assert after.joint_qd / DT == approx(np.linalg.solve([[3, -2], [-2, 3]], [1, 0]), rel=1e-4)
