"""Single rows: the common form of limits, drives, friction and closures."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.math.vectors import dot, matvec, norm, safe_divide
from steel_jax.rows import scale
from steel_jax.rows.context import StepContext
from steel_jax.solve.laws import Compliant, Interval, Law
from steel_jax.solve.records import Block, Rows, Span, Support, idle_below
from steel_jax.solve.spans import spans_of


class RowJacobians(NamedTuple):
    """The scaled Jacobians of m rows; see `dynamics.mass_factor`."""

    scaled: Array
    """[m, tree DOF], or as wide as its `support`."""
    speed: Array
    """[m], at the predicted velocity."""
    response: Array | None = None
    """[m, tree DOF]: `scaled` after pre-elimination."""
    support: Support = Support()
    """Of one side."""
    spans: tuple[Span, ...] = ()
    scale: Array | float = 1.0
    """[m]: see `rows.scale`."""
    start: Array | None = None
    """[m]: the speed before the step."""

    @property
    def delassus(self) -> Array:
        """[m]: the diagonal of the Delassus operator."""
        return dot(self.scaled, self.scaled if self.response is None else self.response)

    def rows(self, law: Law, idle: Array) -> Rows:
        """Blocks of one row, which start with no impulse. See `Rows.idle_below` for `idle`."""
        scaled = self.scaled[:, None] if self.support.windows is None else self.scaled[:, None, None]
        return Rows.of(
            law,
            jacobian=Block(scaled) if self.support.bodies is None else Block(None, scaled[:, None]),
            support=self.support,
            response=None if self.response is None else Block(self.response[:, None]),
            impulse=jnp.zeros_like(idle)[:, None],
            idle_below=lax.stop_gradient(idle),
            weight=safe_divide(self.delassus, jnp.asarray(self.scale, idle.dtype))[:, None],
            spans=self.spans,
        )

    def eliminated(self, context: StepContext) -> "RowJacobians":
        """These rows with the `response` that any pre-elimination leaves them."""
        if context.elimination is None:
            return self
        return self._replace(response=context.elimination.project(self.scaled), spans=())


def scalar_dofs(context: StepContext) -> np.ndarray:
    """The indices of the DOFs of hinges and slides."""
    return np.flatnonzero(context.model.topology.dof_is_scalar)


def dof_jacobians(context: StepContext, dofs: np.ndarray) -> RowJacobians:
    """The rows that each select one of `dofs`, with any pre-elimination applied."""
    tree = tree_of(context.model.topology)
    places, windowed = tree.dof_place[dofs], context.is_windowed
    scaled = context.mass_factor.rows(tree, places, windowed=windowed)
    jacobians = RowJacobians(
        scaled, context.predicted[dofs], scale=scale.of_dofs(context.model)[dofs], start=context.qd[dofs]
    )
    if windowed:
        return jacobians._replace(support=Support(windows=jnp.asarray(tree.window_start[places, None])))
    pattern = tree.levels_up(places, windowed=False) < len(tree.lineage)
    return jacobians._replace(spans=spans_of(pattern)).eliminated(context)


def tree_jacobians(context: StepContext, jacobian: Array) -> RowJacobians:
    """The rows of `jacobian` [m, tree DOF], before any pre-elimination."""
    tree = tree_of(context.model.topology)
    speed, reach = matvec(jacobian, context.predicted[tree.dofs]), jacobian * scale.of_dofs(context.model)[tree.dofs]
    return RowJacobians(
        context.mass_factor.scale(tree, jacobian),
        speed,
        scale=norm(reach),
        start=matvec(jacobian, context.qd[tree.dofs]),
    )


def effective_mass_of(context: StepContext, jacobians: RowJacobians, compliance: Array | None = None) -> Array:
    """[m]: 1 / (Delassus term + `cfm` + any `compliance`), times the relaxation factor."""
    cfm = context.cfm(dot(jacobians.scaled, jacobians.scaled))
    cfm = cfm if compliance is None else cfm + compliance
    return context.options.relaxation * safe_divide(1.0, jacobians.delassus + cfm, 0.0)


def speed_rows(
    jacobians: RowJacobians,
    effective_mass: Array,
    low: Array | float,
    high: Array | float,
    bound: Array | float = UNBOUNDED,
    *,
    law: type[Interval] = Interval,
    acts: Array | None = None,
    compliance: Array | None = None,
) -> Rows:
    """Rows that hold their speed in [low, high] with an impulse of at most `bound`; see `Interval`.

    The sweep may skip those outside the mask `acts`, by default those with a bound of 0. They must give no impulse.
    """
    room = jnp.minimum(jacobians.speed - low, high - jacobians.speed)
    idle = jnp.where(bound > 0 if acts is None else acts, idle_below(room, norm(jacobians.scaled)), jnp.inf)
    to_low, to_high = effective_mass * (low - jacobians.speed), effective_mass * (high - jacobians.speed)
    rigid = law(effective_mass, to_low, to_high, bound)
    return jacobians.rows(rigid if compliance is None else Compliant(rigid, compliance), idle)
