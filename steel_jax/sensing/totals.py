"""What a solve did, for `observe`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.dynamics import tendons
from steel_jax.dynamics.actuators import on_tendons
from steel_jax.math.indexing import add_at, take, with_zero
from steel_jax.math.spatial import spatial, wrench_at
from steel_jax.math.vectors import cross, matvec, matvec_transposed
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Moved
from steel_jax.rows import closures
from steel_jax.rows.contact_set import ContactSet
from steel_jax.rows.context import StepContext
from steel_jax.rows.couplings import tendon_equality_lengths
from steel_jax.rows.families import ACTUATORS, CLOSURES, CONTACTS, TENDON_EQUALITIES, TENDON_INERTIAS, Family
from steel_jax.solve.convergence import residual
from steel_jax.solve.sweep import Solution


class Totals(NamedTuple):
    """Impulses over a step. Wrenches are about each body's centre of mass, in world axes."""

    contact: Array
    closure: Array
    """Those of loop closures and spatial tendons."""
    motor: Array
    residual: Array | None
    """None if it is not wanted, since it costs a sweep."""
    projection: Array
    """[dof]: the change of velocity that `dynamics.projection` made, and no force."""

    @classmethod
    def zero(cls, model: Model) -> "Totals":
        """The totals before any solve."""
        wrenches = jnp.zeros((model.topology.body_count, 6), model.joint_qd.dtype)
        per_dof = jnp.zeros_like(model.joint_qd)
        return cls(wrenches, wrenches, per_dof, jnp.zeros_like(model.gravity[0]), per_dof)

    def plus(self, context: StepContext, solved: Solved, moved: Moved, weight: Array | float) -> "Totals":
        """See `Tally`."""
        impulses, none = solved.impulses, with_zero(jnp.zeros_like(self.contact))
        contact = _contact_wrenches(context, context.contacts, impulses[CONTACTS], none) if context.contacts else none
        closure = (
            _closure_wrenches(context, _equality_impulses(context, solved, CLOSURES), none)
            if context.closures
            else none
        )
        if context.model.topology.segment_count:
            closure += with_zero(
                tendons.body_wrenches(context.model, context.frames, _tendon_impulses(context, solved))
            )
        effort = context.loads.motors
        motor = context.force_dt * (effort.force - effort.resistance * (solved.final - context.qd))
        motor += sum(family.motor_impulse(context, x[:, 0]) for family, x in impulses.items() if family.motor_impulse)
        last = Solution(solved.change, tuple(impulses[family] for family in solved.swept))
        worst = self.residual
        if worst is not None:
            worst = jnp.maximum(worst, jnp.where(weight > 0, residual([solved.rows[x] for x in solved.swept], last), 0))
        return Totals(
            self.contact + weight * contact[:-1],
            self.closure + weight * closure[:-1],
            self.motor + weight * motor,
            worst,
            self.projection + moved.projection,
        )


def _contact_wrenches(context: StepContext, contacts: ContactSet, impulse: Array, total: Array) -> Array:
    points = contacts.points
    push, grip = impulse[:, :1] * points.normal, matvec_transposed(contacts.directions[:, 1:], impulse[:, 1:3])
    for side in contacts.sides.bodies:
        witness, com = points.witness(side), take(context.frames.com, points.bodies[:, side])
        anchor = witness if contacts.anchor is None else contacts.anchor
        wrench = wrench_at(push, witness - com) + wrench_at(grip, anchor - com)
        if contacts.angular is not None:
            wrench += spatial(jnp.zeros_like(push), matvec_transposed(contacts.directions, impulse[:, 3:]))
        total = add_at(total, points.bodies[:, side], (2 * side - 1) * wrench)
    return total


def _equality_impulses(context: StepContext, solved: Solved, family: Family) -> Array:
    """Those of a family that may be pre-eliminated: the sweep's, and what pre-elimination applied."""
    impulse, options = solved.impulses[family][:, 0], context.options
    if context.elimination is None or (
        family is TENDON_EQUALITIES and not options.bilateral_preelimination_include_mimics
    ):
        return impulse
    (block, inverse, compliance), change = context.elimination, solved.change.tree
    # A rigid row's is the part of the change that no other row gave. A soft row's follows from how far it gave way.
    unexplained = change - sum(
        jnp.sum(rows.jacobian.tree * solved.impulses[own][..., None], (0, 1))
        for own, rows in solved.rows.items()
        if rows.jacobian.tree is not None
    )
    applied = matvec(inverse, unexplained)
    if block.spring is not None:
        error = block.target(context) - block.jacobians.speed - matvec(block.jacobians.scaled, change)
        soft = jnp.where(block.spring.is_soft, error / compliance, 0)
        rigid = matvec(inverse, unexplained - matvec_transposed(block.jacobians.scaled, soft))
        applied = jnp.where(block.spring.is_soft, soft, rigid)
    later = len(context.closures.error) if context.closures and family is TENDON_INERTIAS else 0
    first = context.model.topology.mimic_count if family is TENDON_EQUALITIES else len(applied) - later - len(impulse)
    return impulse + applied[first : first + len(impulse)]


def _tendon_impulses(context: StepContext, solved: Solved) -> Array:
    """[tendon]: all that acts along each."""
    model, total = context.model, context.force_dt * present(context.loads.tendon_force)
    total += sum(x[:, 0] for family, x in solved.impulses.items() if family.on_tendons)
    if TENDON_INERTIAS in solved.impulses:
        total += _equality_impulses(context, solved, TENDON_INERTIAS)
    if ACTUATORS in solved.impulses:
        total += on_tendons(model, solved.impulses[ACTUATORS][:, 0])
    if TENDON_EQUALITIES not in solved.impulses:
        return total
    impulse, (follower, leader) = (
        _equality_impulses(context, solved, TENDON_EQUALITIES),
        model.topology.tendon_equalities.T,
    )
    _, slope = tendon_equality_lengths(model, present(context.loads.tendons))
    return add_at(add_at(total, follower, impulse), leader, -slope * impulse)


def _closure_wrenches(context: StepContext, impulse: Array, total: Array) -> Array:
    _, exists = closures.closure_table(context.model.topology)
    scale, unit = present(present(context.closures).scale), closures.closure_wrenches(context.model, context.frames)
    scaled = add_at(jnp.zeros(exists.size, impulse.dtype), np.flatnonzero(exists), impulse * scale)
    force, torque = (matvec_transposed(x, scaled.reshape(exists.shape)) for x in (unit.force, unit.torque))
    for side, point in enumerate(unit.points):
        lever = point - take(context.frames.com, unit.bodies[:, side])
        total = add_at(total, unit.bodies[:, side], (1 - 2 * side) * spatial(force, torque + cross(lever, force)))
    return total
