"""What the tutorial scripts share: running a scene either way, and reporting."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import steel_jax as sj
from steel_jax import adapters

DT = 1 / 240


class Trajectory(NamedTuple):
    """After each step."""

    joint_q: Any
    joint_qd: Any
    body_q: Any


def simulate(
    model: sj.Model, seconds: float, options: sj.Options, targets: np.ndarray | None = None
) -> tuple[sj.State, Trajectory]:
    """Roll out with our own collision. `targets` [step, n] are for the first n coordinates."""
    control, steps = model.control(), round(seconds / DT)
    if targets is not None:
        control = control.replace(
            joint_target_q=jnp.tile(control.joint_target_q, (steps, 1)).at[:, : targets.shape[1]].set(targets)
        )

    def record(state: sj.State) -> Trajectory:
        return Trajectory(state.joint_q, state.joint_qd, sj.forward_kinematics(model, state).body_q)

    return sj.rollout(model, model.state(), control, DT, options, steps=steps, record=record)


_compiled = jax.jit(simulate, static_argnums=1)


def native(scene: Any, seconds: float, targets: np.ndarray | None = None, **keywords: Any) -> Trajectory:
    """A scene through `steel_jax.step`, with Steel's defaults and `keywords`."""
    last, trajectory = _compiled(
        adapters.model_from_newton(scene.finalize()), seconds, sj.Options.steel(**keywords), targets
    )
    sj.check(last)
    return jax.tree.map(np.asarray, trajectory)


def drop_in(
    scene: Any,
    seconds: float,
    targets: np.ndarray | None = None,
    *,
    solver: Any = adapters.SolverSteelJax,
    **keywords: Any,
) -> Trajectory:
    """The same through a Newton solver and Newton's collision pipeline."""

    def drive(step: int, control: Any, _: Any) -> None:
        if targets is not None:
            control.joint_target_q.assign(np.r_[targets[step], control.joint_target_q.numpy()[targets.shape[1] :]])

    model, matching = (
        scene.finalize(),
        keywords.pop("contact_matching", "latest" if keywords.get("contact_warmstart") else "disabled"),
    )
    run = adapters.record(model, solver(model, **keywords), round(seconds / DT), DT, drive=drive, matching=matching)
    return Trajectory(run.joint_q[1:], run.joint_qd[1:], run.body_q[1:])


def output_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the plot (default: out)")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def plot(path: Path, panels: dict[str, dict[str, np.ndarray]]) -> None:
    """One panel per quantity, with a curve over time per variant."""
    figure = Figure(figsize=(5.5 * len(panels), 3.6), layout="constrained")
    for axes, (quantity, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        for index, (label, values) in enumerate(curves.items()):
            # Variants often coincide, so later ones are thinner.
            axes.plot(DT * np.arange(1, len(values) + 1), values, label=label, linewidth=max(2.2 - 0.6 * index, 0.8))
        axes.set(xlabel="time [s]", ylabel=quantity)
        axes.legend(fontsize=8)
    figure.savefig(path)
    print(f"wrote {path}")
