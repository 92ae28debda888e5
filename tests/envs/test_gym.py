import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import vector

from steel_jax import envs
from steel_jax.envs.gym import GymEnv, GymVectorEnv
from tests.envs.cart import Cart, Course
from tests.running import approx, slow_but

ACTIONS = np.array([[1], [-1], [0.5]], np.float32)


@pytest.mark.parametrize("task", slow_but([Cart, Course], Course))
def test_gymnasium_accepts_one_world(task):
    with pytest.warns(UserWarning, match="infinity"):
        check_env(GymEnv(envs.Env(task())), skip_render_check=True)


@pytest.mark.parametrize("mode", slow_but(["SameStep", "NextStep"], "SameStep"))
def test_worlds_reset_as_those_of_gymnasiums_own_vector_do(mode):
    env = envs.Env(Cart())
    own = gymnasium.vector.SyncVectorEnv([lambda: GymEnv(env)] * 3, autoreset_mode=mode)
    pair = [vector.RecordEpisodeStatistics(x) for x in (GymVectorEnv(env, 3, autoreset_mode=mode), own)]
    for worlds in pair:
        worlds.reset(seed=0)
    ends = 0
    for _ in range(12):
        (*ours, infos), (*theirs, expected) = (worlds.step(ACTIONS) for worlds in pair)
        for x, y in zip(ours, theirs):
            np.testing.assert_allclose(x, y, atol=1e-5)
        assert ours[0] in pair[0].observation_space
        for world in np.flatnonzero(ours[2] | ours[3]):
            ends += 1
            assert infos["episode"]["r"][world] == approx(expected["episode"]["r"][world])
            assert mode == "NextStep" or infos["final_obs"][world] == approx(expected["final_obs"][world])
    assert ends >= 7


@pytest.mark.slow
def test_wrappers_take_dicts_of_observations():
    worlds = vector.FlattenObservation(GymVectorEnv(envs.Env(Course()), 3, autoreset_mode="NextStep"))
    worlds = vector.DictInfoToList(vector.NormalizeReward(vector.ClipAction(vector.NormalizeObservation(worlds))))
    worlds.reset(seed=0)
    for _ in range(5):
        obs, _, _, truncated, infos = worlds.step(ACTIONS)
    assert obs.shape == (3, 5) and truncated.tolist() == [True, False, True]
    assert infos[0]["earlier"] == approx(0.8, abs=1e-5)


@pytest.mark.slow
def test_pickled_worlds_carry_on_and_draw_the_same_pictures():
    worlds = GymVectorEnv(envs.make("cartpole"), 2, render_mode="rgb_array")
    worlds.reset(seed=0)
    worlds.step(ACTIONS[:2])
    before, copied = worlds.render(), pickle.loads(pickle.dumps(worlds))
    for _ in range(10):
        np.testing.assert_array_equal(worlds.step(ACTIONS[:2])[0], copied.step(ACTIONS[:2])[0])
    np.testing.assert_array_equal(worlds.render(), copied.render())
    assert before[0].shape == (360, 480, 3) and np.any(before[0] != worlds.render()[0])
    with pytest.warns(UserWarning, match="infinity"):
        check_env(GymEnv(envs.make("cartpole"), render_mode="rgb_array"))
