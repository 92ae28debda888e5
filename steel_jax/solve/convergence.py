"""Extra PGS sweeps with Nesterov momentum, for the contacts and closures that the usual ones leave violated.

Under a heavy body, a light one passes on a fraction of the load per sweep that is about the ratio of their masses.
With momentum it is about the square root of that. Most steps need no extra sweep, and pay for the test alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.backend import PLAIN
from steel_jax.compiler.repeat import repeat
from steel_jax.math.indexing import add_at, take
from steel_jax.math.vectors import clamp, matvec_transposed, safe_divide
from steel_jax.solve.nesterov import Nesterov
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Solution

SWEEPS_PER_ROUND = 10
"""The residual is tested after this many sweeps."""
CONVERGED = 0.02
"""The fraction of the first error at which the sweeps end."""
SETTLING_STEPS = 5
"""A steady error of speed opens a gap of this many steps' travel: 1 over the default Baumgarte factor."""
BLEND_SLOPE = 2
"""A round counts in full from 1 + 1 / `BLEND_SLOPE` times its threshold."""


class Violation(NamedTuple):
    """The position error of the first row in each of k blocks, as an affine function. It is in m or rad."""

    error: Array
    """[k]: by how much a row would miss its target in the step, without any impulse."""
    per_speed: Array
    """[k] in s: what a change of its speed takes off that."""
    per_impulse: Array
    """[k]: the same for its impulse, where it is soft."""
    gap: Array
    """[k]: the gap that its target would leave. Below 0 is penetration."""
    both_ways: Array
    """[k]: 1 for a bilateral row, and 0 for a unilateral one."""


def worst_violation(families: Sequence[Rows], violations: Sequence[Violation | None], solution: Solution) -> Array:
    """The largest error that a row has after this step, and would keep under Baumgarte stabilisation."""
    worst = jnp.zeros((), solution.change.tree.dtype)
    for rows, violation, impulse in zip(families, violations, solution.impulses):
        if violation is not None:
            first = jax.tree.map(lambda x: x[:, :1], rows.jacobian)
            speed = first.speed(solution.change, rows.support)[:, 0]
            error = violation.error - violation.per_speed * speed - violation.per_impulse * impulse[:, 0]
            depth = error - violation.gap
            error, depth = (jnp.where((violation.both_ways > 0) & (x < 0), -x, x) for x in (error, depth))
            worst = jnp.maximum(worst, jnp.max(jnp.minimum(depth, SETTLING_STEPS * error)))
    return worst


def residual(families: Sequence[Rows], solution: Solution) -> Array:
    """The largest change of its own speed, in m/s or rad/s, that one more visit would give any row."""
    worst = jnp.zeros((), solution.change.tree.dtype)
    for rows, old in zip(families, solution.impulses):
        load = old[:, 0]
        others = jnp.zeros_like(load)
        if rows.patch is not None:
            others = take(add_at(others, rows.patch, load), rows.patch) - load
        step = (
            jax.vmap(rows.law)(rows.coefficients, rows.jacobian.speed(solution.change, rows.support), old, others) - old
        )
        worst = jnp.maximum(worst, jnp.max(jnp.abs(matvec_transposed(rows.jacobian.product(rows.pushes), step))))
    return worst


class Rounds(NamedTuple):
    """The state of the loop over rounds of extra sweeps."""

    sweeps: Nesterov
    result: Solution
    weight: Array
    """The next round's weight in `result`. It falls to 0 gradually, so the result is continuous."""


def _blend_weight(value: Array, bound: Array) -> Array:
    """0 up to `bound`, and then a ramp to 1."""
    return clamp(BLEND_SLOPE * (safe_divide(value, bound) - 1), 0, 1)


def converge(
    families: Sequence[Rows],
    violations: Sequence[Violation | None],
    solution: Solution,
    tolerance: Array,
    dt: Array,
    most: int,
) -> tuple[Solution, Array]:
    """`solution` after up to `most` extra sweeps, and its `worst_violation`.

    The sweeps start if the violation is above `tolerance` [m]. They run until all rows have converged: a stack whose
    friction lagged behind its load would walk.
    """

    def one_round(fixed: tuple[Sequence[Rows], Array], rounds: Rounds) -> Rounds:
        families, enough = fixed
        sweeps = lax.fori_loop(
            0, SWEEPS_PER_ROUND, lambda _, x: x.extrapolated(families).swept(families), rounds.sweeps
        )
        parts = rounds.result, rounds.sweeps.solution, sweeps.solution
        result = jax.tree.map(lambda result, old, new: result + rounds.weight * (new - old), *parts)
        return Rounds(
            sweeps, result, jnp.minimum(rounds.weight, _blend_weight(residual(families, sweeps.solution), enough))
        )

    violation = worst_violation(families, violations, solution)
    if not most:
        return solution, violation
    start = Rounds(Nesterov.start(solution), solution, _blend_weight(violation, tolerance))
    whole = tuple(rows.replace(spans=()) for rows in families)  # these sweeps are rare, so their code is kept short
    fixed, most_rounds = (whole, CONVERGED * violation / (SETTLING_STEPS * dt)), -(-most // SWEEPS_PER_ROUND)
    result = repeat("converge", one_round, lambda rounds: rounds.weight > 0, most_rounds, fixed, start, PLAIN).result
    return result, worst_violation(families, violations, result)
