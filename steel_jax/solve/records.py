"""The one record that every constraint family hands to the sweep."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.data.record import Record, present, static
from steel_jax.dynamics.mass_factor import ScaledVelocity, in_threes
from steel_jax.math.indexing import add_at, add_windows, take, take_windows
from steel_jax.solve.laws import Law, PackedLaw, pack

IDLE_MARGIN = 1.001
"""Rounding must not leave a row idle that could act."""


class Span(NamedTuple):
    """A run of blocks, and the tree DOFs outside which their rows are zero."""

    start: int
    stop: int
    columns: tuple[int, ...]


class Support(NamedTuple):
    """Which entries of the velocity a block's narrow parts act on."""

    windows: Array | None = None
    """[..., side]: the first tree DOF of each window. None where the rows span all tree DOFs."""
    bodies: Array | None = None
    """[..., side]: the free bodies."""


class Block(Record):
    """Scaled Jacobian rows (see `dynamics.mass_factor`), only as wide as what they touch. Absent parts are None."""

    tree: Array | None
    """[..., r, tree DOF], or with windows [..., r, side, window]. No two sides have entries for one DOF."""
    free: Array | None = None
    """[..., r, side, 6]"""

    def _touched(self, change: ScaledVelocity, support: Support) -> "Block":
        """The entries of `change` that the rows multiply, as a block of one row."""
        tree = free = None
        if self.tree is not None:
            tree = change.tree
            if support.windows is not None:
                tree = take_windows(tree, support.windows, self.tree.shape[-1])[..., None, :, :]
        if self.free is not None:
            free = take(change.free, present(support.bodies))[..., None, :, :]
        return Block(tree, free)

    def speed(self, change: ScaledVelocity, support: Support) -> Array:
        """[..., r]: how much `change` adds to the speed along each row."""
        terms = jax.tree.map(jnp.multiply, self, self._touched(change, support))
        sums = (terms.tree, -1 if support.windows is None else (-2, -1)), (terms.free, (-2, -1))
        parts = [jnp.sum(x, axes) for x, axes in sums if x is not None]
        return sum(parts[1:], parts[0])

    def push(self, change: ScaledVelocity, support: Support, impulse: Array) -> ScaledVelocity:
        """`change` after an impulse [r] along one block's rows, or impulses [k, r] along those of all k blocks."""
        tree, free = change
        if self.tree is not None and support.windows is not None:
            tree = add_windows(tree, support.windows, jnp.sum(self.tree * impulse[..., None, None], -3))
        elif self.tree is not None:
            terms = self.tree * impulse[..., None]
            tree = sum(jnp.unstack(terms), tree) if impulse.ndim == 1 else tree + jnp.sum(terms, (0, 1))
        if self.free is not None:
            sums = jnp.sum(self.free * impulse[..., None, None], -3)
            free = add_at(free, present(support.bodies).ravel(), sums.reshape(-1, 6))
        return ScaledVelocity(tree, free)

    def plus_outer(self, weights: Array, change: ScaledVelocity, support: Support) -> "Block":
        """One block, plus the derivative of `weights @ speed(change)` with respect to it."""

        def plus(rows: Array, touched: Array) -> Array:
            return rows + weights.reshape(-1, *(1,) * (rows.ndim - 1)) * touched

        return jax.tree.map(plus, self, self._touched(change, support))

    def product(self, other: "Block") -> Array:
        """[k, r, r]: the Delassus blocks: the speed along each row per unit impulse along each of `other`'s."""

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

    law: PackedLaw = static()
    jacobian: Block
    coefficients: Array
    """[k, c]: those of `law`."""
    impulse: Array
    """[k, r]: the warm start, which the velocity that the sweep starts from already contains."""
    idle_below: Array
    """[k]: the block stays idle while `|u|` is below this. Leading idle blocks cost nothing."""
    weight: Array
    """[k, r]: the change of its own speed that a unit impulse gives each row, over the scale of its tolerance."""
    response: Block | None = None
    """What an impulse adds to `u`, where pre-elimination makes that differ from `jacobian`."""
    support: Support = Support()
    patch: Array | None = None
    """[k]: each block's friction patch, as a number below k. A patch sums the impulses of its first rows."""
    wakes: Array | None = None
    """[k, 2]: a block with no impulse needs a visit only if its first row's change of speed is below the first
    number, or its patch's load above the second. Worth testing where a visit is costly."""
    on_tree: Array | None = None
    """[k], for contacts alone: 1 where one acts on a tree. Their load sets the tolerance; see `convergence`."""
    spans: tuple[Span, ...] = static(default=())
    """If given, runs of blocks that cover them all, in which the tree part is zero outside some columns."""

    @classmethod
    def of(cls, law: Law, *, idle_below: Array, **fields: Any) -> "Rows":
        """From a `law` whose coefficients have an entry for each block."""
        packed, coefficients = pack(law, idle_below)
        rows = cls(law=packed, coefficients=coefficients, idle_below=idle_below, **fields)
        chex.assert_shape(rows.impulse, (len(idle_below), None))
        chex.assert_tree_shape_prefix(jax.tree.leaves((rows.jacobian, rows.response)), rows.impulse.shape)
        return rows

    @property
    def pushes(self) -> Block:
        """What an impulse along each row adds to the scaled velocity."""
        return self.jacobian if self.response is None else self.response


def idle_below(room: Array, length: Array) -> Array:
    """`Rows.idle_below` of scaled rows of this `length`, whose speed may change by `room` (Cauchy-Schwarz)."""
    return room / (IDLE_MARGIN * length + 1e-12)
