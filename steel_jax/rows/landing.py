"""Landings at their time within a step, in one solve.

The solved velocity is the mean over the step. A contact that lands after the fraction `theta` of it keeps its
incoming velocity until then, so its mean is `theta` times that. Along the normal this is the speculative
bias, gap / dt. Here friction gets the same target, and the Coulomb cone scales with the impulse by itself.
The next step applies the rest of the impact.
"""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.math.indexing import counter, take
from steel_jax.math.vectors import clamp, positive
from steel_jax.rows.patches import Patches, least

SLOWEST = 5e-3
"""[m/s], at a scale of 1: a slower contact is pressed shut by others, so its speed does not tell when it lands."""


def airborne_part(gap_speed: Array, incoming: Array, closing: Array, valid: Array, patches: Patches | None) -> Array:
    """[slot]: `theta`, from the `gap_speed` that just closes each gap in a step. A patch lands as one.

    `incoming` is the speed of approach at the step's start, and `closing` that after the step's forces, in m/s. A
    contact that only those forces close, as in a grasp, was never in the air.
    """
    closing = positive(closing)
    part = clamp(gap_speed * closing / (closing * closing + SLOWEST**2), 0, 1)
    part *= clamp(incoming / SLOWEST - 1, 0, 1)
    if patches is None:
        return part
    arrival = lax.stop_gradient(jnp.where(valid, gap_speed / jnp.maximum(closing, SLOWEST), jnp.inf))
    slot = counter(len(part))
    first = least(patches.patch, jnp.where(arrival > least(patches.patch, arrival), len(part) - 1, slot))
    return take(part, first)
