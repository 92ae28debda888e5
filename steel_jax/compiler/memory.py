"""IR for finding, loading and storing the elements that operands name, in one turn of a nest.

Scratch memory has the worlds of a tile innermost, so an element is one vector. A value that is the same in all worlds
is stored as a vector too, unless it is compact.
Constants and the caller's buffers keep their own layout, with the worlds outermost.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from steel_jax.compiler.assembly import Function, literal, suffix, type_of
from steel_jax.compiler.graph import ELEMENT_BITS, ELEMENT_MASK, Node, Operand, Shape
from steel_jax.compiler.handler import ALIGNMENT
from steel_jax.compiler.opcodes import Op
from steel_jax.compiler.scratch import SLOT_BYTES, item_bytes

GATHER_WIDTH = 8
"""From this width, lanes go by LLVM's gather and scatter. Arm, and x86 with narrower vectors, have neither."""
ARM_OFFSETS = 1 << 12
"""An Arm load has an immediate offset of 12 bits, in units of what it loads."""
ARM_LANES = 4
"""Slots in one of Arm's 128-bit registers."""


class Tile(NamedTuple):
    """How a function's code sees its worlds."""

    width: int
    """Lanes per vector. Each is a world, except in `row_vectors.py`."""
    lanes: int
    """Worlds in scratch memory."""
    scratch: dict[int, str]
    """A pointer to this thread's first lane, for each size of element."""
    worlds: str
    """Each lane's world, in 64 bits."""
    lane: str | None = None
    """The lane of scratch memory that each lane reads, if not its own."""

    @property
    def abreast(self) -> int:
        """Worlds per vector."""
        return min(self.width, self.lanes)


class Address(NamedTuple):
    """Where an element lies for each lane: at `pointer + offset`, and then as the other fields say."""

    pointer: str
    offset: int
    """Bytes, as is `unit`, the distance between elements."""
    unit: int
    is_vector: bool
    """Whether the lanes lie side by side, as in scratch memory."""
    lanes: tuple[str, str] | None = None
    """If the lanes have different places, the type and name of their further bytes."""


