"""Paths and forces against MuJoCo's, with friction and under each of its integrators."""

import jax
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import mjx
from tests.running import QUICKLY, slow_but

THROWN = """<mujoco><option impratio="2"><flag eulerdamp="disable"/></option><worldbody>
  <geom type="plane" size="0 0 1" condim="1" friction="0 0 0"/>
  <body pos="0 0 .05"><freejoint/><geom type="box" size=".1 .07 .05" friction=".4"/><site name="s"/></body>
  <body pos="2 0 .05"><freejoint/><geom size=".05" condim="6" friction=".6 .01 .004"/></body>
  <body pos="4 0 .05"><freejoint/><geom size=".05" condim="4" friction=".3 .02"/></body>
  <body pos="6 0 .05"><freejoint/><geom type="capsule" size=".05" fromto="0 0 0 .2 .1 0" friction=".5"/></body>
  <body pos="8 0 .06"><freejoint/><geom size=".05" condim="1"/></body>
  </worldbody><sensor><accelerometer site="s"/><contact site="s" data="found"/></sensor></mujoco>"""
ARM = """<mujoco><option timestep=".004" {}</option><default><geom contype="0"/></default><worldbody>
  <body><joint name="a" axis="0 1 0" damping=".3" frictionloss="{friction}"/>
    <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02"/>
    <body pos=".2 0 0"><joint name="b" axis="0 1 1" damping=".05" stiffness="2"/>
      <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02"/></body></body></worldbody>
  <tendon><fixed damping=".02"><joint joint="b" coef="1"/></fixed></tendon>
  <actuator><position joint="a" kp="20" kv=".2" forcerange="-4 4"/><position joint="b" kp="3" kv=".03"/></actuator>
  </mujoco>"""
INTEGRATORS = {
    "explicit": ('><flag eulerdamp="disable"/>', 0.3),
    "Euler": (">", 0),
    "implicitfast": ('integrator="implicitfast">', 0),
}


def paths(m, steps, options=None, **start):
    """Our `qpos` [step, nq] and MuJoCo's."""
    d, model, theirs = mujoco.MjData(m), mjx.put_model(m, options=options), []
    for name, value in start.items():
        setattr(d, name, value)
    for _ in range(steps):
        mujoco.mj_step(m, d)
        theirs.append(d.qpos.copy())

    def run():
        data = mjx.make_data(model).replace(**{name: np.float32(x) for name, x in start.items()})
        return jax.lax.scan(lambda x, _: (after := mjx.step(model, x), after.qpos), data, length=steps)[1]

    return jax.jit(run, compiler_options=QUICKLY)(), np.array(theirs)


@pytest.mark.parametrize("name", slow_but(INTEGRATORS, "explicit"))
def test_a_servo_arm_moves_as_under_the_files_integrator(name):
    setting, friction = INTEGRATORS[name]
    m = mujoco.MjModel.from_xml_string(ARM.format(setting, friction=friction))
    np.testing.assert_allclose(*paths(m, 100, ctrl=[0.6, -1.0]), atol=1e-4)


@pytest.mark.slow
def test_bodies_slide_spin_and_roll_on_mujocos_pyramids():
    m = mujoco.MjModel.from_xml_string(THROWN)
    ours, theirs = paths(m, 150, {"iterations": 30}, qvel=np.tile([1.0, 0.4, 0, 0, 0, 3], 5))
    np.testing.assert_allclose(ours, theirs, atol=3e-3)


@pytest.mark.slow
def test_accelerations_after_forward_are_mujocos_in_contact():
    m = mujoco.MjModel.from_xml_string(THROWN)
    d = mujoco.MjData(m)
    d.qvel = np.random.default_rng(0).normal(0, 0.1, m.nv)
    d.qpos[2::7] = 0.049
    mujoco.mj_forward(m, d)
    ours = mjx.put_data(model := mjx.put_model(m), d)
    ours = mjx.forward(model, ours)
    np.testing.assert_allclose(ours.qacc, d.qacc, rtol=1e-2, atol=1e-3 * np.abs(d.qacc).max())
    np.testing.assert_allclose(ours.sensordata, d.sensordata, rtol=1e-2, atol=0.05)


def test_explicit_forces_refuse_the_features_that_are_implicit():
    with pytest.raises(ValueError, match="needs energy_projection=False"):
        sj.Options(implicit_forces="none")
