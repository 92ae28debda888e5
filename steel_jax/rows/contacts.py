"""Contact rows: per slot, a block of the normal row, two friction rows, and any for torsion and rolling.

The normal row is a speculative contact while open, and has Baumgarte stabilisation (Baumgarte, 1972) in penetration.
"""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision import materials
from steel_jax.collision.points import on_tree
from steel_jax.compiler.padding import inert
from steel_jax.data.record import present
from steel_jax.math.indexing import choose
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import clamp, matvec, norm, safe_divide, vector
from steel_jax.rows import patches, pyramids, softness
from steel_jax.rows.contact_set import END_GAP_SLOP, ContactSet, gap_bias
from steel_jax.rows.context import StepContext
from steel_jax.solve.contact_laws import AngularFriction, Contact, CoupledContact, DeSaxce
from steel_jax.solve.friction_disk import TangentBlock
from steel_jax.solve.laws import Compliant, Law
from steel_jax.solve.pyramid import Pyramid
from steel_jax.solve.records import Rows, idle_below

MOST_OVERSHOOT = 1.6
"""A visit to a contact changes its normal speed by at most this many times its error. Sweeps converge below 2."""


def contact_rows(context: StepContext) -> Rows | None:
    """The rows of `context.contacts`."""
    if (contacts := context.contacts) is None:
        return None
    options, delassus = context.options, contacts.delassus()
    if contacts.solved_motion is None:
        bias, compliance = _position_bias(context, contacts), _compliance(context, contacts)
    else:
        bias, compliance = _velocity_bias(context, contacts, contacts.solved_motion), None
    if contacts.spring is not None:
        compliance = jnp.where(contacts.is_impulsive, 0, contacts.spring.compliance) + (
            0 if compliance is None else compliance
        )
    free_speed = contacts.speed + bias

    length = jnp.sqrt(lax.stop_gradient(contacts.jacobian.product(contacts.jacobian)[:, 0, 0]))
    idle = jnp.where(contacts.acts, idle_below(lax.stop_gradient(free_speed[:, 0]), length), jnp.inf)
    closing, pooling = jnp.where(contacts.acts, -free_speed[:, 0], -jnp.inf), jnp.full_like(idle, jnp.inf)
    law: Law
    lifts = None  # the contacts whose slip can make them act
    if pyramids.are_used(context.model, options):
        law, lifts = _pyramid(context, contacts, delassus, free_speed, present(compliance)), contacts.friction > 0
    else:
        law = rigid = _rigid_law(context, contacts, delassus, free_speed, compliance)
        if options.friction_mode == "bisection_desaxce":
            friction = jnp.where(on_tree(context.model.topology, contacts.points), 0, contacts.friction)
            law, lifts = DeSaxce(rigid, friction), friction > 0
        law = law if compliance is None else Compliant(law, compliance)
    if lifts is not None:
        idle, closing = choose(contacts.acts & lifts, (-1.0, jnp.inf), (idle, closing))
    if (grouped := contacts.patches) is not None:
        # An anchor has work as soon as any contact of its patch does.
        pooling, idle = jnp.where(grouped.is_anchor, 0, pooling), jnp.where(contacts.start[:, 0] > 0, -1, idle)
        idle = jnp.where(grouped.is_anchor, patches.least(grouped.patch, idle), idle)
    rows = Rows.of(
        law,
        jacobian=contacts.jacobian,
        response=contacts.response,
        support=contacts.support,
        patch=grouped and grouped.patch,
        impulse=contacts.start,
        idle_below=idle,
        weight=vector(*(delassus[:, j, j] / (contacts.scale if j < 3 else 1) for j in range(delassus.shape[1]))),
        on_tree=on_tree(context.model.topology, contacts.points).astype(idle.dtype),
        wakes=lax.stop_gradient(vector(closing, pooling)),
    )
    return inert(contacts.points.valid, rows)


def _position_bias(context: StepContext, contacts: ContactSet) -> Array:
    """[slot, row] in m/s: the speculative, Baumgarte, restitution and creep terms."""
    gap = softness.eased(context, contacts.points.gap, contacts.scale)
    if context.options.converges:
        # Closing all of a gap in each step would amplify the errors that a warm start carries over.
        skin = jnp.where(contacts.start[:, 0] > 0, contacts.skin(context.options), 0)
        gap -= (1 - context.options.baumgarte) * clamp(gap, 0, skin)
    closing = softness.bias(context, contacts.points, _sprung(contacts, gap_bias(context, gap)))
    normal = jnp.where(contacts.is_impulsive, -contacts.rebound, closing + contacts.arc_gap / context.dt)
    creep = matvec(contacts.directions[:, 1:], contacts.displacement)
    tangential = context.options.friction_anchor_beta * creep / context.dt
    return contacts.widened(jnp.concatenate([normal[:, None], tangential], 1)) - contacts.approach


