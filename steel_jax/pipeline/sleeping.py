"""Sleeping: islands of touching trees and free bodies that have come to rest are held exactly still.

They are solved all the same, so their contact forces and anchors stay current, and waking needs no catching up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.points import ContactPoints, shape_bodies
from steel_jax.compiler.busy import while_busy
from steel_jax.data.state import Memory, State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.math.indexing import add_at, take, with_zero
from steel_jax.math.vectors import norm, reject, vector
from steel_jax.rows.anchors import remembered_shapes
from steel_jax.rows.context import StepContext

SUPPORT_GAP = 1e-5
"""[m]: a contact this close gives support."""
ROUNDING = 1e-6
"""Poses with a smaller relative difference are equal: two compiled programs may round differently."""


def _speeds(context: StepContext, qd: Array) -> tuple[Array, Array]:
    motion = body_motion(context.model, context.frames, qd)
    return norm(motion.at(context.frames.com))[:-1], norm(motion.angular)[:-1]


def _is_active(context: StepContext, before: Memory, next_qd: Array) -> Array:
    """[body]: whether it is pushed, driven or moving, or has been moved while it should have been still."""
    model, options, control = context.model, context.options, context.control
    topology, tree = model.topology, tree_of(model.topology)
    gains = vector(model.joint_target_ke, model.joint_target_kd, model.joint_stiffness)
    driven = (control.joint_f != 0) | (topology.dof_is_scalar & jnp.any(gains != 0, 1))
    powered = (control.ctrl != 0) | jnp.any(model.actuator_bias != 0, 1)
    powered |= np.isin(np.arange(topology.actuator_count), topology.activation_actuator)
    powered &= topology.actuator_dof >= 0
    owners = np.concatenate([tree.dof_body, tree.dof_body[topology.actuator_dof]])
    forced = (
        add_at(jnp.zeros_like(before.quiet), owners, jnp.concatenate([driven, powered]).astype(context.q.dtype)) > 0
    )
    forced |= np.isin(np.arange(topology.body_count), tree.pulled_bodies)
    forced |= jnp.any(control.body_f != 0, 1) | ((before.dt > 0) & jnp.any(model.gravity != before.gravity))

    pose = context.frames.body.pack()[:-1]
    moved = (before.dt > 0) & ~jnp.all(jnp.abs(pose - before.body_q) <= ROUNDING * (1 + jnp.abs(pose)), 1)
    moved |= ~(sum(_speeds(context, context.qd)) == 0)
    linear, angular = _speeds(context, next_qd)
    slow = (linear <= options.sleep_linear_threshold) & (angular <= options.sleep_angular_threshold)
    yields = tree.body_yields[:-1]
    return (yields & forced) | jnp.where((before.asleep > 0) | ~yields, moved, ~slow)


def _flood_fill(flags: Array, ends: Array) -> Array:
    """`flags` [node, flag] of 0 or 1, set wherever a path along the edges `ends` [edge, 2] leads to a set one."""

    def propagate(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        old = carry[0]
        new = jnp.minimum(add_at(old, ends.ravel(), take(old, ends[:, ::-1].ravel())), 1)
        return new, jnp.any(new != old).astype(old.dtype)

    return while_busy(lambda carry: carry[1] > 0, propagate, (flags, jnp.ones((), flags.dtype)))[0]


def _rest(
    context: StepContext, points: ContactPoints | None, before: Memory, next_qd: Array, elapsed: Array
) -> tuple[Array, Array]:
    """[body]: whether it sleeps after this step, and for how long it has been quiet."""
    topology, tree, dtype = context.model.topology, tree_of(context.model.topology), next_qd.dtype
    yields, nobody = tree.body_yields, topology.body_count
    node, active = np.where(yields, tree.body_root, nobody).astype(np.int32), _is_active(context, before, next_qd)
    asleep, quiet = before.asleep > 0, before.quiet + elapsed
    fixed_base = ~np.isin(tree.body_root[:-1], topology.joint_child[topology.joint_is_free])
    waits = quiet < context.options.sleep_quiet_time
    own = jnp.stack([active, jnp.asarray(fixed_base), *(yields[:-1] & x for x in (waits, asleep, ~asleep))], 1)
    flags = add_at(jnp.zeros((nobody + 1, 5), dtype), tree.body_root[:-1], own.astype(dtype))
    tied = np.stack([topology.joint_parent, topology.joint_child], 1)[topology.joint_closes_loop != 0]
    edges = jnp.asarray(tree.body_root[tied[tied[:, 0] >= 0]], jnp.int32)
    if points is not None:
        ends = jnp.where(points.valid[:, None], take(node, points.bodies), nobody)
        # What cannot be moved joins no island, but supports or disturbs one.
        fixed = jnp.any(ends == nobody, 1)
        disturbs = fixed & jnp.any(take(with_zero(active & ~yields[:-1]), points.bodies), 1)
        if points.drift is not None:
            disturbs |= norm(reject(points.drift, points.normal)) > 0
        outside = jnp.stack([disturbs, fixed & (points.gap <= SUPPORT_GAP)], 1).astype(dtype)
        flags = add_at(flags, jnp.min(ends, 1), jnp.pad(outside, ((0, 0), (0, 3))))
        # A sleeper's last contacts count too, so that it notices when a neighbour has been taken away.
        shapes, used = remembered_shapes(before, len(before.held))
        bodies = take(shape_bodies(topology), shapes)
        lost = used & jnp.any(take(with_zero(active & (asleep | ~yields[:-1])), bodies), 1)
        for side in (0, 1):
            flags = add_at(flags, take(node, bodies[:, side]), jnp.pad(lost[:, None].astype(dtype), ((0, 0), (0, 4))))
        edges = jnp.concatenate([edges, jnp.where(fixed[:, None], nobody, ends)])
    if len(edges):
        flags = _flood_fill(jnp.minimum(flags, 1), edges)
    disturbed, supported, unready, some_asleep, some_awake = jnp.unstack(take(flags, tree.body_root[:-1]) > 0, axis=1)
    calm = supported & ~disturbed
    quiet = jnp.where(calm & ~(asleep & some_awake), jnp.minimum(quiet, context.options.sleep_quiet_time), 0)
    return yields[:-1] & calm & ~unready & ~(some_asleep & some_awake), quiet


@jax.named_scope("sleeping")
def settled(context: StepContext, after: State, elapsed: Array) -> State:
    """`after`, with each sleeping body where it was and at rest, and with the sleep timers advanced."""
    topology, points = context.model.topology, context.contacts and context.contacts.points
    fixed = context._replace(contacts=None, closures=None, elimination=None), points, context.state.memory
    asleep, quiet = _rest(*lax.stop_gradient((*fixed, after.joint_qd, elapsed)))
    coord_body = np.repeat(topology.joint_child, np.diff(topology.joint_q_start))
    return after.replace(
        joint_q=jnp.where(take(asleep, coord_body), context.q, after.joint_q),
        joint_qd=jnp.where(take(asleep, tree_of(topology).dof_body), 0, after.joint_qd),
        memory=after.memory.replace(asleep=asleep.astype(quiet.dtype), quiet=quiet, gravity=context.model.gravity),
    )
