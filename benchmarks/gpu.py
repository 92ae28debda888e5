"""Time steel_jax on a GPU beside the other engines that are installed. Ours needs only JAX and the saved scenes."""

import argparse
import importlib.util
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import report
from benchmarks.cases import Case, saved_names
from benchmarks.workers import Engine, GaveUpError, Worker, quality

ENGINES = {
    "steel_jax": Engine("ours", {}),
    "MJX": Engine("mjx", {}),
    "MuJoCo Warp": Engine("mujoco_warp", {}),
    "MuJoCo Warp, one iteration": Engine("mujoco_warp", {"iterations": 1}),
    "SolverSteel": Engine("steel", {}),
    "SolverSteel, parallel tree": Engine("steel", {"parallel_tree": True}),
    "SolverSteel, reused kinematics": Engine("steel", {"reuse_kinematics": True}),
    "steel_jax, gradient": Engine("ours", {"gradient": True}),
    "MJX, gradient": Engine("mjx", {"gradient": True}),
    "steel_jax, plain JAX": Engine("ours", {"gpu_kernels": False}),
    "steel_jax, CPU": Engine("ours", {}, on_cpu=True),
    "MuJoCo C": Engine("mujoco_c", {}, on_cpu=True),
}
NEEDS = {"ours": "jax", "mjx": "mujoco", "mujoco_c": "mujoco", "mujoco_warp": "mujoco_warp", "steel": "newton"}
STEPS, ROUNDS = 32, 5

Key = tuple[str, str]
"""A scene and an engine."""


def benchmark(cases: list[Case], names: list[str], sizes: list[int], patience: float) -> Iterator[dict[str, Any]]:
    """All engines get ready side by side, which is quick on a machine with many cores. Their rounds take turns."""
    workers = {(case.name, name): Worker(ENGINES[name], case, patience) for case in cases for name in names}
    failed: dict[Key, str] = {}

    def answers(keys: list[Key]) -> dict[Key, Any]:
        found, deadline = {}, time.monotonic() + patience
        for key in keys:
            workers[key].patience = max(deadline - time.monotonic(), 1)
            try:
                found[key] = workers[key].answer()
            except GaveUpError as error:
                failed[key] = str(error)
        return found

    def ask(keys: list[Key], size: tuple[int, int] | None) -> dict[Key, Any]:
        keys = [key for key in keys if key not in failed]
        for key in keys:
            workers[key].send(size)
        return answers(keys)

    answers(list(workers))
    for worlds in sizes:
        ask(list(workers), (worlds, STEPS))
        ends, times = ask(list(workers), None), defaultdict[Key, list[float]](list)
        for key in [*workers] * ROUNDS:
            times[key] += [answer[0] for answer in ask([key], None).values()]
        for case in cases:
            for name in names:
                key = case.name, name
                record = {"scene": case.name, "worlds": worlds, "engine": name, "failed": failed.get(key)}
                if key not in failed:
                    record |= quality(case, ENGINES[name], ends[key][1])
                    record |= {"us": 1e6 * np.median(times[key]) / (worlds * STEPS), "peak_gb": ends[key][2] / 1e9}
                yield record
    for worker in workers.values():
        worker.stop()


def main() -> None:
    installed = [name for name, engine in ENGINES.items() if importlib.util.find_spec(NEEDS[engine.module])]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("folder", type=Path, help="written by python -m benchmarks.scenes FOLDER")
    parser.add_argument("--scenes", nargs="+", help="by default, all that the folder has")
    parser.add_argument("--engines", nargs="+", choices=installed, default=installed, metavar="NAME")
    parser.add_argument("--worlds", nargs="+", type=int, default=[1024, 8192])
    parser.add_argument("--patience", type=float, default=900, help="seconds for all engines to get ready")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the figures, tables and chart")
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {os.cpu_count()} cores")
    cases = [Case.load(arguments.folder, name) for name in arguments.scenes or saved_names(arguments.folder)]
    report.write_as_they_come(
        benchmark(cases, arguments.engines, arguments.worlds, arguments.patience), arguments.out / "gpu.jsonl"
    )


if __name__ == "__main__":
    main()
