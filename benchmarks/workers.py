"""Each engine in a process of its own: its memory is its own, and one that hangs can be stopped."""

import importlib.util
import multiprocessing
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import steel_jax as sj
from benchmarks.cases import Case


class Engine(NamedTuple):
    module: str
    settings: dict[str, Any]
    on_cpu: bool = False
    """Whether JAX must leave a GPU alone."""


class GaveUpError(Exception):
    """The engine cannot run this case, or not in the time allowed."""


def peak_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from that of the parent process.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def quality(case: Case, engine: Engine, joint_q: np.ndarray) -> dict[str, float]:
    """How many worlds of a round are finite, and their penetration where MuJoCo is there to measure it."""
    finite = np.isfinite(joint_q).all(1)
    if engine.settings.get("gradient") or not finite[:64].any() or not importlib.util.find_spec("mujoco"):
        return {"finite": float(finite.mean())}
    import mujoco

    from benchmarks import twins

    twin = mujoco.MjModel.from_binary_path(case.mujoco_file)
    some = joint_q[:64] if engine.module in ("ours", "steel") else twins.from_qpos(case.model, joint_q[:64])
    return {"finite": float(finite.mean()), "penetration_mm": 1e3 * twins.penetration(case.model, twin, some)}


def _serve(pipe: Any, engine: Engine, folder: Path, name: str) -> None:
    if engine.on_cpu:
        jax.config.update("jax_platforms", "cpu")
    if engine.module == "mjx":
        # MJX's batched LAPACK calls wait for XLA's thread pool from inside it, and hang if each thread has a device.
        os.environ.setdefault("PJRT_NPROC", str(2 * sj.use_all_cores()))
    os.environ["STEEL_JAX_CACHE"] = os.devnull  # so that compile times are those of a first run
    module, case = importlib.import_module(f"benchmarks.engines.{engine.module}"), Case.load(folder, name)
    pipe.send(None)
    while True:
        size = pipe.recv()
        try:
            if size:
                trial = module.prepare(case, *size, **engine.settings)
                pipe.send(trial.compile_seconds)
            else:
                began = time.perf_counter()
                outcome = trial.run()
                seconds = outcome.seconds or time.perf_counter() - began
                pipe.send((seconds, outcome.joint_q, peak_bytes()))
        except Exception as error:
            pipe.send(GaveUpError(f"{type(error).__name__}: {error}".splitlines()[0][:100]))


class Worker:
    """With a `checkout`, the engine is that of another commit of this project."""

    def __init__(self, engine: Engine, case: Case, patience: float, checkout: Path | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, engine, case.folder, case.name), daemon=True)
        # The new process imports by this one's path.
        with mock.patch.object(sys, "path", [str(checkout), *sys.path] if checkout else sys.path):
            self._process.start()
        self.patience = patience
        theirs.close()

    def answer(self) -> Any:
        try:
            answer = self._pipe.recv() if self._pipe.poll(self.patience) else GaveUpError(f"over {self.patience:.0f} s")
        except (EOFError, ConnectionError):
            answer = GaveUpError("its process ended")
        if isinstance(answer, GaveUpError):
            self.stop()
            raise answer
        return answer

    def send(self, size: tuple[int, int] | None) -> None:
        """With worlds and steps, get ready and answer with the compile time. Without, run a round."""
        self._pipe.send(size)

    def ask(self, size: tuple[int, int] | None) -> Any:
        self.send(size)
        return self.answer()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
