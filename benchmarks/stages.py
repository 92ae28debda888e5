"""Where a step's time goes: by stage, or by function, with the operations that each executes.

The compiled code notes which loop nest it is in and counts that nest's turns, while another thread samples the note.
A nest's time is divided among its operations in equal parts.
"""

import argparse
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.cases import Case, saved_names
from benchmarks.engines import ours
from steel_jax.compiler import cpu, toolchain
from steel_jax.compiler.graph import Node
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.printer import Turn
from steel_jax.compiler.schedule import Nest
from steel_jax.compiler.transfers import TransposingPrinter

WORLDS, STEPS = 256, 16
NESTS: list[Nest] = []
COUNTERS = np.zeros(1 << 16, np.int64)
"""The number of the nest that runs, and then each one's turns. Numbers start at 1."""


class CountedTurn(Turn):
    def compute(self, node: Node) -> None:
        if node is node.nest.nodes[0]:
            place = f"ptr inttoptr (i64 {COUNTERS.ctypes.data + 8 * len(NESTS)} to ptr)"
            count = self.function.emit(f"add i64 {self.function.emit(f'load i64, {place}')}, 1")
            self.function.lines.append(f"store i64 {count}, {place}")
        super().compute(node)


class CountingPrinter(TransposingPrinter):
    def _note(self, number: int) -> None:
        self.function.lines.append(f"store volatile i64 {number}, ptr inttoptr (i64 {COUNTERS.ctypes.data} to ptr)")

    def nest(self, nest: Nest) -> None:
        NESTS.append(nest)
        self._note(len(NESTS))
        super().nest(nest)
        if nest.nodes[0].op is Op.OUTPUT:
            self._note(0)

    def turn(self, indices: list[str]) -> Turn:
        return CountedTurn(self, indices)


def stage_of(node: Node) -> str:
    """The innermost `jax.named_scope`."""
    stacks = (eqn.source_info.name_stack.stack for eqn in node.origin)
    scopes = [part.name for stack in stacks for part in stack if type(part).__name__ == "Scope"]
    return next((x for x in reversed(scopes) if x != "rematted_computation"), "copies in and out")


def function_of(node: Node) -> str:
    """The innermost function of the physics. What `jax.numpy` traces once keeps its first caller, and is skipped."""
    found = "copies in and out"
    for eqn in node.origin:
        frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else ()
        for frame in frames:
            file = Path(frame.file_name)
            if "steel_jax" in file.parts and file.parent.name not in ("math", "compiler"):
                found = f"{file.parent.name}/{file.stem}.{frame.function_name.split('.<locals>')[0]}"
                break
        if eqn.primitive.name == "jit" and len(eqn.params["jaxpr"].eqns) < 30:
            break
    return found


def sampled(run: Callable[[], Any], seconds: float) -> tuple[Counter[int], int, float]:
    """How often each nest was seen, the number of runs, and the processor's time for each."""
    seen, done = Counter[int](), threading.Event()

    def sample() -> None:
        while not done.wait(1e-4):
            seen[int(COUNTERS[0])] += 1

    COUNTERS[:], runs, began = 0, 0, time.process_time()
    while time.process_time() < began + 0.2 * seconds:
        run()
        runs += 1
    each, sampler = (time.process_time() - began) / runs, threading.Thread(target=sample)
    sampler.start()
    for _ in range(4 * runs):
        run()
    done.set()
    sampler.join()
    return seen, 5 * runs, each


def profile(case: Case, name_of: Callable[[Node], str], *, gradient: bool) -> dict[str, np.ndarray]:
    """The µs of one core, and the thousands of operations, in a world's step."""
    NESTS.clear()
    with (
        mock.patch.object(cpu, "TransposingPrinter", CountingPrinter),
        mock.patch.object(toolchain, "cores", lambda: 1),
    ):
        trial = ours.prepare(case, WORLDS, STEPS, gradient=gradient)
    trial.run()
    seen, runs, seconds = sampled(trial.run, 3.0)
    per_sample = 1e6 * seconds / (WORLDS * STEPS * seen.total())
    per_turn = toolchain.host().vector_bytes / 4 / (1e3 * runs * WORLDS * STEPS)
    totals = {"XLA, around the step": np.array([per_sample * seen[0], 0])}
    for number, nest in enumerate(NESTS, 1):
        for name, count in Counter(map(name_of, nest.nodes)).items():
            cost = count * np.array([per_sample * seen[number] / nest.length, per_turn * COUNTERS[number]])
            totals[name] = totals.get(name, 0) + cost
    return totals | {"total": sum(totals.values(), np.zeros(2))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from python -m benchmarks.scenes")
    parser.add_argument("--scenes", nargs="+")
    parser.add_argument("--functions", action="store_true", help="in place of stages")
    parser.add_argument("--gradient", action="store_true")
    arguments = parser.parse_args()
    os.environ["STEEL_JAX_CACHE"] = os.devnull  # the code holds addresses of this process
    names, name_of = arguments.scenes or saved_names(arguments.folder), function_of if arguments.functions else stage_of
    found = [profile(Case.load(arguments.folder, name), name_of, gradient=arguments.gradient) for name in names]
    shares: Counter[str] = Counter()
    for costs in found:
        shares.update({name: cost[0] / costs["total"][0] for name, cost in costs.items()})
    print(f"| µs on one core (thousands of operations) | {' | '.join(names)} |\n" + "|---" * (len(names) + 1) + "|")
    for name, share in shares.most_common():
        if share > 0.003 * len(names):
            print(f"| {name} | {' | '.join('{:.2f} ({:.1f})'.format(*x.get(name, (0, 0))) for x in found)} |")


if __name__ == "__main__":
    main()
