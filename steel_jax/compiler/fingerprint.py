"""A digest of the code that makes a kernel, so that compiled code can be found again without tracing it."""

import hashlib
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import llvmlite
import numpy as np

from steel_jax.compiler.cache import digest

_PACKAGE = Path(__file__).parents[1]
_OUTSIDE_KERNELS = ("adapters", "envs", "sysid", "viewing", "torch_bridge", "__init__")
_SOURCES = {
    ".".join(("steel_jax", *parts)): hashlib.sha256(path.read_bytes()).hexdigest()
    for path in sorted(_PACKAGE.rglob("*.py"))
    if set(parts := path.relative_to(_PACKAGE).with_suffix("").parts).isdisjoint(_OUTSIDE_KERNELS)
}
"""Read at import: a file that is edited later is not the code that runs."""


def fingerprint() -> str:
    """Covers the files, and also what was reloaded or patched since, as in a notebook."""
    loaded = [list(_described(vars(sys.modules[name]), True)) for name in _SOURCES if name in sys.modules]
    return digest(_SOURCES, loaded, jax.__version__, np.__version__, llvmlite.__version__)


def _described(names: Any, with_classes: bool) -> Iterator[Any]:
    for name, value in list(names.items()):
        if isinstance(value, property):
            value = value.fget
        value = getattr(value, "__wrapped__", value) if callable(value) else value
        if isinstance(value, int | float):
            yield name, value
        elif isinstance(value, types.FunctionType):
            yield name, _instructions(value.__code__)
        elif with_classes and isinstance(value, type) and value.__module__ == names["__name__"]:
            yield name, list(_described(vars(value), False))


def _instructions(code: types.CodeType) -> Any:
    constants = [
        _instructions(x) if isinstance(x, types.CodeType) else sorted(map(repr, x)) if isinstance(x, frozenset) else x
        for x in code.co_consts
    ]
    return code.co_code, code.co_names, constants
