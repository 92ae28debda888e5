"""Whether a visit can change a block's impulse; see `Rows.wakes`."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any
from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.math.indexing import row
from steel_jax.solve.records import Rows

ROUNDING = 1e-4
"""A relative error of a speed: more than two orders of summing it can differ by."""


def other_load(block: Rows, loads: Array | None, old: Array) -> Array:
    """The summed normal impulse of the other blocks in the patch."""
    if block.patch is None or loads is None:
        return jnp.zeros((), old.dtype)
    load = row(loads, block.patch) - old[0]
    return load - lax.stop_gradient(jnp.minimum(load, 0))  # only rounding takes it below 0


def is_woken(block: Rows, speed: Array, old: Array, load: Array) -> Array | bool:
    """Whether a block has an impulse `old`, or its normal `speed` or its patch's `load` can give it one."""
    return block.wakes is None or (speed < block.wakes[0]) | (load > block.wakes[1]) | jnp.any(old != 0)


def may_act(rows: Rows, k: Array, change: ScaledVelocity, impulses: Array, loads: Array | None) -> Array:
    """Whether block `k` is woken, or nearly. That takes no sum if it has an impulse in any world of the tile."""

    def by_speed(_: Array) -> Array:
        block, old = row((rows, impulses), k)
        speed = block.jacobian.speed(change, block.support)[0]
        return jnp.array(is_woken(block, speed - ROUNDING * (1 + jnp.abs(speed)), old, other_load(block, loads, old)))

    loaded = jnp.any(row(impulses, k) != 0)
    return lax.cond(~tile_any(loaded), by_speed, lambda loaded: loaded, loaded)
