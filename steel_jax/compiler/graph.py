"""The dataflow graph of one world: nodes that each apply one scalar operation over a small box of indices.

Equal nodes are one node (hash-consing), and constants are folded. A node lives in the outermost block that its
operands allow (loop-invariant code motion). So work on what the worlds share is done once per call.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from steel_jax.compiler.opcodes import COMMUTATIVE, EXTERNAL, Op

Shape = tuple[int, ...]
Operand = tuple["Node", int, Shape]
"""(node, offset, strides): at index `i` of its user's domain, the node's element `offset + i @ strides`."""

DTYPES: dict[str, Any] = {"i1": np.bool_, "i32": np.int32, "i64": np.int64, "f32": np.float32, "f64": np.float64}
ELEMENT_BITS = 32
"""An element's id is its node's index, shifted by this, plus its place in the node."""
ELEMENT_MASK = (1 << ELEMENT_BITS) - 1

FOLDS: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.SQRT: np.sqrt,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
    Op.SELECT: np.where,
    Op.REM: np.fmod,
    Op.DIV: lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    Op.CONVERT: lambda x: x,
}
_LARGEST_FOLD = 1 << 14
"""Elements. Beyond it, a table of results would cost more to read than to compute."""
_NO_FLOORS: Mapping[int, Any] = {}


class Start(NamedTuple):
    """The first row that is computed along one axis."""

    row: Operand
    axis: int


class Block:
    """What runs once per call (the root), once per tile of worlds, once per turn of a loop, or in one branch."""

    def __init__(self, parent: "Block | None", *, is_branch: bool = False, is_in_place: bool = False) -> None:
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.floor: Block | None = self if is_branch or is_in_place else parent and parent.floor
        """The innermost branch. Work stays in it, since the branch is there to skip that work."""
        self.table_floor: Block | None = self if is_branch else parent and parent.table_floor
        """The same for copies of tables. They leave a branch that updates in place, which is often taken."""
        self.is_open = True
        """Whether it is still being built, so that new nodes can use its own."""
        self.owner: Node | None = None
        """The `while` or `cond` node that runs it."""


class Node:
    """One operation at every index of `domain`. Its results are `shape` elements. `Op` explains `args` and `data`."""

    __slots__ = (
        *("args", "block", "data", "domain", "dtype", "index", "op", "origin", "scalar", "shape", "size"),
        *("home", "is_stored", "is_varying", "needs", "nest", "users"),  # from dataflow and scheduling
        *("fill", "floors", "start"),  # from skipping
        *("is_compact", "pitch", "slot", "spacing"),  # from the layout of memory
    )

    def __init__(
        self, index: int, op: Op, dtype: str, domain: Shape, args: Sequence[Operand], block: Block, data: Any
    ) -> None:
        self.index, self.op, self.dtype, self.args, self.block, self.data = index, op, dtype, args, block, data
        self.domain = self.shape = domain
        self.size = math.prod(domain)
        self.scalar: Any = None
        """The value of a constant with one element."""
        self.users: list[Node]
        self.origin: tuple[Any, ...] = ()
        """The equations that it comes from, outermost first. Only a profile reads them."""
        self.home = self
        """The node whose memory holds this one."""
        self.needs: list[tuple[Node, bool]] = []
        """Its dependences: the nodes that must come first, each with whether it may share this one's loop."""
        self.is_stored = False
        self.is_varying = False
        """Whether it can differ among the worlds. If not, it is uniform."""
        self.nest: Any = None
        self.start: Any = None
        self.floors: Mapping[int, Any] = _NO_FLOORS
        self.fill: Any = None
        """See `skipping.mark_skips`."""
        self.is_compact = False
        """Whether scratch memory has one copy of each element, and not one for each lane."""
        self.slot = 0
        """Where it starts: in scratch memory, or for an input in its buffer."""
        self.spacing = 1
        """In scratch memory, its elements alternate with those of this many nodes, itself included."""
        self.pitch = self.size
        """In a buffer, the elements from one world to the next."""

    def resized(self, shape: Shape) -> "Node":
        """Sets the shape of the results, where it is not the domain, and returns the node."""
        self.shape, self.size = shape, math.prod(shape)
        return self

    def whole(self) -> Operand:
        """The operand that reads all of its elements, in row-major order."""
        return self, 0, dense(self.shape)

    def sources(self) -> Sequence["Node"]:
        """The nodes that an operand on this one reads."""
        return self.data[1] if self.op is Op.VIEW else (self,)


