"""Projected Gauss-Seidel (PGS) as one primitive, with a hand-written adjoint.

A visit reads one block's speed from the scaled velocity `u`, projects its impulse by the block's law, and adds the
change to `u`. This is Catto's sequential impulses, which never forms the Delassus operator. The forward pass
records each projection's inputs on a tape. The adjoint takes the visits in reverse, and recovers `u` by undoing them.
docs/equations.md derives both.

A name that ends in `_bar` is a cotangent. With `lazy`, loops leave out the blocks that are idle in a whole tile.
"""

import functools
import itertools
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
    Where it did not, the others may be anything."""


def sweep(families: Sequence[Rows], change: ScaledVelocity, iterations: int) -> Solution:
    """Runs `iterations` sweeps of projected Gauss-Seidel over the `families`, in order.

    `change` must already contain each family's starting `impulse`. The derivative is that of the sweeps as they
    were run, whether or not they converged.
    """
    if not families or not iterations:
        return Solution(change, tuple(rows.impulse for rows in families))
    parts = [spans.split(rows) for rows in families]
    change, impulses = call_kernel(
        "sweep",
        functools.partial(_forward, iterations),
        Problem(tuple(itertools.chain(*parts)), change),
        PLAIN,  # a compiled step inlines the sweep, whatever this says
        adjoint=Adjoint(functools.partial(_run, iterations, True), functools.partial(_adjoint, iterations)),
    )
    solved = iter(impulses)
    return Solution(change, tuple(jnp.concatenate([next(solved) for _ in each]) for each in parts))


def _forward(iterations: int, problem: Problem, lazy: bool) -> Solution:
    return _run(iterations, False, problem, lazy)[0]


def _over_blocks(count: int, first: Array, lazy: bool, body: Callable[[Array, Any], Any], carry: Any) -> Any:
    """Call `body` with 0, 1, ... once for each block from the tile's first busy one."""
    if lazy:
        return lax.fori_loop(jnp.int32(0), count - tile_min(first), body, carry)
    return lax.fori_loop(0, count, lambda i, carry: body(i.astype(jnp.int32), carry), carry)


def _if_any(busy: Array, visit: Callable[[Any], Any], carry: Any) -> Any:
    return lax.cond(tile_any(busy), visit, lambda carry: carry, carry)


def _patch_loads(rows: Rows) -> Array | None:
    """[k]: each patch's load, at its number. The visits keep it as a running sum."""
    return None if rows.patch is None else add_at(jnp.zeros_like(rows.idle_below), rows.patch, rows.impulse[:, 0])


def _on_first(load: Array, rows: Rows) -> Array:
    """[..., r]: an impulse of `load` on a block's first row."""
    return jnp.pad(load[..., None], [(0, 0)] * load.ndim + [(0, rows.impulse.shape[1] - 1)])


def _project(block: Rows, busy: Array, coefficients: Array, speed: Array, old: Array, load: Array) -> Array:
    """[r]: the block's new impulse, from its `speed` [r], its `old` impulse and the rest of its patch's `load`."""
    # The mask keeps a world's result independent of the other worlds of its tile, which can lengthen the loop.
    return jnp.where(busy, block.law(coefficients, speed, old, load), old)


