"""Time the solve where it is hard, beside MuJoCo C, with its sweeps, its slowest steps, overlap and flags."""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import mujoco.rollout
import numpy as np

import steel_jax as sj
from benchmarks import twins
from benchmarks.behaviours import MAKERS, Behaviour
from steel_jax.adapters import model_from_mujoco

HEADING = """\
| Scene | µs a step | MuJoCo C | Slowest 1% of steps | Sweeps: mean, top 1% | Overlap [mm]: mean, worst | Flagged |
|---|---|---|---|---|---|---|"""


def starts(model: sj.Model, behaviour: Behaviour) -> sj.State:
    """Our free joints have the velocity of the centre of mass, in the world's axes."""
    twin, qpos, qvel, _ = behaviour
    data, qd = mujoco.MjData(twin), np.pad(qvel.astype(float), ((0, 0), (0, model.topology.dof_count - twin.nv)))
    for own, data.qpos, data.qvel in zip(qd, qpos, qvel):
        mujoco.mj_forward(twin, data)
        for joint in np.flatnonzero(twin.jnt_type == mujoco.mjtJoint.mjJNT_FREE):
            twist = own[twin.jnt_dofadr[joint] :][:6]
            mujoco.mj_objectVelocity(twin, data, mujoco.mjtObj.mjOBJ_BODY, twin.jnt_bodyid[joint], twist, 0)
            twist[:] = np.roll(twist, 3)
    q, qd = (x.astype(np.float32) for x in (twins.from_qpos(model, qpos), qd))
    return jax.vmap(lambda q, qd: model.state().replace(joint_q=q, joint_qd=qd))(q, qd)


def fastest(run: Callable[[], Any]) -> float:
    """[s], of three runs."""

    def seconds() -> float:
        began = time.perf_counter()
        jax.block_until_ready(run())
        return time.perf_counter() - began

    return min(seconds() for _ in range(3))


def mujoco_seconds(behaviour: Behaviour) -> float:
    twin, qpos, qvel, ctrl = behaviour
    threads, state = os.cpu_count() or 1, np.c_[np.zeros(len(qpos)), qpos, qvel]
    with mujoco.rollout.Rollout(nthread=threads) as pool:
        data = [mujoco.MjData(twin) for _ in range(threads)]
        return fastest(lambda: pool.rollout(twin, data, state, np.ascontiguousarray(ctrl)))


def row(name: str) -> str:
    behaviour = MAKERS[name]()
    model, dt = model_from_mujoco(behaviour.twin), float(behaviour.twin.opt.timestep)
    state, ctrl = starts(model, behaviour), jnp.asarray(behaviour.ctrl, jnp.float32)

    def rollout(state: sj.State, ctrl: jax.Array) -> tuple[sj.State, tuple[jax.Array, jax.Array]]:
        return sj.rollout(
            model,
            state,
            model.control().replace(ctrl=ctrl),
            dt,
            steps=len(ctrl),
            record=lambda x: (x.memory.sweeps, -x.memory.gap.min(initial=0)),
        )

    run = jax.jit(jax.vmap(rollout))
    last, (sweeps, depth) = run(state, ctrl)
    ours, theirs = (1e6 * x / sweeps.size for x in (fastest(lambda: run(state, ctrl)), mujoco_seconds(behaviour)))
    step, times = (
        jax.jit(jax.vmap(lambda state, ctrl: sj.step(model, state, model.control().replace(ctrl=ctrl), dt))),
        [],
    )
    for now in jnp.unstack(ctrl, axis=1):
        times.append(fastest(lambda: step(state, now)))  # noqa: B023
        state = step(state, now)
    depth = 1e3 * depth[:, len(depth[0]) // 5 :]  # a recorded start overlaps by MuJoCo's softness
    cells = (
        f"{ours:.3g} | {theirs:.3g} | {np.quantile(times, 0.99) / np.mean(times):.1f} times the mean",
        f"{sweeps.mean():.1f}, {np.quantile(sweeps, 0.99):.0f} | {depth.mean():.2f}, {depth.max():.1f}",
        f"{sj.flagged(last).sum()} of {len(ctrl)}",
    )
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=MAKERS, default=list(MAKERS))
    print(HEADING)
    for name in parser.parse_args().scenes:
        print(row(name), flush=True)
