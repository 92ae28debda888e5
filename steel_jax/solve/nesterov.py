"""Sweeps taken one at a time, for the options that act between them: momentum, and friction that starts late."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.solve import laws
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Solution, sweep


class Nesterov(NamedTuple):
    """Sweeps that start from the impulses carried on along their last change.

    The run starts again when a sweep has pulled against that (O'Donoghue and Candès, 2015).
    """

    solution: Solution
    last: tuple[Array, ...]
    leaps: tuple[Array, ...]
    run: Array

    @classmethod
    def start(cls, solution: Solution) -> "Nesterov":
        leaps = tuple(map(jnp.zeros_like, solution.impulses))
        return cls(solution, solution.impulses, leaps, -jnp.ones((), solution.change.tree.dtype))

    def leapt(self, families: Sequence[Rows], restart: Array | bool = False) -> "Nesterov":
        change, impulses = self.solution
        steps = [now - then for now, then in zip(impulses, self.last)]
        along = sum(jnp.sum((step - leap) * leap) for step, leap in zip(steps, self.leaps))
        run = jnp.where((along < 0) | restart, 0, self.run + 1)
        part = jnp.maximum(run - 1, 0) / (run + 2)
        # A clamp never takes an impulse back, so it could not mend a leap too far.
        leaps = tuple((rows.law.kind is not laws.Clamp) * part * step for rows, step in zip(families, steps))
        for rows, leap in zip(families, leaps):
            change = rows.pushes.push(change, rows.support, leap)
        return Nesterov(Solution(change, tuple(map(jnp.add, impulses, leaps))), impulses, leaps, run)

    def swept(self, families: Sequence[Rows]) -> "Nesterov":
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
    """`sweep`, with the coefficients of `early` in the passes before number `switch`, and with `momentum` or not."""
    if not (momentum or switch) or not families:
        return sweep(families, change, iterations)

    def one_sweep(number: Array, state: Nesterov) -> Nesterov:
        now = [
            rows.replace(coefficients=jnp.where(number < switch, first.coefficients, rows.coefficients))
            for rows, first in zip(families, early)
        ]
        return (state.leapt(families, number == switch) if momentum else state).swept(now if switch else families)

    start = Nesterov.start(Solution(change, tuple(rows.impulse for rows in families)))
    return lax.fori_loop(0, iterations, one_sweep, start).solution
