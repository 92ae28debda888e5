"""Run one Newton scene on SolverSteel and on steel_jax, and compare."""

import base64
import dataclasses
import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import newton
import numpy as np
import warp as wp

from steel_jax.adapters.newton.layout import host
from steel_jax.adapters.newton.solver import SolverSteelJax

Drive = Callable[[int, Any, Any], None]
"""(step, control, state): sets Newton's control, and `state.body_f`, before a step."""

_LEAST_PLOTTED = 1e-9
"""A logarithmic axis cannot show an error of 0."""
_TITLES = "one-step error in joint_qd", "accumulated distance [m]"


@dataclasses.dataclass
class Run:
    """One solver's trajectory. `record` describes the fields."""

    label: str
    joint_q: np.ndarray
    joint_qd: np.ndarray
    body_q: np.ndarray
    seconds: float
    overflow: bool


def record(
    model: Any,
    solver: Any,
    steps: int,
    dt: float,
    *,
    drive: Drive | None = None,
    matching: str = "disabled",
    step: Callable[..., None] | None = None,
) -> Run:
    """Step any Newton solver with a `CollisionPipeline`, from the model's start.

    Args:
        model: A `newton.Model`.
        solver: A Newton solver of that model.
        steps: How many steps to take.
        dt: The length of each [s].
        drive: Called as `drive(step, control, state)` before each step, to set the control and `state.body_f`.
        matching: The pipeline's `contact_matching`. A warm start needs "latest" or "sticky".
        step: Called in place of `solver.step`, with the same arguments.

    Returns:
        A record of NumPy arrays in Newton's layout, each with the start as entry 0. They are `joint_q`
        [step + 1, coordinate], `joint_qd` [step + 1, DOF] and the world poses `body_q` [step + 1, body, 7]. It also
        has the solver's name as `label`, the wall-clock `seconds`, and whether the solver reported an `overflow`.
    """
    pipeline = newton.CollisionPipeline(model, contact_matching=matching)
    contacts, control, before, after = pipeline.contacts(), model.control(), model.state(), model.state()
    newton.eval_fk(model, before.joint_q, before.joint_qd, before)
    names, began = ("joint_q", "joint_qd", "body_q"), time.perf_counter()
    history = [[host(before, name) for name in names]]
    for number in range(steps):
        if drive:
            drive(number, control, before)
        pipeline.collide(before, contacts)
        (step or solver.step)(before, after, control, contacts, dt)
        before, after = after, before
        history.append([host(before, name) for name in names])
    q, qd, body_q = map(np.stack, zip(*history))
    return Run(
        type(solver).__name__,
        q,
        qd,
        body_q,
        time.perf_counter() - began,
        bool(host(solver, "constraint_overflow", False).any()),
    )


