"""Tasks whose results have closed forms."""

import jax
import jax.numpy as jnp
import newton
import numpy as np

from steel_jax import envs
from steel_jax.adapters import model_from_newton

KEY, MASS = jax.random.PRNGKey(0), 2.0


class Cart(envs.Task):
    """A force on a slide, so that each result has a closed form. Its IMU is turned to have z along the slide."""

    dt, substeps, episode_length, action_size = 0.01, 4, 5, 1

    def __init__(self):
        scene = newton.ModelBuilder()
        body = scene.add_link(mass=MASS, inertia=np.eye(3))
        scene.add_site(body, xform=((0, 0, 0), (0, 0.5**0.5, 0, 0.5**0.5)), label="imu")
        scene.add_articulation([scene.add_joint_prismatic(-1, body, axis=newton.Axis.X)])
        self.model = model_from_newton(scene.finalize())

    def start(self, model, key):
        return model.state()

    def control(self, model, state, action):
        return model.control().replace(joint_f=10 * action)

    def observe(self, now):
        return jnp.r_[now.state.joint_qd, now.imu("imu").accelerometer]

    def reward(self, now):
        return {"speed": now.state.joint_qd[0]}

    def failed(self, now):
        return now.state.joint_qd[0] < -0.5


def episode(env, actions, key=KEY):
    def step(state, action):
        return (env.step(state, action[None]),) * 2

    return jax.lax.scan(step, env.reset(key), jnp.asarray(actions, jnp.float32))[1]


class Course(Cart):
    """It remembers its last speed, and each episode starts a metre further on."""

    def begin(self, model, key, last):
        return {"level": 0 if last is None else last["level"] + 1, "speeds": jnp.zeros(2)}

    def start(self, model, key, task_state):
        return model.state().replace(joint_q=model.joint_q + task_state["level"])

    def report(self, now):
        return {"earlier": now.task_state["speeds"][0]}

    def update(self, now):
        now.task_state["speeds"] = jnp.r_[now.state.joint_qd, now.task_state["speeds"][0]]
        return now.task_state

    def observe(self, now):
        noise = [jax.random.uniform(now.key()) for _ in range(2)]
        return {"state": now.task_state["speeds"], "privileged_state": jnp.r_[now.time, *noise]}
