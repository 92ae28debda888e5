"""The base of every frozen pytree in the package."""

import dataclasses
from typing import Any, Self, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**kwargs: Any) -> Any:
    """A field that is part of the tree's structure: changing it compiles again."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


def leaf(*shape: str | int, **kwargs: Any) -> Any:
    """A float array field. Each string names a count of the `Topology`. With `default=None` it is optional."""
    return dataclasses.field(metadata={"shape": shape}, **kwargs)


def present(optional: T | None) -> T:
    """An optional field that the topology calls for. `validate` has checked it."""
    assert optional is not None
    return optional


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static, leaf))
class Record:
    """Subclasses become frozen dataclasses and pytrees."""

    def __init_subclass__(cls, eq: bool = False, kw_only: bool = False) -> None:
        dataclasses.dataclass(frozen=True, eq=eq, kw_only=kw_only)(cls)
        jax.tree_util.register_dataclass(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with the named fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _leaves(record: Record | type[Record]) -> dict[str, tuple[str | int, ...]]:
    """The declared shapes. An optional field counts only in a record that has a value for it."""
    return {
        field.name: field.metadata["shape"]
        for field in dataclasses.fields(record)  # type: ignore[arg-type]
        if "shape" in field.metadata and (field.default is not None or getattr(record, field.name) is not None)
    }


def field_shapes(record: Record | type[Record], counts: object) -> dict[str, tuple[int, ...]]:
    """The shape of each `leaf` field of `record`, with named sizes read from `counts`."""
    return {
        name: tuple(size if isinstance(size, int) else getattr(counts, f"{size}_count") for size in shape)
        for name, shape in _leaves(record).items()
    }


def field_kinds(record: Record | type[Record]) -> dict[str, str | int]:
    """What the first axis of each `leaf` field of `record` counts."""
    return {name: shape[0] for name, shape in _leaves(record).items() if shape}
