"""MJX's `Data`: the state and the inputs as leaves, and all else on demand."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state

from steel_jax.adapters.mjx.derived import FIELDS, Derived
from steel_jax.adapters.mjx.instant import INPUTS, Instant, converted, unpacked
from steel_jax.adapters.mjx.model import Impl
from steel_jax.adapters.mjx.source import Source
from steel_jax.compiler.call import jit_current
from steel_jax.data.record import Record, static
from steel_jax.data.state import State, Status
from steel_jax.math.indexing import choose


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
        if jnp.ndim(self._instant.dt) or not isinstance(self._instant.inputs["qpos"], jax.core.Tracer):
            return _read(self._source, name, self._instant)
        return getattr(derived(self), name)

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
        return converted(self._source, model, unpacked(self._source, self._instant.numbers), inputs, self._solver)[1]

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
    """That of one world. The reads of one trace share it."""
    kept, trace = vars(data._instant), get_opaque_trace_state()
    if not isinstance(data._instant.inputs["qpos"], jax.core.Tracer):
        return Derived(data._source, data._instant)
    if "_derived" not in kept or kept["_derived"][0] != trace:
        kept["_derived"] = trace, Derived(data._source, data._instant)
    return kept["_derived"][1]


@functools.partial(jit_current, static_argnums=[0, 1])
def _read(source: Source, name: str, instant: Instant) -> Any:
    read: Callable[[Instant], Any] = lambda instant: getattr(Derived(source, instant), name)  # noqa: E731
    for _ in range(instant.dt.ndim):
        read = jax.vmap(read)
    return read(instant)
