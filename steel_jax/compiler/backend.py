"""Where kernels are wanted as our own code, and what that code is compiled for."""

import os
import sys
from typing import Any, Literal, NamedTuple

import jax

from steel_jax.compiler import gpu, toolchain
from steel_jax.compiler.build import Kind, Target

ASSUMED_CAPABILITY, ASSUMED_MULTIPROCESSORS = 9, 132
"""Those of an H100. With no GPU here, the program is being compiled for one elsewhere."""


def gpus() -> list[Any]:
    """This process's NVIDIA GPUs."""
    try:
        return list(jax.local_devices(backend="cuda"))
    except RuntimeError:
        return []


def multiprocessors() -> int:
    """How many the largest GPU has."""
    return max((device.core_count for device in gpus()), default=ASSUMED_MULTIPROCESSORS)


class Backend(NamedTuple):
    """Where our own code runs. Elsewhere a kernel is plain JAX."""

    cpu: bool = True
    gpu: Literal[False, True, "interpret"] = True
    width: int | None = None
    """Worlds per vector on a CPU. By default, as many as suit its registers."""

    def kind(self, platform: str) -> Kind | None:
        """The kind of code to generate on one of JAX's platforms, or None for plain JAX."""
        if os.environ.get("STEEL_JAX_KERNELS") == "0":
            return None
        if platform == "cpu" and sys.platform != "win32":
            return "interpreter" if self.gpu == "interpret" else "cpu" if self.cpu else None
        if platform not in ("cuda", "gpu") or not self.gpu:
            return None
        if self.gpu == "interpret":
            raise ValueError('gpu_kernels="interpret" is for a CPU; set JAX_PLATFORMS=cpu, or gpu_kernels=True')
        capability = min((float(device.compute_capability) for device in gpus()), default=ASSUMED_CAPABILITY)
        return "gpu" if capability >= gpu.OLDEST else None

    def target(self, kind: Kind, worlds: int | None, item_bytes: int) -> Target:
        """What to compile for, to run a batch of `worlds` on one device. None is a lone world, in no batch."""
        if kind == "gpu":
            return Target(kind, gpu.MACHINE, *gpu.block_for(worlds or 1, multiprocessors()))
        if kind == "interpreter":  # as one multiprocessor, so that small batches meet every size of block
            return Target(kind, toolchain.host(), *gpu.block_for(worlds or 1, 1))
        width = self.width or toolchain.host().vector_bytes // max(item_bytes, 4)
        return Target(kind, toolchain.host(), 1 if worlds is None else width)


PLAIN = Backend(cpu=False, gpu=False)
