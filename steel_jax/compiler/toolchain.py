"""LLVM, through llvmlite: from IR to machine code or PTX, and from machine code to a function in this process."""

import concurrent.futures
import ctypes
import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from steel_jax.compiler.fingerprint import Memo

_LIBRARIES = Memo(list[Any]())
"""Linked code stays for the life of the process: XLA cannot be told to forget a handler."""


class Machine(NamedTuple):
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: str = ""

    @property
    def is_arm(self) -> bool:
        """Whether it is a 64-bit Arm."""
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        """One register, or on Arm two of its short ones: a sweep waits on one chain of results, and two overlap."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features or self.is_arm else 16


def cores() -> int:
    """How many processors this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def host() -> Machine:
    """The machine that this process runs on."""
    machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    if not machine.is_arm:
        return machine
    # LLVM's generic Arm core is in order, so chains get interleaved. That measures 4% faster on other cores too.
    # Scheduling a second time, after register allocation, would gain nothing and take a sixth of LLVM's time.
    return machine._replace(cpu="generic", features=f"{machine.features},-use-postra-scheduler")


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _target_machine(machine: Machine) -> Any:
    _initialise()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="default")


def _unlocked(name: str) -> Any:
    """One of llvmlite's functions without its global lock. LLVM is safe in threads that each have their own context."""
    locked = getattr(ffi.lib, name)
    return ctypes.CFUNCTYPE(locked.restype, *locked.argtypes)((name, ctypes.CDLL(ffi.lib._name)))


def translate(text: str, machine: Machine, *, assembly: bool = False) -> bytes:
    """An object file, or assembly. The IR is already as it should be, so only the code generator runs."""
    with _target_machine(machine) as target, llvm.create_context() as context, ffi.OutputString() as error:
        header = f'target triple = "{machine.triple}"\ntarget datalayout = "{target.target_data}"\n'
        pointer = _unlocked("LLVMPY_ParseAssembly")(context, (header + text).encode(), error)
        if error:
            raise RuntimeError(f"steel_jax generated invalid LLVM IR: {error}")
        with llvm.ModuleRef(pointer, context) as module:
            code = _unlocked("LLVMPY_TargetMachineEmitToMemory")(target, module, int(not assembly), error)
        if not code:
            raise RuntimeError(f"LLVM cannot compile for {machine.cpu}: {error}")
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(code), ffi.lib.LLVMPY_GetBufferSize(code))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(code)


def translate_all(modules: Iterable[str], machine: Machine) -> list[bytes]:
    """Each module is compiled on a free core while the next ones are printed."""
    _initialise()
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(lambda text: translate(text, machine), modules))


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_target_machine(host()), use_jit_link=True)


def link(objects: Sequence[bytes], symbol: str) -> int:
    """The address of `symbol`, once the objects are loaded."""
    builder = llvm.JITLibraryBuilder().add_current_process().export_symbol(symbol)
    for code in objects:
        builder.add_object_img(code)
    with _LIBRARIES as libraries:
        libraries.append(builder.link(_linker(), f"steel_jax_{len(libraries)}"))
        return libraries[-1][symbol]