def _run(iterations: int, record: bool, problem: Problem, lazy: bool) -> tuple[Solution, Any]:
    """The forward pass. It also returns the last velocity and, if it is to `record`, each family's `Tape`."""
    families, dtype = problem.families, problem.change.tree.dtype

    def family_pass(rows: Rows, number: Array, first: Array, carry: tuple) -> tuple:
        count = len(rows.impulse)
        start = tile_min(first) if lazy else 0

        def visit(i: Array, carry: tuple) -> tuple:
            k = start + i
            if not lazy or rows.wakes is None:
                return solve(k, carry)
            return _if_any(may_act(rows, k, carry[0], *carry[1]), functools.partial(solve, k), carry)

        def solve(k: Array, carry: tuple) -> tuple:
            change, (impulses, loads), visits = carry
            block, old = row((rows, impulses), k)
            speed, load = block.jacobian.speed(change, block.support), other_load(block, loads, old)
            busy = (k >= first) & is_woken(block, speed[0], old, load)
            new = _project(block, busy, block.coefficients, speed, old, load)
            if block.patch is not None:
                loads = set_row(loads, block.patch, load + new[0])
            if record:
                visits = set_row(visits, number * count + k, jnp.concatenate([speed, old, vector(load, busy)]))
            # Reading the rows again costs less than keeping them through the law.
            return (
                row(rows.pushes, k).push(change, block.support, new - old),
                (set_row(impulses, k, new), loads),
                visits,
            )

        return _over_blocks(count, first, lazy, visit, carry)

    def one_sweep(number: Array, carry: tuple) -> tuple:
        change, impulses, firsts, tapes = (carry[0], *map(list, carry[1:]))
        number = number.astype(jnp.int32)
        for f, rows in enumerate(families):
            own = spans.narrowed(rows, change)
            reach = jnp.sqrt(sum(jnp.sum(jnp.square(part)) for part in lax.stop_gradient(own)))
            # A woken block stays awake. The test for infinity shows the compiler that it can skip the padding.
            woken = (rows.idle_below <= reach) & (rows.idle_below < jnp.inf)
            first = firsts[f] = jnp.minimum(firsts[f], first_true(woken, len(woken)))
            visits = tapes[f].visits if record else None
            own, impulses[f], visits = family_pass(rows, number, first, (own, impulses[f], visits))
            change = spans.widened(rows, change, own)
            if record:
                tapes[f] = Tape(set_row(tapes[f].first, number, first.astype(dtype)), visits)
        return change, impulses, firsts, tapes

    def blank(rows: Rows) -> Tape:
        count, size = rows.impulse.shape
        unseen, acted = lax.empty((iterations * count, 2 * size + 1), dtype), jnp.zeros((iterations * count, 1), dtype)
        return Tape(jnp.zeros(iterations, dtype), jnp.concatenate([unseen, acted], 1))

    start = (
        problem.change,
        [(rows.impulse, _patch_loads(rows)) for rows in families],
        [first_true(jnp.any(rows.impulse != 0, -1), len(rows.impulse)) for rows in families],
        [blank(rows) for rows in families if record],
    )
    change, impulses, _, tapes = lax.fori_loop(0, iterations, one_sweep, start)
    return Solution(change, tuple(impulse for impulse, _ in impulses)), (change, tapes)


def _adjoint(iterations: int, problem: Problem, tape: Any, seed: Solution, _: Any, lazy: bool) -> Problem:
    """The problem's cotangent. Each visit undoes its own `u += response * step`, so no velocity is stored."""
    last, tapes = tape

    def family_pass(rows: Rows, tape: Tape, number: Array, carry: tuple) -> tuple:
        count, size = rows.impulse.shape
        first = row(tape.first, number).astype(jnp.int32)

        def unvisit(i: Array, carry: tuple) -> tuple:
            k = count - 1 - i
            busy = row(tape.visits, number * count + k)[-1] > 0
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

    def one_sweep(i: Array, carry: tuple) -> tuple:
        change, change_bar, bars = carry[0], carry[1], list(carry[2])
        number = iterations - 1 - i.astype(jnp.int32)
        for f, rows in reversed(list(enumerate(problem.families))):
            own, own_bar = spans.narrowed(rows, change), spans.narrowed(rows, change_bar)
            own, own_bar, bars[f] = family_pass(rows, tapes[f], number, (own, own_bar, bars[f]))
            change, change_bar = spans.widened(rows, change, own), spans.widened(rows, change_bar, own_bar)
        return change, change_bar, bars

    def blank(rows: Rows, impulse_bar: Array) -> tuple[Rows, Array | None]:
        bar = jax.tree.map(jnp.zeros_like, rows).replace(impulse=impulse_bar)
        return bar, None if rows.patch is None else jnp.zeros_like(rows.idle_below)

    def finished(rows: Rows, bar: Rows, loads_bar: Array | None) -> Rows:
        if rows.patch is None or loads_bar is None:
            return bar
        return bar.replace(impulse=bar.impulse + _on_first(take(loads_bar, rows.patch), rows))

    bars = list(map(blank, problem.families, seed.impulses))
    _start, change_bar, bars = lax.fori_loop(0, iterations, one_sweep, (last, seed.change, bars))
    return Problem(tuple(finished(rows, *bar) for rows, bar in zip(problem.families, bars)), change_bar)
