"""Time steel_jax, MJX, MuJoCo C and SolverSteel on the same scenes and actions, in interleaved rounds."""

import argparse
import os
import platform
import time

import jax
import numpy as np
import warp as wp

import steel_jax as sj
from benchmarks import engines, scenes

STEPS, HELD = 64, 8
"""Steps per timed rollout, and per random action."""


def measure(entries: list[engines.Entry], rounds: int) -> dict[str, tuple[float, float]]:
    """Per entry, the median seconds of a rollout and the share of worlds that ended finite."""
    times: dict[str, list[float]] = {entry.name: [] for entry in entries}
    finite = {}
    for _ in range(rounds):
        for entry in entries:
            began = time.perf_counter()
            result = entry.run()
            times[entry.name].append(time.perf_counter() - began)
            finite[entry.name] = float(np.isfinite(result).all(1).mean())
    return {name: (float(np.median(seconds)), finite[name]) for name, seconds in times.items()}


def benchmark(name: str, arguments: argparse.Namespace) -> None:
    scene, worlds, gradient = scenes.build(name), arguments.worlds, not arguments.forward_only
    shape = worlds, STEPS // HELD, scene.model.topology.actuator_count
    actions = np.repeat(np.random.default_rng(0).uniform(-1, 1, shape), HELD, 1).astype(np.float32)
    entries = engines.steel_jax(scene, actions, "steel_jax", sj.Options(), gradient=gradient)
    if arguments.impact_cost:
        untimed = sj.Options(time_of_impact=False)
        entries += engines.steel_jax(scene, actions, "steel_jax, no time of impact", untimed, gradient=False)
    if tiles := arguments.mjx_tiles:
        trials = {tile: engines.mjx_entries(scene, actions, tile, gradient=False)[0] for tile in tiles}
        tried = measure(list(trials.values()), 1)
        best = min(tiles, key=lambda tile: tried[trials[tile].name][0])
        entries.append(trials[best])
        if gradient:
            entries.append(engines.mjx_entries(scene, actions, best, gradient=True)[1])
    entries += [engines.mujoco_c(scene, actions), engines.solver_steel(scene, actions)]

    results = measure(entries, arguments.rounds)
    print(
        f"\n{name}, {worlds} worlds\n\n"
        "| | µs per world-step | times ours | compile [s] | finite |\n|---|---|---|---|---|"
    )
    for entry in entries:
        seconds, finite = results[entry.name]
        ours = results["steel_jax, gradient" if entry.name.endswith("gradient") else "steel_jax"][0]
        compiled = "" if entry.compile_seconds is None else f"{entry.compile_seconds:.0f}"
        print(
            f"| {entry.name} | {1e6 * seconds / (worlds * STEPS):.1f} | {seconds / ours:.2f} "
            f"| {compiled} | {finite:.0%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=scenes.MAKERS, default=["ant", "humanoid", "stack"])
    parser.add_argument("--worlds", type=int, default=256, help="1, or a multiple of the number of cores")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--mjx-tiles", nargs="*", type=int, default=[32, 128], help="MJX gets the fastest; none: no MJX"
    )
    parser.add_argument("--forward-only", action="store_true")
    parser.add_argument("--impact-cost", action="store_true", help="also time us without time of impact")
    arguments = parser.parse_args()
    cores = sj.use_all_cores()
    # MJX's batched LAPACK calls wait for XLA's thread pool from inside it, and hang if each thread has a device.
    os.environ.setdefault("PJRT_NPROC", str(2 * cores))
    if arguments.worlds != 1 and arguments.worlds % jax.device_count():
        parser.error(f"--worlds must be 1 or a multiple of {jax.device_count()}")
    wp.config.log_level = wp.LOG_WARNING
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {cores} {platform.machine()} cores")
    for name in arguments.scenes:
        benchmark(name, arguments)


if __name__ == "__main__":
    main()
