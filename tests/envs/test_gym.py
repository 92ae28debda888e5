import multiprocessing
import pickle

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import vector

from steel_jax import envs
from steel_jax.envs.gym import GymEnv, GymVectorEnv
from tests.envs.cart import MASS, Cart, Course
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


class Lottery(Course):
    """It observes its level and a random goal."""

    def goal(self, key):
        return jax.random.uniform(key)

    def observe(self, now):
        return jax.numpy.stack([now.task_state["level"], now.goal])


@pytest.mark.slow
def test_worlds_take_seeds_as_those_of_gymnasiums_own_vector_do():
    env = envs.Env(Lottery())
    ours, own = GymVectorEnv(env, 3), gymnasium.vector.SyncVectorEnv([lambda: GymEnv(env)] * 3)
    calls = [
        ([7, 1, 7], None),
        ([None, 7, None], None),
        (None, None),
        (5, None),
        ([9, 9, None], [1, 0, 1]),
        (None, None),
    ]
    seen = []
    for seed, mask in calls:
        found, expected = (
            worlds.reset(seed=seed, options=mask and {"reset_mask": np.array(mask, bool)})[0] for worlds in (ours, own)
        )
        np.testing.assert_array_equal(found, expected)
        seen.append(found)
    assert seen[0][0, 1] == seen[0][2, 1] == seen[1][1, 1] != seen[0][1, 1]
    assert [x[:, 0].tolist() for x in seen] == [[0, 0, 0], [1, 0, 1], [2, 1, 2], [0, 0, 0], [0, 0, 1], [1, 1, 2]]
    for worlds in (ours, own):
        with pytest.raises(ValueError, match="seeds"):
            worlds.reset(seed=[1, 2])
        with pytest.raises(gymnasium.error.Error, match="Seed"):
            worlds.reset(seed=[-1, 2, 3])


needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")


@needs_fork
def test_gymnasiums_processes_are_refused_before_they_fork():
    context = None if multiprocessing.get_start_method() == "fork" else "fork"
    with pytest.raises(RuntimeError, match='context="spawn"'):
        gymnasium.vector.AsyncVectorEnv([lambda: GymEnv(envs.Env(Cart()))] * 2, context=context)
    assert not multiprocessing.active_children()


@needs_fork
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_any_other_fork_raises_and_does_not_hang():
    env = envs.Env(Cart())
    one, batch = GymEnv(env), GymVectorEnv(env, 3)

    def use():
        for call in (lambda: GymEnv(env), one.reset, batch.reset, lambda: batch.step(ACTIONS)):
            with pytest.raises(RuntimeError, match='context="spawn"'):
                call()

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.slow
def test_spawned_process_steps_a_world():
    env = envs.Env(Cart())
    worlds = gymnasium.vector.AsyncVectorEnv([lambda: GymEnv(env)], context="spawn")
    try:
        worlds.reset(seed=0)
        assert worlds.step(ACTIONS[:1])[1] == approx([10 / MASS * env.dt], rel=1e-5)
    finally:
        worlds.close(terminate=True)
