"""Further sweeps, for the contacts and closures that the usual ones do not hold.

Under a heavy body, a light one passes on a part of the load per sweep that is about the ratio of their masses.
With Nesterov's momentum it is about the root of that. Most steps need no further sweep, and pay for the test alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.lowering import PLAIN
from steel_jax.compiler.repeat import repeat
from steel_jax.math.indexing import add_at, take
from steel_jax.math.vectors import clamp, matvec_transposed, safe_divide
from steel_jax.solve.nesterov import Nesterov
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Solution

SWEEPS_PER_ROUND = 10
CONVERGED = 0.02
"""The part of the first error at which the sweeps end."""
SETTLING_STEPS = 5
"""A steady error of speed opens a gap of this many steps' travel, against the default position correction."""


class Violation(NamedTuple):
    """How to tell whether the first rows of a family's blocks hold. Lengths are in m, or rad for a turn."""

    missed: Array
    """[k]: by how much a row would miss its target in the step, without any impulse."""
    per_speed: Array
    """[k]: what a change of its speed takes off that."""
    per_impulse: Array
    """[k]: the same for its impulse, where it is soft."""
    gap: Array
    """[k]: where its target would leave it. Below 0 is an overlap."""
    both_ways: Array
    """[k]: 1 for an equality."""


def worst_violation(families: Sequence[Rows], violations: Sequence[Violation | None], solution: Solution) -> Array:
    """How far the worst row gives way: in this step, and for good if its error stays."""
    worst = jnp.zeros((), solution.change.tree.dtype)
    for rows, violation, impulse in zip(families, violations, solution.impulses):
        if violation is not None:
            first = jax.tree.map(lambda x: x[:, :1], rows.jacobian)
            speed = first.speed(solution.change, rows.support)[:, 0]
            missed = violation.missed - violation.per_speed * speed - violation.per_impulse * impulse[:, 0]
            depth = missed - violation.gap
            missed, depth = (jnp.where((violation.both_ways > 0) & (x < 0), -x, x) for x in (missed, depth))
            worst = jnp.maximum(worst, jnp.max(jnp.minimum(depth, SETTLING_STEPS * missed)))
    return worst


def residual(families: Sequence[Rows], solution: Solution) -> Array:
    """The largest change of its own speed that one more visit would give any row."""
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
    sweeps: Nesterov
    result: Solution
    weight: Array
    """Of the next round in the result. It falls to 0 by degrees, so the result has no jump."""


def _beyond(value: Array, bound: Array) -> Array:
    """0 up to `bound`, and 1 from half as much again."""
    return clamp(2 * (safe_divide(value, bound) - 1), 0, 1)


def converge(
    families: Sequence[Rows],
    violations: Sequence[Violation | None],
    solution: Solution,
    tolerance: Array,
    dt: Array,
    most: int,
) -> tuple[Solution, Array]:
    """`solution` after up to `most` further sweeps if its `worst_violation` is above `tolerance`, and the worst_violation that is left.

    They run until all rows have converged: a stack whose friction lagged behind its load would walk.
    """

    def one_round(fixed: tuple[Sequence[Rows], Array], rounds: Rounds) -> Rounds:
        families, enough = fixed
        sweeps = lax.fori_loop(0, SWEEPS_PER_ROUND, lambda _, x: x.leapt(families).swept(families), rounds.sweeps)
        parts = rounds.result, rounds.sweeps.solution, sweeps.solution
        result = jax.tree.map(lambda result, old, new: result + rounds.weight * (new - old), *parts)
        return Rounds(sweeps, result, jnp.minimum(rounds.weight, _beyond(residual(families, sweeps.solution), enough)))

    left = worst_violation(families, violations, solution)
    if not most:
        return solution, left
    start = Rounds(Nesterov.start(solution), solution, _beyond(left, tolerance))
    whole = tuple(rows.replace(spans=()) for rows in families)  # these sweeps are rare, so their code is kept short
    fixed, turns = (whole, CONVERGED * left / (SETTLING_STEPS * dt)), -(-most // SWEEPS_PER_ROUND)
    result = repeat("converge", one_round, lambda rounds: rounds.weight > 0, turns, fixed, start, PLAIN).result
    return result, worst_violation(families, violations, result)
