"""Point `mujoco.mjx` at this package, for code that cannot be edited."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from steel_jax.adapters.mjx import io

_ORIGINALS: dict[str, Any] = {}


def _refusing(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"steel_jax has no mjx.{name}; steel_jax.adapters.mjx.uninstall() brings MJX back")

    return refuse


def install(*, options: Mapping[str, Any] | None = None, contact_capacity: int | None = None) -> None:
    """Make `mujoco.mjx` run on steel_jax. Call it before any model is put, and before `from mujoco.mjx import step`.

    MJX must be installed, and keeps its enums and its `math`. Its functions that we lack then raise an error.

    Args:
        options: The default of `put_model`.
        contact_capacity: The same.
    """
    theirs, ours = (importlib.import_module(x) for x in ("mujoco.mjx", "steel_jax.adapters.mjx"))
    io.DEFAULTS.update(options=options, contact_capacity=contact_capacity)
    for name, value in list(vars(theirs).items()):
        if name in ours.__all__ or inspect.isfunction(value):
            _ORIGINALS.setdefault(name, value)
            setattr(theirs, name, getattr(ours, name) if name in ours.__all__ else _refusing(name))


def uninstall() -> None:
    """Undo `install`."""
    io.DEFAULTS.clear()
    while _ORIGINALS:
        setattr(importlib.import_module("mujoco.mjx"), *_ORIGINALS.popitem())
