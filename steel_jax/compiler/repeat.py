"""A loop that most worlds leave after one turn, as a kernel whose reverse mode costs no more than its turns."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import Adjoint, call_kernel
from steel_jax.compiler.kernel import all_finite, kept, merged
from steel_jax.compiler.tile_min import tile_any, tile_min
from steel_jax.math.indexing import choose

Carry = TypeVar("Carry")
Ends = TypeVar("Ends")


def repeat(
    name: str,
    body: Callable[[Any, Carry], Carry],
    unfinished: Callable[[Carry], Array],
    most: int,
    fixed: Any,
    start: Ends,
    backend: Backend,
    *,
    enter: Callable[[Any, Ends], Carry],
    leave: Callable[[Carry], Ends],
) -> Ends:
    """Apply `body(fixed, carry)` while `unfinished(carry)`, for at most `most` turns.

    `enter(fixed, start)` makes the first carry, with no derivative for `fixed`. `leave` drops what `enter` added.
    Reverse mode keeps only the start, and replays the earlier turns for each later one. A world whose
    result is not finite has zero gradient.
    """

    no_turns = np.zeros((), jax.tree.leaves(start)[0].dtype)

    @jax.jit  # traced once for the several loops below
    def turn(fixed: Any, carry: Carry) -> Carry:
        return choose(unfinished(carry), body(fixed, carry), carry)

    def record(args: tuple[Any, Ends], lazy: bool) -> tuple[Ends, Array]:
        fixed, start = args

        def busy(state: tuple[Carry, Array]) -> Array:
            return tile_any(unfinished(state[0]) & (state[1] < most))

        def counted(state: tuple[Carry, Array]) -> tuple[Carry, Array]:
            return turn(fixed, state[0]), state[1] + unfinished(state[0])

        state = enter(fixed, start), jnp.asarray(no_turns)
        if lazy:
            last, turns = lax.while_loop(busy, counted, state)
        else:
            if_busy = jax.checkpoint(lambda state: lax.cond(busy(state), counted, lambda state: state, state))
            last, turns = lax.fori_loop(0, most, lambda _, state: if_busy(state), state)
        return leave(last), jnp.where(all_finite(last), turns, -1)

    def pull(args: tuple[Any, Ends], turns: Array, seed: Ends, wanted: tuple[bool, ...], lazy: bool) -> Any:
        fixed, start = args
        leaves, structure = jax.tree.flatten(fixed)
        moving = wanted[: len(leaves)]

        def with_varied(varied: list[Array]) -> Any:
            return jax.tree.unflatten(structure, merged(leaves, moving, varied))

        zeros = [jnp.zeros_like(leaf) for leaf in leaves]
        if lazy:
            needed = -tile_min(-turns.astype(jnp.int32))
            first, back_to_start = jax.vjp(lambda start: enter(fixed, start), start)
            (last_bar,) = jax.vjp(leave, first)[1](seed)

            def undo(i: Array, bars: tuple[list[Array], Carry]) -> tuple[list[Array], Carry]:
                before = lax.fori_loop(jnp.int32(0), needed - 1 - i, lambda _, carry: turn(fixed, carry), first)
                _, back = jax.vjp(lambda varied, carry: turn(with_varied(varied), carry), kept(leaves, moving), before)
                fixed_bar, carry_bar = back(bars[1])
                return jax.tree.map(jnp.add, bars[0], fixed_bar), carry_bar

            fixed_bar, first_bar = lax.fori_loop(jnp.int32(0), needed, undo, (kept(zeros, moving), last_bar))
            (start_bar,) = back_to_start(first_bar)
        else:
            _, back = jax.vjp(lambda x, y: record((with_varied(x), y), False)[0], kept(leaves, moving), start)
            fixed_bar, start_bar = back(seed)
        bars = jax.tree.unflatten(structure, merged(zeros, moving, fixed_bar)), start_bar
        return jax.tree.map(lambda bar: jnp.where(turns >= 0, bar, 0), bars)

    return call_kernel(
        name,
        lambda args, lazy: record(args, lazy)[0],
        (fixed, start),
        backend,
        adjoint=Adjoint(record, pull, no_turns),
        carries=True,
    )
