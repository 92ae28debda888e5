"""Bilateral rows, which hold an error at zero: the common form of couplings and loop closures."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.math.vectors import dot
from steel_jax.rows.context import StepContext
from steel_jax.rows.impedance import Spring
from steel_jax.rows.scalar import RowJacobians, effective_mass_of, speed_rows
from steel_jax.solve.records import Rows


class Equalities(NamedTuple):
    """m rows that drive `error` to zero. A released row is all zeros."""

    jacobians: RowJacobians
    error: Array
    """[m], in metres or rad."""
    scale: Array | None = None
    """[m]: what each row and its error have been multiplied by, if they are normalised."""
    spring: Spring | None = None
    """None if all are rigid."""

    def target(self, context: StepContext) -> Array:
        """[m]: the speed that Baumgarte stabilisation asks for, or the spring."""
        rigid = -context.options.baumgarte * self.error / context.dt
        return rigid if self.spring is None else jnp.where(self.spring.is_soft, self.spring.target, rigid)

    def rows(self, context: StepContext, *, eliminated: bool) -> Rows:
        """The rows for PGS. Rigid ones that are `eliminated` stay in it, and remove what regularisation left."""
        jacobians = self.jacobians if eliminated else self.jacobians.eliminated(context)
        acts, compliance = dot(jacobians.scaled, jacobians.scaled) > 0, None
        if self.spring is not None and eliminated and context.elimination is not None:
            acts &= ~self.spring.is_soft
        elif self.spring is not None:
            compliance = self.spring.compliance
        bound, target = jnp.where(acts, UNBOUNDED, 0).astype(self.error.dtype), self.target(context)
        mass = effective_mass_of(context, jacobians, compliance)
        return speed_rows(jacobians, mass, target, target, bound, compliance=compliance)
