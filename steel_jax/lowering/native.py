"""One native CPU function for many small operations."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata


def as_native_function(function: Callable[[Sequence[Array]], list[Array]], args: Sequence[Array]) -> list[Array]:
    """`function(args)`, compiled by XLA as one function.

    XLA's CPU runtime dispatches each fused operation separately, which costs more than these small
    operations do. It marks small loops with the attributes below to avoid that, and so do we.
    """

    @jax.jit
    def call(*passed: Array | None) -> tuple[list[Array], list[Array]]:
        results = function([jnp.zeros_like(x) if given is None else given for x, given in zip(args, passed)])
        # XLA aborts on such a function if it has a parameter that nothing reads.
        return results, [x.ravel()[0] for x in passed if x is not None]

    results = call(*(x if x.size else None for x in args))
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")[0]
