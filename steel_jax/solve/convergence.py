"""Accelerated PGS that each world leaves when its own residual is small, as one primitive with an adjoint.

Each sweep starts ahead of the last one's result, by a rising factor times the last change (Nesterov momentum). The
momentum restarts when a sweep's step turns or grows (after O'Donoghue and Candès, 2015). If the step undoes the last
one, as when friction cycles, the next sweep starts halfway between the two.

The factors and the number of sweeps take a few fixed values, so they have no derivative. Factors that follow the
residual smoothly, as conjugate gradients' do, make the result's slope grow by orders of magnitude within 30 steps.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.backend import PLAIN
from steel_jax.compiler.call import Adjoint, call_kernel
from steel_jax.compiler.tile_min import tile_any, tile_min
from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.math.indexing import add_at, choose, row, set_row, take
from steel_jax.math.vectors import matvec_transposed, vector
from steel_jax.solve import spans
from steel_jax.solve.records import Rows
from steel_jax.solve.sweep import Problem, Solution, Sweeping, Unsweeping, one_sweep, undo_sweep

EARLY_SHARE, PATIENCE = 0.1, 0.7
"""The early sweeps end at `EARLY_SHARE` of the contacts' load, times `PATIENCE` for each that is still to come."""
LEAST_SHARE = 3e-5
"""No solve aims below this fraction of its first residual."""
RESTART = 0.3, 1.1
"""The momentum builds up while the overlap of two steps, and the residual, stay above and below these fractions of the
last residual."""


class Plan(NamedTuple):
    """How many sweeps a solve may take."""

    early: int
    """Up to so many, the sweeps aim far below the tolerance."""
    most: int


class Convergence(NamedTuple):
    """How a solve went. A residual is the sum of the squares of a sweep's steps, each times its `Rows.weight`."""

    sweeps: Array
    first: Array
    """The first sweep's residual. `halfway` is that after half of `Plan.most`."""
    halfway: Array
    last: Array
    tolerance: Array
    """That of the single rows in the last sweep. It is at most 1."""
    shares: Array
    """[family]: the last residual, each part over its tolerance. The solve has converged if the sum is at most 1."""


class Control(NamedTuple):
    """What the acceleration and the stopping test hand from sweep to sweep."""

    steps: tuple[Array, ...]
    """[k, r] for each family: what the last sweep changed, times the weights."""
    load: Array
    """[2]: the size of the contacts' impulses, measured like a residual: of all, and of those on trees."""
    age: Array
    """The number of sweeps since the last restart."""
    convergence: Convergence

    def runs(self, plan: Plan) -> Array:
        """Whether another sweep follows."""
        sweeps, *_, shares = self.convergence
        return (sweeps == 0) | ((jnp.sum(shares) > 1) & (sweeps < plan.most))


def converge(
    families: Sequence[Rows], change: ScaledVelocity, plan: Plan, least: Array
) -> tuple[Solution, Convergence]:
    """Sweeps from the families' `impulse`, which `change` contains, until the residual is within its tolerance.

    That is at most 1. Rows that bear no contact are solved to `least`: nothing else in them is less exact.
    """
    (change, impulses), report = call_kernel(
        "converge",
        functools.partial(_forward, plan),
        (Problem(spans.split(families), change), lax.stop_gradient(least)),
        PLAIN,
        adjoint=Adjoint(functools.partial(_run, plan, True), functools.partial(_adjoint, plan)),
    )
    shares = vector(*map(sum, spans.regrouped(families, jnp.unstack(report.shares))))
    solution = Solution(change, tuple(map(jnp.concatenate, spans.regrouped(families, impulses))))
    return solution, lax.stop_gradient(report._replace(shares=shares))


