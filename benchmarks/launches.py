"""Compile steps for a GPU and report their launches, registers, spills and memory. It needs jax[cuda12], and no GPU."""

import argparse
import os
import re
import subprocess
import tempfile
from importlib.metadata import files
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import steel_jax as sj
from benchmarks.cases import DT, Case, saved_names
from steel_jax.compiler import gpu, launch

WORLDS = 1024
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 79 << 30,
    "memory_bandwidth": 3352 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


def _h100() -> Any:
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} }}'
    return topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]


def assembled(ptx: bytes) -> tuple[int, int]:
    """The registers per thread and the bytes of spill stores, on the oldest GPU that we compile for."""
    ptxas = next(file.locate() for file in files("nvidia-cuda-nvcc-cu12") or () if file.name == "ptxas")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        command = [str(ptxas), "-v", f"-arch={gpu.MACHINE.cpu}", "kernel.ptx"]
        text = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"Used (\d+) registers", text)[0]), sum(
        map(int, re.findall(r"(\d+) bytes spill stores", text))
    )


def measure(case: Case, *, gradient: bool) -> list[Any]:
    """The columns of the table. Registers and scratch memory are those of the last kernel: the adjoint, if any."""

    def step(state: sj.State, control: sj.Control) -> sj.State:
        return sj.step(case.model, state, control, DT, sj.Options(**case.settings))

    def adjoint(state: sj.State, control: sj.Control) -> Any:
        return jax.vjp(step, state, control)[1](state)

    there = NamedSharding(Mesh([_h100()], ("gpu",)), PartitionSpec())
    args = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((WORLDS, *x.shape), x.dtype, sharding=there),
        (case.model.state(), case.model.control()),
    )
    launch.LOADED.value.clear()
    compiled: Any = jax.jit(jax.vmap(adjoint if gradient else step)).lower(*args).compile()
    code = list(launch.LOADED.value.values())[-1]
    entry = compiled.as_text().partition("\nENTRY")[2]
    kinds = re.findall(r" (fusion|fusion-start|copy|sort|custom-call|while|conditional|call)\(", entry)
    count = "unbounded" if {"while", "conditional", "call"} & set(kinds) else len(kinds)
    return [count, *assembled(code.code[0]), f"{code.world_bytes / 1e3:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by python -m benchmarks.scenes FOLDER")
    parser.add_argument("--scenes", nargs="+", help="by default, all that the folder has")
    arguments = parser.parse_args()
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    print("| Step / adjoint | Launches | Registers | Bytes spilled | Scratch per world [kB] |")
    print("|---" * 5 + "|")
    for scene in arguments.scenes or saved_names(arguments.folder):
        figures = [measure(Case.load(arguments.folder, scene), gradient=gradient) for gradient in (False, True)]
        print(f"| {scene} | {' | '.join(f'{step} / {adjoint}' for step, adjoint in zip(*figures))} |", flush=True)


if __name__ == "__main__":
    main()
