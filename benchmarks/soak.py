"""Run each robot for 100,000 steps of random actions in float32: it must stay finite, in flat memory, and repeat."""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np

import steel_jax as sj
from benchmarks import scenes
from benchmarks.cases import DT, HELD
from benchmarks.workers import peak_bytes

CALLS, STEPS_PER_CALL, WORLDS = 100, 1000, 2


def soak(model: sj.Model, push: np.ndarray) -> str:
    @jax.jit
    @sj.vmap_worlds
    def advance(state: sj.State, key: jax.Array) -> sj.State:
        ctrl, joint_f = (
            jax.random.uniform(key, (STEPS_PER_CALL // HELD, size), minval=-1)
            for size in (model.topology.actuator_count, len(push))
        )
        controls = model.control().replace(ctrl=ctrl, joint_f=joint_f * push)
        return sj.rollout(model, state, controls, DT, substeps=HELD, record=lambda _: None)[0]

    start = state = sj.replicate(model.state(), WORLDS)
    keys, peaks, overflows, ends = jax.random.split(jax.random.key(0), (CALLS, WORLDS)), [], 0, []
    for key in keys:
        state = jax.device_get(advance(state, key))
        ends.append(state.joint_q)
        overflows += int(state.status.overflow.sum())
        state = state.replace(status=state.status.replace(overflow=0 * state.status.overflow))
        peaks.append(peak_bytes() / 1e6)
    repeats = np.array_equal(advance(start, keys[0]).joint_q, ends[0])
    finite = not state.status.nonfinite.any()
    return f"{finite} | {repeats} | {peaks[-1] - peaks[9]:.0f} | {overflows} of {CALLS * WORLDS}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    robots = [name for name in ("ant", "humanoid", "go2", "g1", "hand") if name in scenes.available()]
    parser.add_argument("--scenes", nargs="+", choices=scenes.MAKERS, default=robots)
    names = parser.parse_args().scenes
    print("| | Finite | Repeats | Growth [MB] | Spans of 1,000 steps that dropped a contact |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            case = scenes.saved(name, Path(folder))
            print(f"| {name} | {soak(case.model, case.push)} |", flush=True)


if __name__ == "__main__":
    main()
