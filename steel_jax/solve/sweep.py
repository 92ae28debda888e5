"""Projected Gauss-Seidel (PGS) as one primitive, with a hand-written adjoint.

A visit reads one block's speed from the scaled velocity `u`, projects its impulse by the block's law, and adds the
change to `u`. This is Catto's sequential impulses, which never forms the Delassus operator. The forward pass
records each projection's inputs on a tape. The adjoint takes the visits in reverse, and recovers `u` by undoing them.
docs/equations.md derives both.

A name that ends in `_bar` is a cotangent. With `lazy`, loops leave out the blocks that are idle in a whole tile.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.backend import PLAIN
from steel_jax.compiler.call import Adjoint, call_kernel
from steel_jax.compiler.tile_min import tile_any, tile_min
from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.math.indexing import add_at, add_row, first_true, row, set_row, take
from steel_jax.math.vectors import vector
from steel_jax.solve import spans
from steel_jax.solve.records import Rows
from steel_jax.solve.waking import is_woken, may_act, other_load


class Problem(NamedTuple):
    """The sweep's arguments: the rows in the order of their visits, and the scaled velocity `u` to start from."""

    families: tuple[Rows, ...]
    change: ScaledVelocity


class Solution(NamedTuple):
    """The scaled velocity `u` after the last sweep, and the impulses that it contains."""

    change: ScaledVelocity
    impulses: tuple[Array, ...]
    """[k, r] for each family."""


class Tape(NamedTuple):
    """One family's visits: all that the adjoint needs besides the last velocity."""

    first: Array
    """[sweep]: the first block that was not idle."""
    visits: Array
    """[sweep * k, 2 r + 2]: the speed, impulse and pooled load that the law saw, and 1 if it acted.
    Where it did not, the others may be anything. So may all, before the `first` block."""


class Sweeping(NamedTuple):
    """What one sweep hands to the next."""

    solution: Solution
    loads: tuple[Array | None, ...]
    """See `_patch_loads`."""
    firsts: tuple[Array, ...]
    """Each family's first block that is not idle."""
    tapes: tuple[Tape, ...]
    """Empty, unless the sweeps are recorded."""

    @classmethod
    def start(cls, problem: Problem, most: int, record: bool) -> "Sweeping":
        """The state before at `most` so many sweeps."""
        families, dtype = problem.families, problem.change.tree.dtype

        def blank(rows: Rows) -> Tape:
            count, size = rows.impulse.shape
            return Tape(jnp.full(most, count, dtype), lax.empty((most * count, 2 * size + 2), dtype))

        return cls(
            Solution(problem.change, tuple(rows.impulse for rows in families)),
            tuple(_patch_loads(rows, rows.impulse) for rows in families),
            tuple(first_true(jnp.any(rows.impulse != 0, -1), len(rows.impulse)) for rows in families),
            tuple(blank(rows) for rows in families if record),
        )

    def moved_to(self, families: Sequence[Rows], solution: Solution) -> "Sweeping":
        """This state with another `solution`."""
        return self._replace(solution=solution, loads=tuple(map(_patch_loads, families, solution.impulses)))


def sweep(families: Sequence[Rows], change: ScaledVelocity, iterations: int) -> Solution:
    """Runs `iterations` sweeps of projected Gauss-Seidel over the `families`, in order.

    `change` must already contain each family's starting `impulse`. The derivative is that of the sweeps as they
    were run, whether or not they converged.
    """
    if not families or not iterations:
        return Solution(change, tuple(rows.impulse for rows in families))
    change, impulses = call_kernel(
        "sweep",
        functools.partial(_forward, iterations),
        Problem(spans.split(families), change),
        PLAIN,  # a compiled step inlines the sweep, whatever this says
        adjoint=Adjoint(functools.partial(_run, iterations, True), functools.partial(_adjoint, iterations)),
    )
    return Solution(change, tuple(map(jnp.concatenate, spans.regrouped(families, impulses))))


def _forward(iterations: int, problem: Problem, lazy: bool) -> Solution:
    return _run(iterations, False, problem, lazy)[0]


def _run(iterations: int, record: bool, problem: Problem, lazy: bool) -> tuple[Solution, Any]:
    """The forward pass. It also returns the last velocity and, if it is to `record`, each family's `Tape`."""
    start = Sweeping.start(problem, iterations, record)
    last = lax.fori_loop(0, iterations, lambda i, x: one_sweep(problem.families, i.astype(jnp.int32), x, lazy), start)
    return last.solution, (last.solution.change, last.tapes)


