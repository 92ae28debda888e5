"""Other projects' trainers, unchanged. At full force throughout, the cart earns 3 in an episode."""

import functools

import pytest

from steel_jax import envs
from steel_jax.envs.brax import BraxEnv, restore_device_put_replicated
from tests.envs.cart import Cart, Course

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("wrappers", ["brax", "playground"])
def test_brax_ppo_learns(wrappers):
    pytest.importorskip("brax")
    from brax.training.agents.ppo import networks, train

    task, wrap, keys = Cart(), None, {}
    if wrappers == "playground":
        wrapper = pytest.importorskip("mujoco_playground").wrapper
        task, wrap = Course(), functools.partial(wrapper.wrap_for_brax_training, full_reset=True)
        keys = {"policy_obs_key": "state", "value_obs_key": "privileged_state"}
    restore_device_put_replicated()
    env = envs.Env(task)
    *_, metrics = train.train(
        BraxEnv(env),
        num_timesteps=40_000,
        episode_length=env.episode_length,
        wrap_env_fn=wrap,
        num_envs=64,
        batch_size=16,
        num_minibatches=4,
        learning_rate=3e-3,
        normalize_observations=True,
        deterministic_eval=True,
        network_factory=functools.partial(networks.make_ppo_networks, value_hidden_layer_sizes=(32,), **keys),
    )
    assert metrics["eval/avg_episode_length"] == 5
    assert metrics["eval/episode_reward"] == metrics["eval/episode_reward/speed"] > 2.4


def test_rsl_rl_learns(tmp_path):
    pytest.importorskip("rsl_rl")
    import torch
    from rsl_rl.runners import OnPolicyRunner

    from steel_jax.envs.rsl_rl import RslRlVecEnv

    torch.manual_seed(0)
    env, network = envs.Env(Course()), {"class_name": "MLPModel", "hidden_dims": [32], "obs_normalization": True}
    settings = {
        "num_steps_per_env": 10,
        "save_interval": 100,
        "obs_groups": {"actor": ["state"], "critic": ["privileged_state"]},
        "algorithm": {"class_name": "PPO", "learning_rate": 3e-3},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
    }
    worlds = RslRlVecEnv(env, 64)
    runner = OnPolicyRunner(worlds, settings, str(tmp_path))
    runner.learn(30, init_at_random_ep_len=True)
    assert len(worlds.episode_length_buf.unique()) == 5
    worlds, policy, total = RslRlVecEnv(env, 4, seed=1), runner.get_inference_policy(), 0
    for _ in range(5):
        _, reward, done, extras = worlds.step(policy(worlds.get_observations()))
        total += reward
    assert done.all() and extras["time_outs"].all() and total.min() > 2.4
