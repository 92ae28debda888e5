"""The operations of a graph's nodes. `verify.py` checks the operands of each."""

import enum
from enum import auto


class Op(enum.StrEnum):
    """What a node does. An elementwise operation has the name of its JAX primitive, where there is one."""

    # Elementwise, on numbers of one type.
    ABS = auto()
    ADD = auto()
    CEIL = auto()
    DIV = auto()
    FLOOR = auto()
    FMA = auto()
    """`a * b + c`, rounded once. `data` is the place of an operand that is negated first, or None."""
    MAX = auto()
    MIN = auto()
    MUL = auto()
    NEG = auto()
    REM = auto()
    ROUNDEVEN = auto()
    SQRT = auto()
    SUB = auto()

    # Elementwise, on integers or booleans.
    AND = auto()
    NOT = auto()
    OR = auto()
    XOR = auto()

    # Comparisons.
    EQ = auto()
    GE = auto()
    GT = auto()
    LE = auto()
    LT = auto()
    NE = auto()

    BITCAST = auto()
    """The same bits, as another type of the same size."""
    CONVERT = auto()
    COPY = auto()
    SELECT = auto()
    """(condition, value if true, value if false)"""
    TILE_MIN = auto()
    """The least value among the worlds of a tile."""
    LANE = auto()
    """The world's place in its vector."""
    PADDED = auto()
    """(the row at which loops may start, a mask). It gives the mask."""
    REDUCE = auto()
    """(term), or two factors once fused. `data` is the operation that combines terms, and the axes that it removes."""

    # What comes from or goes to the caller.
    CONST = auto()
    """`data` is the array."""
    INPUT = auto()
    """`data` is the buffer's number."""
    OUTPUT = auto()
    """(value). `data` is the buffer's number."""

    # Memory.
    VIEW = auto()
    """Other nodes' elements in any order. `data` is their ids, and those nodes."""
    LOAD = auto()
    """(a table's first row, an offset from it), and then the lane if that is another world's"""
    PUT = auto()
    """(a first row, an offset, a value, whether to write it). `data` combines it with what is there, or is None."""
    OWN = auto()
    """(value), in memory of its own that a `PUT` or a loop overwrites."""
    BLANK = auto()
    """An `OWN` whose first value does not matter."""
    ALIAS = auto()
    """(value): an `OWN` or `CARRY` that needs no copy."""

    # Control flow.
    WHILE = auto()
    """(predicate). `data` is a list of its one block."""
    COND = auto()
    """(predicates). `data` has a block for each."""
    VAR = auto()
    """A loop's variable. `data` is the `OWN` and the `CARRY` that write it."""
    RESULT = auto()
    """(a loop or branch). `data` is the `VAR` that it is, or the `CARRY` of each branch."""
    CARRY = auto()
    """(value). `data` is the node whose memory it writes."""


COMPARISONS = (Op.EQ, Op.GE, Op.GT, Op.LE, Op.LT, Op.NE)
COMMUTATIVE = frozenset({Op.ADD, Op.AND, Op.EQ, Op.MAX, Op.MIN, Op.MUL, Op.NE, Op.OR, Op.XOR})
CONTROL = frozenset({Op.WHILE, Op.COND})
EXTERNAL = frozenset({Op.CONST, Op.INPUT})
"""Nodes that are read where they are, and take no scratch memory."""
IN_MEMORY = frozenset({Op.ALIAS, Op.BLANK, Op.CARRY, Op.OWN, Op.PUT, Op.REDUCE, Op.RESULT, Op.VAR})
"""Nodes whose results are only ever read from scratch memory."""
UNSCHEDULED = EXTERNAL | {Op.VAR, Op.VIEW}
"""Nodes that have no place in the order of statements."""
NO_CODE = frozenset({Op.ALIAS, Op.BLANK, Op.RESULT})
"""Nodes that have a place in it, but emit nothing."""
