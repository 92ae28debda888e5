"""Sleeping through the drop-in solver, beside SolverSteel."""

import newton
import numpy as np
import pytest

from examples.tutorials import scenes as tutorials
from steel_jax.adapters import SolverSteelJax
from tests import scenes
from tests.scenes import DT


class Run:
    """A tower of three boxes, a box on its own, and a ball that waits far away."""

    def __init__(self, kind):
        scene = tutorials.stack(3)
        scenes.add_shape(scene, scene.add_body(xform=scenes.pose((0, 3, 0.1))), "box", (0.1,) * 3)
        scenes.add_shape(scene, scene.add_body(xform=scenes.pose((-3, 0, 0.05))), "sphere", (0.05,))
        self.model = model = scene.finalize()
        self.solver, self.pipeline = kind(model, enable_sleeping=True), newton.CollisionPipeline(model)
        self.state, self.spare, self.contacts = model.state(), model.state(), self.pipeline.contacts()
        self.seen = self.solver.observables({self.solver.ObservableKind.BODY_AWAKE})

    def awake(self, steps):
        history = []
        for _ in range(steps):
            newton.eval_fk(self.model, self.state.joint_q, self.state.joint_qd, self.state)
            self.pipeline.collide(self.state, self.contacts)
            self.solver.step(self.state, self.spare, None, self.contacts, DT, observables=self.seen)
            self.state.clear_forces()
            self.state, self.spare = self.spare, self.state
            history.append(self.seen.body_awake.numpy().copy())
        return np.array(history)


@pytest.fixture
def asleep():
    runs = Run(SolverSteelJax), Run(newton.solvers.SolverSteel)
    ours, steel = (run.awake(240) for run in runs)
    assert not ours[-1].any()
    np.testing.assert_allclose(ours.sum(0), steel.sum(0), atol=3)
    return runs


@pytest.mark.slow
def test_settled_tower_freezes_and_a_touch_wakes_it_alone(asleep):
    for run in asleep:
        frozen = run.state.joint_q.numpy().copy()
        assert not run.awake(20).any()
        assert np.array_equal(run.state.joint_q.numpy(), frozen)
        assert not run.state.joint_qd.numpy().any()
        run.state.joint_q.numpy()[28], run.state.joint_qd.numpy()[24] = -0.5, 2.0
    ours, steel = (run.awake(100) for run in asleep)
    assert ours[-1].tolist() == [True, True, True, False, True]
    np.testing.assert_allclose(ours.sum(0), steel.sum(0), atol=2)


@pytest.mark.slow
@pytest.mark.parametrize("event", ["force", "gravity", "support", "mass"])
def test_what_wakes_steel_wakes_us(asleep, event):
    for run in asleep:
        if event == "force":
            run.state.body_f.numpy()[1, 0] = 1e-3
        elif event == "gravity":
            run.model.set_gravity((0.1, 0, -9.81))
        elif event == "support":
            run.state.joint_q.numpy()[7] = 5.0
        else:
            run.model.body_mass.numpy()[:] *= 2
            run.solver.notify_model_changed(newton.ModelFlags.BODY_INERTIAL_PROPERTIES)
    ours, steel = (run.awake(5)[-1].tolist() for run in asleep)
    assert ours == steel == [True] * 3 + [event in ("gravity", "mass")] * 2
