"""A contact gets a slot only if the step can close it, whatever closes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from tests.scenes import DT, mjcf


def paths(model, q, qd, control):
    def path(q, qd):
        return sj.rollout(model, model.state().replace(joint_q=q, joint_qd=qd), control, DT, steps=8)[1]

    states = jax.jit(jax.vmap(path))(*(np.asarray(x, "f") for x in (q, qd)))
    sj.check(states)
    return states


@pytest.mark.slow
def test_ball_that_a_heavy_one_drives_down_stops_at_the_floor_and_a_distant_one_takes_no_slot():
    ball = '<body pos="0 0 {}"><freejoint/><geom size=".05" mass="{}"/></body>'
    model = mjcf(ball.format(0.1, 1) + ball.format(0.3, 20), gravity=0)
    q, qd = np.tile(model.joint_q, (16, 1)), np.zeros((16, 12))
    q[:, 2], qd[1:, 8] = 0.05 + np.linspace(0.04, 0.003, 16), -8
    states = paths(model, q, qd, model.control())
    assert np.all(states.memory.shapes[0] < 0)
    assert np.abs(states.joint_q[1:, :, 2].min(1) - 0.05).max() < 1.5e-3


@pytest.mark.slow
def test_servo_that_is_a_row_drives_no_link_into_the_floor_from_rest():
    servo = '<actuator><position joint="j" kp="1e5" kv="10" forcerange="-200 200"/></actuator>'
    model = mjcf('<body pos="0 0 .05"><joint name="j" type="slide"/><geom size=".05" mass=".1"/></body>', rest=servo)
    heights = np.linspace(0.003, 0.05, 16)[:, None]
    states = paths(model, heights, 0 * heights, model.control().replace(ctrl=jnp.array([-1.0])))
    assert np.abs(states.joint_q.min(1)).max() < 1e-4
