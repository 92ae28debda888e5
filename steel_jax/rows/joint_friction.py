"""Dry friction in joints and tendons: a row for each that holds it still with a bounded impulse."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.tile_min import tile_any
from steel_jax.data.record import present
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.passive import friction_axes, rubbing_dofs
from steel_jax.dynamics.reaction import joint_wrenches
from steel_jax.math.indexing import take
from steel_jax.math.slopes import matters
from steel_jax.math.vectors import norm
from steel_jax.rows.context import StepContext
from steel_jax.rows.impedance import Softness, softness_of, spring
from steel_jax.rows.scalar import RowJacobians, dof_jacobians, effective_mass_of, speed_rows, tree_jacobians
from steel_jax.solve.records import Rows


def joint_friction(context: StepContext) -> Rows | None:
    """A row per DOF, bounded by `Model.joint_friction` plus a coefficient times the joint's |force| + |torque|."""
    model, tree, dofs = context.model, tree_of(context.model.topology), rubbing_dofs(context.model.topology)
    if not context.options.enable_joint_friction or not len(dofs):
        return None
    friction, coefficient = take((model.joint_friction, model.joint_friction_load_coefficient), dofs)

    def load() -> Array:
        wrenches = joint_wrenches(
            model, context.frames, context.qd, context.predicted, context.loads.body_f, context.dt
        )
        wrench = wrenches[tree.dof_body[dofs]]
        return norm(wrench[:, :3]) + norm(wrench[:, 3:])

    # Few models have a load coefficient, and the others skip the inverse dynamics.
    by_load = matters(coefficient)
    loaded = jax.checkpoint(lambda: lax.cond(tile_any(by_load), load, lambda: jnp.zeros_like(friction)))()
    return _friction_rows(
        context,
        dof_jacobians(context, dofs),
        friction,
        take(softness_of(model, "joint", "friction"), dofs),
        jnp.where(by_load, coefficient * loaded, 0),
        by_load,
    )


def _friction_rows(
    context: StepContext,
    jacobians: RowJacobians,
    friction: Array,
    soft: tuple[Softness, Array] | None,
    of_load: Array | float = 0.0,
    by_load: Array | bool = False,
) -> Rows:
    dry = matters(friction)
    bound = context.force_dt * (jnp.where(dry, friction, 0) + of_load)
    target, compliance = jnp.zeros_like(bound), None
    if soft is not None:
        _, target, compliance, _ = spring(context, soft[0], target, present(jacobians.start), soft[1], always=True)
    mass = effective_mass_of(context, jacobians, compliance)
    return speed_rows(jacobians, mass, target, target, bound, acts=dry | by_load, compliance=compliance)


def passive_joint_friction(context: StepContext) -> Rows | None:
    """A row for each DOF of `Topology.passive_joints`, which are ball or free joints."""
    model = context.model
    if not context.options.enable_joint_friction or not len(model.topology.passive_joints):
        return None
    dofs, jacobian = friction_axes(model, context.q)
    jacobians = tree_jacobians(context, jacobian).eliminated(context)
    return _friction_rows(
        context, jacobians, *take((model.joint_friction, softness_of(model, "joint", "friction")), dofs)
    )


def tendon_friction(context: StepContext) -> Rows | None:
    """A row for each tendon, bounded by `Model.tendon_friction`."""
    if not context.options.enable_joint_friction or (tendons := context.loads.tendons) is None:
        return None
    jacobians = tree_jacobians(context, tendons.jacobian).eliminated(context)
    return _friction_rows(
        context, jacobians, present(context.model.tendon_friction), softness_of(context.model, "tendon", "friction")
    )