class Memory:
    """Loads and stores at the loop indices `indices`. Each address calculation is emitted once."""

    def __init__(self, function: Function, tile: Tile, indices: Sequence[str]) -> None:
        self.function, self.tile, self.indices = function, tile, indices
        self.pointer = function.module.pointer
        self._reach = ARM_OFFSETS * SLOT_BYTES * min(tile.abreast, ARM_LANES)
        """How far from a pointer an Arm load can read."""
        self.accesses = 0
        self._gathers = tile.width >= GATHER_WIDTH and not function.module.is_arm
        self._known: dict[Any, Any] = {}

    def across(self, lane: str) -> "Memory":
        """The same, in which each lane has the world of the lane that this vector of i32 names."""
        if lane not in self._known:
            width, function = self.tile.width, self.function
            kind = type_of("i64", width)
            first, last = (
                function.splat(self._once(f"extractelement {kind} {self.tile.worlds}, i64 {x}"), "i64", width)
                for x in (0, width - 1)
            )
            worlds = function.emit(f"add {kind} {first}, {function.convert(lane, 'i32', 'i64', width)}")
            tile = self.tile._replace(worlds=function.operate(Op.MIN, "i64", width, worlds, last), lane=lane)
            self._known[lane] = Memory(function, tile, self.indices)
        return self._known[lane]

    def _once(self, instruction: str) -> str:
        if instruction not in self._known:
            self._known[instruction] = self.function.emit(instruction)
        return self._known[instruction]

    def _advanced(self, pointer: str, unit: int, count: str, kind: str = "i64") -> str:
        return self._once(f"getelementptr [{unit} x i8], {self.pointer} {pointer}, {kind} {count}")

    def _at_row(self, pointer: str, unit: int, strides: Shape) -> str:
        for index, stride in zip(self.indices, strides):
            if stride:
                pointer = self._advanced(
                    pointer, unit, index if stride == 1 else self._once(f"mul i64 {index}, {stride}")
                )
        return pointer

    def _at(self, pointer: str, offset: int) -> str:
        if self.function.module.is_arm and (pointer != "%scratch" or offset >= self._reach):
            # The empty statement hides the pointer's origin. LLVM would keep more of them than there are registers.
            page = self._advanced(pointer, 1, str(offset - offset % self._reach))
            pointer, offset = self._once(f'call ptr asm "", "=r,0"(ptr {page})'), offset % self._reach
        return self.function.emit(f"getelementptr i8, {self.pointer} {pointer}, i64 {offset}") if offset else pointer

    def _start(self, node: Node) -> Address:
        if node.op not in (Op.CONST, Op.INPUT, Op.OUTPUT):
            size, lanes, home = item_bytes(node.dtype), self.tile.lanes, node.home
            if node.is_compact:
                return Address(self.tile.scratch[size], home.slot * SLOT_BYTES * lanes, size, False)
            address = Address(
                self.tile.scratch[size], home.slot * SLOT_BYTES * lanes, size * lanes * home.spacing, True
            )
            if self.tile.lane is None:
                return address
            further = self._once(f"mul {type_of('i32', lanes)} {self.tile.lane}, {literal(size, 'i32', lanes)}")
            return address._replace(is_vector=False, lanes=("i32", further))
        size = 1 if node.dtype == "i1" and node.op is not Op.CONST else item_bytes(node.dtype)
        if node.op is Op.CONST:
            return Address(self.function.module.table(node.data), 0, size, False)
        address, width = Address(f"%buffer{node.data}", node.slot * size, size, False), self.tile.abreast
        if node.op is Op.INPUT and not node.is_varying:
            return address
        start = self._once(
            f"mul {type_of('i64', width)} {self.tile.worlds}, {literal(node.pitch * size, 'i64', width)}"
        )
        if width == 1:
            return address._replace(pointer=self._advanced(address.pointer, 1, start))
        return address._replace(lanes=("i64", start))

    def address(self, operand: Operand) -> Address:
        """Of the element that `operand` reads at these indices."""
        node, offset, strides = operand
        if node.op is not Op.VIEW:
            pointer, first, unit, is_vector, lanes = self._start(node)
            return Address(self._at_row(pointer, unit, strides), first + offset * unit, unit, is_vector, lanes)
        start, table = self._viewed(node)
        further = self._once(f"zext i32 {self._entry(table, offset, strides)} to i64")
        return start._replace(pointer=self._advanced(start.pointer, 1, further))

    def _viewed(self, node: Node) -> tuple[Address, str]:
        """The lowest address that a view reads, and the table of each element's further bytes."""
        (ids, sources), start = node.data, self._start(node.data[1][0])
        places = (ids & ELEMENT_MASK) * start.unit
        if len(sources) > 1:
            owners = np.searchsorted(sorted(source.index for source in sources), ids >> ELEMENT_BITS)
            starts = [self._start(source) for source in sorted(sources, key=lambda source: source.index)]
            offsets, units = np.array([(one.offset, one.unit) for one in starts]).T
            places = (ids & ELEMENT_MASK) * units[owners] + offsets[owners] - start.offset
        # Columns often differ only in where they start, and then share the look-up.
        table = self.function.module.table((places - places.min()).astype(np.int32))
        return start._replace(offset=start.offset + int(places.min())), table

    def _entry(self, table: str, offset: int, strides: Shape) -> str:
        entry = self._at_row(self._advanced(table, 4, str(offset)), 4, strides)
        return self._once(f"load i32, {self.pointer} {entry}")

    def shifted(self, address: Address, dtype: str, count: str, width: int) -> Address:
        """`address`, `count` elements on. A `width` above 1 gives each lane its own count."""
        if width == 1:
            wide = self._once(f"zext i32 {count} to i64")
            return address._replace(pointer=self._advanced(address.pointer, address.unit, wide))
        kind = type_of("i32", width)
        further = self._once(f"mul {kind} {count}, {literal(address.unit, 'i32', width)}")
        if address.is_vector:
            # A caller's booleans take one byte each, which is less than those in scratch memory.
            address = self._spaced(address, min(item_bytes(dtype), address.unit))
        if address.lanes is None:
            return address._replace(lanes=("i32", further))
        if address.lanes[0] == "i32":
            return address._replace(lanes=("i32", self._once(f"add {kind} {further}, {address.lanes[1]}")))
        wide = self._once(f"zext {kind} {further} to {type_of('i64', width)}")
        return address._replace(lanes=("i64", self._once(f"add {type_of('i64', width)} {address.lanes[1]}, {wide}")))

    def _spaced(self, address: Address, pitch: int) -> Address:
        """`address` with its lanes `pitch` bytes apart."""
        lowest = min(0, (self.tile.width - 1) * pitch)  # further bytes have no sign
        further = ", ".join(f"i32 {lane * pitch - lowest}" for lane in range(self.tile.width))
        return address._replace(offset=address.offset + lowest, is_vector=False, lanes=("i32", f"<{further}>"))

    def _pointer_vector(self, address: Address) -> str:
        assert address.lanes is not None
        (dtype, further), start = address.lanes, self._at(address.pointer, address.offset)
        return self.function.emit(f"getelementptr i8, ptr {start}, {type_of(dtype, self.tile.width)} {further}")

    def pointers(self, address: Address) -> list[str]:
        """One for each lane, of an address that differs among them."""
        assert address.lanes is not None
        (dtype, further), width = address.lanes, self.tile.width
        key = address.pointer, further
        if key not in self._known:
            parts = [self._once(f"extractelement {type_of(dtype, width)} {further}, i64 {i}") for i in range(width)]
            wide = parts if dtype == "i64" else [self._once(f"zext i32 {part} to i64") for part in parts]
            self._known[key] = [self._advanced(address.pointer, 1, part) for part in wide]
        return [self._advanced(pointer, 1, str(address.offset)) for pointer in self._known[key]]

    def load(self, address: Address, dtype: str, width: int) -> str:
        """`width` lanes, by a vector load, a broadcast or a gather, as the address requires."""
        function = self.function
        self.accesses += width if address.lanes else 1
        stored = dtype if dtype != "i1" else "i8" if address.unit == 1 else "i32"
        kind, scalar = type_of(stored, width), type_of(stored)
        if address.lanes is None:
            pointer = f"{self.pointer} {self._at(address.pointer, address.offset)}"
            if address.is_vector:
                alignment = ", align 1" if address.unit == 1 else self._alignment(width)
                value = function.emit(f"load {kind}, {pointer}{alignment}")
            else:
                value = function.splat(function.emit(f"load {scalar}, {pointer}"), stored, width)
        elif self._gathers:
            args = (f"<{width} x ptr>", self._pointer_vector(address)), *self._all_lanes(), (kind, "poison")
            value = function.call(kind, f"llvm.masked.gather.{suffix(stored, width)}.v{width}p0", *args)
        else:
            value = "poison"
            for lane, pointer in enumerate(self.pointers(address)):
                one = function.emit(f"load {scalar}, ptr {pointer}")
                value = function.emit(f"insertelement {kind} {value}, {scalar} {one}, i64 {lane}")
        if dtype != "i1" or (stored == "i32" and function.is_mask(dtype, width)):
            return value
        return function.operate(Op.LT if stored == "i32" else Op.NE, stored, width, value, "zeroinitializer")

    def store(self, address: Address, dtype: str, value: str) -> None:
        """Writes a value that is as wide as the tile's vectors, by a vector store or a scatter."""
        function, width = self.function, self.tile.width
        self.accesses += width if address.lanes else 1
        if dtype == "i1":
            if not function.is_mask(dtype, width):
                value = function.emit(f"sext {type_of('i1', width)} {value} to {type_of('i32', width)}")
            dtype = "i32"
        kind = type_of(dtype, width)
        if address.lanes is None:
            pointer = self._at(address.pointer, address.offset)
            function.lines.append(f"store {kind} {value}, {self.pointer} {pointer}{self._alignment(width)}")
        elif self._gathers:
            args = (kind, value), (f"<{width} x ptr>", self._pointer_vector(address)), *self._all_lanes()
            function.call("void", f"llvm.masked.scatter.{suffix(dtype, width)}.v{width}p0", *args)
        else:
            for lane, pointer in enumerate(self.pointers(address)):
                one = function.emit(f"extractelement {kind} {value}, i64 {lane}")
                function.lines.append(f"store {type_of(dtype)} {one}, ptr {pointer}")

    def _alignment(self, width: int) -> str:
        vector_bytes = SLOT_BYTES * min(width, self.tile.lanes)
        return "" if self.tile.lanes > width == 1 else f", align {min(vector_bytes, ALIGNMENT)}"

    def _all_lanes(self) -> tuple[tuple[str, str], ...]:
        return ("i32", "1"), (type_of("i1", self.tile.width), "splat (i1 true)")
