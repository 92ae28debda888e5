"""The one record that every constraint family hands to the sweep."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.response import Scaled, in_threes
from steel_jax.math.indexing import add_at, take
from steel_jax.record import Record, static

Law = Callable[[Array, Array, Array, Array], Array]
"""(coefficients, change of speed [r], impulse [r], the rest of the patch's load) -> new impulse [r]"""


class Span(NamedTuple):
    start: int
    stop: int
    columns: tuple[int, ...]


class Block(Record):
    """Scaled rows (see `dynamics.response`), only as wide as what they touch. Absent parts are None."""

    tree: Array | None
    """[..., r, tree DOF]"""
    free: Array | None = None
    """[..., r, side, 6]"""

    def speed(self, change: Scaled, bodies: Array | None) -> Array:
        """[..., r]: how much `change` adds to the speed along each row."""
        parts = []
        if self.tree is not None:
            parts.append(jnp.sum(self.tree * change.tree, -1))
        if self.free is not None and bodies is not None:
            parts.append(jnp.sum(self.free * take(change.free, bodies)[..., None, :, :], (-2, -1)))
        return sum(parts[1:], parts[0])

    def push(self, change: Scaled, bodies: Array | None, impulse: Array) -> Scaled:
        """`change` after an impulse [r] along one block's rows."""
        tree, free = change
        if self.tree is not None:
            tree = sum(jnp.unstack(self.tree * impulse[:, None]), tree)
        if self.free is not None and bodies is not None:
            free = add_at(free, bodies, jnp.sum(self.free * impulse[:, None, None], 0))
        return Scaled(tree, free)

    def push_all(self, change: Scaled, bodies: Array | None, impulse: Array) -> Scaled:
        """`change` after impulses [k, r] along the rows of all k blocks."""
        tree, free = change
        if self.tree is not None:
            tree = tree + jnp.sum(self.tree * impulse[..., None], (0, 1))
        if self.free is not None and bodies is not None:
            free = add_at(free, bodies.ravel(), jnp.sum(self.free * impulse[..., None, None], 1).reshape(-1, 6))
        return Scaled(tree, free)

    def plus_outer(self, weights: Array, change: Scaled, bodies: Array | None) -> "Block":
        """One block, plus the derivative of `weights @ speed(change)` with respect to it."""
        return Block(
            None if self.tree is None else self.tree + weights[:, None] * change.tree,
            None
            if self.free is None or bodies is None
            else self.free + weights[:, None, None] * take(change.free, bodies),
        )

    def product(self, other: "Block") -> Array:
        """[k, r, r]: the speed along each row of a block per unit impulse along each of `other`'s."""

        def dots(a: Array, b: Array) -> Array:
            return jnp.sum(a[:, :, None] * b[:, None], tuple(range(3, a.ndim + 1)))

        parts = [
            jnp.block([[dots(x, y) for y in in_threes(b)] for x in in_threes(a)])
            for a, b in ((self.tree, other.tree), (self.free, other.free))
            if a is not None and b is not None
        ]
        return sum(parts[1:], parts[0])


class Rows(Record):
    """k blocks of r rows, which the sweep visits in order. Padding is finite and gives no impulse."""

    law: Law = static()
    jacobian: Block
    coefficients: Array
    """[k, c]: what `law` needs."""
    impulse: Array
    """[k, r]: the start, already contained in the velocity that the sweep starts from."""
    slack: Array
    """[k]: the block stays idle while `|u|` is below this. Leading idle blocks cost nothing."""
    response: Block | None = None
    """What an impulse adds to `u`, where pre-elimination makes that differ from `jacobian`."""
    bodies: Array | None = None
    """[k, side]: the free bodies of `Block.free`."""
    patch: Array | None = None
    """[k]: blocks with one number, below k, pool the impulses of their first rows."""
    wakes: Array | None = None
    """[k, 2]: a block with no impulse needs a visit only if its first row's change of speed is below the first
    number, or its patch's load above the second. Worth testing where a visit is dear."""
    spans: tuple[Span, ...] = static(default=())
    """If given, runs of blocks that cover them all, in which the tree part is zero outside some columns."""

    @property
    def pushes(self) -> Block:
        return self.jacobian if self.response is None else self.response
