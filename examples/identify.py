"""Identify an arm and a box from noisy trajectories of Newton's SolverSteel, from guesses off by a factor of two."""

import itertools
from collections.abc import Sequence
from typing import Any

import newton
import numpy as np
import warp as wp

import steel_jax as sj
from examples.tutorials.common import output_folder
from steel_jax import sysid
from steel_jax.adapters import model_from_newton, record

DT, SENSOR_RATE = 1 / 240, 100
LINKS, JOINTS = ["upper", "fore", "hand", "tool"], ["shoulder", "elbow", "wrist", "twist"]
LENGTH = 0.25
ARM = {
    "body_mass": [2.0, 1.4, 0.9, 0.6],
    "joint_damping": [0.8, 0.6, 0.3, 0.15],
    "joint_friction": [0.6, 0.4, 0.25, 0.1],
    "joint_target_ke": [40.0, 30.0, 15.0, 6.0],
    "joint_target_kd": [2.0, 1.5, 0.6, 0.3],
}
ANGLE_NOISE = 5e-4
RUNS = range(480, 960, 60)
"""The steps of each."""
BOX = {"shape_material_mu": 0.4, "shape_material_restitution": 0.5}


def arm() -> Any:
    """Four rods that hang from each other, on hinges about y and x in turn."""
    scene, joints = newton.ModelBuilder(), []
    for i, weight in enumerate(ARM["body_mass"]):
        inertia = wp.mat33(np.diag(weight * np.array([LENGTH**2 / 12, LENGTH**2 / 12, 5e-4])))
        link = scene.add_link(mass=weight, com=(0, 0, -LENGTH / 2), inertia=inertia, label=LINKS[i])
        above = wp.transform((0, 0, -LENGTH if i else 1.2), wp.quat_identity())
        settings = {name.removeprefix("joint_"): values[i] for name, values in ARM.items() if name != "body_mass"}
        axis = newton.Axis.X if i % 2 else newton.Axis.Y
        joints.append(
            scene.add_joint_revolute(link - 1, link, axis=axis, parent_xform=above, label=JOINTS[i], **settings)
        )
    scene.add_articulation(joints)
    return scene


def excitation(seed: int, steps: int) -> dict[str, np.ndarray]:
    """[step, joint]. Known torques set the scale, which targets alone would leave open."""
    random, time = np.random.default_rng(seed), DT * np.arange(steps)[:, None, None]

    def waves(size: Any) -> np.ndarray:
        return size * np.sin(2 * np.pi * (random.uniform(0.2, 3, (4, 3)) * time + random.random((4, 3)))).sum(-1)

    return {
        "joint_target_q": waves(0.2),
        "joint_target_qd": waves(1.0),
        "joint_f": waves(0.08 * np.array(ARM["joint_target_ke"])),
    }