def _adjoint(iterations: int, problem: Problem, tape: Any, seed: Solution, _: Any, lazy: bool) -> Problem:
    def undo(i: Array, state: Unsweeping) -> Unsweeping:
        return undo_sweep(problem.families, tape[1], iterations - 1 - i.astype(jnp.int32), state, lazy)

    return lax.fori_loop(0, iterations, undo, Unsweeping.start(problem, tape[0], seed)).bar


def _over_blocks(count: int, first: Array, lazy: bool, body: Callable[[Array, Any], Any], carry: Any) -> Any:
    """Call `body` with 0, 1, ... once for each block from the tile's first busy one."""
    if lazy:
        return lax.fori_loop(jnp.int32(0), count - tile_min(first), body, carry)
    return lax.fori_loop(0, count, lambda i, carry: body(i.astype(jnp.int32), carry), carry)


def _if_any(busy: Array, visit: Callable[[Any], Any], carry: Any) -> Any:
    return lax.cond(tile_any(busy), visit, lambda carry: carry, carry)


def _patch_loads(rows: Rows, impulse: Array) -> Array | None:
    """[k]: each patch's load, at its number. The visits keep it as a running sum."""
    return None if rows.patch is None else add_at(jnp.zeros_like(rows.idle_below), rows.patch, impulse[:, 0])


def _on_first(load: Array, rows: Rows) -> Array:
    """[..., r]: an impulse of `load` on a block's first row."""
    return jnp.pad(load[..., None], [(0, 0)] * load.ndim + [(0, rows.impulse.shape[1] - 1)])


def _project(block: Rows, busy: Array, coefficients: Array, speed: Array, old: Array, load: Array) -> Array:
    """[r]: the block's new impulse, from its `speed` [r], its `old` impulse and the rest of its patch's `load`."""
    # The mask keeps a world's result independent of the other worlds of its tile, which can lengthen the loop.
    return jnp.where(busy, block.law(coefficients, speed, old, load), old)


def one_sweep(
    families: Sequence[Rows], number: Array, state: Sweeping, lazy: bool, runs: Array | bool = True
) -> Sweeping:
    """The state after the sweep with this `number`. In a world where it `runs` not, every block stays idle."""

    def family_pass(rows: Rows, first: Array, carry: tuple) -> tuple:
        count = len(rows.impulse)
        start = tile_min(first) if lazy else 0

        def visit(i: Array, carry: tuple) -> tuple:
            k, (change, held, visits) = start + i, carry
            if not lazy or rows.wakes is None:
                return solve(k, carry)
            if visits is not None:
                visits = set_row(visits, number * count + k, jnp.zeros_like(visits[0]))
            return _if_any(may_act(rows, k, change, *held), functools.partial(solve, k), (change, held, visits))

        def solve(k: Array, carry: tuple) -> tuple:
            change, (impulses, loads), visits = carry
            block, old = row((rows, impulses), k)
            speed, load = block.jacobian.speed(change, block.support), other_load(block, loads, old)
            busy = (k >= first) & is_woken(block, speed[0], old, load)
            new = _project(block, busy, block.coefficients, speed, old, load)
            if block.patch is not None:
                loads = set_row(loads, block.patch, load + new[0])
            if visits is not None:
                visits = set_row(visits, number * count + k, jnp.concatenate([speed, old, vector(load, busy)]))
            # Reading the rows again costs less than keeping them through the law.
            return (
                row(rows.pushes, k).push(change, block.support, new - old),
                (set_row(impulses, k, new), loads),
                visits,
            )

        return _over_blocks(count, first, lazy, visit, carry)

    change, impulses = state.solution.change, list(state.solution.impulses)
    loads, firsts, tapes = list(state.loads), list(state.firsts), list(state.tapes)
    for f, rows in enumerate(families):
        own = spans.narrowed(rows, change)
        reach = jnp.sqrt(sum(jnp.sum(jnp.square(part)) for part in lax.stop_gradient(own)))
        # A woken block stays awake. The test for infinity shows the compiler that it can skip the padding.
        woken = (rows.idle_below <= reach) & (rows.idle_below < jnp.inf)
        firsts[f] = jnp.minimum(firsts[f], first_true(woken, len(woken)))
        first, held = jnp.where(runs, firsts[f], len(woken)), (impulses[f], loads[f])
        own, (impulses[f], loads[f]), visits = family_pass(rows, first, (own, held, tapes[f].visits if tapes else None))
        change = spans.widened(rows, change, own)
        if tapes:
            tapes[f] = Tape(set_row(tapes[f].first, number, first.astype(visits.dtype)), visits)
    return Sweeping(Solution(change, tuple(impulses)), tuple(loads), tuple(firsts), tuple(tapes))


