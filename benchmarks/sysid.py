"""Identify the arm of examples/identify.py here and with mujoco.sysid, each from trajectories of its own engine."""

import argparse
import time
from typing import Any

import mujoco
import mujoco.rollout
import numpy as np
import warp as wp
from mujoco import sysid as theirs

from examples import identify
from examples.identify import ANGLE_NOISE, ARM, DT, JOINTS, LENGTH, LINKS
from steel_jax import sysid


def _set(spec: Any, field: str, link: int, value: float) -> None:
    body, joint = spec.body(LINKS[link]), spec.joint(JOINTS[link])
    if field == "body_mass":
        body.mass, body.inertia = value, value * np.array([LENGTH**2 / 12, LENGTH**2 / 12, 5e-4])
    elif field == "joint_damping":
        joint.damping[0] = value
    elif field == "joint_friction":
        joint.frictionloss = value
    else:
        servo, place = spec.actuator(f"{field}{link}"), 1 if field == "joint_target_ke" else 2
        servo.gainprm[0], servo.biasprm[place] = value, -value


def mujoco_arm() -> Any:
    """Its actuators take the targets of position, those of velocity, and the torques."""
    bodies = "".join(
        f'<body name="{link}" pos="0 0 {-LENGTH if i else 1.2}">'
        f'<joint name="{JOINTS[i]}" axis="{i % 2} {1 - i % 2} 0"/>'
        f'<inertial pos="0 0 {-LENGTH / 2}" mass="1" diaginertia="1 1 1"/>'
        for i, link in enumerate(LINKS)
    )
    servos = "".join(
        f'<general name="{field}{i}" joint="{joint}" biastype="affine"/>'
        for field in ("joint_target_ke", "joint_target_kd", "torque")
        for i, joint in enumerate(JOINTS)
    )
    sensors = "".join(f'<jointpos name="{joint}" joint="{joint}"/>' for joint in JOINTS)
    spec = mujoco.MjSpec.from_string(
        f'<mujoco><option timestep="{DT}" integrator="implicitfast"/><worldbody>{bodies}{"</body>" * len(LINKS)}'
        f"</worldbody><actuator>{servos}</actuator><sensor>{sensors}</sensor></mujoco>"
    )
    for field, values in ARM.items():
        for link, value in enumerate(values):
            _set(spec, field, link, value)
    return spec


def with_mujoco(optimizer: Any) -> tuple[float, float]:
    """Seconds, and the worst parameter's error."""
    spec, controls, measured = mujoco_arm(), [], []
    model = spec.compile()
    data = mujoco.MjData(model)
    start = theirs.create_initial_state(model, data.qpos, data.qvel, data.act)
    for seed, steps in enumerate(identify.RUNS):
        ctrl = np.concatenate(list(identify.excitation(seed, steps).values()), 1)
        times, angles = identify.sampled(mujoco.rollout.rollout(model, data, start, ctrl)[1][0], ANGLE_NOISE, seed)
        controls.append(theirs.TimeSeries(DT * np.arange(steps), ctrl))
        # Its rollouts stamp each reading with the end of the step.
        measured.append(theirs.TimeSeries.from_names(times + DT, angles, model))
    parameters = theirs.ParameterDict()
    for field, guesses in identify.arm_guesses().items():
        for link, guess in enumerate(guesses):

            def modifier(spec: Any, parameter: Any, field: str = field, link: int = link) -> None:
                _set(spec, field, link, parameter.value[0])

            parameters.add(theirs.Parameter(f"{field}{link}", guess, guess / 10, guess * 10, modifier=modifier))
    names = [str(i) for i in range(len(controls))]
    runs = theirs.ModelSequences("arm", spec, names, [start] * len(names), controls, measured)
    began = time.perf_counter()
    residual = theirs.build_residual_fn(models_sequences=[runs])
    fitted, _ = theirs.optimize(parameters, residual, optimizer, verbose=False)
    return time.perf_counter() - began, np.abs(fitted.as_vector() / np.concatenate(list(ARM.values())) - 1).max()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    wp.config.log_level = wp.LOG_WARNING
    problem, rows = identify.arm_problem(), {}
    for name in ("steel_jax, with compilation", "steel_jax"):
        began = time.perf_counter()
        fit = sysid.fit(problem, progress=False)
        rows[name] = time.perf_counter() - began, identify.worst_error(fit, ARM)
    for optimizer in ("mujoco", "scipy_parallel_fd"):
        rows[f"mujoco.sysid, {optimizer}"] = with_mujoco(optimizer)
    print("\n| | Seconds | Worst error |\n|---|---|---|")
    for name, (seconds, error) in rows.items():
        print(f"| {name} | {seconds:.2f} | {error:.2%} |")


if __name__ == "__main__":
    main()
