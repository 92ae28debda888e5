"""Single rows: the common form of limits, drives, friction and closures."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.dynamics.tree import tree_of
from steel_jax.math.indexing import take
from steel_jax.math.vectors import apply, dot, norm, ratio, vector
from steel_jax.rows.setting import Setting
from steel_jax.solve import laws
from steel_jax.solve.records import Block, Law, Rows, Span, Support
from steel_jax.solve.spans import spans_of


class Axes(NamedTuple):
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
    def inverse_mass(self) -> Array:
        return dot(self.scaled, self.scaled if self.pushed is None else self.pushed)

    def rows(self, law: Law, coefficients: Array, slack: Array) -> Rows:
        """Blocks of one row, which start with no impulse."""
        scaled = self.scaled[:, None] if self.support.windows is None else self.scaled[:, None, None]
        return Rows(
            law=law,
            jacobian=Block(scaled) if self.support.bodies is None else Block(None, scaled[:, None]),
            support=self.support,
            response=None if self.pushed is None else Block(self.pushed[:, None]),
            coefficients=coefficients,
            impulse=jnp.zeros_like(slack)[:, None],
            slack=lax.stop_gradient(slack),
            spans=self.spans,
        )

    def eliminated(self, setting: Setting) -> "Axes":
        if setting.elimination is None:
            return self
        return self._replace(pushed=setting.elimination.project(self.scaled), spans=())


def scalar_dofs(setting: Setting) -> np.ndarray:
    return np.flatnonzero(setting.model.topology.dof_is_scalar)


def dof_axes(setting: Setting, dofs: np.ndarray) -> Axes:
    tree = tree_of(setting.model.topology)
    places, windowed = tree.dof_place[dofs], setting.is_windowed
    axes = Axes(setting.response.rows(tree, places, windowed=windowed), take(setting.predicted, dofs))
    if windowed:
        return axes._replace(support=Support(windows=jnp.asarray(tree.window_start[places, None])))
    pattern = tree.levels_up(places, windowed=False) < len(tree.lineage)
    return axes._replace(spans=spans_of(pattern)).eliminated(setting)


def tree_axes(setting: Setting, jacobian: Array) -> Axes:
    """Of the rows [m, tree DOF] of a Jacobian."""
    tree = tree_of(setting.model.topology)
    return Axes(setting.response.scale(tree, jacobian), apply(jacobian, take(setting.predicted, tree.dofs)))


def rigid_gain(setting: Setting, axes: Axes) -> Array:
    return setting.options.relaxation * ratio(1.0, axes.inverse_mass + setting.options.cfm, 0.0)


def speed_rows(
    axes: Axes,
    gain: Array,
    low: Array | float,
    high: Array | float,
    bound: Array | float = UNBOUNDED,
    *,
    law: Law = laws.interval,
    acts: Array | None = None,
) -> Rows:
    """Rows that hold their speed in [low, high] with an impulse of at most `bound`; see `laws.interval`.

    The sweep may skip those outside the mask `acts`, by default those with a bound of 0. They must give no impulse.
    """
    room = jnp.minimum(axes.speed - low, high - axes.speed)
    slack = jnp.where(bound > 0 if acts is None else acts, room / (1.001 * norm(axes.scaled) + 1e-12), jnp.inf)
    return axes.rows(law, vector(gain, gain * (low - axes.speed), gain * (high - axes.speed), bound), slack)