@dataclasses.dataclass
class Replay:
    """One scene on both solvers, as `replay` gives it.

    Attributes:
        model: The `newton.Model`.
        dt: The length of a step [s].
        steel: SolverSteel's trajectory, as `record` gives it.
        ours: The trajectory of `SolverSteelJax`, running on its own.
        one_step: [step]: our largest error in `joint_qd` after one step from Steel's own state, history and
            contacts. It is divided by the largest entry of Steel's `joint_qd`, if that is above 1.
    """

    model: Any
    dt: float
    steel: Run
    ours: Run
    one_step: np.ndarray

    @property
    def drift(self) -> np.ndarray:
        """[step + 1]: the largest distance [m] between a body's positions in the two runs."""
        return np.linalg.norm(self.steel.body_q[..., :3] - self.ours.body_q[..., :3], axis=-1).max(-1)

    def table(self) -> str:
        """The median, 95th percentile, largest and last value of `one_step` and `drift`, as text."""
        lines = [f"{'':28}{'median':>10}{'95%':>10}{'largest':>10}{'last':>10}"]
        for name, values in zip(_TITLES, (self.one_step, self.drift)):
            lines.append(
                f"{name:28}" + "".join(f"{x:10.1e}" for x in (*np.percentile(values, [50, 95, 100]), values[-1]))
            )
        return "\n".join(lines)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save both differences over time. It needs matplotlib, from the `examples` extra."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.2), layout="constrained")
        for axes, title, values in zip(figure.subplots(1, 2), _TITLES, (self.one_step, self.drift[1:])):
            axes.semilogy(self.dt * np.arange(1, len(values) + 1), np.maximum(values, _LEAST_PLOTTED), linewidth=1)
            axes.set(title=title, xlabel="time [s]")
        figure.savefig(path)

    def write_json(self, path: str | os.PathLike[str], fps: int = 30) -> None:
        """Write the replay file of Steel's tutorial pages, with our run as a ghost over Steel's."""
        frames = np.round(np.arange(0, len(self.drift) - 0.5, 1 / (fps * self.dt))).astype(int)
        variants = [
            {
                "label": run.label,
                "fps": fps,
                "ghost": run is self.ours,
                "slot": 0 if run is self.ours else None,
                "scene": None,
                "bodies": self.model.body_count,
                "frames": len(frames),
                "poses": base64.b64encode(run.body_q[frames].astype("<f4").tobytes()).decode(),
                "shapes": _visible_shapes(self.model),
                "metric": [{"distance_mm": 1e3 * float(x) if np.isfinite(x) else None} for x in self.drift[frames]],
                "awake": None,
                "particles": None,
                "wall_s": round(run.seconds, 3),
                "overflow": run.overflow,
            }
            for run in (self.steel, self.ours)
        ]
        about = {
            "script": None,
            "script_sha256": None,
            "newton_commit": None,
            "newton_version": newton.__version__,
            "warp_version": wp.__version__,
            "gpu": self.model.device.name,
            "fps": fps,
            "variants": variants,
        }
        Path(path).write_text(json.dumps(about), encoding="utf-8")


def _visible_shapes(model: Any) -> list[dict[str, Any]]:
    columns = {
        key: host(model, f"shape_{name}").tolist() for key, name in zip("btsx", ("body", "type", "scale", "transform"))
    }
    shapes = []
    for shape in np.flatnonzero(host(model, "shape_flags") & int(newton.ShapeFlags.VISIBLE)):
        shapes.append({key: values[shape] for key, values in columns.items()})
        if hasattr(mesh := model.shape_source[shape], "indices"):
            shapes[-1] |= {"v": np.ravel(mesh.vertices).tolist(), "i": np.ravel(mesh.indices).tolist()}
    return shapes


def replay(
    model: Any,
    steps: int,
    dt: float,
    *,
    drive: Drive | None = None,
    matching: str = "disabled",
    **steel_keywords: Any,
) -> Replay:
    """Run a scene on SolverSteel and on `SolverSteelJax`, and compare them.

    Args:
        model: A `newton.Model`.
        steps: How many steps to take.
        dt: The length of each [s].
        drive: Called as `drive(step, control, state)` before each step of each run, to set the control and
            `state.body_f`.
        matching: The pipeline's `contact_matching`. A warm start needs "latest" or "sticky".
        **steel_keywords: SolverSteel's keywords, which both solvers get.

    Returns:
        Both trajectories, and the error of each single step.
    """
    steel, ours = newton.solvers.SolverSteel(model, **steel_keywords), SolverSteelJax(model, **steel_keywords)
    scratch, predictions = model.state(), []

    @functools.cache
    def forces(contacts: Any) -> Any:
        return steel.observables({steel.ObservableKind.CONTACT_F}, contacts=contacts)

    def step_both(before: Any, after: Any, control: Any, contacts: Any, dt: float) -> None:
        predictions.append(host(ours.step(before, scratch, control, contacts, dt), "joint_qd"))
        steel.step(before, after, control, contacts, dt, observables=forces(contacts))
        ours.adopt_history(
            steel, dt * host(forces(contacts), "contact_f")[:, :3], host(contacts, "rigid_contact_shape0")
        )

    settings: dict[str, Any] = {"drive": drive, "matching": matching}
    reference = record(model, steel, steps, dt, step=step_both, **settings)
    ours.reset(scratch)
    error = np.abs(predictions - reference.joint_qd[1:]).max(1) / np.maximum(np.abs(reference.joint_qd[1:]).max(1), 1)
    return Replay(model, dt, reference, record(model, ours, steps, dt, **settings), error)
