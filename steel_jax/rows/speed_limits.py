"""Speed limits of lone free bodies: a clamp on each world axis, at the end of each sweep."""

import jax.numpy as jnp

from steel_jax.dynamics.effort import UNBOUNDED, upper_bound
from steel_jax.dynamics.response import free_rows
from steel_jax.dynamics.tree import tree_of
from steel_jax.math import rotations
from steel_jax.math.indexing import counter, take
from steel_jax.math.vectors import ratio
from steel_jax.rows.scalar import Axes, speed_rows
from steel_jax.rows.setting import Setting
from steel_jax.solve import laws
from steel_jax.solve.records import Rows, Support


def body_speed_limits(setting: Setting) -> Rows | None:
    model, options, tree = setting.model, setting.options, tree_of(setting.model.topology)
    given, count = (model.body_max_linear_velocity, model.body_max_angular_velocity), len(tree.lone_bodies)
    if not count or all(limits is None for limits in given):
        return None
    limits = [jnp.full_like(model.body_mass, UNBOUNDED) if x is None else upper_bound(x) for x in given]
    limit = jnp.repeat(take(jnp.stack(limits, 1), tree.lone_bodies).ravel(), 3)
    to_world = take(model.joint_X_p, tree.lone_joints)[:, None, 3:]
    before, predicted = (
        rotations.rotate(to_world, take(qd, tree.lone_dofs).reshape(count, 2, 3)).ravel()
        for qd in (setting.qd, setting.predicted)
    )
    limit = jnp.where(jnp.abs(before) >= options.velocity_limit_activation_fraction * limit, limit, UNBOUNDED)
    wrenches = jnp.broadcast_to(jnp.eye(6, dtype=limit.dtype), (count, 6, 6))
    com = take(setting.frames.com, tree.lone_bodies)[:, None]
    scaled, _ = free_rows(
        model, setting.frames, setting.response, tree.lone_bodies, com, wrenches[..., :3], wrenches[..., 3:]
    )
    axes = Axes(scaled.reshape(-1, 6), predicted, support=Support(bodies=jnp.repeat(counter(count), 6)[:, None]))
    return speed_rows(axes, ratio(1.0, axes.inverse_mass + options.cfm, 0.0), -limit, limit, law=laws.projection)
