"""What a solve did, for `observe`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.math.indexing import add_at, take
from steel_jax.math.spatial import spatial, wrench_at
from steel_jax.math.vectors import cross, matvec, matvec_transposed
from steel_jax.pipeline.schedule import Solved
from steel_jax.rows import bilateral
from steel_jax.rows.contacts import ContactSet
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import scalar_dofs
from steel_jax.solve.convergence import residual
from steel_jax.solve.sweep import Solution


class Totals(NamedTuple):
    """Impulses over a step. Wrenches are about each body's centre of mass, in world axes."""

    contact: Array
    closure: Array
    motor: Array
    residual: Array
    projection: Array
    """[dof]: the change of velocity that `dynamics.projection` made, and no force."""

    @classmethod
    def zero(cls, model: Model) -> "Totals":
        wrenches = jnp.zeros((model.topology.body_count, 6), model.joint_qd.dtype)
        per_dof = jnp.zeros_like(model.joint_qd)
        return cls(wrenches, wrenches, per_dof, jnp.zeros_like(model.gravity[0]), per_dof)

    def plus(self, other: "Totals", weight: Array) -> "Totals":
        summed = jax.tree.map(lambda mine, theirs: mine + weight * theirs, self, other)
        return summed._replace(residual=jnp.maximum(self.residual, other.residual))


def of_solve(context: StepContext, contacts: ContactSet | None, solved: Solved) -> Totals:
    model, impulses = context.model, solved.impulses
    none = jnp.zeros((model.topology.body_count + 1, 6), context.qd.dtype)
    contact = none if contacts is None else _contact_wrenches(context, contacts, impulses["contacts"], none)
    closure = _closure_wrenches(context, _closure_impulses(context, solved), none) if "closures" in impulses else none

    effort = context.loads.motors
    motor = context.force_dt * (effort.force - effort.resistance * (solved.final - context.qd))
    for name in ("drives", "bounded_drives"):
        if name in impulses:
            motor = add_at(motor, scalar_dofs(context), impulses[name][:, 0])
    if "actuators" in impulses:
        jacobian = present(context.loads.rows["actuators"].jacobian)
        motor += on_tree_dofs(model, matvec_transposed(jacobian, impulses["actuators"][:, 0]))
    last = Solution(solved.change, tuple(impulses[name] for name in solved.swept))
    left = residual([solved.families[name] for name in solved.swept], last)
    return Totals(contact[:-1], closure[:-1], motor, left, jnp.zeros_like(motor))


def _contact_wrenches(context: StepContext, contacts: ContactSet, impulse: Array, total: Array) -> Array:
    points = contacts.points
    push, grip = impulse[:, :1] * points.normal, matvec_transposed(contacts.directions[:, 1:], impulse[:, 1:3])
    for side in contacts.sides.bodies:
        witness, com = points.witness(side), take(context.frames.com, points.bodies[:, side])
        anchor = witness if contacts.anchor is None else contacts.anchor
        wrench = wrench_at(push, witness - com) + wrench_at(grip, anchor - com)
        if contacts.arms is not None:
            wrench += spatial(jnp.zeros_like(push), matvec_transposed(contacts.directions, impulse[:, 3:]))
        total = add_at(total, points.bodies[:, side], (2 * side - 1) * wrench)
    return total


def _closure_impulses(context: StepContext, solved: Solved) -> Array:
    """The sweep's impulses, and those that pre-elimination applied: the part of the change that no row gave."""
    impulse = solved.impulses["closures"][:, 0]
    if context.elimination is None:
        return impulse
    unexplained = solved.change.tree - sum(
        jnp.sum(rows.jacobian.tree * solved.impulses[name][..., None], (0, 1))
        for name, rows in solved.families.items()
        if rows.jacobian.tree is not None
    )
    return impulse + matvec(context.elimination.solved, unexplained)[-len(impulse) :]


def _closure_wrenches(context: StepContext, impulse: Array, total: Array) -> Array:
    _, present = bilateral.closure_rows(context.model.topology)
    found, unit = bilateral.closures(context), bilateral.closure_wrenches(context)
    assert found is not None
    scaled = add_at(jnp.zeros(present.size, impulse.dtype), np.flatnonzero(present), impulse * found[1])
    force, torque = (matvec_transposed(x, scaled.reshape(present.shape)) for x in (unit.force, unit.torque))
    for side, point in enumerate(unit.points):
        lever = point - take(context.frames.com, unit.bodies[:, side])
        total = add_at(total, unit.bodies[:, side], (1 - 2 * side) * spatial(force, torque + cross(lever, force)))
    return total
