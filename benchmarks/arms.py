"""Random arms with limits, dry friction, bounded servos and a coupling, against a converged solve in float64."""

import argparse
from typing import Any

import jax
import mujoco
import numpy as np

import steel_jax as sj
from benchmarks.cases import DT
from steel_jax.adapters import model_from_mujoco

LINKS, STEPS = 6, 480
REGULAR = 0.01
"""[°]: an arm is left out if its reference moves by more with half the sweeps and a start that is 1e-6 rad off."""


def random_arm(rng: np.random.Generator, others: str = "") -> sj.Model:
    """With a load from 1 g to 100 kg. Each joint's forces are drawn around the torque that it carries."""

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    load, links, servos = between(1e-3, 100), "", ""
    for i in range(LINKS):
        torque = (load + 0.5 * (LINKS - i)) * 9.81 * 0.2 * (LINKS - i)
        axis, limit = rng.choice(["0 1 0", "0 1 0", "0 0 1", "1 1 0"]), between(5, 90)
        # None is exactly 0, so that all arms have one topology.
        friction, gain = (
            torque * between(*x) * (rng.random() < p) + 1e-9 for x, p in (((0.01, 3), 0.5), ((1, 300), 0.7))
        )
        damping, force = torque * between(3e-3, 0.1), torque * between(0.3, 10)
        links += f"""<body pos="{0.2 * (i > 0)} 0 0">
            <joint name="{i}" axis="{axis}" range="{-limit} {limit}" damping="{damping}" frictionloss="{friction}"/>
            <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02" mass="{between(0.05, 2)}"/>"""
        servos += f'<position joint="{i}" kp="{gain}" kv="{gain * between(0.01, 0.1)}" forcerange="{-force} {force}"/>'
    coupling = f'polycoef="0 {rng.uniform(-1, 1)} 0 0 0" active="{str(rng.random() < 0.4).lower()}"'
    xml = f"""<mujoco><default><geom contype="0" conaffinity="0"/></default>
        <worldbody>{links}<geom pos=".2 0 0" size=".03" mass="{load}"/>{"</body>" * LINKS}{others}</worldbody>
        <actuator>{servos}</actuator><equality><joint joint1="4" joint2="3" {coupling}/></equality></mujoco>"""
    return model_from_mujoco(mujoco.MjSpec.from_string(xml))


def _paths(seed: int, count: int, options: sj.Options, dtype: Any, offset: float = 0, others: str = "") -> Any:
    """The last states, and the joints' angles [arm, step, joint] under four targets in turn."""
    rng = np.random.default_rng(seed)
    arms = [random_arm(rng, others) for _ in range(count)]
    leaves = [np.stack(x).astype(dtype) for x in zip(*map(jax.tree.leaves, arms))]
    targets = rng.uniform(-0.5, 0.5, (count, 4, LINKS)).repeat(STEPS // 4, 1).astype(np.float32).astype(dtype)

    def path(model: sj.Model, ctrl: jax.Array) -> Any:
        start, controls = model.state().replace(joint_q=model.joint_q + offset), model.control().replace(ctrl=ctrl)
        return sj.rollout(model, start, controls, DT, options, record=lambda state: state.joint_q[:LINKS])

    return jax.device_get(jax.jit(jax.vmap(path))(jax.tree.unflatten(jax.tree.structure(arms[0]), leaves), targets))


def errors(seed: int, count: int, *scenes: str) -> list[np.ndarray]:
    """[regular arm] in degrees: the worst error in 2 s, with each of these MJCF `scenes` beside the arm."""
    with jax.enable_x64():
        right, other = (
            _paths(seed, count, sj.Options(iterations=n, nesterov_momentum=True, contact_tolerance=np.inf), float, x)[1]
            for n, x in ((3000, 0), (1500, 1e-6))
        )
    is_regular = np.degrees(np.abs(other - right).max((1, 2))) < REGULAR
    runs = [_paths(seed, count, sj.Options(), np.float32, others=scene) for scene in scenes]
    for last, _ in runs:
        sj.check(last)
    return [np.degrees(np.abs(found - right).max((1, 2)))[is_regular] for _, found in runs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--arms", type=int, default=256)
    arguments = parser.parse_args()
    (found,) = errors(arguments.seed, arguments.arms, "")
    print(f"{len(found)} regular arms: {np.median(found):.4f}° in the median, {found.max():.3f}° at worst")
    print(f"{np.sum(found > 0.05)} are off by more than 0.05°")
