"""The tasks that take a robot's file."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from examples.planning import go2
from steel_jax import envs, rl
from steel_jax.adapters import example_path
from tests.running import approx, data_file

KEY = jax.random.PRNGKey(0)
QUIET = {"push": 0, "noise": 0, "variation": 0}


def test_feet_gait_and_gains_come_from_the_file():
    task = envs.Joystick(example_path("quadruped.urdf"), history=2)
    labels = [task.model.topology.body_label[foot].rpartition("/")[2] for foot in task._legs.feet]
    assert dict(zip(labels, task._legs.phases)) == {"LF_SHANK": 0.5, "RH_SHANK": 0.5, "RF_SHANK": 0, "LH_SHANK": 0}
    assert task.model.joint_q[2] == approx(0.5) and task.model.joint_target_ke[6:] == approx([80] * 12)
    assert envs.Env(task).observation_size == {"state": 2 * 47, "privileged_state": 55}
    with pytest.raises(ValueError, match="or 12 of them"):
        envs.Joystick(example_path("quadruped.urdf"), stiffness=[1, 2])
    with pytest.raises(ValueError, match="needs two feet"):
        envs.Joystick(example_path("quadruped.urdf"), feet=["LF_SHANK"])


@pytest.mark.slow
@pytest.mark.parametrize("roughness", [0, 0.04])
def test_go2_stands_alike_here_and_in_mujoco_and_its_observation_is_as_documented(roughness):
    task = envs.Joystick(data_file("go2/go2.xml"), roughness=roughness, command_time=np.inf, **QUIET)
    env, action = envs.Env(task), jnp.zeros(12).at[1].set(0.1)

    def run(env):
        def last(key):
            return jax.lax.fori_loop(0, 75, lambda _, state: env.advance(state, action), env.reset(key))

        return jax.jit(jax.vmap(last))(jax.random.split(KEY, 4))

    ours, theirs = run(env), run(env.on_mujoco())
    assert not ours.done.any() and not theirs.done.any()
    np.testing.assert_allclose(ours.data.joint_q[:, 2], theirs.data.joint_q[:, 2], atol=0.015 + roughness / 4)

    def clearances(data):
        feet = sj.forward_kinematics(task.model, data).shape_q[task._legs.soles, :3]
        return sj.raycast(task.model, data, feet, np.array([0, 0, -1.0])).distance

    for state in (ours, theirs):
        # Feet slide to other places on MuJoCo's bumps, but they rest on the same ground.
        assert np.median(jax.vmap(clearances)(state.data)) == approx(0.023, abs=0.003)
        _, down, angles, _, last, command, clock = np.split(state.obs["state"], np.cumsum([3, 3, 12, 12, 12, 3]), 1)
        assert np.all(down[:, 2] < -0.95) and np.all(last == action) and np.all(np.abs(command) <= [1, 0.5, 1])
        np.testing.assert_allclose(angles + task.stance, state.data.joint_q[:, 7:], atol=1e-6)
        assert clock[0] == approx([f(2 * np.pi * task.stride_rate * 1.5) for f in (np.sin, np.cos)], abs=1e-4)
        height, touching = state.obs["privileged_state"][:, -5], state.obs["privileged_state"][:, -4:]
        assert np.all((height > 0.2) & (height < 0.3)) and np.all(touching.sum(1) >= 3)


@pytest.mark.slow
def test_commands_pushes_noise_and_models_vary_as_documented():
    env = envs.Env(envs.Joystick(data_file("g1/g1_29dof.xml"), history=2))

    def run(key):
        return jax.lax.scan(lambda state, _: (env.step(state, jnp.zeros(29)),) * 2, env.reset(key), length=200)[1]

    states = jax.jit(jax.vmap(run))(jax.random.split(KEY, 64))
    own, goes_on = states.episode.task_state, states.done[:, 1:] == 0
    assert not states.info["flagged"].any()
    assert np.any(np.diff(own.command, axis=1), -1)[goes_on].mean() == approx(0.02 / 5, rel=0.4)
    kicks = np.linalg.norm(own.push, axis=-1) * env.dt / states.episode.leaves["body_mass"].sum(-1)
    assert np.mean(kicks > 0) == approx(0.02 / 4, rel=0.4) and 0.4 < kicks.max() <= 0.5
    assert np.abs(states.obs["state"][..., :3] - states.obs["privileged_state"][..., :3]).max() == approx(0.2, rel=0.01)
    np.testing.assert_array_equal(own.readings[:, 1:, 1][goes_on], own.readings[:, :-1, 0][goes_on])
    mu = states.episode.leaves["shape_material_mu"]
    assert [mu.min(), mu.max()] == approx([0.4, 1.2], rel=0.05)


@pytest.mark.slow
def test_scripted_panda_picks_the_cube_up():
    task = envs.PickCube(data_file("panda/panda.xml"))
    model, hand = task.model, task.model.body_id("hand")

    def gripper(q):
        pose = sj.forward_kinematics(model, model.state().replace(joint_q=model.joint_q.at[:9].set(q))).body_q[hand]
        axes = sj.math.rotations.to_matrix(pose[3:])
        return jnp.r_[pose[:3] + 0.103 * axes[:, 2], 0.2 * axes[:, 1:].ravel()]

    def policy(obs):
        q, reach, left = obs[:9], obs[-14:-11], obs[-11:-8]
        closes = jnp.linalg.norm(reach) < 0.012
        wanted = jnp.where(closes & (q[7] < 0.022), left, reach.at[2].add(2 * jnp.linalg.norm(reach[:2])))
        change = jnp.linalg.pinv(jax.jacfwd(gripper)(q)[:, :7], 1e-3) @ (gripper(model.joint_q[:9]) - gripper(q)).at[
            :3
        ].set(wanted)
        return jnp.append(5 * change / jnp.maximum(5 * jnp.abs(change).max(), 1), jnp.where(closes, -1, 1))

    trial = rl.evaluate(envs.Env(task), policy, worlds=8)
    assert not trial.failed.any() and not trial.flagged.any()
    assert trial.report["lifted"][:, -1].all() and trial.report["distance"][:, -1].max() < 0.05
    assert np.all(trial.terms["place"][:, -1] > 1) and not trial.terms["place"][:, 0].any()
    # The file's gripper closes with 2 N, and MuJoCo's soft contacts now and then let the cube slip.
    assert np.sum(rl.evaluate(envs.Env(task).on_mujoco(), policy, worlds=8).report["distance"][:, -1] < 0.05) >= 6


@pytest.mark.slow
def test_go2_jumps_to_its_height_and_replanning_keeps_it_up():
    model = go2.robot(data_file("go2/go2.xml"))
    leap = go2.jump(model, 0.55)
    assert leap[:, 2].max() == approx(0.55, abs=0.02) and leap[-1, 2] == approx(model.joint_q[2], abs=0.05)
    assert go2.tilt(go2.pushed(model, 1.5)).max() < 30 < 60 < go2.tilt(go2.pushed(model, 1.5, 0)).max()
