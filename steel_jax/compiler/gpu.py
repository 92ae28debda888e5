"""A loop program as one GPU kernel, and as that same kernel for a CPU to run thread by thread.

A block steps a few worlds. Its teams share out the rows of each nest, with a barrier between nests, and the first team
does what has no independent rows. Values pass between nests through scratch memory alone.
"""

import functools
from collections.abc import Callable, Sequence

from steel_jax.compiler.assembly import Module
from steel_jax.compiler.cpu import ENTRY, FUNCTION_LENGTH, load_buffers
from steel_jax.compiler.gpu_thread import Block, Thread, has_rows, is_private
from steel_jax.compiler.printer import buffers_of
from steel_jax.compiler.schedule import Nest, Program, Statement
from steel_jax.compiler.scratch import SLOT_BYTES
from steel_jax.compiler.toolchain import Machine

OLDEST = 7.5
"""The compute capability of `MACHINE`."""
MACHINE = Machine("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
"""The driver compiles this PTX for any later GPU."""
INLINE = True
REGISTERS = 255
_GLOBAL = "addrspace(1)"


def block_for(worlds: int, multiprocessors: int) -> Block:
    if worlds == 1:
        return Block(1, 128)
    each = worlds / multiprocessors
    return Block(8, 32) if each <= 8 else Block(8, 8) if each <= 32 else Block(16, 4)


class _Kernel:
    """The control flow and barriers, which all threads of a block go through together. The work is in functions."""

    def __init__(self, thread: Thread, barrier: Callable[[], None]) -> None:
        self.thread, self.barrier, self.module, self._parts = thread, barrier, thread.function.module, 0

    def statements(self, statements: Sequence[Statement]) -> None:
        run: list[Statement] = []
        for statement in statements:
            if is_private(statement):
                if sum(earlier.length for earlier in run) > FUNCTION_LENGTH:
                    self._call(run, shares_rows=False)
                    run = []
                run.append(statement)
                continue
            if run:
                self._call(run, shares_rows=False)
                run = []
            if isinstance(statement, Nest):
                self._call([statement], shares_rows=has_rows(statement))
            else:
                self.thread.control(statement, self._after_barrier)
                self.barrier()
        if run:
            self._call(run, shares_rows=False)

    def _after_barrier(self, body: Sequence[Statement]) -> None:
        """No thread may overwrite a predicate that another has yet to read."""
        self.barrier()
        self.statements(body)

    def _call(self, statements: Sequence[Statement], *, shares_rows: bool) -> None:
        name, pointer, function = f"@part{self._parts}", self.module.pointer, self.thread.function
        self._parts += 1
        if INLINE:
            self.thread.shares_rows = shares_rows
            call = functools.partial(self.thread.statements, statements)
        else:
            buffers = "".join(f", {pointer} %buffer{number}" for number in buffers_of(statements))
            arguments = f"{pointer} %scratch, i64 %first, i64 %last, i32 %thread{buffers}"
            part = Thread(self.module, self.thread.block)
            part.shares_rows = shares_rows
            part.locate()
            part.statements(statements)
            part.function.lines.append("ret void")
            part.function.finish(f"internal void {name}({arguments}) noinline nounwind")
            call = functools.partial(function.lines.append, f"call void {name}({arguments})")
        if shares_rows:
            call()
        else:
            function.when(lambda: function.emit(f"icmp eq i32 {self.thread.team}, 0"), call)
        self.barrier()


def kernel(program: Program, slots: int, block: Block) -> Module:
    """Defines `@kernel`, whose parameters are the number of worlds, the program's buffers, and the scratch memory."""
    module = Module(_GLOBAL, is_gpu=True)
    thread = Thread(module, block)
    function, pointer = thread.function, module.pointer
    number, own = (function.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x") for name in ("ctaid", "tid"))
    function.lines += [
        f"%thread = bitcast i32 {own} to i32",
        f"%block = zext i32 {number} to i64",
        f"%first = mul i64 %block, {block.worlds}",
        f"%count = load i32, {pointer} %worlds",
        "%wide = zext i32 %count to i64",
        "%last = sub i64 %wide, 1",
        f"%scratch = getelementptr [{slots * SLOT_BYTES * block.worlds} x i8], {pointer} %memory, i64 %block",
    ]
    thread.locate()

    def barrier() -> None:
        function.call("void", "llvm.nvvm.barrier0")

    _Kernel(thread, barrier).statements([*program.shared, *program.tile])
    function.lines.append("ret void")
    names = ["%worlds", *(f"%buffer{number}" for number in program.buffers), "%memory"]
    parameters = ", ".join(f"{pointer} {name}" for name in names)
    function.finish(
        f'ptx_kernel void @kernel({parameters}) nounwind "nvvm.maxnreg"="{min(REGISTERS, 65536 // block.threads)}"'
    )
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
    thread.locate()
    place = len(function.lines)
    function.begin("start")

    def barrier() -> None:
        resumed.append(function.fresh())
        function.lines.append(f"ret i32 {len(resumed)}")
        function.begin(resumed[-1])

    _Kernel(thread, barrier).statements([*program.shared, *program.tile])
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
