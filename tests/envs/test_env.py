import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax import envs
from tests.adapters.texts import BALL, FLOOR, converted, crate
from tests.envs.cart import KEY, MASS, Cart, Course, episode
from tests.running import approx, slow_but


@pytest.fixture(scope="module")
def cart():
    return envs.Env(Cart())


def test_episodes_end_by_time_failure_and_flag(cart):
    states = episode(cart, [7, 1, 1, 1, 1, -1, -1, -1, 1, np.nan, 1])
    assert states.info["final_obs"][:, 0] == approx([0.2, 0.4, 0.6, 0.8, 1, -0.2, -0.4, -0.6, 0.2, 0.2, 0.2], abs=1e-5)
    assert states.obs[:, 0] == approx([0.2, 0.4, 0.6, 0.8, 0, -0.2, -0.4, 0, 0.2, 0, 0.2], abs=1e-5)
    assert np.flatnonzero(states.done).tolist() == [4, 7, 9]
    assert np.flatnonzero(states.info["truncation"]).tolist() == [4]
    assert np.flatnonzero(states.info["flagged"]).tolist() == [9]
    assert states.reward[8:] == approx([0.2, 0, 0.2], abs=1e-5)
    assert states.obs[0, 1:] == approx([-9.81, 0, 5], abs=1e-3)


@pytest.mark.slow
def test_gradient_stops_at_a_reset(cart):
    slope = jax.grad(lambda actions: episode(cart, actions).reward.sum())(jnp.full(7, 0.5))
    assert slope == approx(0.2 * np.array([5, 4, 3, 2, 1, 2, 1]), abs=1e-5)


@pytest.mark.slow
def test_each_episode_draws_its_own_mass_and_delay():
    def randomize(model, key):
        return {"body_mass": model.body_mass * jax.random.uniform(key, minval=1, maxval=2)}

    env = envs.Env(Cart(), randomize=randomize, action_delay=(0, 0.06))
    states = jax.vmap(lambda key: episode(env, np.ones(8), key))(jax.random.split(KEY, 40))
    mass, delay = np.asarray(states.episode.leaves["body_mass"][..., 0]), np.asarray(states.episode.delay)
    assert len(np.unique(mass[:, [0, 6]])) == 80
    assert set(delay.ravel()) == set(range(7))
    assert states.obs[:, [2, 7], 0].ravel() == approx((0.1 * (12 - delay) / mass)[:, [2, 7]].ravel(), rel=1e-4)


@pytest.mark.parametrize("through", ["joint_f", "drive"])
def test_motor_tops_out_and_brakes_in_full(through):
    task = Cart()
    if through == "drive":
        task.model = task.model.replace(joint_target_kd=jnp.array([0.01]))
        task.control = lambda model, _, action: model.control().replace(joint_target_qd=1000 * action)
    env = envs.Env(task, torque_speed=envs.TorqueSpeed(8.0, 1.0), episode_length=100)
    speed = episode(env, [1] * 10 + [-1]).obs[:, 0]
    assert speed[9] == approx(1 - (1 - 0.04) ** 40, rel=1e-3)
    assert speed[10] - speed[9] == approx(-0.16, rel=1e-3)


@pytest.mark.slow
def test_torch_differentiates_through_steps(cart):
    torch = pytest.importorskip("torch")
    from steel_jax import vmap_worlds
    from steel_jax.torch_bridge import to_torch

    step, actions = to_torch(vmap_worlds(cart.step)), torch.full((3, 2, 1), 0.5, requires_grad=True)
    state, total = to_torch(jax.vmap(cart.reset))(jax.random.split(jax.random.key(0), 2)), 0
    for action in actions:
        state = step(state, action)
        total = total + state.reward.sum()
    total.backward()
    assert actions.grad[:, 1, 0].tolist() == approx([0.6, 0.4, 0.2], abs=1e-5)


@pytest.mark.parametrize("name", slow_but(envs.TASKS, "push"))
def test_task_runs_unflagged_under_random_actions(name):
    env = envs.make(name)

    def run(key):
        actions = jnp.repeat(jax.random.uniform(key, (20, env.action_size), minval=-1), 5, 0)
        return jax.lax.scan(lambda state, action: (env.step(state, action),) * 2, env.reset(key), actions)[1]

    states = jax.jit(jax.vmap(run))(jax.random.split(KEY, 16))
    assert states.obs.shape == (16, 100, env.observation_size)
    assert np.isfinite(states.obs).all()
    assert not states.info["flagged"].any()
    assert not states.done[:, :5].any()
    assert states.reward.std() > 0.01
    assert np.any(env.task.model.topology.shape_body >= 0)  # a replay has something to draw


