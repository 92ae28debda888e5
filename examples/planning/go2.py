"""A quadruped jumps to a given height by iLQR, and withstands a push by receding-horizon control."""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from matplotlib.figure import Figure

import steel_jax as sj
from examples.planning.ilqr import Problem, optimise
from steel_jax import envs

DT = 0.01
JUMP_STEPS, APEX_STEP = 120, 55
HORIZON, REPLAN, PUSH_STEPS = 32, 4, 160


def robot(path: Path) -> sj.Model:
    """In its stance, with PD drives, on a floor with a friction of 1."""
    model = envs.Joystick(path, feet_only=False).model
    return model.replace(shape_material_mu=jnp.ones_like(model.shape_material_mu))


def standing(model: sj.Model, steps: int) -> Problem:
    """Stay in the stance: the weights are for the base's position and rotation, the joints, and then their speeds."""
    joints = model.topology.dof_count - 6
    weights = np.repeat([30, 10, 0.3, 0.3, 0.05, 0.001], [3, 3, joints] * 2)
    return Problem(model, DT, jnp.zeros((steps, len(weights))), jnp.tile(weights, (steps, 1)), 0.3)


def jump(model: sj.Model, height: float, iterations: int = 100) -> Array:
    """The `joint_q` [step, coord] of a jump whose apex has the base at `height` [m]."""
    problem, dofs = standing(model, JUMP_STEPS), model.topology.dof_count
    weights = problem.weights.at[:-25, [2, dofs + 2]].set(0).at[APEX_STEP, [2, dofs + 2]].set([3e4, 300])
    problem = problem._replace(wanted=problem.wanted.at[APEX_STEP, 2].set(height - model.joint_q[2]), weights=weights)
    plan = jax.jit(lambda: optimise(problem, model.state(), jnp.zeros((JUMP_STEPS, dofs - 6)), iterations))()
    return plan.states.joint_q


def pushed(model: sj.Model, speed: float, iterations: int = 3) -> Array:
    """The `joint_q` [step, coord] after a push that gives the robot `speed` [m/s] to its left.

    Every `REPLAN` steps the plan is shifted and improved. With no iterations, the drives only hold the stance.
    """
    problem, start = standing(model, HORIZON), model.state()

    def cycle(carry: tuple[sj.State, Array], _: None) -> tuple[tuple[sj.State, Array], Any]:
        inputs = optimise(problem, *carry, iterations).inputs if iterations else carry[1]
        controls = jax.vmap(problem.control)(inputs[:REPLAN])
        state, poses = sj.rollout(model, carry[0], controls, DT, record=lambda state: state.joint_q)
        return (state, jnp.roll(inputs, -REPLAN, 0).at[-REPLAN:].set(inputs[-1])), poses

    carry = start.replace(joint_qd=start.joint_qd.at[1].set(speed)), jnp.zeros((HORIZON, model.topology.dof_count - 6))
    poses = jax.jit(lambda: lax.scan(cycle, carry, length=PUSH_STEPS // REPLAN)[1])()
    return poses.reshape(PUSH_STEPS, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("robot", type=Path, help="such as Unitree's go2.xml")
    parser.add_argument("--height", type=float, default=0.55, help="of the base at the apex, in m")
    parser.add_argument("--push", type=float, default=1.5, help="in m/s")
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    model = robot(arguments.robot)
    leap = jump(model, arguments.height)
    runs = {"replanning": pushed(model, arguments.push), "drives alone": pushed(model, arguments.push, 0)}

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(DT * np.arange(JUMP_STEPS), leap[:, 2])
    left.axhline(arguments.height, color="grey", linestyle=":")
    left.set(title="Jump", xlabel="time [s]", ylabel="height [m]")
    print(f"The jump reaches {leap[:, 2].max():.3f} m, and ends at {leap[-1, 2]:.3f} m.")
    for name, poses in runs.items():
        right.plot(DT * np.arange(PUSH_STEPS), tilt(poses), label=name)
        print(f"After the push, with {name}, the base tilts by up to {tilt(poses).max():.0f}°.")
    right.set(title="Push", xlabel="time [s]", ylabel="tilt [°]")
    right.legend()
    figure.savefig(arguments.out / "planning.png")
    sj.show(model, leap, DT).save(arguments.out / "jump.html")
    sj.show(model, np.stack(list(runs.values())), DT).save(arguments.out / "push.html")


def tilt(joint_q: Array) -> np.ndarray:
    """[step] in degrees."""
    return np.degrees(2 * np.arcsin(np.minimum(np.hypot(joint_q[:, 3], joint_q[:, 4]), 1)))


if __name__ == "__main__":
    main()
