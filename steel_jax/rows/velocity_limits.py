"""Joint velocity limits: a scaling before the step, and rows at the end of each sweep."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.actuators import is_driven
from steel_jax.dynamics.effort import UNBOUNDED, is_speed_limit, upper_bound
from steel_jax.math.indexing import take, with_zero
from steel_jax.math.vectors import dot, safe_divide
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians, dof_jacobians, scalar_dofs, speed_rows
from steel_jax.solve import laws
from steel_jax.solve.records import Rows


def _unfused(model: Model, options: Options) -> Array:
    scalar = jnp.asarray(model.topology.dof_is_scalar)
    return scalar & ~is_driven(model) if options.velocity_limits_fused else scalar


def prescale(model: Model, qd: Array, options: Options) -> Array:
    """`qd` with each tree's hinges and slides slowed by one factor, until none is over its limit."""
    if not options.enable_joint_velocity_limits or not model.topology.dof_is_scalar.any():
        return qd
    tree, limited, limit = tree_of(model.topology), _unfused(model, options), model.joint_velocity_limit
    _, root_of, sizes = np.unique(tree.body_root[tree.dof_body], return_inverse=True, return_counts=True)
    members = np.full((len(sizes), sizes.max()), len(qd))
    members[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(root_of, kind="stable")
    excess = jnp.where(limited & is_speed_limit(limit), jnp.abs(qd) / upper_bound(limit), 0)
    worst = jnp.max(with_zero(excess)[members], 1)[root_of]
    return qd / jnp.where(limited & (worst > 1), worst, 1)


def speed_limit_rows(
    context: StepContext, jacobians: RowJacobians, limit: Array, active: Array, *, damped: bool = True
) -> Rows:
    """Rows that keep their speed within `limit` where they are `active`. Only `damped` ones have `cfm`."""
    limit, cfm = jnp.where(active, limit, UNBOUNDED), damped * context.cfm(dot(jacobians.scaled, jacobians.scaled))
    effective_mass = jnp.where(active, safe_divide(1.0, jacobians.delassus + cfm, 0.0), 0)
    law = laws.Interval if context.options.converges else laws.Clamp
    return speed_rows(jacobians, effective_mass, -limit, limit, law=law, acts=active)


def _rows(context: StepContext, active: Array, *, damped: bool) -> Rows:
    dofs, limit = scalar_dofs(context), context.model.joint_velocity_limit
    limit, active = take((limit, active & is_speed_limit(limit)), dofs)
    return speed_limit_rows(context, dof_jacobians(context, dofs), limit, active, damped=damped)


def velocity_limits(context: StepContext) -> Rows | None:
    """A clamp on each hinge and slide that starts the step near its limit, unless its clamp is fused."""
    model, options = context.model, context.options
    fraction, ever = options.velocity_limit_activation_fraction, options.uses("velocity_limit_activation_fraction")
    if not options.enable_joint_velocity_limits or not ever or not len(scalar_dofs(context)):
        return None
    close = jnp.abs(context.qd) >= fraction * upper_bound(model.joint_velocity_limit)
    return _rows(context, _unfused(model, options) & close, damped=True)


def fused_velocity_limits(context: StepContext) -> Rows | None:
    """The clamp on driven DOFs, which has no activation threshold."""
    if not context.options.velocity_limits_fused or not len(scalar_dofs(context)):
        return None
    return _rows(context, is_driven(context.model), damped=False)
