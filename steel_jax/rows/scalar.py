"""Single rows: the common form of limits, drives, friction and closures."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.math.vectors import dot, matvec, norm, safe_divide
from steel_jax.rows.context import StepContext
from steel_jax.solve.laws import Interval, Law
from steel_jax.solve.records import Block, Rows, Span, Support, idle_below
from steel_jax.solve.spans import spans_of


class RowJacobians(NamedTuple):
    """The geometry of m rows."""

    scaled: Array
    """[m, tree DOF], or as wide as its `support`."""
    speed: Array
    """[m], at the predicted velocity."""
    pushed: Array | None = None
    """[m, tree DOF]: `scaled` after pre-elimination."""
    support: Support = Support()
    """Of one side."""
    spans: tuple[Span, ...] = ()

    @property
    def delassus(self) -> Array:
        return dot(self.scaled, self.scaled if self.pushed is None else self.pushed)

    def rows(self, law: Law, idle: Array) -> Rows:
        """Blocks of one row, which start with no impulse. See `Rows.idle_below` for `idle`."""
        scaled = self.scaled[:, None] if self.support.windows is None else self.scaled[:, None, None]
        return Rows.of(
            law,
            jacobian=Block(scaled) if self.support.bodies is None else Block(None, scaled[:, None]),
            support=self.support,
            response=None if self.pushed is None else Block(self.pushed[:, None]),
            impulse=jnp.zeros_like(idle)[:, None],
            idle_below=lax.stop_gradient(idle),
            spans=self.spans,
        )

    def eliminated(self, context: StepContext) -> "RowJacobians":
        if context.elimination is None:
            return self
        return self._replace(pushed=context.elimination.project(self.scaled), spans=())


def scalar_dofs(context: StepContext) -> np.ndarray:
    return np.flatnonzero(context.model.topology.dof_is_scalar)


def dof_jacobians(context: StepContext, dofs: np.ndarray) -> RowJacobians:
    tree = tree_of(context.model.topology)
    places, windowed = tree.dof_place[dofs], context.is_windowed
    axes = RowJacobians(context.mass_factor.rows(tree, places, windowed=windowed), context.predicted[dofs])
    if windowed:
        return axes._replace(support=Support(windows=jnp.asarray(tree.window_start[places, None])))
    pattern = tree.levels_up(places, windowed=False) < len(tree.lineage)
    return axes._replace(spans=spans_of(pattern)).eliminated(context)


def tree_jacobians(context: StepContext, jacobian: Array) -> RowJacobians:
    """Of the rows [m, tree DOF] of a Jacobian."""
    tree = tree_of(context.model.topology)
    return RowJacobians(context.mass_factor.scale(tree, jacobian), matvec(jacobian, context.predicted[tree.dofs]))


def effective_mass_of(context: StepContext, axes: RowJacobians) -> Array:
    return context.options.relaxation * safe_divide(1.0, axes.delassus + context.options.cfm, 0.0)


def speed_rows(
    axes: RowJacobians,
    effective_mass: Array,
    low: Array | float,
    high: Array | float,
    bound: Array | float = UNBOUNDED,
    *,
    law: type[Interval] = Interval,
    acts: Array | None = None,
) -> Rows:
    """Rows that hold their speed in [low, high] with an impulse of at most `bound`; see `Interval`.

    The sweep may skip those outside the mask `acts`, by default those with a bound of 0. They must give no impulse.
    """
    room = jnp.minimum(axes.speed - low, high - axes.speed)
    idle = jnp.where(bound > 0 if acts is None else acts, idle_below(room, norm(axes.scaled)), jnp.inf)
    to_low, to_high = effective_mass * (low - axes.speed), effective_mass * (high - axes.speed)
    return axes.rows(law(effective_mass, to_low, to_high, bound), idle)
