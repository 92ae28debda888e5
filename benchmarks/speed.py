"""Time steel_jax, MJX, MuJoCo C, MuJoCo Warp and SolverSteel on the same scenes and actions, in interleaved rounds."""

import argparse
import contextlib
import os
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import report, scenes
from benchmarks.cases import Case
from benchmarks.workers import Engine, GaveUpError, Worker, quality

ENGINES = {
    "steel_jax": Engine("ours", {}),
    "MJX, tiles of 32": Engine("mjx", {"tile": 32}),
    "MJX, tiles of 128": Engine("mjx", {"tile": 128}),
    "MuJoCo C, rollout": Engine("mujoco_c", {}),
    "MuJoCo C, batch": Engine("mujoco_c", {"batch": True}),
    "MuJoCo Warp": Engine("mujoco_warp", {}),
    "SolverSteel": Engine("steel", {}),
    "steel_jax, gradient": Engine("ours", {"gradient": True}),
    "MJX, gradient": Engine("mjx", {"tile": 32, "gradient": True}),
    "steel_jax, plain JAX": Engine("ours", {"cpu_kernels": False}),
    "earlier": Engine("ours", {}),
    "earlier, gradient": Engine("ours", {"gradient": True}),
    "MJX, plain vmap": Engine("mjx", {}),
    "SolverSteelJax.step": Engine("steel", {"step_only": True, "ours": True}),
    "SolverSteel.step": Engine("steel", {"step_only": True}),
}
MAIN_SIZE = 1024
ENOUGH = 4.0
"""[s]: an engine sits out further rounds once it has been timed for this long."""


def steps_for(worlds: int) -> int:
    return 256 if worlds == 1 else 16


def takes_part(name: str, worlds: int, arguments: argparse.Namespace) -> bool:
    if name.startswith("earlier") and not arguments.against:
        return False
    if name.endswith("gradient"):
        return worlds in arguments.gradient_worlds
    if name.endswith(".step"):
        return worlds in (1, MAIN_SIZE)
    if name.endswith(("plain vmap", "plain JAX")):
        return worlds == MAIN_SIZE
    return worlds >= MAIN_SIZE or not name.endswith("128")


def benchmark(case: Case, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A record for each engine and number of worlds."""
    names = [name for name in arguments.engines if any(takes_part(name, n, arguments) for n in arguments.worlds)]
    workers = {
        name: Worker(ENGINES[name], case, arguments.patience, arguments.against if name.startswith("earlier") else None)
        for name in names
    }
    failed: dict[str, str] = {}
    pace: dict[str, float] = {}

    @contextlib.contextmanager
    def noting_failure(name: str) -> Iterator[None]:
        try:
            yield
        except GaveUpError as error:
            failed[name] = str(error)
            if name == "MJX, tiles of 32":
                # The others would only spend as long on failing.
                failed.update({other: f"not tried: {error}" for other in names if other != name and "MJX" in other})

    for name, worker in workers.items():
        with noting_failure(name):
            worker.answer()
    for worlds in sorted(arguments.worlds):
        steps, present = steps_for(worlds), [name for name in names if takes_part(name, worlds, arguments)]
        records: dict[str, dict[str, Any]] = {name: {} for name in present}
        times: dict[str, list[float]] = {name: [] for name in present}
        for name in present:
            if worlds > MAIN_SIZE and pace.get(name, 0) * worlds * steps > arguments.longest_round:
                failed.setdefault(name, f"a round would take over {arguments.longest_round:.0f} s")
            if name not in failed:
                workers[name].send((worlds, steps))
                if not arguments.together:
                    with noting_failure(name):
                        records[name]["compile_s"] = workers[name].answer()
        for name in (name for name in present if arguments.together and name not in failed):
            with noting_failure(name):
                workers[name].answer()
        for _ in range(arguments.rounds):
            for name in (name for name in present if name not in failed and sum(times[name]) < ENOUGH):
                with noting_failure(name):
                    seconds, joint_q, peak = workers[name].ask(None)
                    records[name] |= {"peak_gb": peak / 1e9}
                    records[name] |= {} if times[name] else quality(case, ENGINES[name], joint_q)
                    times[name].append(seconds)
        for name, record in records.items():
            if name not in failed:
                pace[name] = float(np.median(times[name])) / (worlds * steps)
                record |= {"us": 1e6 * pace[name], "rounds": len(times[name])}
            yield {"scene": case.name, "worlds": worlds, "engine": name, "failed": failed.get(name), **record}
    for worker in workers.values():
        worker.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--scenes", nargs="+", choices=scenes.MAKERS, default=scenes.available())
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), metavar="NAME")
    parser.add_argument("--worlds", nargs="+", type=int, default=[1, 64, MAIN_SIZE, 16384], help="powers of two")
    parser.add_argument("--gradient-worlds", nargs="*", type=int, default=[MAIN_SIZE], help="those with gradients")
    parser.add_argument("--against", type=Path, help="a checkout of another commit, to time as 'earlier'")
    parser.add_argument("--together", action="store_true", help="compile side by side, and give no compile times")
    parser.add_argument("--rounds", type=int, default=5, help="at most")
    parser.add_argument(
        "--patience", type=float, default=180, help="seconds for an engine to get ready, or for a round"
    )
    parser.add_argument("--longest-round", type=float, default=25, help="seconds, above 1,024 worlds")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the figures, tables and chart")
    arguments = parser.parse_args()
    if any(worlds < 1 or worlds & (worlds - 1) for worlds in arguments.worlds):
        parser.error("--worlds must be powers of two, so that MJX's tiles are whole")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {os.cpu_count()} {platform.machine()} cores")
    with tempfile.TemporaryDirectory() as folder:
        cases = (scenes.saved(name, Path(folder)) for name in arguments.scenes)
        records = (record for case in cases for record in benchmark(case, arguments))
        report.write_as_they_come(records, arguments.out / "speed.jsonl")


if __name__ == "__main__":
    main()
