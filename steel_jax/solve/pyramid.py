"""The projection of a contact on MuJoCo's friction pyramid.

Each direction of friction has two edges, `normal ± friction * direction`. An edge is a soft row that can only push.
The block keeps the usual rows, and a visit works out the edges' impulses from theirs.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import positive, safe_divide, vector


class Pyramid(NamedTuple):
    """A `Law` for a normal row and k rows of friction. A visit solves for each pair of edges in turn."""

    free_speed: Array
    """[1 + k]: without any impulse, with the bias added."""
    delassus: Array
    """[1 + k, 1 + k]"""
    friction: Array
    """[k]: the coefficients."""
    has: Array
    """[k]: 1 for a direction that has edges. Without friction, the first has two along the normal."""
    compliance: Array
    """That of one edge."""
    inverse: Array
    """[k, 5]: 1 over the coefficient, over each edge's diagonal and over the pair's determinant; and their coupling."""

    @classmethod
    def of(
        cls,
        free_speed: Array,
        delassus: Array,
        friction: Array,
        has: Array,
        compliance: Array,
        cfm: Array | float,
        rate: float,
    ) -> "Pyramid":
        """For [slot] contacts. `cfm` and the relaxation factor `rate` only change how fast the visits converge."""
        normal, cross = delassus[:, :1, 0], friction * delassus[:, 1:, 0]
        own = friction * friction * vector(*(delassus[:, j, j] for j in range(1, delassus.shape[1])))
        give = (compliance + cfm)[:, None]
        diagonals = [normal + own + give + sign * 2 * cross for sign in (1, -1)]
        determinant = (2 * normal + give) * (2 * own + give) - 4 * cross * cross
        inverses = [jnp.where(has, rate * safe_divide(1.0, x, 0.0), 0) for x in diagonals]
        inverse = vector(
            safe_divide(1.0, friction, 0.0),
            *inverses,
            safe_divide(rate * diagonals[1], determinant, 0.0) * has,
            (normal - own) / rate,
        )
        return cls(free_speed, delassus, friction, has.astype(friction.dtype), compliance, inverse)

    def _sums(self, load: Array, differences: list[Array]) -> list[Array]:
        """The sum of each pair's impulses. The edges share the `load` as evenly as their `differences` let them."""
        least, has = [jnp.abs(x) for x in differences], jnp.unstack(self.has)
        level = load / sum(has)
        for _ in least[1:]:
            spare = load - sum(jnp.where(x > level, x, 0) for x in least)
            level = jnp.minimum(
                level, spare / jnp.maximum(sum(jnp.where(x > level, 0, y) for x, y in zip(least, has)), 1)
            )
        return [jnp.where(x > level, x, y * level) for x, y in zip(least, has)]

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`. There are no patches, so `other_load` is not used."""
        (load, *grips), delassus = jnp.unstack(impulse), [jnp.unstack(x) for x in jnp.unstack(self.delassus)]
        inverses = [jnp.unstack(x) for x in jnp.unstack(self.inverse)]
        differences = [grip * inverse[0] for grip, inverse in zip(grips, inverses)]
        sums = self._sums(load, differences)
        # Momentum can take an impulse out of the pyramid, and the sums then exceed its load.
        speeds = [x + row[0] * (sum(sums) - load) for x, row in zip(jnp.unstack(speed + self.free_speed), delassus)]
        for j, (mu, (_, first, second, both, coupling)) in enumerate(zip(jnp.unstack(self.friction), inverses)):
            old = 0.5 * (sums[j] + differences[j]), 0.5 * (sums[j] - differences[j])
            up, down = (speeds[0] + sign * mu * speeds[1 + j] + self.compliance * x for sign, x in zip((1, -1), old))
            # The first edge's impulse if the second lets go, and if it does not.
            alone, shared = old[0] - first * (up - coupling * old[1]), old[0] - both * (up - coupling * second * down)
            plus = positive(jnp.where((alone < shared) == (coupling > 0), alone, shared))
            minus = positive(old[1] - second * (down + coupling * (plus - old[0])))
            push, grip = plus + minus - sums[j], mu * (plus - minus)
            speeds = [x + row[0] * push + row[1 + j] * (grip - mu * differences[j]) for x, row in zip(speeds, delassus)]
            sums[j], grips[j] = plus + minus, grip
        return jnp.stack([sum(sums), *grips])
