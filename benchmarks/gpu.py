"""Check the GPU kernels against the plain path, and time both beside MJX. It needs only JAX and the saved scenes."""

import argparse
import os
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.cases import Case, saved_names
from benchmarks.workers import Engine, GaveUpError, Worker

STEEL_MS = {"stack": 1.64, "arm": 0.50, "four_bar": 0.46, "flywheel": 0.23}
"""What Steel's tutorials give for a step of 1,024 worlds on an RTX PRO 6000."""
WITH_GRADIENT = ("ant", "humanoid", "stack")
STEPS, ROUNDS = 16, 5
COMPILING = 400
"""[s] for all engines to get ready, side by side. The rounds then take under a minute."""
AGREEMENT = 1e-3
"""For the median world. Rounding changes which contacts act in a few, and those part ways."""


def engines(scene: str, kernels: Any) -> dict[str, Engine]:
    found = {}
    for suffix, gradient in (("", False), (", gradient", True))[: 1 + (scene in WITH_GRADIENT)]:
        found[f"plain{suffix}"] = Engine("ours", {"gradient": gradient})
        found[f"kernels{suffix}"] = Engine("ours", {"gradient": gradient, "gpu_kernels": kernels})
        found[f"MJX{suffix}"] = Engine("mjx", {"gradient": gradient})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by python -m benchmarks.scenes FOLDER")
    parser.add_argument("--scenes", nargs="+", help="by default, all that the folder has")
    parser.add_argument("--worlds", type=int, default=1024)
    parser.add_argument("--interpret", action="store_true", help="try this command without a GPU")
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if jax.default_backend() != "gpu" and not arguments.interpret:
        parser.error("JAX finds no GPU")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {arguments.worlds} worlds")
    scenes = arguments.scenes or saved_names(arguments.folder)
    deadline = time.monotonic() + COMPILING
    workers = {
        (scene, name): Worker(engine, Case.load(arguments.folder, scene), COMPILING)
        for scene in scenes
        for name, engine in engines(scene, "interpret" if arguments.interpret else True).items()
    }
    answers: dict[tuple[str, str], list[Any]] = {key: [] for key in workers}

    def collect(key: tuple[str, str]) -> None:
        workers[key].patience = max(deadline - time.monotonic(), 0) + 2
        try:
            answers[key].append(workers[key].answer())
        except GaveUpError as error:
            print(f"{', '.join(key)}: {error}")
            del workers[key]

    for key in list(workers):
        collect(key)
    # All compile side by side, which keeps this short on a machine with many cores. Rounds take turns.
    for worker in workers.values():
        worker.send((arguments.worlds, STEPS))
    for key in list(workers):
        collect(key)
    deadline = time.monotonic() + 60
    for key in [*workers] * ROUNDS:
        if key in workers:
            workers[key].send(None)
            collect(key)

    print("\n| | ms per step | Steel's | finite | from plain |\n|---|---|---|---|---|")
    wrong = [key for key in answers if key not in workers and "MJX" not in key[1]]
    for (scene, name), worker in workers.items():
        worker.stop()
        seconds, results, _ = zip(*answers[scene, name][2:])
        apart = ""
        if "kernels" in name and (plain := (scene, name.replace("kernels", "plain"))) in workers:
            expected = answers[plain][-1][1]
            error = np.median(np.abs(results[-1] - expected).max(1) / np.abs(expected).max(1))
            apart, wrong = f"{error:.0e}", wrong + [(scene, name)] * (not error < AGREEMENT)
        print(
            f"| {scene}, {name} | {1e3 * np.median(seconds) / STEPS:.3f} | {STEEL_MS.get(scene, '')} "
            f"| {np.isfinite(results[-1]).all(1).mean():.0%} | {apart} |"
        )
    if wrong:
        raise SystemExit(f"failed: {wrong}")


if __name__ == "__main__":
    main()
