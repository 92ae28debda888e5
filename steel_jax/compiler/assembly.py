"""LLVM IR as text: modules, functions, counted loops and scalar operations on any vector width."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steel_jax.compiler.opcodes import Op

_TYPES = {"f32": "float", "f64": "double"}
_INSTRUCTIONS = {
    "f": {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
    | {
        Op.EQ: "fcmp oeq",
        Op.NE: "fcmp une",
        Op.LT: "fcmp olt",
        Op.LE: "fcmp ole",
        Op.GT: "fcmp ogt",
        Op.GE: "fcmp oge",
    },
    "i": {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.DIV: "sdiv", Op.REM: "srem"}
    | {Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
    | {Op.EQ: "icmp eq", Op.NE: "icmp ne", Op.LT: "icmp slt", Op.LE: "icmp sle", Op.GT: "icmp sgt", Op.GE: "icmp sge"},
}
_ON_BOOLEANS = {Op.MAX: "or", Op.MIN: "and", Op.LT: "icmp ult", Op.LE: "icmp ule", Op.GT: "icmp ugt", Op.GE: "icmp uge"}
_INTRINSICS = {
    "f": {Op.MAX: "maximum", Op.MIN: "minimum", Op.ABS: "fabs", Op.FMA: "fmuladd"},
    "i": {Op.MAX: "smax", Op.MIN: "smin"},
}
_ON_GPUS = {Op.DIV: "llvm.nvvm.div.approx.ftz.f", Op.SQRT: "llvm.nvvm.sqrt.approx.ftz.f"}
"""In float32, within two units in the last place. The exact ones are subroutines."""


@functools.cache
def type_of(dtype: str, width: int = 1) -> str:
    """The LLVM type of `width` lanes. One lane is a scalar."""
    scalar = _TYPES.get(dtype, dtype)
    return scalar if width == 1 else f"<{width} x {scalar}>"


def suffix(dtype: str, width: int) -> str:
    """The type as the name of an overloaded intrinsic spells it, such as `v4f32`."""
    return dtype if width == 1 else f"v{width}{dtype}"


def literal(value: Any, dtype: str, width: int = 1) -> str:
    """A constant with `value` in every lane. A float is written in hexadecimal, so that no bit is lost."""
    text = f"0x{struct.pack('>d', value).hex()}" if dtype[0] == "f" else str(int(value))
    return text if width == 1 else f"splat ({type_of(dtype)} {text})"


class Module:
    """One compilation unit. `str` gives its IR."""

    def __init__(self, address_space: str = "", *, is_arm: bool = False, is_gpu: bool = False) -> None:
        self.address_space, self.is_arm, self.is_gpu = address_space, is_arm, is_gpu
        self.pointer = f"ptr {address_space}".strip()
        self.declarations: dict[str, None] = {}
        self.definitions: list[str] = []
        self._tables: dict[bytes, str] = {}

    def table(self, values: np.ndarray) -> str:
        """The name of a constant array. Equal arrays share one, and booleans become masks of 32 bits."""
        data = (-values.astype(np.int32) if values.dtype == bool else values).tobytes()
        if data not in self._tables:
            self._tables[data] = name = f"@table{len(self._tables)}"
            text = "\\" + data.hex("\\")
            self.definitions.append(
                f'{name} = private {self.address_space} constant [{len(data)} x i8] c"{text}", align 8'
            )
        return self._tables[data]

    def __str__(self) -> str:
        return "\n".join([*self.declarations, *self.definitions])


class Function:
    """The body of one function, in SSA form. Methods return the name of the value that they compute."""

    def __init__(self, module: Module) -> None:
        self.module, self.lines, self.label, self._count = module, ["entry:"], "entry", 0
        self._variables: list[str] = []

    def finish(self, signature: str) -> None:
        """Adds the function's definition to its module."""
        self.lines[1:1] = self._variables
        self.module.definitions.append("\n".join([f"define {signature} {{", *self.lines, "}"]))

    def fresh(self) -> str:
        """An unused name for a value or a label, without the `%`."""
        self._count += 1
        return f"v{self._count}"

    def emit(self, instruction: str) -> str:
        """Appends an instruction that has a result."""
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def variable(self, kind: str) -> str:
        """A place for a value that changes. LLVM's GPU target makes a register of it."""
        name = f"%{self.fresh()}"
        self._variables.append(f"{name} = alloca {kind}")
        return name

    def assign(self, variable: str, kind: str, value: str) -> None:
        """Writes a place that `variable` made."""
        self.lines.append(f"store {kind} {value}, ptr {variable}")

    def value(self, variable: str, kind: str) -> str:
        """Reads a place that `variable` made."""
        return self.emit(f"load {kind}, ptr {variable}")

    def begin(self, label: str) -> None:
        """Starts a basic block. The one before must have its terminator."""
        self.lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> None:
        """Go on in a new basic block."""
        self.lines.append(f"br label %{label}")
        self.begin(label)

    def call(self, result: str, name: str, *args: tuple[str, str]) -> str:
        """Declares and calls a function. Each of `args` is a type and a value."""
        self.module.declarations[f"declare {result} @{name}({', '.join(kind for kind, _ in args)})"] = None
        call = f"call {result} @{name}({', '.join(f'{kind} {value}' for kind, value in args)})"
        if result != "void":
            return self.emit(call)
        self.lines.append(call)
        return ""

    def when(self, test: Callable[[], str], body: Callable[[], None], *, repeats: bool = False) -> None:
        """An `if`, or with `repeats` a `while`. `test` and `body` are called once, to emit their code."""
        head, inside, after = self.fresh(), self.fresh(), self.fresh()
        self.jump(head)
        self.lines.append(f"br i1 {test()}, label %{inside}, label %{after}")
        self.begin(inside)
        body()
        self.lines.append(f"br label %{head if repeats else after}")
        self.begin(after)

    def loop(
        self,
        count: int | str,
        body: Callable[[str, list[str]], list[str]],
        carried: Sequence[tuple[str, str]] = (),
        start: str = "0",
        step: int | str = 1,
    ) -> list[str]:
        """`body(index, values)` for at least one turn. `carried` has the type and first value of each."""
        before, head, after = self.label, self.fresh(), self.fresh()
        self.jump(head)
        place, phis = len(self.lines), [("i64", start), *carried]
        index, *values = names = [f"%{self.fresh()}" for _ in phis]
        results = body(index, values)
        following = self.emit(f"add nuw nsw i64 {index}, {step}")
        self.lines.append(f"br i1 {self.emit(f'icmp ult i64 {following}, {count}')}, label %{head}, label %{after}")
        self.lines[place:place] = [
            f"{name} = phi {kind} [{first}, %{before}], [{last}, %{self.label}]"
            for name, (kind, first), last in zip(names, phis, [following, *results], strict=True)
        ]
        self.begin(after)
        return results

    def is_mask(self, dtype: str, width: int) -> bool:
        """Whether values are lanes of 32 equal bits. On Arm, LLVM would resize a vector of `i1` at each use."""
        return dtype == "i1" and width > 1 and self.module.is_arm

    def literal(self, value: Any, dtype: str, width: int) -> str:
        """The module-level `literal`, with booleans as masks where `is_mask` says so."""
        return literal(-value, "i32", width) if self.is_mask(dtype, width) else literal(value, dtype, width)

    def type_of(self, dtype: str, width: int) -> str:
        """The module-level `type_of`, with booleans as masks where `is_mask` says so."""
        return type_of("i32" if self.is_mask(dtype, width) else dtype, width)

    def _as_mask(self, truth: str, width: int) -> str:
        """The fence is no instruction. It only hides from LLVM where the bits came from."""
        kind, floats = type_of("i32", width), type_of("f32", width)
        bits = self.emit(f"bitcast {kind} {self.emit(f'sext <{width} x i1> {truth} to {kind}')} to {floats}")
        fenced = self.call(floats, f"llvm.arithmetic.fence.v{width}f32", (floats, bits))
        return self.emit(f"bitcast {floats} {fenced} to {kind}")

    def _blend(self, dtype: str, width: int, mask: str, *values: str) -> str:
        kind, bits = self.type_of(dtype, width), type_of("i64" if dtype.endswith("64") else "i32", width)
        if dtype.endswith("64"):
            mask = self.emit(f"sext {type_of('i32', width)} {mask} to {bits}")
        yes, no = (self.emit(f"bitcast {kind} {x} to {bits}") for x in values) if kind != bits else values
        inverse = self.emit(f"xor {bits} {mask}, splat ({'i64' if dtype.endswith('64') else 'i32'} -1)")
        both = self.emit(
            f"or {bits} {self.emit(f'and {bits} {mask}, {yes}')}, {self.emit(f'and {bits} {inverse}, {no}')}"
        )
        return self.emit(f"bitcast {bits} {both} to {kind}") if kind != bits else both

    def splat(self, value: str, dtype: str, width: int) -> str:
        """Broadcasts a scalar to all lanes."""
        if width == 1:
            return value
        if self.is_mask(dtype, width):
            value, dtype = self.emit(f"sext i1 {value} to i32"), "i32"
        kind = type_of(dtype, width)
        first = self.emit(f"insertelement {kind} poison, {type_of(dtype)} {value}, i64 0")
        return self.emit(f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer")

    def least_lane(self, value: str, dtype: str, width: int) -> str:
        """The horizontal minimum of a vector of signed integers."""
        return self.call(dtype, f"llvm.vector.reduce.smin.{suffix(dtype, width)}", (type_of(dtype, width), value))

    def operate(self, op: Op, dtype: str, width: int, *args: str) -> str:
        """An elementwise operation on operands of `dtype`. None has fast-math flags or can give poison."""
        kind, family = self.type_of(dtype, width), dtype[0]
        if self.module.is_gpu and dtype == "f32" and op in _ON_GPUS:
            return self.call(kind, _ON_GPUS[op], *[(kind, value) for value in args])
        if instruction := (dtype == "i1" and _ON_BOOLEANS.get(op)) or _INSTRUCTIONS[family].get(op):
            result = self.emit(f"{instruction} {kind} {args[0]}, {args[1]}")
            return self._as_mask(result, width) if "cmp" in instruction and self.is_mask("i1", width) else result
        if op is Op.SELECT and self.is_mask("i1", width):
            return self._blend(dtype, width, *args)
        if op is Op.SELECT:
            return self.emit(f"select {type_of('i1', width)} {args[0]}, {kind} {args[1]}, {kind} {args[2]}")
        if op is Op.NEG:
            return self.emit(f"fneg {kind} {args[0]}" if family == "f" else f"sub {kind} zeroinitializer, {args[0]}")
        if op is Op.NOT:
            return self.emit(f"xor {kind} {args[0]}, {self.literal(1 if dtype == 'i1' else -1, dtype, width)}")
        if op is Op.ABS and family == "i":
            return self.operate(Op.MAX, dtype, width, args[0], self.operate(Op.NEG, dtype, width, args[0]))
        name = f"llvm.{_INTRINSICS[family].get(op, op)}.{suffix(dtype, width)}"
        return self.call(kind, name, *[(kind, value) for value in args])

    def convert(self, value: str, old: str, new: str, width: int) -> str:
        """A cast between types. From float to integer it saturates, and NaN gives 0."""
        if self.is_mask(old, width):
            return self._blend(new, width, value, literal(1, new, width), literal(0, new, width))
        source, target, wider = type_of(old, width), type_of(new, width), int(new[1:]) > int(old[1:])
        if old[0] == "f" and new[0] == "i":
            return self.call(target, f"llvm.fptosi.sat.{suffix(new, width)}.{suffix(old, width)}", (source, value))
        if old[0] == "f":
            instruction = "fpext" if wider else "fptrunc"
        elif new[0] == "f":
            instruction = "uitofp" if old == "i1" else "sitofp"
        else:
            instruction = "zext" if old == "i1" else "sext" if wider else "trunc"
        return self.emit(f"{instruction} {source} {value} to {target}")
