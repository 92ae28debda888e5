"""A loop program as IR for a CPU, where each scalar is a vector of worlds."""

from collections.abc import Iterator, Sequence

from steel_jax.compiler.assembly import Function, Module, literal, type_of
from steel_jax.compiler.memory import Tile
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.printer import Printer, buffers_of
from steel_jax.compiler.row_vectors import LonePrinter
from steel_jax.compiler.schedule import Nest, Program, Statement
from steel_jax.compiler.transfers import TransposingPrinter

FUNCTION_LENGTH = 1500
"""Nodes. Each function is a module of its own, and they compile side by side."""
ENTRY = "ptr noalias %scratch, ptr noalias %buffers, i64 %first, i64 %last"
"""The parameters of `@shared` and `@tile`: the tile's first world, and the batch's last."""


def load_buffers(function: Function, program: Program) -> None:
    """Defines `%bufferN` for each of the program's buffers, from the array of pointers `%buffers`."""
    for place, number in enumerate(program.buffers):
        entry = function.emit(f"getelementptr ptr, ptr %buffers, i64 {place}")
        function.lines.append(f"%buffer{number} = load {function.module.pointer}, ptr {entry}")


def _printer(module: Module, width: int) -> Printer:
    """Lanes beyond the batch repeat its last world, which is safe to compute and to write again."""
    function = Function(module)
    first, last = (function.splat(name, "i64", width) for name in ("%first", "%last"))
    lanes = literal(0, "i64") if width == 1 else f"<{', '.join(f'i64 {lane}' for lane in range(width))}>"
    worlds = function.operate(
        Op.MIN, "i64", width, function.emit(f"add {type_of('i64', width)} {first}, {lanes}"), last
    )
    tile = Tile(width, width, {4: "%scratch", 8: "%scratch"}, worlds)
    return LonePrinter(function, tile) if width == 1 else TransposingPrinter(function, tile)


def modules(program: Program, width: int, *, is_arm: bool) -> Iterator[Module]:
    """The modules that together define `@shared` and `@tile`."""
    main, parts = Module(), list[list[Statement]]()
    for name, statements in (("shared", program.shared), ("tile", program.tile)):
        printer = _printer(main, width)
        load_buffers(printer.function, program)
        _call_parts(printer, statements, parts)
        printer.function.lines.append("ret void")
        printer.function.finish(f"void @{name}({ENTRY}) nounwind")
    for number, part in enumerate(parts):
        printer = _printer(Module(is_arm=is_arm), width)
        printer.statements(part)
        printer.function.lines.append("ret void")
        parameters = ", ".join(f"{kind}{' noalias' * (name == '%scratch')} {name}" for kind, name in _arguments(part))
        printer.function.finish(f'void @part{number}({parameters}) nounwind "min-legal-vector-width"="512"')
        yield printer.function.module
    yield main


def _arguments(part: Sequence[Statement]) -> list[tuple[str, str]]:
    buffers = [("ptr", f"%buffer{number}") for number in buffers_of(part)]
    return [("ptr", "%scratch"), ("i64", "%first"), ("i64", "%last"), *buffers]


def _call_parts(printer: Printer, statements: Sequence[Statement], parts: list[list[Statement]]) -> None:
    """Outlining: cuts the statements into runs that each become a function. A loop too long for one stays here."""
    run: list[Statement] = []
    length = 0

    def call() -> None:
        nonlocal run, length
        if run:
            printer.function.call("void", f"part{len(parts)}", *_arguments(run))
            parts.append(run)
        run, length = [], 0

    for statement in statements:
        if length + statement.length > FUNCTION_LENGTH:
            call()
        if isinstance(statement, Nest) or statement.length <= FUNCTION_LENGTH:
            run.append(statement)
            length += statement.length
        else:
            printer.control(statement, lambda body: _call_parts(printer, body, parts))
    call()
