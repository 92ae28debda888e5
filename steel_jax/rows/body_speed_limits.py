"""Speed limits of free bodies: a clamp on each world axis, at the end of each sweep."""

import jax.numpy as jnp

from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED, upper_bound
from steel_jax.dynamics.mass_factor import free_rows
from steel_jax.math import rotations
from steel_jax.math.indexing import counter, take
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians
from steel_jax.rows.scale import of_dofs
from steel_jax.rows.velocity_limits import speed_limit_rows
from steel_jax.solve.records import Rows, Support


def body_speed_limits(context: StepContext) -> Rows | None:
    """Six rows for each free body: its linear and angular velocity along the world's axes."""
    model, options, tree = context.model, context.options, tree_of(context.model.topology)
    given, count = (model.body_max_linear_velocity, model.body_max_angular_velocity), len(tree.free_bodies)
    if not count or all(limits is None for limits in given):
        return None
    limits = [jnp.full_like(model.body_mass, UNBOUNDED) if x is None else upper_bound(x) for x in given]
    limit = jnp.repeat(take(jnp.stack(limits, 1), tree.free_bodies).ravel(), 3)
    to_world = take(model.joint_X_p, tree.free_body_joints)[:, None, 3:]
    before, predicted = (
        rotations.rotate(to_world, take(qd, tree.free_body_dofs).reshape(count, 2, 3)).ravel()
        for qd in (context.qd, context.predicted)
    )
    active = jnp.abs(before) >= options.velocity_limit_activation_fraction * limit
    wrenches = jnp.broadcast_to(jnp.eye(6, dtype=limit.dtype), (count, 6, 6))
    com = take(context.frames.com, tree.free_bodies)[:, None]
    scaled, _ = free_rows(
        model, context.frames, context.mass_factor, tree.free_bodies, com, wrenches[..., :3], wrenches[..., 3:]
    )
    support, scale = Support(bodies=jnp.repeat(counter(count), 6)[:, None]), of_dofs(model)[tree.free_body_dofs.ravel()]
    return speed_limit_rows(
        context, RowJacobians(scaled.reshape(-1, 6), predicted, support=support, scale=scale), limit, active
    )