def sampled(values: np.ndarray, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A sensor's times and readings of `values` [step + 1, channel]."""
    steps = DT * np.arange(len(values))
    times = np.arange(0, steps[-1], 1 / SENSOR_RATE)
    clean = np.stack([np.interp(times, steps, channel) for channel in values.T], 1)
    return times, clean + np.random.default_rng(seed).normal(0, noise, clean.shape)


def steel_with_friction(inputs: dict[str, np.ndarray]) -> np.ndarray:
    """SolverSteel's angles [run, step + 1, joint] under `inputs` [run, step, joint].

    Steel has joint friction only on CUDA, so here it gets the same Coulomb torques from outside. Each step is
    first tried in copies of each arm with a unit torque on one joint, which shows what torques would stop them.
    """
    (runs, steps, joints), bound = inputs["joint_f"].shape, np.array(ARM["joint_friction"])
    scene, probes = newton.ModelBuilder(), np.eye(joints + 1, joints, -1)
    scene.replicate(arm(), runs * len(probes))
    model = scene.finalize()
    solver, control, before, after = newton.solvers.SolverSteel(model), model.control(), model.state(), model.state()
    newton.eval_fk(model, before.joint_q, before.joint_qd, before)

    def speeds(step: int, added: np.ndarray) -> np.ndarray:
        for name, values in inputs.items():
            values = values[:, step, None] + (added if name == "joint_f" else 0 * probes)
            getattr(control, name).assign(values.ravel().astype(np.float32))
        solver.step(before, after, control, None, DT)
        return after.joint_qd.numpy().reshape(runs, -1, joints).astype(float)

    angles, friction = [np.zeros((runs, joints))], np.zeros((runs, joints))
    for step in range(steps):
        tried = speeds(step, probes)
        response = tried[:, 1:] - tried[:, :1]
        for j in [*range(joints)] * 20:
            slip = tried[:, 0, j] + np.sum(response[..., j] * friction, 1)
            friction[:, j] = np.clip(friction[:, j] - slip / response[:, j, j], -bound[j], bound[j])
        speeds(step, friction[:, None] + 0 * probes)
        before, after = after, before
        angles.append(before.joint_q.numpy().reshape(runs, -1, joints)[:, 0].copy())
    return np.stack(angles, 1)


def arm_guesses() -> dict[str, np.ndarray]:
    wrong = itertools.cycle([[2, 0.5, 2, 0.5], [0.5, 2, 0.5, 2]])
    return {field: np.multiply(values, next(wrong)) for field, values in ARM.items()}


def arm_problem(lengths: Sequence[int] = RUNS) -> sysid.Problem:
    """Runs of these many steps, which start at rest. Only the angles are measured."""
    model, trajectories = model_from_newton(arm().finalize()), []
    runs = [excitation(seed, max(lengths)) for seed in range(len(lengths))]
    motions = steel_with_friction({name: np.stack([run[name] for run in runs]) for name in runs[0]})
    for seed, (inputs, motion, steps) in enumerate(zip(runs, motions, lengths)):
        measured = {"angles": sampled(motion[: steps + 1], ANGLE_NOISE, seed)}
        trajectories.append(sysid.Trajectory(measured, controls=model.control().replace(**inputs)))
    guesses = arm_guesses()
    parameters = [sysid.mass(*LINKS, guess=guesses.pop("body_mass"))]
    parameters += [sysid.parameter(field, *JOINTS, guess=guess) for field, guess in guesses.items()]
    # The data are simulated, so they hold the errors of plain Euler steps.
    sensors, options = {"angles": sysid.joint_positions(noise=ANGLE_NOISE)}, sj.Options(energy_projection=False)
    return sysid.Problem(model, parameters, sensors, trajectories, DT, options, fit_starts=False)


def box_problem(count: int = 12) -> sysid.Problem:
    """A box is thrown level, and bounces and slides. Only its position is measured."""
    scene = newton.ModelBuilder()
    material = newton.ModelBuilder.ShapeConfig(
        mu=BOX["shape_material_mu"], restitution=BOX["shape_material_restitution"]
    )
    scene.add_ground_plane(cfg=material)
    scene.add_shape_box(scene.add_body(label="box"), hx=0.15, hy=0.15, hz=0.03, cfg=material)
    newton_model, random, trajectories = scene.finalize(), np.random.default_rng(0), []
    for seed in range(count):
        q, qd = np.array([0, 0, random.uniform(0.1, 0.3), 0, 0, 0, 1]), np.r_[random.uniform(1.5, 3, 2), np.zeros(4)]
        newton_model.joint_q.assign(q.astype(np.float32))
        newton_model.joint_qd.assign(qd.astype(np.float32))
        run = record(newton_model, newton.solvers.SolverSteel(newton_model), 120 + 4 * seed, DT)
        trajectories.append(sysid.Trajectory({"position": sampled(run.joint_q[:, :3], 1e-3, seed)}, q, qd))
    parameters = [
        sysid.parameter(field, shared=True, guess=value * off) for (field, value), off in zip(BOX.items(), (2, 0.5))
    ]
    sensors = {"position": sysid.body_position("box", noise=1e-3)}
    model = model_from_newton(newton_model)
    return sysid.Problem(
        model, parameters, sensors, trajectories, DT, sj.Options.steel(), fit_starts=False, loss="soft_l1"
    )


def worst_error(fit: sysid.Fit, truth: dict[str, Any]) -> float:
    return max(float(np.abs(getattr(fit.model, field) / np.array(values) - 1).max()) for field, values in truth.items())


def main() -> None:
    folder = output_folder(__doc__)
    for name, problem, truth in (("arm", arm_problem, ARM), ("box", box_problem, BOX)):
        fit = sysid.fit(problem())
        print(f"{fit}\nThe worst parameter of the {name} is off by {worst_error(fit, truth):.2%}.")
        fit.plot().savefig(folder / f"identify_{name}.png")


if __name__ == "__main__":
    main()
