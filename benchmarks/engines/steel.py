"""Newton's SolverSteel, and SolverSteelJax in its place. Warp runs CPU kernels on one thread."""

import time
from typing import Any

import newton
import numpy as np
import warp as wp

from benchmarks import scenes
from benchmarks.cases import DT, Case, Outcome, Trial
from steel_jax.adapters import SolverSteelJax
from steel_jax.data.tree import tree_of


def prepare(
    case: Case,
    worlds: int,
    steps: int,
    *,
    step_only: bool = False,
    ours: bool = False,
    **changes: Any,
) -> Trial:
    """Pipeline and solver as a captured graph, or with `step_only` the time of plain calls of `solver.step`."""
    wp.config.log_level = wp.LOG_WARNING
    model, topology = scenes.newton_worlds(case.name)(worlds), case.model.topology
    pipeline = newton.CollisionPipeline(
        model, contact_matching="latest" if case.settings.get("contact_warmstart") else "disabled"
    )
    # Steel keeps rows for every contact within the gap, which is three or four times those that touch.
    tree, rows = tree_of(topology), 12 * topology.contact_capacity + 2 * topology.dof_count
    solver = (SolverSteelJax if ours else newton.solvers.SolverSteel)(
        model,
        enable_joint_limits=True,
        articulation_constraint_max=rows + 3 * len(topology.shape_pairs) if len(tree.dofs) else None,
        free_body_constraint_max=rows if len(tree.free_bodies) else 32,
        **case.settings | changes,
    )
    contacts, control, start = pipeline.contacts(), model.control(), model.state()
    states, actions = (model.state(), model.state()), case.actions(worlds, steps)
    start.joint_q.assign(case.start(worlds).ravel())
    newton.eval_fk(model, start.joint_q, start.joint_qd, start)
    forces = actions.joint_f.copy()
    forces[..., topology.actuator_dof] += actions.ctrl * np.asarray(case.model.actuator_gear)
    joint_f = wp.array(forces.swapaxes(0, 1).reshape(steps, -1), dtype=wp.float32, device=model.device)

    def two_steps() -> float:
        seconds = 0.0
        for before, after in (states, states[::-1]):
            pipeline.collide(before, contacts)
            began = time.perf_counter()
            solver.step(before, after, control, contacts, DT)
            seconds += time.perf_counter() - began
        return seconds

    states[0].assign(start)
    first = two_steps()
    if not step_only:
        with wp.ScopedCapture() as capture:
            two_steps()

    def run() -> Outcome:
        states[0].assign(start)
        solver.reset(states[0])
        seconds = 0.0
        for step in range(0, steps, 2):
            control.joint_f.assign(joint_f[step])
            if step_only:
                seconds += two_steps()
            else:
                wp.capture_launch(capture.graph)
        if solver.constraint_overflow.numpy().any():
            raise RuntimeError("out of rows")
        return Outcome(states[0].joint_q.numpy().reshape(worlds, -1).copy(), seconds or None)

    if ours:
        run()  # its buffers grow, and compile again, as contacts come
    return Trial(run, None, first if ours else None)
