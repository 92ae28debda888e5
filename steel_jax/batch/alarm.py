"""One warning, from inside `jit`, if more than a few episodes are flagged."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.state import Status

FEW_EPISODES, FEW_WORLDS = 10, 0.05
"""There is no warning up to this many flagged episodes, or up to this fraction of a batch."""


@jax.custom_batching.custom_vmap
def _over_worlds(counts: Array) -> Array:
    """The sum over every `vmap` around it, so that a batch takes one branch and makes one call to the host."""
    return counts


@_over_worlds.def_vmap
def _summed(size: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _over_worlds(counts.sum(0)), False


class Alarm:
    """Counts flagged episodes on the host. A step that flags none does not call it.

    The `message` has places for the `count` and the `causes`. With `few=0` it comes at the first flag.
    """

    def __init__(self, message: str, *, few: int = 1) -> None:
        self._message, self._few = message, few
        self._counts = np.zeros(1 + len(Status.__annotations__), int)
        self._has_warned = False

    def note(self, status: Status) -> Array:
        """Count one world's episode, if `status` has a flag. The result is False, and a flag must depend on it."""
        flags = jnp.stack(jax.tree.leaves(lax.stop_gradient(status))) != 0
        counts = _over_worlds(jnp.concatenate([jnp.stack([True, flags.any()]), flags]).astype(jnp.int32))
        # A callback with an effect would add a millisecond to every call of the compiled function.
        return lax.cond(counts[1] > 0, lambda: jax.pure_callback(self._add, np.False_, counts), lambda: np.False_)

    def _add(self, counts: np.ndarray) -> np.bool_:
        worlds, *flagged = np.asarray(counts)
        self._counts += flagged
        if self._counts[0] > self._few * max(FEW_EPISODES, FEW_WORLDS * worlds) and not self._has_warned:
            self._has_warned = True
            causes = ", ".join(f"{name} in {n}" for name, n in zip(Status.__annotations__, self._counts[1:]) if n)
            warnings.warn(self._message.format(count=self._counts[0], causes=causes), RuntimeWarning, stacklevel=1)
        return np.False_
