"""MJX's `Data`: the state and the inputs as leaves, and all else on demand."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.adapters.mjx.derived import FIELDS, Derived
from steel_jax.adapters.mjx.instant import INPUTS, Instant, converted, unpacked
from steel_jax.adapters.mjx.model import Impl
from steel_jax.adapters.mjx.source import Source
from steel_jax.compiler.call import fused, jit_current
from steel_jax.data.record import Record, static
from steel_jax.data.state import State, Status
from steel_jax.math.indexing import choose
from steel_jax.pipeline.step import backend_of

_IN_XLA = ("contact", "qacc_smooth")
"""One has integers and the other a linear solve, which a kernel cannot give."""


class Data(Record):
    """A pytree that reads as an `MjData` does. `make_data` makes one.

    Fields such as `xpos` and `sensordata` are computed when they are read, for the last call of `step` or `forward`.
    """

    _source: Source = static()
    time: Array
    qpos: Array
    qvel: Array
    act: Array
    ctrl: Array
    qfrc_applied: Array
    xfrc_applied: Array
    eq_active: Array
    mocap_pos: Array
    mocap_quat: Array
    qacc: Array
    qfrc_inverse: Array
    userdata: Array
    _solver: State
    """The memory, flags and history. Its other fields are None."""
    _instant: Instant

    impl = Impl.JAX

    def __repr__(self) -> str:
        return f"Data(time={self.time}, qpos={self.qpos}, qvel={self.qvel})"

    def __getattr__(self, name: str) -> Any:
        if name == "_impl":
            return self
        if name not in FIELDS:
            raise AttributeError(f"steel_jax's mjx.Data has no {name!r}. Besides the state, it has {', '.join(FIELDS)}")
        return _read(self._source, name, self._instant)

    def __getitem__(self, index: Any) -> Self:
        return jax.tree.map(lambda x: x[index], self)

    @property
    def status(self) -> Status:
        """The flags of steel_jax, which `check` explains. They stay set until the `Data` is replaced."""
        return self._solver.status

    @property
    def native(self) -> State:
        """One world's present state, for the rest of steel_jax. It goes with `Model.native`."""
        inputs, model = {name: getattr(self, name) for name in INPUTS}, self._source.native
        return converted(self._source, model, unpacked(self._source, self._instant.numbers), inputs, self._solver)[0]

    def replace(self, **changes: Any) -> Self:
        """A copy with the named fields changed. Only the state and the inputs can be."""
        own = [field.name for field in dataclasses.fields(self)]
        for name in changes.keys() - own:
            raise NotImplementedError(
                f"replacing {name!r} would have no effect in steel_jax. These can be replaced: "
                + ", ".join(x for x in own if x[0] != "_")
            )
        return super().replace(**changes)

    def tree_replace(self, params: Mapping[str, Any]) -> Self:
        """The same, from a dict."""
        return self.replace(**params)

    def where(self, done: Array, other: Self) -> Self:
        """`other` in the worlds that are `done`, and this in the rest."""
        return choose(jnp.asarray(done).astype(bool), other, self)


def derived(data: Data) -> Derived:
    """That of one world."""
    return Derived(data._source, data._instant)


@functools.partial(jit_current, static_argnums=[0, 1])
def _read(source: Source, name: str, instant: Instant) -> Any:
    def field(instant: Instant) -> Any:
        return getattr(Derived(source, instant), name)

    read: Callable[[Instant], Any] = field
    if name not in _IN_XLA:
        read = functools.partial(fused, "field", field, backend=backend_of(source.options))
    for _ in range(instant.dt.ndim):
        read = jax.vmap(read)
    return read(instant)
