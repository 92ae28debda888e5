"""The examples on outside data."""

import mujoco
import numpy as np
import pytest

import steel_jax as sj
from examples import double_pendulum
from steel_jax import adapters, sysid
from tests.running import data_file


@pytest.mark.slow
def test_double_pendulum_predicts_each_unseen_run_and_its_urdf_moves_alike_in_mujoco(tmp_path):
    urdf = data_file("double_pendulum/acrobot.urdf")
    runs = list(map(double_pendulum.read_run, sorted(urdf.parent.glob("*.csv"))))
    problem = double_pendulum.problem_of(adapters.load_model(urdf), runs, "armature")
    scores = sysid.cross_validate(problem, horizon=2, every=0.25, progress=False)
    after, before = np.degrees([(x.errors["angles"], x.guess_errors["angles"]) for x in scores]).T
    # The figures of docs/identification.md.
    np.testing.assert_array_less(after, 1.05 * np.array([5.5, 6.2, 4.8, 3.1]))
    np.testing.assert_allclose(before, [38.3, 66.6, 36.4, 23.1], rtol=0.02)

    fit = sysid.fit(problem, progress=False)
    with pytest.warns(UserWarning, match="armature"):
        assert len(fit.write(urdf, tmp_path / "fitted.urdf")) == 2
    theirs = mujoco.MjModel.from_xml_path(str(tmp_path / "fitted.urdf"))
    theirs.opt.timestep, theirs.dof_solref[:, 0], theirs.dof_solimp[:, :2] = 5e-4, 1e-3, 0.999
    data, ours = mujoco.MjData(theirs), fit.model.replace(joint_armature=0 * fit.model.joint_armature)
    data.qpos = start = np.float32([1, 0.5])
    mujoco.mj_step(theirs, data, 2000)
    last = sj.rollout(ours, ours.state().replace(joint_q=start), ours.control(), 5e-4, steps=2000)[0]
    np.testing.assert_allclose(last.joint_q, data.qpos, atol=0.02)
