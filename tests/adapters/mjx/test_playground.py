"""MuJoCo Playground, unchanged, on scenes that need no download. The others are in `benchmarks.playground`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax import rl
from steel_jax.adapters import mjx
from steel_jax.envs.playground import PlaygroundEnv

pytestmark = pytest.mark.slow


@pytest.fixture
def registry():
    yield pytest.importorskip("mujoco_playground").registry
    mjx.uninstall()


def test_an_episode_follows_that_of_mjx(registry):
    def episode():
        env = registry.load("CartpoleSwingup", config_overrides={"impl": "jax"})

        def step(state, time):
            state = env.step(state, jnp.sin(time / 5)[None])
            return state, (state.obs, state.reward, state.data.xpos)

        return type(env.mjx_model), jax.jit(lambda key: jax.lax.scan(step, env.reset(key), jnp.arange(30.0))[1])(
            jax.random.key(0)
        )

    original, theirs = episode()
    mjx.install()
    kind, ours = episode()
    assert kind is mjx.Model is not original
    for one, other in zip(ours, theirs):
        np.testing.assert_allclose(one, other, atol=1e-4)
    with pytest.raises(NotImplementedError, match="rungekutta4"):
        pytest.importorskip("mujoco.mjx").rungekutta4()


def test_shac_balances_the_cart_pole_under_a_randomiser(registry):
    def randomize(model, keys):
        masses = model.body_mass * jax.vmap(lambda key: jax.random.uniform(key, (model.nbody,), minval=0.8))(keys)
        axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": masses}), axes

    mjx.install()
    trainer = rl.Trainer(
        PlaygroundEnv(registry.load("CartpoleBalance"), randomize=randomize), rl.SHAC(horizon=32, discount=0.99)
    )
    learner, curve = trainer.train(200_000, every=100, progress=False)
    assert curve[-1, 2] > 280 > 200 > trainer.trial(trainer.begin()).returns.mean()
    assert trainer.trial(learner).joint_q.shape == (32, 300, 2)


def test_reward_within_open_bounds_has_a_finite_gradient_until_uninstall(registry):
    reward = pytest.importorskip("mujoco_playground._src.reward")

    def slopes():
        return jax.vmap(jax.value_and_grad(lambda x: reward.tolerance(x, (1.0, np.inf), 0.5)))(np.array([0.8, 1.5]))

    mjx.install()
    registry.load("PointMass")
    ours = slopes()
    mjx.uninstall()
    theirs = slopes()
    assert list(ours[0]) == list(theirs[0]) and list(ours[1]) == [theirs[1][0], 0]
