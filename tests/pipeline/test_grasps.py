"""The Franka Panda and the Robotiq 2F-85, as MuJoCo Menagerie has them, pick up a box of 100 g."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_mujoco
from tests.running import approx, data_file, run
from tests.scenes import DT

pytestmark = pytest.mark.slow
LIFT, HALF = 0.1, 0.02
HOIST = """<mujoco><option cone="elliptic" impratio="10"/><worldbody><body name="hoist" pos="0 0 0.172">
  <joint name="hoist" type="slide"/><inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01"/>
  <frame name="flange" euler="180 0 0"/></body></worldbody>
  <actuator><position joint="hoist" kp="10000" kv="300"/></actuator></mujoco>"""


def with_box(spec, x):
    box = spec.worldbody.add_body(name="box", pos=(x, 0, HALF))
    box.add_freejoint()
    box.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[HALF] * 3, mass=0.1)
    return spec


def reach(m, goal):
    """The Panda's seven angles that put its hand at `goal`, turned as at home."""
    data, hand = mujoco.MjData(m), m.body("hand").id
    mujoco.mj_resetDataKeyframe(m, data, 0)
    for _ in range(50):
        mujoco.mj_forward(m, data)
        jacobian = np.zeros((6, m.nv))
        mujoco.mj_jacBody(m, data, jacobian[:3], jacobian[3:], hand)
        data.qpos[:7] += np.linalg.lstsq(jacobian[:, :7], np.r_[goal - data.xpos[hand], 0, 0, 0])[0]
    return data.qpos[:7].copy()


def panda():
    spec = mujoco.MjSpec.from_file(str(data_file("panda/panda.xml")))
    low, high = (reach(spec.compile(), np.array([0.55, 0, 0.128 + z])) for z in (0, LIFT))
    start = {f"joint{i + 1}": q for i, q in enumerate(low)} | {"finger_joint1": 0.04, "finger_joint2": 0.04}
    model = model_from_mujoco(with_box(spec, 0.55), ground=True, joint_q=start)
    return model, np.r_[low, 255], np.r_[low, 0], np.r_[high, 0]


def robotiq():
    spec = mujoco.MjSpec.from_string(HOIST)
    spec.attach(mujoco.MjSpec.from_file(str(data_file("robotiq_2f85/2f85.xml"))), frame="flange", prefix="2f85/")
    return model_from_mujoco(with_box(spec, 0), ground=True), np.zeros(2), np.array([0, 255]), np.array([LIFT, 255])


@functools.cache
def lifted(gripper, aside=0.0):
    """The model, the state after a second each to close, to lift and to settle, and the control that holds."""
    model, *marks = gripper()
    box = model.topology.joint_q_start[model.joint_id("box_freejoint")]
    state = model.state().replace(joint_q=model.joint_q.at[box : box + 2].add(aside))
    for start, end in zip(marks, [*marks[1:], marks[-1]]):
        for ctrl in np.linspace(start, end, 240, dtype="f"):
            state = run(model, state, 1, control := model.control().replace(ctrl=jnp.asarray(ctrl)))
    return model, state, control


@pytest.mark.parametrize("aside", [0.0, 1e-6, 3e-4, -2e-3])
@pytest.mark.parametrize("gripper", [panda, robotiq])
def test_box_is_lifted_and_held_still_for_five_seconds(gripper, aside):
    """A solve that is far from converged can hold one start still, and not the next."""
    model, state, control = lifted(gripper, aside)
    states = [state]
    for _ in range(1200):
        states.append(run(model, states[-1], 1, control))
    sj.check(states[-1])
    box = model.joint_id("box_freejoint")
    q = np.array([x.joint_q for x in states])[:, model.topology.joint_q_start[box] :][:, :7]
    qd = np.abs([x.joint_qd for x in states])[:, model.topology.dofs(box)]
    print(
        f"height {q[0, 2]:.4f} m, drift {np.ptp(q[:, :3], axis=0).max():.1e} m, fastest {qd[:, :3].max():.1e} m/s "
        f"and {qd[:, 3:].max():.1e} rad/s"
    )
    assert q[0, 2] == approx(HALF + LIFT, abs=0.015)
    assert np.ptp(q[:, :3], axis=0).max() < 5e-4 and qd[:, :3].max() < 1e-3 and qd[:, 3:].max() < 0.02


def test_gradient_of_the_grip_force_for_the_command_matches_differences():
    """The 2F-85 has the Panda's tendon and coupling, and loops too. Beyond its force limit, the slope is 0."""
    (model, state, control), pad, command = lifted(robotiq), "left_pad", 140.0
    control = control.replace(ctrl=control.ctrl.at[-1].set(command))
    state = run(model, state, 240, control)
    with jax.enable_x64():
        model, state, control = jax.tree.map(lambda x: jnp.asarray(x, float), (model, state, control))

        @jax.jit
        @jax.value_and_grad
        def grip(command):
            held = control.replace(ctrl=control.ctrl.at[-1].set(command))
            last, _ = sj.rollout(model, state, held, DT, steps=48)
            return jnp.linalg.norm(sj.contact_forces(model, last)[model.body_id(pad), :2])

        (force, slope), difference = grip(command), (grip(command + 1e-4)[0] - grip(command - 1e-4)[0]) / 2e-4
        print(f"{force:.3f} N, slope {slope:.6f}, by differences {difference:.6f}")
        assert force > 0.5 and abs(slope) > 1e-3 and slope == approx(difference, rel=1e-3)
