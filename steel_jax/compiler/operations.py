"""JAX primitives applied to arrays, in SSA form: what a jaxpr is flattened to."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """An array in SSA form: an input, a constant, or a result of its `producer`."""

    shape: tuple[int, ...]
    dtype: Any
    constant: np.ndarray | None = None
    producer: "Operation | None" = None
    reduced: tuple[int, ...] = ()
    """The axes that a later reduction removes."""


@dataclasses.dataclass(eq=False, slots=True)
class Operation:
    """One JAX primitive, applied to values."""

    name: str
    params: Mapping[str, Any]
    inputs: list[Value]
    outputs: list[Value]
    origin: tuple[JaxprEqn, ...] = ()
    """The calls that it was inlined from, and its own equation."""
