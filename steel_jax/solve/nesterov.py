"""PGS one sweep at a time, for the options that act between sweeps: Nesterov momentum, and delayed friction."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.solve import laws
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Solution, sweep


class Nesterov(NamedTuple):
    """The state of PGS with Nesterov momentum: each sweep starts from extrapolated impulses.

    The momentum restarts when a sweep has pulled against it (adaptive restart; O'Donoghue and Candès, 2015).
    """

    solution: Solution
    last: tuple[Array, ...]
    """[k, r] per family: the impulses one sweep before `solution`."""
    momenta: tuple[Array, ...]
    """[k, r] per family: what the last extrapolation added."""
    age: Array
    """The number of sweeps since the last restart."""

    @classmethod
    def start(cls, solution: Solution) -> "Nesterov":
        """The state at `solution`, with no momentum."""
        momenta = tuple(map(jnp.zeros_like, solution.impulses))
        return cls(solution, solution.impulses, momenta, -jnp.ones((), solution.change.tree.dtype))

    def extrapolated(self, families: Sequence[Rows], restart: Array | bool = False) -> "Nesterov":
        """The impulses moved on along their last change, by the factor (age - 1) / (age + 2)."""
        change, impulses = self.solution
        steps = [now - then for now, then in zip(impulses, self.last)]
        along = sum(jnp.sum((step - momentum) * momentum) for step, momentum in zip(steps, self.momenta))
        age = jnp.where((along < 0) | restart, 0, self.age + 1)
        factor = jnp.maximum(age - 1, 0) / (age + 2)
        # A clamp never takes an impulse back, so it could not undo an overshoot.
        momenta = tuple((rows.law.kind is not laws.Clamp) * factor * step for rows, step in zip(families, steps))
        for rows, momentum in zip(families, momenta):
            change = rows.pushes.push(change, rows.support, momentum)
        return Nesterov(Solution(change, tuple(map(jnp.add, impulses, momenta))), impulses, momenta, age)

    def swept(self, families: Sequence[Rows]) -> "Nesterov":
        """The state after one PGS sweep."""
        now = [rows.replace(impulse=impulse) for rows, impulse in zip(families, self.solution.impulses)]
        return self._replace(solution=sweep(now, self.solution.change, 1))


def nesterov_pgs(
    families: Sequence[Rows],
    change: ScaledVelocity,
    iterations: int,
    *,
    early: Sequence[Rows],
    switch: int,
    momentum: bool,
) -> Solution:
    """`sweep`, with Nesterov `momentum` or without. Sweeps before number `switch` use `early`'s coefficients."""
    if not (momentum or switch) or not families:
        return sweep(families, change, iterations)

    def one_sweep(number: Array, state: Nesterov) -> Nesterov:
        now = [
            rows.replace(coefficients=jnp.where(number < switch, first.coefficients, rows.coefficients))
            for rows, first in zip(families, early)
        ]
        return (state.extrapolated(families, number == switch) if momentum else state).swept(
            now if switch else families
        )

    start = Nesterov.start(Solution(change, tuple(rows.impulse for rows in families)))
    return lax.fori_loop(0, iterations, one_sweep, start).solution
