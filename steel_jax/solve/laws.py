"""The projections of projected Gauss-Seidel for single rows: how one visit changes a row's impulse.

A law is a named tuple of coefficients with a method `visit`. Families build one with an entry per block. The sweep
and its adjoint know nothing else about a constraint.
"""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.math.vectors import clamp, within

Coefficient = Array | float


class Law(Protocol):
    """The coefficients of one block of r rows."""

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """The new impulse [r].

        Args:
            speed: [r]: by how much all impulses so far have changed the rows' speeds.
            impulse: [r]: the block's own impulse so far.
            other_load: The summed normal impulse of the other blocks in its friction patch.
        """


@dataclasses.dataclass(frozen=True)
class PackedLaw:
    """A law whose coefficients lie side by side in one vector, so that a visit reads them all at once."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @property
    def kind(self) -> type:
        """The law's class."""
        return self.structure.node_data()[0]

    def unpacked(self, coefficients: Array) -> Any:
        """The law of one block, from its packed `coefficients` [c]."""
        entries = iter(jnp.unstack(coefficients))
        leaves = [
            jnp.stack(list(itertools.islice(entries, math.prod(shape)))).reshape(shape) if shape else next(entries)
            for shape in self.shapes
        ]
        return self.structure.unflatten(leaves)

    def __call__(self, coefficients: Array, speed: Array, impulse: Array, other_load: Array) -> Array:
        """`Law.visit` for one block."""
        return self.unpacked(coefficients).visit(speed, impulse, other_load)


def pack(law: Law, like: Array) -> tuple[PackedLaw, Array]:
    """`law`, and its coefficients [k, c] with the length and type of `like` [k]. A scalar one serves all blocks."""
    leaves, structure = jax.tree.flatten(law)
    shapes = tuple(jnp.shape(x)[1:] for x in leaves)
    columns = [x if jnp.ndim(x) else jnp.full_like(like, x) for x in leaves]
    return PackedLaw(structure, shapes), jnp.concatenate([x.reshape(len(like), -1) for x in columns], 1)


class Interval(NamedTuple):
    """A row that keeps its speed within an interval, with a bounded impulse. Equal ends make an equality."""

    effective_mass: Coefficient
    low: Coefficient
    """The impulse that would take the unconstrained speed to the interval's lower end. `high` is for the upper."""
    high: Coefficient
    bound: Coefficient

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        held = impulse - self.effective_mass * speed
        up, down = held + self.low, held + self.high
        return within(jnp.where(up >= 0, up, jnp.where(down < 0, down, 0)), self.bound)


class Clamp(Interval):
    """An `Interval` that never takes an earlier impulse back: Steel's velocity limits."""

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        return impulse + Interval.visit(self, speed, jnp.zeros_like(impulse), other_load)


class BoundedForce(NamedTuple):
    """A row whose impulse is affine in its speed, within [low, high]: an implicit spring-damper with a limit."""

    retained: Array
    """The fraction of the old impulse that stays."""
    effective_mass: Array
    """1 / (Delassus term + compliance), where the compliance is 1 / (dt * resistance)."""
    offset: Array
    low: Array
    high: Array

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        return clamp(self.retained * impulse - self.effective_mass * speed + self.offset, self.low, self.high)


class Compliant(NamedTuple):
    """A law whose first row yields in proportion to its impulse (constraint force mixing)."""

    inner: Law
    compliance: Array
    """[1/kg]: the error of speed that it allows per unit of impulse."""

    def visit(self, speed: Array, impulse: Array, other_load: Array) -> Array:
        """See `Law.visit`."""
        return self.inner.visit(plus_first(speed, self.compliance * impulse[0]), impulse, other_load)


def plus_first(speed: Array, added: Array) -> Array:
    """`speed` [r], with `added` on its first row."""
    return jnp.concatenate([speed[:1] + added, speed[1:]])
