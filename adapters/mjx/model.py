"""MJX's `Model`: the numbers that can change, over an `MjModel` for all the rest."""

import enum
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from jax import Array

import steel_jax.data.model
from steel_jax.adapters.mjx import parameters
from steel_jax.adapters.mjx.source import NUMBERS, Source
from steel_jax.data.record import Record, static


class Impl(enum.Enum):
    """What `impl` reads as. To a program, this is MJX's JAX implementation."""

    JAX = "jax"


class Model(Record):
    """A pytree that reads as an `MjModel` does. `put_model` makes one."""

    _source: Source = static()
    _numbers: dict[str, Array]

    impl = Impl.JAX

    def __repr__(self) -> str:
        return f"Model(nq={self.nq}, nv={self.nv}, nu={self.nu}, nbody={self.nbody}, ngeom={self.ngeom})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._numbers:
            return self._numbers[name]
        if callable(value := getattr(self._source.m, name, None)) or value is None:
            raise AttributeError(f"steel_jax's mjx.Model has no {name!r}; the MjModel that it was made from may have")
        return np.array(value) if isinstance(value, np.ndarray) else value

    @property
    def opt(self) -> "Option":
        """The options, as `MjModel.opt`."""
        return Option(self, {})

    @property
    def native(self) -> steel_jax.data.model.Model:
        """One world's model for the rest of steel_jax."""
        return parameters.native(self._source, self._numbers)

    def replace(self, **changes: Any) -> Self:
        """A copy with the named fields changed."""
        return self.tree_replace(changes)

    def tree_replace(self, params: Mapping[str, Any]) -> Self:
        """A copy with fields such as "body_mass" or "opt.gravity" changed. A value may be an axis for `vmap`.

        Raises:
            NotImplementedError: If the change would have no effect here.
        """
        changes = dict(params)
        if isinstance(options := changes.get("opt"), Option):
            del changes["opt"]
            changes = (
                {x: v for x, v in options.model._numbers.items() if x.startswith("opt.")} | options.changes | changes
            )
        for name, value in changes.items():
            if name not in NUMBERS:
                raise NotImplementedError(
                    f"replacing {name!r} would have no effect in steel_jax. Set it on the MjModel before put_model, "
                    f"which also takes options= for the solver. These can be replaced: {', '.join(NUMBERS)}"
                )
            if isinstance(value, np.ndarray | Array) and value.ndim:
                self._check(name, value)
        return type(self)(self._source, self._numbers | changes)

    def _check(self, name: str, value: Any) -> None:
        shape = self._source.numbers[name].shape
        if value.shape[value.ndim - len(shape) :] != shape:
            raise ValueError(f"{name} needs the shape {shape}, after any axes of worlds, not {value.shape}")
        if not isinstance(value, jax.core.Tracer):
            fails, reason = parameters.unsupported(self._source, name, np.asarray(value)) or (False, "")
            if fails:
                raise NotImplementedError(f"this change of {name!r} would have no effect in steel_jax: {reason}")


class Option:
    """A model's `opt`, with the `changes` that are to go back into it."""

    def __init__(self, model: Model, changes: dict[str, Any]) -> None:
        self.model, self.changes = model, changes

    def __getattr__(self, name: str) -> Any:
        numbers = vars(self)["model"]._numbers | self.changes
        return numbers[f"opt.{name}"] if f"opt.{name}" in numbers else getattr(self.model._source.m.opt, name)

    def replace(self, **changes: Any) -> "Option":
        """A copy with the named options changed."""
        return Option(self.model, self.changes | {f"opt.{name}": x for name, x in changes.items()})

    def tree_replace(self, params: Mapping[str, Any]) -> "Option":
        """The same, from a dict."""
        return self.replace(**params)
