"""Bilateral rows, which hold an error at zero: the common form of couplings and loop closures."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.math.vectors import dot
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians, effective_mass_of, speed_rows
from steel_jax.solve.records import Rows


class Equalities(NamedTuple):
    """m rows that drive `error` to zero. A released row is all zeros."""

    jacobians: RowJacobians
    error: Array
    """[m], in metres or rad."""
    scale: Array | None = None
    """[m]: what each row and its error have been multiplied by, if they are normalised."""

    def target(self, context: StepContext) -> Array:
        """[m]: the speed that Baumgarte stabilisation asks for."""
        return -context.options.baumgarte * self.error / context.dt

    def rows(self, context: StepContext, *, eliminated: bool) -> Rows:
        """The rows for PGS. Those `eliminated` stay in it too, and remove the error that regularisation left."""
        jacobians = self.jacobians if eliminated else self.jacobians.eliminated(context)
        bound = jnp.where(dot(jacobians.scaled, jacobians.scaled) > 0, UNBOUNDED, 0).astype(self.error.dtype)
        target = self.target(context)
        return speed_rows(jacobians, effective_mass_of(context, jacobians), target, target, bound)