def _plus(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def _minus(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.subtract, a, b)


def _times(factor: Array, tree: Any) -> Any:
    return jax.tree.map(lambda x: factor * x, tree)


def _where_live(families: Sequence[Rows], solution: Solution, others: Solution | None = None) -> Solution:
    """`solution`, with 0 or `others` for contacts that cannot act. The compiler can then skip the padding."""
    impulses = (
        x if rows.wakes is None else choose((rows.idle_below < jnp.inf) | jnp.any(rows.impulse != 0, 1), x, other)
        for rows, x, other in zip(families, solution.impulses, others.impulses if others else itertools.repeat(0.0))
    )
    return solution._replace(impulses=tuple(impulses))


def _load(families: Sequence[Rows], weighted: Sequence[Array]) -> Array:
    """`Control.load` of these `weighted` impulses."""
    total = jnp.zeros(2, weighted[0].dtype)
    for rows, x in zip(families, weighted):
        if rows.on_tree is not None:
            squares = jnp.sum(x * x, 1)
            total += vector(jnp.sum(squares), jnp.sum(jnp.where(rows.on_tree > 0, squares, 0)))
    return total


def _tolerances(plan: Plan, sweeps: Array, first: Array, load: Array, least: Array) -> Array:
    """[2]: for the contacts and for the single rows, after so many `sweeps`. Over 12 early ones lower the floor too."""
    patience = jnp.exp(2 * math.log(PATIENCE) * (plan.early - sweeps))
    share = jnp.where(sweeps < plan.early - 1, EARLY_SHARE**2 * patience, 1)
    floor = (least**2 + LEAST_SHARE**2 * first) * jnp.minimum(patience / PATIENCE ** (2 * 12), 1)
    rounding = (10 * float(jnp.finfo(first.dtype).eps)) ** 2 * (first + least)
    return jnp.minimum(share * load + floor + rounding, 1)


def _after(
    plan: Plan, families: Sequence[Rows], before: Control, step: Solution, least: Array
) -> tuple[Control, Array]:
    """The control after a sweep that made this `step`, and the factor of the next extrapolation."""
    old, steps = before.convergence, _weighted(families, step)
    parts = [jnp.sum(x * x) for x in steps]
    last = sum(parts[1:], parts[0])
    first, load = jnp.where(old.sweeps == 0, last, old.first), jnp.maximum(before.load, _load(families, steps))
    of_contacts, of_singles = jnp.unstack(_tolerances(plan, old.sweeps, first, load, least))
    shares = vector(*(x / (of_singles if rows.on_tree is None else of_contacts) for rows, x in zip(families, parts)))
    halfway = jnp.where(2 * old.sweeps < plan.most, last, old.halfway)
    new = choose(before.runs(plan), Convergence(old.sweeps + 1, first, halfway, last, of_singles, shares), old)

    along = sum(jnp.sum(x * y) for x, y in zip(steps, before.steps))
    age = jnp.where((along > RESTART[0] * old.last) & (new.last < RESTART[1] * old.last), before.age + 1, 0)
    factor = jnp.where(along < -0.5 * old.last, -0.5, age / (age + 1))
    after = Control(steps, load, age, new)
    return after, jnp.where(after.runs(plan), factor, 0)


def _weighted(families: Sequence[Rows], solution: Solution) -> tuple[Array, ...]:
    return lax.stop_gradient(tuple(rows.weight * x for rows, x in zip(families, solution.impulses)))


def _while(plan: Plan, lazy: bool, busy: Callable[..., Array], body: Callable[[Array, Any], Any], start: Any) -> Any:
    """`body(number, carry)` from 0 on, while `busy(number, carry)` in a world of the tile."""
    if lazy:
        return lax.while_loop(lambda x: tile_any(busy(*x)), lambda x: (x[0] + 1, body(*x)), (jnp.int32(0), start))[1]

    # Reverse mode needs a loop of fixed length.
    def if_busy(number: Array, carry: Any) -> Any:
        number = number.astype(jnp.int32)
        return lax.cond(tile_any(busy(number, carry)), functools.partial(body, number), lambda x: x, carry)

    return lax.fori_loop(0, plan.most, jax.checkpoint(if_busy), start)


def _forward(plan: Plan, args: tuple[Problem, Array], lazy: bool) -> tuple[Solution, Convergence]:
    return _run(plan, False, args, lazy)[0]


def _run(plan: Plan, record: bool, args: tuple[Problem, Array], lazy: bool) -> tuple[tuple[Solution, Convergence], Any]:
    """The forward pass. To `record`, it also keeps the velocity after each sweep, and the factor that follows it."""
    (problem, least), families = args, args[0].families

    def turn(number: Array, carry: tuple[Sweeping, Any, Solution, Control, Any]) -> tuple[Any, ...]:
        # The impulses come twice, so that the sweep can overwrite those in its state.
        before, impulses, lead, control, history = carry
        after = one_sweep(families, number, before, lazy, control.runs(plan))
        step = _where_live(families, _minus(after.solution, before.solution._replace(impulses=impulses)))
        control, factor = _after(plan, families, control, step, least)
        lead = _where_live(families, _times(factor, _plus(lead, step)))
        history = history and set_row(history, number, (after.solution.change, factor))
        ahead = _where_live(families, _plus(after.solution, lead))
        return after.moved_to(families, ahead), ahead.impulses, lead, control, history

    state, zero = Sweeping.start(problem, plan.most, record), jnp.zeros((), problem.change.tree.dtype)
    none = jax.tree.map(jnp.zeros_like, state.solution)
    report = Convergence(zero, zero, zero, zero, zero, jnp.zeros(len(families), zero.dtype))
    control = Control(none.impulses, _load(families, _weighted(families, state.solution)), zero, report)
    history = jax.tree.map(lambda x: lax.empty((plan.most, *x.shape), x.dtype), (none.change, zero)) if record else None
    given, state = state.solution, state._replace(solution=_where_live(families, state.solution))
    start = state, state.solution.impulses, none, control, history
    state, _, _, control, history = _while(plan, lazy, lambda _, x: x[3].runs(plan), turn, start)
    return (_where_live(families, state.solution, given), control.convergence), (
        state.tapes,
        history,
        control.convergence.sweeps,
    )


def _adjoint(
    plan: Plan, args: tuple[Problem, Array], tape: Any, seed: Any, _: Any, lazy: bool
) -> tuple[Problem, Array]:
    (problem, least), (tapes, history, sweeps) = args, tape
    count = -tile_min(-lax.stop_gradient(sweeps).astype(jnp.int32))

    def undo(i: Array, carry: tuple[Unsweeping, Solution]) -> tuple[Unsweeping, Solution]:
        (state, lead_bar), number = carry, count - 1 - i
        change, factor = row(history, number)
        lead_bar = _times(factor, _plus(lead_bar, state.seed))
        state = state._replace(change=change).seeded(_plus(state.seed, lead_bar))
        state = undo_sweep(problem.families, tapes, number, state, lazy)
        return state.seeded(_minus(state.seed, lead_bar)), lead_bar

    start = Unsweeping.start(problem, problem.change, seed[0]), jax.tree.map(jnp.zeros_like, seed[0])
    return _while(plan, lazy, lambda i, _: i < count, undo, start)[0].bar, jnp.zeros_like(least)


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
