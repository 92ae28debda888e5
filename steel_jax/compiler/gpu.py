"""A loop program as one GPU kernel, and as that same kernel for a CPU to run thread by thread.

A block steps a few worlds. Its teams share out the rows of each nest, with a barrier between nests, and the first team
does what has no independent rows. Values pass between nests through scratch memory alone.
"""

import itertools
from collections.abc import Callable, Sequence

from steel_jax.compiler.assembly import Module
from steel_jax.compiler.cpu import ENTRY, load_buffers
from steel_jax.compiler.gpu_thread import Block, Thread, has_rows, is_private
from steel_jax.compiler.schedule import Nest, Program, Statement
from steel_jax.compiler.scratch import SLOT_BYTES
from steel_jax.compiler.toolchain import Machine

OLDEST = 7.5
"""The compute capability of `MACHINE`."""
MACHINE = Machine("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
"""The driver compiles this PTX for any later GPU."""
REGISTERS = 255
"""Per thread: the most that one can have."""
RESIDENT_THREADS = 256
"""How many such threads a multiprocessor has registers for."""
_GLOBAL = "addrspace(1)"


def block_for(worlds: int, multiprocessors: int) -> Block:
    """The thread block for a batch. The fewer worlds each multiprocessor gets, the more threads each world has.

    Its `RESIDENT_THREADS` are 32 for each of 8 worlds, or 8 for each of 32.
    """
    if worlds == 1:
        return Block(1, 128)
    each = worlds / multiprocessors
    return Block(8, 32) if each <= 8 else Block(8, 8) if each <= 32 else Block(16, 4)


def resident_blocks(block: Block, multiprocessors: int) -> int:
    """How many blocks a GPU runs at once. No more are launched, so scratch memory does not grow with the batch."""
    return multiprocessors * max(RESIDENT_THREADS // block.threads, 1)


def _with_barriers(thread: Thread, barrier: Callable[[], None], statements: Sequence[Statement]) -> None:
    """All threads of a block go through the control flow together. ptxas is quickest with it all in one function."""

    def inside(body: Sequence[Statement]) -> None:
        barrier()  # no thread may overwrite a predicate that another has yet to read
        _with_barriers(thread, barrier, body)

    for private, run in itertools.groupby(statements, is_private):
        if private:
            thread.alone(list(run))
            barrier()
            continue
        for statement in run:
            if not isinstance(statement, Nest):
                thread.control(statement, inside)
            elif has_rows(statement):
                thread.together(statement)
            else:
                thread.alone([statement])
            barrier()


def kernel(program: Program, slots: int, block: Block) -> Module:
    """Defines `@kernel`, whose parameters are the number of worlds, the program's buffers, and the scratch memory.

    Each block takes tiles in a grid-stride loop, on its own row of scratch memory. There must be a tile for each.
    """
    module = Module(_GLOBAL, is_gpu=True)
    thread = Thread(module, block)
    function, pointer = thread.function, module.pointer
    number, blocks, own = (function.call("i32", f"llvm.nvvm.read.ptx.sreg.{x}.x") for x in ("ctaid", "nctaid", "tid"))
    function.lines += [
        f"%thread = bitcast i32 {own} to i32",
        f"%block = zext i32 {number} to i64",
        f"%start = mul i64 %block, {block.worlds}",
        f"%blocks = zext i32 {blocks} to i64",
        f"%stride = mul i64 %blocks, {block.worlds}",
        f"%count = load i32, {pointer} %worlds",
        "%wide = zext i32 %count to i64",
        "%last = sub i64 %wide, 1",
        f"%scratch = getelementptr [{slots * SLOT_BYTES * block.worlds} x i8], {pointer} %memory, i64 %block",
    ]

    def barrier() -> None:
        function.call("void", "llvm.nvvm.barrier0")

    def tile(first: str, _: list[str]) -> list[str]:
        thread.locate(first)
        _with_barriers(thread, barrier, [*program.shared, *program.tile])
        return []

    function.loop("%wide", tile, start="%start", step="%stride")
    function.lines.append("ret void")
    names = ["%worlds", *(f"%buffer{number}" for number in program.buffers), "%memory"]
    parameters = ", ".join(f"{pointer} {name}" for name in names)
    function.finish(f'ptx_kernel void @kernel({parameters}) nounwind "nvvm.maxnreg"="{REGISTERS}"')
    return module


def interpreter(program: Program, slots: int, block: Block) -> Module:
    """The kernel as `@shared` and `@tile` for a CPU. A thread returns at each barrier, and later resumes from there.

    The threads take turns upwards and downwards, on scratch memory that starts as NaN. So a missing barrier, or a
    read of what was never written, changes the result.
    """
    module = Module(_GLOBAL)
    thread = Thread(module, block)
    function, resumed = thread.function, list[str]()
    load_buffers(function, program)
    thread.locate("%first")
    place = len(function.lines)
    function.begin("start")

    def barrier() -> None:
        resumed.append(function.fresh())
        function.lines.append(f"ret i32 {len(resumed)}")
        function.begin(resumed[-1])

    _with_barriers(thread, barrier, [*program.shared, *program.tile])
    function.lines.append("ret i32 0")
    cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(resumed, 1))
    function.lines.insert(place, f"switch i32 %barrier, label %start [{cases}]")
    parameters = f"{module.pointer} %scratch, ptr %buffers, i64 %first, i64 %last, i32 %thread, i32 %barrier"
    function.finish(f"internal i32 @resume({parameters}) noinline nounwind")
    module.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
    module.definitions.append(f"""
define void @shared({ENTRY}) nounwind {{
  ret void
}}
define void @tile({ENTRY}) nounwind {{
entry:
  call void @llvm.memset.p0.i64(ptr %scratch, i8 -1, i64 {slots * SLOT_BYTES * block.worlds}, i1 false)
  %global = addrspacecast ptr %scratch to {module.pointer}
  br label %phase
phase:
  %barrier = phi i32 [0, %entry], [%reached, %met]
  %flip = phi i32 [0, %entry], [%flipped, %met]
  br label %turn
turn:
  %number = phi i32 [0, %phase], [%next, %turn]
  %thread = xor i32 %number, %flip
  %reached = call i32 @resume({module.pointer} %global, ptr %buffers, i64 %first, i64 %last, i32 %thread, i32 %barrier)
  %next = add i32 %number, 1
  %more = icmp ult i32 %next, {block.threads}
  br i1 %more, label %turn, label %met
met:
  %flipped = xor i32 %flip, {block.threads - 1}
  %finished = icmp eq i32 %reached, 0
  br i1 %finished, label %done, label %phase
done:
  ret void
}}""")
    return module