class Unsweeping(NamedTuple):
    """What the adjoint of one sweep hands to that of the sweep before."""

    change: ScaledVelocity
    bar: Problem

    @classmethod
    def start(cls, problem: Problem, last: ScaledVelocity, seed: Solution) -> "Unsweeping":
        """The state after the `last` sweep, whose result has the cotangent `seed`."""
        return cls(last, jax.tree.map(jnp.zeros_like, problem)).seeded(seed)

    @property
    def seed(self) -> Solution:
        """The cotangent of the solution at this point."""
        return Solution(self.bar.change, tuple(rows.impulse for rows in self.bar.families))

    def seeded(self, seed: Solution) -> "Unsweeping":
        """This state with another `seed`."""
        bars = tuple(rows.replace(impulse=impulse) for rows, impulse in zip(self.bar.families, seed.impulses))
        return self._replace(bar=Problem(bars, seed.change))


def undo_sweep(
    families: Sequence[Rows], tapes: Sequence[Tape], number: Array, state: Unsweeping, lazy: bool
) -> Unsweeping:
    """The adjoint of `one_sweep`. Each visit undoes its own `u += response * step`, so no velocity is stored."""

    def family_pass(rows: Rows, tape: Tape, carry: tuple) -> tuple:
        count, size = rows.impulse.shape
        first = row(tape.first, number).astype(jnp.int32)

        def unvisit(i: Array, carry: tuple) -> tuple:
            k = count - 1 - i
            busy = (k >= first) & (row(tape.visits, number * count + k)[-1] > 0)
            if not lazy or rows.wakes is None:
                return undo(k, busy, carry)
            return _if_any(busy, functools.partial(undo, k, busy), carry)

        def undo(k: Array, busy: Array, carry: tuple) -> tuple:
            change, change_bar, (bar, loads_bar) = carry
            block, seen = row(rows, k), jnp.where(busy, row(tape.visits, number * count + k), 0)
            speed, old, load = seen[:size], seen[size:-2], seen[-2]
            new, pull = jax.vjp(functools.partial(_project, block, busy), block.coefficients, speed, old, load)
            step = new - old
            step_bar = block.pushes.speed(change_bar, block.support)
            if block.patch is not None:
                pooled_bar = row(loads_bar, block.patch)
                step_bar += _on_first(pooled_bar, rows)
            # An idle visit must leave the bits as they are, since another tile would skip it.
            step_bar = jnp.where(busy, step_bar, 0)
            coefficients_bar, speed_bar, old_bar, load_bar = pull(row(bar.impulse, k) + step_bar)
            change = block.pushes.push(change, block.support, -step)
            jacobian_bar, response_bar = row((bar.jacobian, bar.response), k)
            jacobian_bar = jacobian_bar.plus_outer(speed_bar, change, block.support)
            if response_bar is None:
                jacobian_bar = jacobian_bar.plus_outer(step, change_bar, block.support)
            else:
                response_bar = response_bar.plus_outer(step, change_bar, block.support)
            if block.patch is not None:
                old_bar -= _on_first(load_bar, rows)
                loads_bar = set_row(loads_bar, block.patch, pooled_bar + load_bar)
            bar = bar.replace(
                jacobian=set_row(bar.jacobian, k, jacobian_bar),
                response=set_row(bar.response, k, response_bar),
                coefficients=add_row(bar.coefficients, k, coefficients_bar),
                impulse=set_row(bar.impulse, k, old_bar - step_bar),
            )
            return change, block.jacobian.push(change_bar, block.support, speed_bar), (bar, loads_bar)

        return _over_blocks(count, first, lazy, unvisit, carry)

    change, change_bar, bars = state.change, state.bar.change, list(state.bar.families)
    for f, rows in reversed(list(enumerate(families))):
        own, own_bar = spans.narrowed(rows, change), spans.narrowed(rows, change_bar)
        loads_bar = None if rows.patch is None else jnp.zeros_like(rows.idle_below)
        own, own_bar, (bars[f], loads_bar) = family_pass(rows, tapes[f], (own, own_bar, (bars[f], loads_bar)))
        change, change_bar = spans.widened(rows, change, own), spans.widened(rows, change_bar, own_bar)
        if rows.patch is not None:
            bars[f] = bars[f].replace(impulse=bars[f].impulse + _on_first(take(loads_bar, rows.patch), rows))
    return Unsweeping(change, Problem(tuple(bars), change_bar))
