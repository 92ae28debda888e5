"""Newton's SolverSteel as the oracle."""

import jax.numpy as jnp
import newton
import numpy as np

import steel_jax as sj
from steel_jax import adapters
from tests.scenes import DT


def one_step_errors(source, steps, torque=0.0, *, drive=None, matching="disabled", **keywords):
    """Our error in `joint_qd` at each step of Steel's own trajectory, given its states and contacts.

    Our friction anchors and warm starts follow from those states alone, so their history is tested too.
    """
    model = adapters.model_from_newton(source, collision=False)
    solver = newton.solvers.SolverSteel(source, articulation_constraint_max=256, **keywords)
    pipeline = newton.CollisionPipeline(source, contact_matching=matching)
    contacts, before, after, control = pipeline.contacts(), source.state(), source.state(), source.control()
    newton.eval_fk(source, before.joint_q, before.joint_qd, before)
    state, options, rng, errors = model.state(), sj.Options.steel(**keywords), np.random.default_rng(0), []
    for step in range(steps):
        if step % 8 == 0:
            control.joint_f.assign(
                (rng.uniform(-torque, torque, source.joint_dof_count) * model.topology.dof_is_scalar).astype("f")
            )
        if drive:
            drive(step, control, before)
        pipeline.collide(before, contacts)
        state = state.replace(joint_q=jnp.array(before.joint_q.numpy()), joint_qd=jnp.array(before.joint_qd.numpy()))
        given = adapters.contacts_from_newton(model, source, contacts, size=128)
        state = sj.step(model, state, adapters.control_from_newton(model, source, control, before), DT, options, given)
        solver.step(before, after, control, contacts, DT)
        expected = after.joint_qd.numpy()
        errors.append(np.abs(state.joint_qd - expected).max() / max(1, np.abs(expected).max()))
        np.testing.assert_allclose(state.joint_q, after.joint_q.numpy(), atol=5e-3)
        before, after = after, before
    solver.check_constraint_capacity()
    assert not state.status.overflow
    return np.array(errors)


def assert_parity(errors, measured):
    """Within ten times the `measured` median and 95th percentile, and never beyond 1e-3 and 1e-2."""
    median, tail = np.percentile(errors, [50, 95])
    print(f"one-step error: median {median:.1e}, 95th percentile {tail:.1e}")
    assert median <= min(10 * measured[0], 1e-3)
    assert tail <= min(10 * measured[1], 1e-2)
