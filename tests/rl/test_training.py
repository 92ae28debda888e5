"""At full force throughout, the cart earns 3 in an episode."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from steel_jax import envs, rl
from steel_jax.rl.agent import Scaling
from steel_jax.rl.updates import lambda_returns
from tests.envs.cart import Cart, Course
from tests.running import approx


def test_scaling_has_the_moments_of_all_batches():
    data = np.random.default_rng(0).normal([3, -50], [0.5, 20], (3, 40, 2))
    scaling = Scaling(jnp.zeros(()), {"state": jnp.zeros(2)}, {"state": jnp.ones(2)})
    for batch in data:
        scaling = scaling.updated({"state": batch})
    assert scaling.mean["state"] == approx(data.mean((0, 1)), rel=1e-5)
    assert scaling.variance["state"] == approx(data.var((0, 1)), rel=1e-4)


def test_returns_stop_at_an_episodes_end():
    reward, done, outcome = jnp.array([[1.0, 2, 3, 4], [0, 1, 0, 0], [9, 10, 9, 20]])
    assert lambda_returns(reward, done, outcome, 0.5, 1) == approx([4.5, 7, 10, 14])
    assert lambda_returns(reward, done, outcome, 0.5, 0) == approx(reward + 0.5 * outcome)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["shac", "ppo"])
def test_trainer_learns_to_push_and_carries_on_from_its_checkpoint(method, tmp_path):
    trainer, file = rl.Trainer(envs.Env(Course()), method), tmp_path / "runs" / "cart.npz"
    batch = trainer.method.worlds * trainer.method.horizon
    _, first = trainer.train(4 * batch, every=2, checkpoint=file, progress=False)
    learner, curve = trainer.train(24 * batch, every=2, checkpoint=file, progress=False)
    np.testing.assert_array_equal(curve[:2], first)
    assert curve[:, 0].tolist() == [batch * n for n in range(2, 25, 2)]
    assert curve[-1, 2] > 2.4
    chex.assert_trees_all_equal(trainer.load(file), jax.device_get(learner))
    assert np.load(file)["task_0"].min() >= 24 * trainer.method.horizon // 5, "the level counts all episodes"
    trial = rl.evaluate(trainer.env, trainer.policy(learner))
    assert trial.returns.mean() == approx(curve[-1, 2]) and trial.means()["speed"] == approx(curve[-1, 2] / 5)
    assert trial.steps.tolist() == [5] * 32 and not trial.failed.any()


def test_checkpoint_of_version_1_opens_whole(tmp_path):
    """It has the leaves of this structure in order, with those of optax."""
    rng, env = np.random.default_rng(0), envs.Env(Cart())
    actor = (
        [(np.ones((4, 128)), np.ones(128)), (np.ones((128, 64)), np.ones(64)), (np.ones((64, 1)), np.ones(1))],
        np.ones(1),
    )
    critic = [(np.ones((4, 64)), np.ones(64)), (np.ones((64, 64)), np.ones(64)), (np.ones((64, 1)), np.ones(1))]
    adam = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(lambda _: 1.0))
    old = actor, critic, (np.ones(()), np.ones(4), np.ones(4)), (adam.init(actor), adam.init(critic)), np.ones(2)
    leaves = [rng.uniform(0, 9, np.shape(x)).astype(np.float32) for x in jax.tree.leaves(old)]
    np.savez(tmp_path / "old.npz", *leaves, curve=[[0, 0, np.nan], [2048, 3, 1]], version=1)
    learner = rl.Trainer(env, "shac").load(tmp_path / "old.npz")
    chex.assert_trees_all_equal(jax.tree.leaves(learner), leaves)
    assert learner.scaling.variance is jax.tree.leaves(learner)[15]
    with pytest.raises(ValueError, match="has other networks"):
        rl.Trainer(env, actor=rl.MLP((8, 1))).load(tmp_path / "old.npz")


def test_bad_settings_are_named():
    env = envs.Env(Cart())
    with pytest.raises(ValueError, match="batches must divide"):
        rl.PPO(worlds=3, horizon=3)
    with pytest.raises(ValueError, match="the critic's network must have 1 outputs"):
        rl.Trainer(env, critic=rl.MLP((8, 8))).train(1)
    with pytest.raises(TypeError, match=r"Env\(task\)"):
        rl.Trainer(env.task)


@pytest.mark.slow
def test_reward_that_is_not_finite_stops_training_before_the_checkpoint(tmp_path):
    task = Cart()
    task.reward = lambda now: {"root": jnp.sqrt(now.state.joint_qd[0] - 0.1)}
    with pytest.raises(FloatingPointError, match="not finite"):
        rl.Trainer(envs.Env(task), rl.PPO(worlds=8)).train(1, checkpoint=tmp_path / "run.npz", progress=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("library", ["ours", "flax"])
def test_onnx_file_acts_as_the_policy_does(library, tmp_path):
    pytest.importorskip("jax2onnx")
    import onnx
    import onnxruntime
    from flax import linen

    own = linen.Sequential([linen.Dense(16), linen.swish, linen.Dense(1)]) if library == "flax" else None
    trainer = rl.Trainer(envs.Env(Course()), rl.PPO(worlds=64, learning_rate=3e-3), actor=own, critic=own)
    policy = trainer.policy(trainer.train(30_000, progress=False)[0])
    policy.save_onnx(tmp_path / "cart.onnx")
    file = onnx.load(tmp_path / "cart.onnx")
    # ONNX Runtime 1.17 reads up to these.
    assert file.ir_version <= 9 and [(x.domain, x.version <= 20) for x in file.opset_import] == [("", True)]
    obs = (
        np.random.default_rng(0).normal(size=(7, 2)).astype(np.float32)
        * np.logspace(-1, 2, 7, dtype=np.float32)[:, None]
    )
    (actions,) = onnxruntime.InferenceSession(tmp_path / "cart.onnx").run(["actions"], {"obs": obs})
    np.testing.assert_allclose(actions, policy(obs), atol=1e-5)
    assert rl.evaluate(trainer.env.on_mujoco(), rl.load_onnx(tmp_path / "cart.onnx"), worlds=2).returns.min() > 2.4
