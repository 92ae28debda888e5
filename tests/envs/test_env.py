import jax
import jax.numpy as jnp
import newton
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from examples.rl.train import Trainer
from steel_jax import envs
from steel_jax.adapters import model_from_newton
from steel_jax.envs.gym import GymEnv, GymVectorEnv
from tests.running import approx, slow_but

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


def test_gradient_stops_at_a_reset(cart):
    slope = jax.grad(lambda actions: episode(cart, actions).reward.sum())(jnp.full(7, 0.5))
    assert slope == approx(0.2 * np.array([5, 4, 3, 2, 1, 2, 1]), abs=1e-5)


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


def test_gymnasium_accepts_it(cart):
    with pytest.warns(UserWarning, match="infinity"):
        check_env(GymEnv(cart), skip_render_check=True)
    worlds = RecordEpisodeStatistics(GymVectorEnv(cart, 3))
    worlds.reset(seed=0)
    for _ in range(5):
        obs, _, failed, truncated, infos = worlds.step(np.array([[1], [0], [0.5]]))
    assert obs in worlds.observation_space
    assert truncated.all()
    assert not failed.any()
    assert infos["final_obs"][:, 0] == approx([1, 0, 0.5], abs=1e-5)
    assert infos["episode"]["r"] == approx([3, 0, 1.5], abs=1e-5)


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


@pytest.mark.slow
@pytest.mark.parametrize("method", ["shac", "ppo"])
def test_trainer_learns_to_push_and_carries_on_from_its_checkpoint(cart, method, tmp_path):
    trainer, file = Trainer(cart, method), tmp_path / "cart.npz"
    batch = trainer.method.WORLDS * trainer.method.HORIZON
    _, first = trainer.train(4 * batch, every=2, checkpoint=file, progress=False)
    _, curve = trainer.train(24 * batch, every=2, checkpoint=file, progress=False)
    np.testing.assert_array_equal(curve[:2], first)
    assert curve[:, 0].tolist() == [batch * n for n in range(2, 25, 2)]
    assert curve[-1, 2] > 2.4  # of 3, at full force throughout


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
