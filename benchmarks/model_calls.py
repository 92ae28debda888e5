"""The model calls in a batch, against MuJoCo's own calls as if they had every core and no overhead of Python."""

import argparse
import os
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import steel_jax as sj
from benchmarks.scenes import data_file
from steel_jax import adapters
from steel_jax.adapters import mjx

WORLDS, DT = 1024, 0.002
ROBOTS = {
    "go2": ("go2/go2.xml", "FL_calf"),
    "g1": ("g1/g1_29dof.xml", "left_knee_link"),
    "panda": ("panda/panda.xml", "hand"),
}
Call = tuple[Any, ...]


def calls(m: Any, d: Any, model: sj.Model, link: str) -> Iterator[tuple[str, Callable[[sj.State], Any], list[Call]]]:
    """Each with the least of MuJoCo's functions that gives the same from `qpos` and `qvel`."""
    placed, square, rows = (
        [(mujoco.mj_kinematics,), (mujoco.mj_comPos,)],
        np.zeros((m.nv, m.nv)),
        np.zeros((2, 3, m.nv)),
    )
    moving, body = [*placed, (mujoco.mj_comVel,)], m.body(link).id
    yield "mass_matrix", lambda x: sj.mass_matrix(model, x), [*placed, (mujoco.mj_makeM,), (mujoco.mj_fullM, square)]
    yield "jacobian", lambda x: sj.jacobian(model, x, body=link), [*placed, (mujoco.mj_jacBody, *rows, body)]
    yield "centroidal_momentum", lambda x: sj.centroidal_momentum(model, x), [*moving, (mujoco.mj_subtreeVel,)]
    inverse = [*moving, (mujoco.mj_passive,), (mujoco.mj_rne, 1, square[0])]
    yield "inverse_dynamics", lambda x: sj.inverse_dynamics(model, x, x.joint_qd), inverse
    pairs = model.topology.shape_pairs[:: max(len(model.topology.shape_pairs) // 32, 1)].tolist()
    labels = mjx.put_model(m)._source.shape_geom
    between = [(mujoco.mj_geomDistance, *labels[pair].tolist(), 10.0, square[0, :6]) for pair in pairs]
    yield f"distances of {len(pairs)} pairs", lambda x: sj.distances(model, x, pairs), [placed[0], *between]
    a, b = np.zeros((2 * m.nv, 2 * m.nv)), np.zeros((2 * m.nv, m.nu))
    linear = [(mujoco.mjd_transitionFD, 1e-6, False, a, b, None, None)]
    yield "linearize", lambda x: sj.linearize(model, x, model.control(), DT)[1:], linear


def _ours(function: Callable[[sj.State], Any], states: sj.State) -> tuple[float, float]:
    """The first call in s, and later ones in µs per world."""
    compiled, times = jax.jit(jax.vmap(function)), []
    for _ in range(6):
        began = time.perf_counter()
        jax.block_until_ready(compiled(states))
        times.append(time.perf_counter() - began)
    return times[0], min(times) / WORLDS * 1e6


def _theirs(m: Any, d: Any, steps: list[Call]) -> float:
    def once(function: Any, *args: Any) -> float:
        return min(timeit.repeat(lambda: function(m, d, *args), number=20, repeat=5)) / 20 * 1e6

    overhead = once(mujoco.mj_checkAcc)
    return sum(once(*step) - overhead for step in steps) / (os.cpu_count() or 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=list(ROBOTS))
    parser.add_argument("--without", nargs="*", default=[], help="calls to leave out")
    arguments = parser.parse_args()
    for robot in arguments.robots:
        file, link = ROBOTS[robot]
        spec = mujoco.MjSpec.from_file(str(data_file(file)))
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
        m = spec.compile()
        m.opt.timestep, model, d = DT, adapters.model_from_mujoco(m), mujoco.MjData(m)
        mujoco.mj_step(m, d, 150)
        start, noise = (
            adapters.state_from_mujoco(model, d),
            np.random.default_rng(0).normal(0, 1e-3, (WORLDS, 2 * m.nv)),
        )
        states = jax.jit(jax.vmap(sj.perturb, (None, None, 0)))(model, start, jnp.asarray(noise))
        for name, function, steps in calls(m, d, model, link):
            if name not in arguments.without:
                (first, ours), theirs = _ours(function, states), _theirs(m, d, steps)
                print(
                    f"{robot}, {name}: {ours:.2f} µs, MuJoCo {theirs:.2f} ({theirs / ours:.1f}x); first {first:.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