@functools.cache
def dense(shape: Shape) -> Shape:
    """Row-major strides."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def elements(array: np.ndarray, offset: int, strides: Shape, domain: Shape) -> np.ndarray:
    """What an operand reads of a flat array. Axes along which it does not move have size 1."""
    place: Any = np.full((1,) * len(domain), offset)
    for axis, (size, stride) in enumerate(zip(domain, strides)):
        if stride:
            place = place + (np.arange(size) * stride).reshape(-1, *(1,) * (len(domain) - axis - 1))
    return np.asarray(array[place])


def _spanning(node: Node, sizes: Shape) -> Operand:
    return node, 0, tuple(stride if size > 1 else 0 for size, stride in zip(sizes, dense(sizes)))


class Graph:
    """The nodes of a kernel, in the order of their making. `block` is the one that is being built."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.root = Block(None)
        self.block = self.tile = Block(self.root)
        self.outputs: list[Node] = []
        self.origin: tuple[Any, ...] = ()
        self.stretch = 0
        """Counts the starts and ends of blocks. Loading an entry again costs less than keeping it across one."""
        self.unset: dict[str, Node] = {}
        """For each type, a 0 that stands for any value. A table that starts as it is not cleared."""
        self._known: dict[Any, Node] = {}

    def add(
        self, op: Op, dtype: str, domain: Shape, args: Sequence[Operand], block: Block | None = None, data: Any = None
    ) -> Node:
        """A new node, even if there is an equal one."""
        node = Node(len(self.nodes), op, dtype, domain, args, block or self.placement(op, args), data)
        node.origin = self.origin
        self.nodes.append(node)
        return node

    def placement(self, op: Op, args: Sequence[Operand]) -> Block:
        """The outermost block that a new node can be hoisted to."""
        block = self.root
        for node, _, _ in args:
            if node.block.depth > block.depth:
                block = node.block
        floor = self.block.table_floor if op is Op.COPY else self.block.floor
        return floor if floor and 0 < block.depth < floor.depth else block

    def shared(self, op: Op, dtype: str, domain: Shape, args: Sequence[Operand], data: Any = None) -> Node:
        """Hash-consing: an equal node that the current block can see, or else a new one."""
        key = (op, dtype, domain, data, self.stretch if op is Op.LOAD and not domain else None, *args)
        node = self._known.get(key)
        if node is None or not node.block.is_open:
            node = self._known[key] = self.add(op, dtype, domain, args, None, data)
        return node

    def table(self, values: np.ndarray, dtype: str) -> Node:
        """The one constant node that has these values, flattened."""
        key = (dtype, values.tobytes())
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self.add(Op.CONST, dtype, (values.size,), (), self.root, values.ravel())
            node.scalar = values.item() if values.size == 1 else None
        return node

    def anything(self, dtype: str) -> Node:
        """The constant that stands for an undefined value; see `unset`."""
        if dtype not in self.unset:
            self.unset[dtype] = node = self.add(Op.CONST, dtype, (1,), (), self.root, np.zeros(1, DTYPES[dtype]))
            node.scalar = node.data.item()
        return self.unset[dtype]

    def constant(self, values: np.ndarray, dtype: str) -> Operand:
        """An operand with these values on a domain of their rank."""
        values = np.asarray(values, DTYPES[dtype])
        for axis, size in enumerate(values.shape):
            if size > 1:
                first = values.take([0], axis)
                if np.broadcast_to(first, values.shape).tobytes() == values.tobytes():
                    values = first
        return _spanning(self.table(values, dtype), values.shape)

    def view(self, ids: np.ndarray, dtype: str) -> Operand:
        """An operand that reads any elements, through a table of their addresses."""
        key = (Op.VIEW, ids.tobytes())
        node = self._known.get(key)
        if node is None or not node.block.is_open:
            flat = ids.ravel()
            sources = [self.nodes[index] for index in np.unique(flat >> ELEMENT_BITS).tolist()]
            if all(source.op is Op.CONST for source in sources):
                return self.constant(self.values(ids, dtype), dtype)
            if len(sources) > 1:
                flat, sources = self._in_scratch(flat.copy(), sources)
            block = max((source.block for source in sources), key=lambda block: block.depth)
            node = self._known[key] = self.add(Op.VIEW, dtype, (ids.size,), (), block, (flat, sources))
        return _spanning(node, ids.shape)

    def _in_scratch(self, ids: np.ndarray, sources: list[Node]) -> tuple[np.ndarray, list[Node]]:
        """A table of addresses has one base, so elements from elsewhere are copied to scratch memory first."""
        for place, source in enumerate(sources):
            if source.op in EXTERNAL:
                here = ids >> ELEMENT_BITS == source.index
                wanted, order = np.unique(ids[here], return_inverse=True)
                if source.size == 1:
                    copy = self.shared(Op.COPY, source.dtype, (), [(source, 0, ())])
                else:
                    copy = self.shared(Op.COPY, source.dtype, wanted.shape, [self.view(wanted, source.dtype)])
                ids[here], sources[place] = (copy.index << ELEMENT_BITS) + order, copy
        return ids, sources

    def values(self, ids: np.ndarray, dtype: str) -> Any:
        """The values of these elements if all are constant, else None."""
        if self.nodes[ids.item(0) >> ELEMENT_BITS].op is not Op.CONST:
            return None
        owners, values = ids >> ELEMENT_BITS, np.empty(ids.shape, DTYPES[dtype])
        for index in np.unique(owners).tolist():
            if self.nodes[index].op is not Op.CONST:
                return None
            here = owners == index
            values[here] = self.nodes[index].data[np.asarray(ids[here]) & ELEMENT_MASK]
        return values

    def apply(self, op: Op, dtype: str, domain: Shape, args: Sequence[Operand]) -> Operand:
        """An elementwise operation. It is computed once along axes on which no operand moves."""
        for node, _, _ in args:
            if node.op is Op.CONST:
                if found := self._folded(op, dtype, domain, args):
                    return found
                break
        if op is Op.SELECT and args[1] == args[2]:
            return args[1]
        if op in COMMUTATIVE and args[0][0].index > args[1][0].index:
            args = args[::-1]
        if domain and 0 in args[0][2]:
            moves = [any(strides[axis] for _, _, strides in args) for axis in range(len(domain))]
            if not all(moves):
                args = [(node, at, tuple(s for s, m in zip(strides, moves) if m)) for node, at, strides in args]
                node = self.shared(op, dtype, tuple(size for size, m in zip(domain, moves) if m), args)
                return _spanning(node, tuple(size if m else 1 for size, m in zip(domain, moves)))
        return self.shared(op, dtype, domain, args), 0, dense(domain)

    def _folded(self, op: Op, dtype: str, domain: Shape, args: Sequence[Operand]) -> Operand | None:
        """Constant folding and algebraic identities, or None where neither applies.

        Only what is exact, but for the sign of a zero sum. In particular, `0 * x` stays: `x` may be NaN.
        """
        if op is Op.SELECT and args[0][0].scalar is not None:
            return args[1] if args[0][0].scalar else args[2]
        if op in (Op.ADD, Op.MUL, Op.AND, Op.OR):
            for one, other in (args, args[::-1]):
                value = one[0].scalar
                if value == (0 if op in (Op.ADD, Op.OR) else 1) and (op is not Op.AND or dtype == "i1"):
                    return other
                if value == (1 if op is Op.OR else 0) and (dtype == "i1" or (op is not Op.OR and dtype[0] == "i")):
                    return self.table(one[0].data, dtype), *one[1:]  # never `unset`
        elif (op is Op.SUB and args[1][0].scalar == 0) or (op is Op.DIV and args[1][0].scalar == 1):
            return args[0]
        if op not in FOLDS or any(node.op is not Op.CONST for node, _, _ in args):
            return None
        values = [elements(node.data, offset, strides, domain) for node, offset, strides in args]
        if math.prod(np.broadcast_shapes(*(x.shape for x in values))) > max(_LARGEST_FOLD, *(x.size for x in values)):
            return None
        if op is Op.CONVERT and values[0].dtype.kind == "f" and dtype[0] == "i":
            return None  # NumPy does not saturate
        with np.errstate(all="ignore"):
            return self.constant(FOLDS[op](*values), dtype)