def test_task_keeps_state_within_an_episode_and_a_level_across_them():
    states = episode(envs.Env(Course()), [1] * 7)
    seen, hidden = states.obs["state"], states.obs["privileged_state"]
    assert seen[:, 0] == approx([0.2, 0.4, 0.6, 0.8, 0, 0.2, 0.4], abs=1e-5)
    assert seen[:, 1] == approx([0, 0.2, 0.4, 0.6, 0, 0, 0.2], abs=1e-5)
    assert hidden[:, 0] == approx(0.04 * np.array([1, 2, 3, 4, 0, 1, 2]), abs=1e-6)
    assert states.episode.task_state["level"].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert states.data.joint_q[4, 0] == 1
    assert states.info["report"]["earlier"] == approx([0, 0.2, 0.4, 0.6, 0.8, 0, 0.2], abs=1e-5)
    assert len(np.unique(hidden[:, 1:])) == 14


def test_task_state_pushes_the_robot_and_is_differentiated():
    class Pushed(Cart):
        def begin(self, model, key, last):
            return 0.0

        def update(self, now):
            return 5 * now.action[0]

        def control(self, model, state, action, task_state):
            return model.control().replace(joint_f=task_state[None])

    slope = jax.grad(lambda actions: episode(envs.Env(Pushed()), actions).obs[-1, 0])(jnp.full(3, 0.5))
    assert slope == approx(np.array([5, 5, 0]) * 0.04 / MASS, abs=1e-6)


@pytest.mark.slow
def test_defaults_span_the_actuators_from_home_and_the_task_feels_torques_and_shapes():
    slider = f'<body pos="0 2 1"><joint name="j" type="slide" axis="1 0 0"/>{BALL}</body>'
    rest = """<actuator><motor joint="j" ctrlrange="2 10"/><motor joint="j"/></actuator>
        <keyframe><key name="home" qpos="0 0 .05 1 0 0 0 3"/></keyframe>"""

    class Feel(envs.Task):
        model = converted(FLOOR + crate() + slider, rest)

        def observe(self, now):
            forces = now.contact_forces(shapes=["crate", "floor"])[:, 2]
            return jnp.r_[now.state.joint_q[-1], now.motor_torques[-1], forces]

        def reward(self, now):
            return {}

    env, weight = envs.Env(Feel()), 9.81 * Feel.model.body_mass[0]
    state, step = env.reset(KEY), jax.jit(env.step)
    assert state.obs[0] == approx(3, abs=0.05)
    for _ in range(10):
        state = step(state, jnp.array([0.5, -0.25]))
    assert state.obs[1:] == approx([7.75, weight, -weight], rel=1e-3)


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("observe", [1.0, 2.0], "observe must return a vector or a dict of vectors, not list"),
        ("observe", {"state": jnp.ones((2, 2))}, r"not an array of shape \(2, 2\)"),
        ("reward", 1.0, "reward must return a dict of scalars"),
        ("reward", {"feet": jnp.ones(4)}, "reward's 'feet' must be a scalar"),
        ("failed", jnp.ones(4, bool), "what failed returns must be a scalar"),
        ("start", jnp.zeros(1), "start must return a State"),
        ("control", jnp.zeros(1), "control must return a Control"),
        ("randomize", {"mass": 1.0}, r"randomize returned \['mass'\]"),
        ("randomize", {"body_mass": 1.0}, r"must give body_mass the shape \(1,\)"),
        ("update", {"level": 1}, "update must return the structure that begin returns"),
        ("update", {"level": 0.5, "speeds": jnp.zeros(2)}, r"update changes task_state\['level'\] from"),
    ],
)
def test_mistake_in_a_task_is_named(method, result, message):
    task = Course()
    setattr(task, method, lambda *_: result)
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        jax.eval_shape(lambda: episode(envs.Env(task), [0]))


def test_what_is_no_task_is_named():
    with pytest.raises(TypeError, match=r"write Env\(Cart\(\)\)"):
        envs.Env(Cart)
    task = Cart()
    task.control = envs.Task.control.__get__(task)
    with pytest.raises(ValueError, match="so define control"):
        envs.Env(task)
    task.model = "robot.xml"
    with pytest.raises(TypeError, match=r"Cart\.model must be a Model"):
        envs.Env(task)


@pytest.mark.slow
def test_mujoco_runs_an_environment_with_its_masses_delays_and_motor_curves():
    def randomize(model, key):
        return {"body_mass": model.body_mass * jax.random.uniform(key, minval=1, maxval=2)}

    task = Cart()
    task.model = task.model.replace(joint_target_kd=jnp.array([0.01]))
    task.control = lambda model, _, action: model.control().replace(joint_target_qd=1000 * action)
    env = envs.Env(task, randomize=randomize, action_delay=(0, 0.06), torque_speed=envs.TorqueSpeed(8.0, 1.0))
    ours, theirs = (
        jax.vmap(lambda key, x=x: episode(x, np.ones(8), key))(jax.random.split(KEY, 4)) for x in (env, env.on_mujoco())
    )
    assert ours.obs[:, 3, 0].std() > 0.01
    np.testing.assert_allclose(theirs.obs, ours.obs, atol=2e-3)
