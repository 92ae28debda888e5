"""The 95% intervals, counted over many draws of noise that is correlated in time."""

import numpy as np
import pytest
from scipy import signal

import steel_jax as sj
from steel_jax import sysid
from tests.sysid.test_inputs import DAMPING, MASS, NOISE, SENSORS, STIFFNESS, sprung

DT, STEPS, DRAWS = 0.01, 2000, 100


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "window"), [(0.0, "auto"), (0.97, "auto"), (0.97, None)])
def test_intervals_cover_the_truth_90_to_99_times_in_100(memory, window):
    model, random, times = sprung(), np.random.default_rng(0), DT * np.arange(STEPS + 1)
    controls = model.control().replace(joint_f=np.float32(np.repeat(random.normal(0, 5, (STEPS // 10, 1)), 10, 0)))
    exact = np.r_[0, sj.rollout(model, model.state(), controls, DT)[1].joint_q[:, 0]]
    parameters = [sysid.mass(), sysid.parameter("joint_stiffness"), sysid.parameter("joint_damping")]
    compiled, covered = None, []
    for _ in range(DRAWS):
        noise = signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(0, 10 * NOISE, STEPS + 1))
        run = sysid.Trajectory({"x": (times, exact + noise)}, controls=controls)
        # Windows of one length let all draws share the compiled code.
        length = compiled.window if compiled and window else window
        problem = sysid.Problem(model, parameters, SENSORS, [run], DT, window=length, continuity=None)
        compiled = compiled or problem
        for name in ("_misfits", "_jacobians", "_physical"):
            setattr(problem, name, getattr(compiled, name))
        estimates = sysid.fit(problem, progress=False).estimates.values()
        covered += [x.low < truth < x.high for x, truth in zip(estimates, (MASS, STIFFNESS, DAMPING))]
    print(np.mean(covered))
    assert 0.9 <= np.mean(covered) <= 0.99
