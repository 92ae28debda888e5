"""Point `mujoco.mjx` at this package, for code that cannot be edited."""

import functools
import importlib
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from steel_jax.adapters.mjx import io

_ORIGINALS: dict[tuple[Any, str], Any] = {}
_FAR = 1e9
"""Stands for an infinite bound. Its square is finite."""


def _patch(module: Any, name: str, value: Any) -> None:
    _ORIGINALS.setdefault((module, name), getattr(module, name))
    setattr(module, name, value)


def _with_finite_bounds(tolerance: Callable[..., Any]) -> Callable[..., Any]:
    """Playground's reward function has the gradient 0 times infinity within bounds of which one is infinite."""

    def mended(x: Any, bounds: Any = (0.0, 0.0), *args: Any, **keywords: Any) -> Any:
        ends = (math.copysign(_FAR, end) if isinstance(end, float) and math.isinf(end) else end for end in bounds)
        return tolerance(x, tuple(ends), *args, **keywords)

    return mended


@functools.wraps(io.put_model)
def _put_model(*args: Any, **keywords: Any) -> Any:
    """Playground may be imported after `install`, but not after its model is put."""
    rewards = sys.modules.get("mujoco_playground._src.reward")
    if rewards and (rewards, "tolerance") not in _ORIGINALS:
        _patch(rewards, "tolerance", _with_finite_bounds(rewards.tolerance))
    return io.put_model(*args, **keywords)


def _refusing(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"steel_jax has no mjx.{name}; steel_jax.adapters.mjx.uninstall() brings MJX back")

    return refuse


def install(*, options: Mapping[str, Any] | None = None, contact_capacity: int | None = None) -> None:
    """Make `mujoco.mjx` run on steel_jax. Call it before any model is put, and before `from mujoco.mjx import step`.

    MJX must be installed, and keeps its enums and its `math`. Its functions that we lack then raise an error.
    MuJoCo Playground's `tolerance` keeps its values, and gets a finite gradient.

    Args:
        options: The default of `put_model`.
        contact_capacity: The same.
    """
    theirs, ours = (importlib.import_module(x) for x in ("mujoco.mjx", "steel_jax.adapters.mjx"))
    io.DEFAULTS.update(options=options, contact_capacity=contact_capacity)
    for name, value in list(vars(theirs).items()):
        if name in ours.__all__ or inspect.isfunction(value):
            _patch(theirs, name, getattr(ours, name) if name in ours.__all__ else _refusing(name))
    _patch(theirs, "put_model", _put_model)


def uninstall() -> None:
    """Undo `install`."""
    io.DEFAULTS.clear()
    while _ORIGINALS:
        (module, name), value = _ORIGINALS.popitem()
        setattr(module, name, value)
