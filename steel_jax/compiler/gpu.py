"""A loop program as one GPU kernel, and as that same kernel for a CPU to run thread by thread.

A block steps 32 worlds, one per lane. All its warps have the same worlds, and share out the rows of each nest, with a
barrier between nests. What has no independent rows is done by the first warp. Values pass between nests through
scratch memory alone, so a thread holds nothing across a barrier.
"""

import math
from collections.abc import Callable, Sequence

from steel_jax.compiler.assembly import Function, Module, type_of
from steel_jax.compiler.cpu import ENTRY, FUNCTION_LENGTH, load_buffers
from steel_jax.compiler.graph import Node, Shape, dense
from steel_jax.compiler.memory import Memory, Tile
from steel_jax.compiler.printer import Body, Printer, Turn, buffers_of, varies
from steel_jax.compiler.schedule import Nest, Program, Statement, is_serial, nests
from steel_jax.compiler.scratch import SLOT_BYTES
from steel_jax.compiler.toolchain import Machine

LANES, WARPS = 32, 8
THREADS = LANES * WARPS
"""Per block. Each can then have all the 255 registers that a thread may use."""
OLDEST = 7.5
"""The compute capability of `MACHINE`."""
MACHINE = Machine("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
"""The driver compiles this PTX for any later GPU."""
_GLOBAL = "addrspace(1)"


class _Thread(Printer):
    """Needs the values `%scratch`, `%first`, `%last` and `%thread`."""

    def __init__(self, module: Module, *, shares_rows: bool) -> None:
        super().__init__(Function(module), Tile(1, LANES, {}, ""))
        self.shares_rows = shares_rows

    def locate(self) -> None:
        emit, pointer = self.function.emit, self.function.module.pointer
        lane, self.warp = emit(f"urem i64 %thread, {LANES}"), emit(f"udiv i64 %thread, {LANES}")
        world = self.function.operate("min", "i64", 1, emit(f"add i64 %first, {lane}"), "%last")
        scratch = {size: emit(f"getelementptr [{size} x i8], {pointer} %scratch, i64 {lane}") for size in (4, 8)}
        self.tile = Tile(1, LANES, scratch, world)

    def rows(self, sizes: Shape, body: Body) -> None:
        if not self.shares_rows:
            return super().rows(sizes, body)
        emit, count = self.function.emit, math.prod(sizes)

        def turn(row: str, _: list[str]) -> list[str]:
            quotients = [row if stride == 1 else emit(f"udiv i64 {row}, {stride}") for stride in dense(sizes)]
            return body([quotients[0], *(emit(f"urem i64 {x}, {n}") for x, n in zip(quotients[1:], sizes[1:]))], [])

        def loop() -> None:
            self.function.loop(count, turn, start=self.warp, step=WARPS)

        return self.function.when(lambda: emit(f"icmp ult i64 {self.warp}, {count}"), loop)

    def tile_min(self, turn: Turn, node: Node) -> str:
        """Reads all lanes from scratch memory, between two barriers."""
        if not varies(node.args[0]):
            return turn.read(node.args[0], 1)
        whole = Memory(self.function, Tile(LANES, LANES, {4: "%scratch", 8: "%scratch"}, ""), turn.memory.indices)
        values = whole.load(whole.address(node.args[0]), node.dtype, LANES)
        return self.function.call(
            node.dtype, f"llvm.vector.reduce.smin.v{LANES}{node.dtype}", (type_of(node.dtype, LANES), values)
        )


def _has_rows(nest: Nest) -> bool:
    return len(nest.domain) > len(nest.reduced) and not any(map(is_serial, nest.nodes))


def _reads_other_lanes(nest: Nest) -> bool:
    return any(node.op == "tile_min" for node in nest.nodes)


def _is_private(statement: Statement) -> bool:
    """Whether each thread of the first warp can do `statement` without meeting another."""
    return not any(_has_rows(nest) or _reads_other_lanes(nest) for nest in nests([statement]))


class _Kernel:
    """The control flow and barriers, which all threads of a block go through together. The work is in functions."""

    def __init__(self, thread: _Thread, barrier: Callable[[], None]) -> None:
        self.thread, self.barrier, self.module, self._parts = thread, barrier, thread.function.module, 0

    def statements(self, statements: Sequence[Statement]) -> None:
        run: list[Statement] = []
        for statement in statements:
            if _is_private(statement):
                if sum(earlier.length for earlier in run) > FUNCTION_LENGTH:
                    self._call(run, shares_rows=False)
                    run = []
                run.append(statement)
                continue
            if run:
                self._call(run, shares_rows=False)
                run = []
            if isinstance(statement, Nest):
                self._call([statement], shares_rows=_has_rows(statement))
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
        buffers = "".join(f", {pointer} %buffer{number}" for number in buffers_of(statements))
        arguments = f"{pointer} %scratch, i64 %first, i64 %last, i64 %thread{buffers}"
        part = _Thread(self.module, shares_rows=shares_rows)
        part.locate()
        part.statements(statements)
        part.function.lines.append("ret void")
        part.function.finish(f"internal void {name}({arguments}) noinline nounwind")

        def call() -> None:
            function.lines.append(f"call void {name}({arguments})")

        if shares_rows:
            call()
        else:
            function.when(lambda: function.emit(f"icmp eq i64 {self.thread.warp}, 0"), call)
        self.barrier()


def kernel(program: Program, slots: int) -> Module:
    """Defines `@kernel`, whose parameters are the number of worlds, the program's buffers, and the scratch memory."""
    module = Module(_GLOBAL)
    thread = _Thread(module, shares_rows=False)
    function, pointer = thread.function, module.pointer
    block, own = (function.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x") for name in ("ctaid", "tid"))
    function.lines += [
        f"%thread = zext i32 {own} to i64",
        f"%block = zext i32 {block} to i64",
        f"%first = mul i64 %block, {LANES}",
        f"%count = load i32, {pointer} %worlds",
        "%wide = zext i32 %count to i64",
        "%last = sub i64 %wide, 1",
        f"%scratch = getelementptr [{slots * SLOT_BYTES * LANES} x i8], {pointer} %memory, i64 %block",
    ]
    thread.locate()

    def barrier() -> None:
        function.call("void", "llvm.nvvm.barrier0")

    _Kernel(thread, barrier).statements([*program.shared, *program.tile])
    function.lines.append("ret void")
    names = ["%worlds", *(f"%buffer{number}" for number in program.buffers), "%memory"]
    parameters = ", ".join(f"{pointer} {name}" for name in names)
    function.finish(f'ptx_kernel void @kernel({parameters}) nounwind "nvvm.maxntid"="{THREADS}"')
    return module


def interpreter(program: Program, slots: int) -> Module:
    """The kernel as `@shared` and `@tile` for a CPU. A thread returns at each barrier, and later resumes from there.

    The threads take turns upwards and downwards, on scratch memory that starts as NaN. So a missing barrier, or a
    read of what was never written, changes the result.
    """
    module = Module(_GLOBAL)
    thread = _Thread(module, shares_rows=False)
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
    parameters = f"{module.pointer} %scratch, ptr %buffers, i64 %first, i64 %last, i64 %thread, i32 %barrier"
    function.finish(f"internal i32 @resume({parameters}) noinline nounwind")
    module.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
    module.definitions.append(f"""
define void @shared({ENTRY}) nounwind {{
  ret void
}}
define void @tile({ENTRY}) nounwind {{
entry:
  call void @llvm.memset.p0.i64(ptr %scratch, i8 -1, i64 {slots * SLOT_BYTES * LANES}, i1 false)
  %global = addrspacecast ptr %scratch to {module.pointer}
  br label %phase
phase:
  %barrier = phi i32 [0, %entry], [%reached, %met]
  %flip = phi i64 [0, %entry], [%flipped, %met]
  br label %turn
turn:
  %number = phi i64 [0, %phase], [%next, %turn]
  %thread = xor i64 %number, %flip
  %reached = call i32 @resume({module.pointer} %global, ptr %buffers, i64 %first, i64 %last, i64 %thread, i32 %barrier)
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, {THREADS}
  br i1 %more, label %turn, label %met
met:
  %flipped = xor i64 %flip, {THREADS - 1}
  %finished = icmp eq i32 %reached, 0
  br i1 %finished, label %done, label %phase
done:
  ret void
}}""")
    return module
