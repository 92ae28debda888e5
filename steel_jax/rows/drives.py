"""Implicit PD drives as constraint rows, so that an effort limit bounds their force at the end of the step."""

import jax.numpy as jnp
from jax import Array

from steel_jax.dynamics.effort import Effort, upper_bound
from steel_jax.math.indexing import add_at, take
from steel_jax.math.slopes import matters
from steel_jax.rows.context import StepContext
from steel_jax.rows.forces import implicit_rows
from steel_jax.rows.scalar import dof_jacobians, scalar_dofs
from steel_jax.solve.records import Rows


def drive_rows(context: StepContext) -> Rows | None:
    """With `Options.drive_mode="rows"`, a row for each hinge and slide."""
    model, dofs, (force, resistance) = context.model, scalar_dofs(context), context.loads.drives
    if context.options.drive_mode != "rows" or not len(dofs):
        return None
    acts = (resistance > 0) | ((force == 0) & (matters(model.joint_target_ke) | matters(model.joint_target_kd)))
    limit = jnp.where(acts, upper_bound(model.joint_effort_limit), 0)
    start, effort, limit = take((context.qd, Effort(force, resistance), limit), dofs)
    return implicit_rows(context, dof_jacobians(context, dofs), start, effort, -limit, limit)


def bounded_drive_rows(context: StepContext) -> Rows | None:
    """With `Options.enable_drive_bounds`, the drives and servos of the joints that have a force limit."""
    if (bounded := context.loads.bounded_drives) is None:
        return None
    dofs = scalar_dofs(context)
    return implicit_rows(context, dof_jacobians(context, dofs), context.qd[dofs], *bounded)


def motor_impulse(context: StepContext, impulse: Array) -> Array:
    """[dof], from the `impulse` [row] of either kind of row."""
    return add_at(jnp.zeros_like(context.qd), scalar_dofs(context), impulse)