def _sprung(contacts: ContactSet, rigid: Array) -> Array:
    return rigid if contacts.spring is None else jnp.where(contacts.is_soft, -contacts.spring.target, rigid)


def _velocity_bias(context: StepContext, contacts: ContactSet, solved: Motion) -> Array:
    """The same for velocity iterations: only bounces, and gaps that the `solved` motion leaves open."""
    points = contacts.points
    end_gap = points.gap + context.dt * contacts.sides.normal_speed(solved, points)
    closing = jnp.where((points.gap > 0) & (end_gap > END_GAP_SLOP), points.gap / context.dt, 0)
    return contacts.widened(jnp.where(contacts.is_impulsive, -contacts.rebound, _sprung(contacts, closing))[:, None])


def _compliance(context: StepContext, contacts: ContactSet) -> Array | None:
    diagonal = contacts.delassus()[:, 0, 0] + context.cfm(contacts.inverse_mass)
    compliance = softness.compliance(context, contacts.points, diagonal)
    if context.options.converges and compliance is None:
        parting = softness.parting_compliance(
            context, contacts.points.gap, contacts.scale, diagonal, contacts.inverse_mass
        )
        compliance = choose(contacts.is_soft, 0.0, parting)
    return None if compliance is None else jnp.where(contacts.is_impulsive, 0, compliance)


def _pyramid(
    context: StepContext, contacts: ContactSet, delassus: Array, free_speed: Array, compliance: Array
) -> Pyramid:
    angular, count = contacts.angular, delassus.shape[1] - 1
    friction = vector(*[contacts.friction] * 2, *([angular.torsional, *[angular.rolling] * 2] if angular else []))
    has = pyramids.edge_pairs(materials.friction(context.model, contacts.points.shapes)[1])[:, :count]
    # The edges share the load, so each gives way more than the whole.
    compliance *= 2 * jnp.sum(has, 1, dtype=compliance.dtype)
    cfm = context.cfm(contacts.inverse_mass)
    return Pyramid.of(free_speed, delassus, friction, has, compliance, cfm, context.options.relaxation)


def _rigid_law(
    context: StepContext, contacts: ContactSet, delassus: Array, free_speed: Array, compliance: Array | None
) -> Contact | AngularFriction:
    options, cfm = context.options, context.cfm(contacts.inverse_mass)
    coupled, diagonal = options.friction_mode != "fixed_normal", delassus[:, 0, 0] + cfm
    diagonal, normal_tangent = diagonal if compliance is None else diagonal + compliance, delassus[:, 1:3, 0]
    if options.steady_friction and not coupled:
        # Sliding friction follows the load, and can lift a foot by more than the load did. The sweeps would then cycle.
        by_friction = contacts.friction * norm(normal_tangent)
        diagonal = jnp.maximum(diagonal, (diagonal + by_friction) / MOST_OVERSHOOT)
    relaxation = 1.0 if coupled else options.relaxation
    linear = (CoupledContact if coupled else Contact)(
        free_speed=free_speed[:, :3],
        effective_mass=jnp.where(contacts.acts, relaxation * safe_divide(1.0, diagonal), 0),
        normal_tangent=normal_tangent,
        tangent=TangentBlock.definite(delassus[:, 1:3, 1:3], cfm),
        friction=contacts.friction,
        relaxation=options.relaxation,
    )
    if contacts.angular is None:
        return linear
    cfm = context.cfm(delassus[:, 3, 3] + delassus[:, 4, 4] + delassus[:, 5, 5])
    return AngularFriction(
        linear=linear,
        free_spin=free_speed[:, 3:],
        angular_linear=delassus[:, 3:, :3],
        rolling_torsional=delassus[:, 4:, 3],
        torsional_inertia=options.relaxation * safe_divide(1.0, delassus[:, 3, 3] + cfm),
        rolling_block=TangentBlock.definite(delassus[:, 4:, 4:], cfm),
        **contacts.angular._asdict(),
    )
