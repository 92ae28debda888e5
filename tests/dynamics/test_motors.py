"""An effort limit bounds all that drives and actuators do to a joint."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import load_model, model_from_newton
from tests import scenes
from tests.running import approx, data_file, run, slow_but
from tests.scenes import DT

ROTOR = '<body><joint name="j" {}/><inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01"/></body>'


@functools.cache
def newton_rotor():
    scene = scenes.builder()
    body = scene.add_link(mass=1.0, inertia=np.diag([0.01] * 3).astype("f"))
    scene.add_articulation([scene.add_joint_revolute(-1, body, axis=(0.0, 0.0, 1.0), armature=0.0)])
    return model_from_newton(scene.finalize())


@pytest.mark.parametrize(("ke", "kd", "limit"), [(200, 10, 1.0), (1e6, 1e3, 0.4), (3e4, 0, 2.5)])
def test_saturated_drive_of_a_newton_model_gives_exactly_its_limit(ke, kd, limit):
    one = jnp.ones(1)
    model = newton_rotor().replace(joint_target_ke=ke * one, joint_target_kd=kd * one, joint_effort_limit=limit * one)
    far = model.control().replace(joint_target_q=50 * one)
    assert run(model, model.state(), 24, far).joint_qd == approx([10 * limit], rel=1e-4)
    overpowered = model.control().replace(joint_f=3 * limit * one)
    assert run(model, model.state(), 24, overpowered).joint_qd == approx([20 * limit], rel=1e-4)
    assert run(model, model.state(), 480, model.control().replace(joint_target_q=1e-3 * one)).joint_q == approx(
        [1e-3], rel=1e-3
    )


SERVOS = {
    "own range": ("", '<position joint="j" kp="1e5" forcerange="-1 1"/>'),
    "joint's range": ('actuatorfrcrange="-1 1"', '<position joint="j" kp="6e4"/><position joint="j" kp="4e4"/>'),
}


@pytest.mark.parametrize("name", slow_but(SERVOS, "own range"))
def test_stiff_servo_stays_within_its_limit_and_comes_to_rest(name):
    limit, servos = SERVOS[name]
    model = scenes.mjcf(ROTOR.format(limit), floor=False, rest=f"<actuator>{servos}</actuator>")
    control = model.control()
    assert run(model, model.state(), 24, control.replace(joint_f=jnp.array([3.0]))).joint_qd == approx([20], rel=1e-4)
    last = run(model, model.state(), 480, control.replace(ctrl=control.ctrl + 1e-3))
    assert (*last.joint_q, *last.joint_qd) == approx((1e-3, 0), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("ke", "kd"), [(200, 5), (2e4, 200)])
def test_go2_on_drives_and_motors_stays_within_the_files_torques(ke, kd):
    model = load_model(data_file("go2/go2.xml"), ground=True, self_collisions=False)
    driven, rng = jnp.asarray(model.topology.dof_is_scalar, "f"), np.random.default_rng(0)
    model = model.replace(joint_target_ke=ke * driven, joint_target_kd=kd * driven)
    home, most, state, torques = model.state("home"), np.tile([23.7, 23.7, 45.43], 4), model.state("home"), []
    observe = jax.jit(lambda state, control: sj.observe(model, state, control, DT))
    for step in range(480):
        if step % 24 == 0 and step < 240:
            target = home.joint_q.at[7:].add(rng.uniform(-0.3, 0.3, 12) * (step < 216))
            control = model.control().replace(joint_target_q=target, ctrl=rng.uniform(-5, 5, 12).astype("f"))
        state, seen = observe(state, control)
        torques.append(seen.joint_motor_f[6:])
    assert 0.999 < (np.abs(np.array(torques)) / most).max() < 1.001
    assert not sj.flagged(state) and np.abs(state.joint_qd[6:]).max() < 0.5
