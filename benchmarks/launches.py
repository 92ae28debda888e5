"""Compile steps for an H100 and report their launches, memory and register spills. It needs jax[cuda12], and no GPU."""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import steel_jax as sj
from benchmarks.cases import DT, Case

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


def measure(case: Case, *, gradient: bool) -> str:
    def step(state: sj.State, control: sj.Control) -> sj.State:
        return sj.step(case.model, state, control, DT, sj.Options(**case.settings, gpu_kernels=True))

    def loss(state: sj.State, control: sj.Control) -> Any:
        return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(step(state, control)))

    there, began = NamedSharding(Mesh([_h100()], ("gpu",)), PartitionSpec()), time.perf_counter()
    args = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((WORLDS, *x.shape), x.dtype, sharding=there),
        (case.model.state(), case.model.control()),
    )
    function: Any = jax.value_and_grad(loss, (0, 1)) if gradient else step
    compiled: Any = jax.jit(jax.vmap(function)).lower(*args).compile()
    entry, sizes = compiled.as_text().partition("\nENTRY")[2], compiled.memory_analysis()
    kinds = re.findall(r" (fusion|fusion-start|copy|sort|custom-call|while|conditional|call)\(", entry)
    count = "unbounded" if {"while", "conditional", "call"} & set(kinds) else len(kinds)
    memory = (sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes) / WORLDS
    return f"{count} | {kinds.count('custom-call')} | {memory / 1e3:.0f} | {time.perf_counter() - began:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by python -m benchmarks.scenes FOLDER")
    parser.add_argument("--scenes", nargs="+", default=["ant", "humanoid", "stack"])
    parser.add_argument("--only", choices=["step", "gradient"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        case = Case.load(arguments.folder, arguments.scenes[0])
        print(f"\nfigures: {measure(case, gradient=arguments.only == 'gradient')}")
        return
    # Mosaic prints ptxas's report from native code, so each program is compiled in a process whose output is read.
    settings = {"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "JAX_PLATFORMS": "cpu", "MOSAIC_GPU_DUMP_PTXAS": "1"}
    print(
        "| | Launches | Pallas kernels | kB per world | Compile [s] | Most registers | Bytes spilled |\n"
        + "|---" * 7
        + "|"
    )
    for scene in arguments.scenes:
        for only in ("step", "gradient"):
            command = [sys.executable, "-m", "benchmarks.launches", arguments.folder, "--scenes", scene, "--only", only]
            text = subprocess.run(
                command, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True
            ).stdout
            registers, spilled = (list(map(int, re.findall(rf"(\d+) {x}", text))) for x in ("registers", "bytes spill"))
            print(
                f"| {scene}, {only} | {re.findall('figures: (.*)', text)[0]} | {max(registers)} | {sum(spilled)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
