"""The base of static data: read-only NumPy arrays, names and counts that compare by content."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def empty(*columns: int) -> Any:
    """A table that has no rows unless it is given."""
    return dataclasses.field(default_factory=lambda: np.zeros((0, *columns)))


def narrowed(tables: T) -> T:
    """A pytree of NumPy tables, with its 64-bit integers as int32. Use it for any table that is kept.

    JAX 0.10 remembers the precision in which it first saw an array. Indexing with a kept int64 one then fails once
    `jax_enable_x64` has changed.
    """
    return jax.tree.map(
        lambda x: x.astype(np.int32) if isinstance(x, np.ndarray) and x.dtype == np.int64 else x, tables
    )


def derived(function: Callable[..., T]) -> Callable[..., T]:
    """Keeps a function's result with its first argument, as `functools.cached_property` does.

    Each kernel is traced on a copy of its tables, so it never sees a result of code that has changed since.
    """

    @functools.wraps(function)
    def kept(tables: "Tables", *args: Hashable) -> T:
        results = vars(tables).setdefault("_derived", {})
        if (function, args) not in results:
            results[function, args] = function(tables, *args)
        return results[function, args]

    return kept


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tables:
    """A field is a tuple of strings, an `int`, or an array: of int32, unless `FLOAT_FIELDS` names it."""

    FLOAT_FIELDS: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type == tuple[str, ...]:
                value = tuple(map(str, value))
            elif field.type is int:
                value = int(value)
            else:
                value = np.array(value, np.float32 if field.name in self.FLOAT_FIELDS else np.int32)
                value.flags.writeable = False
            object.__setattr__(self, field.name, value)

    def fields(self) -> dict[str, Any]:
        """Each field's value, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def content(self) -> str:
        """A text that is equal for equal tables, in any process."""
        values = list(self.fields().values())
        return json.dumps(values, default=lambda array: (array.shape, hashlib.sha256(array.tobytes()).hexdigest()))

    def compiled_content(self) -> tuple[Any, ...]:
        """What a kernel's code depends on. The physics reads names only to word an error."""
        return tuple(len(value) if isinstance(value, tuple) else value for value in self.fields().values())

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves behind what has been derived from the fields."""
        return self.fields()

    def __hash__(self) -> int:
        return hash(self.content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.content == other.content

    def replace(self, **changes: Any) -> Self:
        """A copy with the named fields changed."""
        return dataclasses.replace(self, **changes)
