"""Time of impact: a step that contains a bounce is split into passes.

Steel bounces a contact at the start of the step in which it would land. Its results therefore jump with the starting
state, and their gradients are wrong. Here one pass moves up to the impact, the next solves the impact alone at the pose
and velocity of that moment, and a third moves on for the time that is left. Each moving pass solves a whole step and
takes a fraction of it, which keeps the result continuous.

A landing needs no passes if the contact then stays closed, as a foot's does; see `rows.landing`. A free body that
lands on a corner mostly leaves it again at once, so its landings are taken in passes too. So are those of a small
mechanism on its limits.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.busy import updated_if
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.data.topology import ShapeType, Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED, finite
from steel_jax.dynamics.kinematics import body_motion, sum_over_subtree
from steel_jax.dynamics.mass_factor import ScaledVelocity, scaled_force, velocity_change
from steel_jax.dynamics.projection import SLOW
from steel_jax.math.factor import solve3
from steel_jax.math.indexing import add_at, choose, put, take
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import clamp, cross, dot, norm, positive, safe_divide, safe_sqrt, transpose
from steel_jax.pipeline.clock import Clock
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Inputs
from steel_jax.rows import scale
from steel_jax.rows.contact_set import END_GAP_SLOP, ContactSet, restitution
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS
from steel_jax.rows.limits import are_rigid
from steel_jax.rows.scalar import scalar_dofs

MOST_IMPACTS = 4
"""In one step. Any further ones are solved with the step, where a bounce follows Steel's rule."""
SIMULTANEOUS = 0.02
"""Contacts that land within this fraction of a step are one impact."""
MOST_LANDERS = 4
"""With more free bodies or more joints, something lands in every step, which would take every pass."""
LANDING_SPEED = 0.1
"""In m/s or rad/s, at a scale of 1. Slower landings are solved with the step."""
ROUNDING = 1e-5
"""An impact that gains a smaller fraction of its energy is not scaled: that much is rounding."""
JAMMED = 0.5
"""An impact that is scaled by less is wedged by friction (Painlevé's paradox). The rest of its step has no bounce."""
ARC_FADE = 4
"""Times the squared turn in a step, it fades `_arc_gap` out from half a radian, where its series stops holding."""
MOST_SMOOTH = 2
"""A change of velocity above this multiple of the applied forces' is taken for an impulse; see `_lag`."""


def _landing_shapes(topology: Topology) -> np.ndarray:
    """[shape]: whether its landings are taken in passes.

    A sphere's orientation has no effect on its landing. It needs passes only to fly close past other things, where the
    tangent plane of a speculative contact would stop it.
    """
    pairs, shapes = topology.shape_pairs, np.arange(topology.shape_count)
    free = np.isin(topology.shape_body, tree_of(topology).free_bodies)
    obstacle = free | ((topology.shape_body < 0) & ~np.isin(topology.shape_type, (ShapeType.PLANE, ShapeType.HFIELD)))
    free &= np.where(
        topology.shape_type == ShapeType.SPHERE, np.isin(shapes, pairs[obstacle[pairs].all(1)]), np.isin(shapes, pairs)
    )
    return free & (len(np.unique(topology.shape_body[free])) <= MOST_LANDERS)


def _has_landing_limits(topology: Topology, options: Options) -> bool:
    return options.time_of_impact and options.enable_joint_limits and 0 < topology.dof_is_scalar.sum() <= MOST_LANDERS


def _has_landing_contacts(topology: Topology, options: Options) -> bool:
    return options.time_of_impact and (options.enable_restitution or bool(_landing_shapes(topology).any()))


def can_occur(inputs: Inputs) -> bool:
    """Whether a step of this model can contain an impact that is taken in passes."""
    topology, options = inputs.model.topology, inputs.options
    may_touch = inputs.contacts is not None or len(topology.shape_pairs) > 0
    return (may_touch and _has_landing_contacts(topology, options)) or _has_landing_limits(topology, options)


def frozen_if(is_impact: Array, inputs: Inputs) -> Inputs:
    """No time passes in an impact, so errors of position wait, and open contacts have no gradient."""
    options = inputs.options
    names = ["baumgarte", *["contact_smoothing"] * options.uses("contact_smoothing")]
    changes = {name: jnp.where(is_impact, 0, getattr(options, name)) for name in names}
    return inputs._replace(options=options.replace(**changes))


def _normal_speed(context: StepContext, contacts: ContactSet, qd: Array) -> Array:
    motion = body_motion(context.model, context.frames, qd)
    return contacts.sides.normal_speed(motion, contacts.points)


def _arc_gap(context: StepContext, contacts: ContactSet) -> Array:
    """[slot] in m: how far a free body's corner, on its arc, stays above a plane beyond what its speed says.

    This is the term (dJ/dt) v dt² / 2. Without it, a corner that is leaving is held for one more step, and the
    slopes of its motion are off however short the step is. Shapes that roll have no such corner.
    """
    model, topology, points = context.model, context.model.topology, contacts.points
    kinds = topology.shape_type
    cornered = _landing_shapes(topology) & np.isin(kinds, (ShapeType.BOX, ShapeType.CONVEX_MESH, ShapeType.CAPSULE))
    floor = (kinds == ShapeType.PLANE) & (topology.shape_body < 0)
    if not (cornered.any() and floor.any()):
        return jnp.zeros_like(points.gap)
    ground, shape = points.shapes[:, 0], points.shapes[:, 1]
    radius = take(jnp.where(kinds == ShapeType.CAPSULE, model.shape_scale[:, 0], 0), shape)
    spin, com = take((body_motion(model, context.frames, context.qd).angular, context.frames.com), points.bodies[:, 1])
    turn, lever = context.dt * spin, points.witness(1) + radius[:, None] * points.normal - com
    # The series holds for small turns only.
    rise = 0.5 * dot(points.normal, cross(turn, cross(turn, lever))) / (1 + ARC_FADE * dot(turn, turn))
    return jnp.where(points.valid & take(floor, ground) & take(cornered, shape), rise, 0)


class Waiting(NamedTuple):
    """The masks of what waits for its time of impact."""

    contacts: Array | None = None
    """[slot]"""
    limits: Array | None = None
    """Like `StepContext.open_limits`."""


def deferred(context: StepContext, clock: Clock) -> tuple[StepContext, Waiting]:
    """`context` with only the contacts and limits that act in this pass."""
    topology, options, contacts, limits = context.model.topology, context.options, None, None
    if context.contacts and _has_landing_contacts(topology, options):
        acting, contacts = _deferred_contacts(context, context.contacts, clock)
        context = context._replace(contacts=acting)
    if _has_landing_limits(topology, options):
        gap, incoming, size = (
            _limit_gaps(context),
            -_limit_speeds(context, context.qd),
            scale.of_dofs(context.model)[scalar_dofs(context)],
        )
        lands = (
            (incoming > LANDING_SPEED * size) & (gap <= options.joint_limit_activation_gap) & (gap < 0.5 * UNBOUNDED)
        ) & are_rigid(context.model)[scalar_dofs(context)]
        limits = lands & _may_wait(clock)
        is_open = gap > SIMULTANEOUS * context.dt * positive(incoming) + END_GAP_SLOP * size
        context = context._replace(open_limits=jnp.where(clock.is_impact > 0, is_open, limits))
    return context, Waiting(contacts, limits)


def _may_wait(clock: Clock) -> Array:
    return (clock.is_impact == 0) & (clock.impacts < MOST_IMPACTS)


def _limit_gaps(context: StepContext) -> Array:
    """[2, hinge or slide]"""
    model, dofs = context.model, scalar_dofs(context)
    q = context.q[model.topology.dof_coord[dofs]]
    return jnp.stack([q - finite(model.joint_limit_lower[dofs]), finite(model.joint_limit_upper[dofs]) - q])


def _limit_speeds(context: StepContext, qd: Array) -> Array:
    """[2, hinge or slide]: how fast `qd` opens those gaps."""
    return jnp.stack([qd[scalar_dofs(context)], -qd[scalar_dofs(context)]])


def _deferred_contacts(context: StepContext, contacts: ContactSet, clock: Clock) -> tuple[ContactSet, Array]:
    """The contacts that act in this pass, and the mask of those that wait for their time."""
    points, is_impact, incoming = contacts.points, clock.is_impact > 0, -_normal_speed(context, contacts, context.qd)
    elasticity = restitution(context.model, points) * context.options.enable_restitution
    is_free, rebound = clock.is_jammed == 0, jnp.where(clock.is_jammed == 0, contacts.rebound, 0)
    bounces = points.valid & is_free & (elasticity > 0) & (incoming > context.options.restitution_velocity_threshold)
    can_land = jnp.any(take(_landing_shapes(context.model.topology), points.shapes), 1) & ~contacts.is_soft
    lands = (
        points.valid & can_land & (incoming > LANDING_SPEED * contacts.scale) & (not context.options.contact_compliance)
    )
    waiting = (bounces | lands) & _may_wait(clock)

    fastest = lax.stop_gradient(jnp.max(jnp.where(bounces | lands, incoming, 0)))
    touching = points.gap <= SIMULTANEOUS * context.dt * fastest + END_GAP_SLOP * contacts.scale
    # A corner that rises faster than it falls is free in any case. The bound limits how deep a stopped one can go.
    most = context.dt**2 * norm(context.model.gravity)
    return contacts._replace(
        arc_gap=choose(contacts.is_soft, 0.0, clamp(_arc_gap(context, contacts), -most, most)),
        acts=contacts.acts & jnp.where(is_impact, touching & (bounces | ~contacts.is_soft), ~waiting),
        rebound=jnp.where(is_impact, jnp.where(bounces, elasticity * incoming, 0), rebound),
        is_impulsive=(rebound > 0) | is_impact,
        displacement=jnp.where(is_impact, 0, contacts.displacement),
        approach=jnp.where(is_impact, 0, contacts.approach),
        start=jnp.where(is_impact | waiting[:, None], 0, contacts.start),
    ), waiting


def _applied_change(context: StepContext) -> ScaledVelocity:
    """What a step's forces would do to a world at rest and without constraints."""
    model, frames, tree = context.model, context.frames, tree_of(context.model.topology)
    force = context.loads.body_f[:, :3] + model.body_mass[:, None] * model.gravity
    wrench = spatial(force, context.loads.body_f[:, 3:] + cross((frames.com - frames.origin)[:-1], force))
    applied = context.loads.effort.force + dot(frames.motion_subspace, sum_over_subtree(tree, wrench)[tree.dof_body])
    return scaled_force(model, context.mass_factor, context.force_dt * applied)


def _lag(context: StepContext, applied: ScaledVelocity, constraints: ScaledVelocity) -> Array:
    """[dof]: by how much a state's velocity is behind its position.

    Symplectic Euler is the leapfrog rule, whose velocity is that of half a step ago. An impact that reflected it
    would lose energy. Inertial forces leave no such lag, and neither do impulses. Those show as more change than
    the applied forces could make, since constraints only lessen an acceleration (Gauss's principle).
    """
    model, tree = context.model, tree_of(context.model.topology)
    whole = ScaledVelocity(*map(jnp.add, applied, constraints))

    def per_root(change: ScaledVelocity) -> Array:
        roots = tree.body_root[np.concatenate([tree.dof_body[tree.dofs], tree.free_bodies])]
        squares = jnp.concatenate([change.tree**2, dot(change.free, change.free)])
        return add_at(jnp.zeros_like(model.body_mass), roots, squares)

    most, square = MOST_SMOOTH**2 * per_root(applied), per_root(whole)
    smooth = jnp.where(square > most, safe_divide(most, square), 1)
    return 0.5 * smooth[tree.body_root[tree.dof_body]] * velocity_change(model, context.mass_factor, whole)


def _spin_correction(context: StepContext, gyroscopic: Array, fraction: Array) -> Array:
    """[free body, 3]: what restores a spin's energy after this `fraction` of its `gyroscopic` change."""
    start = context.qd[tree_of(context.model.topology).free_body_dofs[:, 3:]]
    per_inertia, chord = transpose(context.mass_factor.free[:, 1]), start + fraction * gyroscopic
    per_inertia /= lax.stop_gradient(jnp.trace(per_inertia, axis1=1, axis2=2))[:, None, None]
    had, has = (jnp.sum(solve3(per_inertia, spin) ** 2, -1) + SLOW for spin in (start, chord))
    return (jnp.sqrt(had / has) - 1)[:, None] * chord


def _impulse_scale(contacts: ContactSet, solved: Solved) -> Array:
    """The factor on an impact's impulses that keeps it from adding energy.

    Newton's law of restitution can add energy where there is friction (Kane's example). So an impact returns at
    most e squared of the energy that its compression took (Stronge, Impact Mechanics).
    """
    impulse = solved.impulses[CONTACTS]
    elasticity = jnp.max(jnp.where(impulse[:, 0] > 0, safe_divide(contacts.rebound, -contacts.speed[:, 0]), 0))
    most = -(1 + elasticity) * jnp.sum(impulse * contacts.speed)
    square = jnp.sum(solved.change.tree**2) + jnp.sum(solved.change.free**2)
    return jnp.where((elasticity > 0) & (most < (1 - ROUNDING) * square), positive(safe_divide(most, square)), 1)


class Cut(NamedTuple):
    """A pass that may stop short of a whole step."""

    fraction: Array
    """The fraction of the step that the pass takes."""
    weight: Array
    """The fraction of the solve's impulses that acts."""
    moving: Array
    """[dof]: the velocity that moves the bodies."""
    kept: Array
    """[dof]: the one that they keep."""
    lag: Array
    """[dof]: see `_lag`."""


def cut(context: StepContext, waiting: Waiting, solved: Solved, clock: Clock, again: Array) -> Cut:
    """The pass up to the first time of impact. One that is solved `again` changes nothing."""
    is_impact, zero = clock.is_impact > 0, jnp.zeros_like(context.qd)
    part = Cut(jnp.where(is_impact, 0, clock.left), clock.left, zero, zero, zero)
    if masks := jax.tree.leaves(waiting):
        needed, whole = jnp.any(jnp.stack([jnp.any(x) for x in masks])) | ((clock.left < 1) & ~is_impact), part
        part = jax.checkpoint(lambda: updated_if(needed, lambda: _cut_short(context, waiting, solved, clock), whole))()
        impulses = 1 if waiting.contacts is None else _impulse_scale(present(context.contacts), solved)
        part = part._replace(weight=jnp.where(is_impact, impulses, part.weight))
        part = part._replace(kept=(1 - part.weight) * (context.qd - solved.damped) + part.kept)
    part = part._replace(moving=solved.moving + part.moving, kept=solved.damped + part.kept)
    return choose(again, Cut(0 * clock.left, 0 * clock.left, context.qd, context.qd, zero), part)


def _cut_short(context: StepContext, waiting: Waiting, solved: Solved, clock: Clock) -> Cut:
    """The `Cut`, with velocities that are to be added to the solve's.

    The mean velocity over a fraction of a step is linear in that fraction, so each gap is a parabola. A free body keeps
    its energy if it turns about the spin that it ends with, so the gyroscopic change of spin is interpolated too.
    """
    model, spins = context.model, tree_of(context.model.topology).free_body_dofs[:, 3:]
    zero, applied, fraction = jnp.zeros_like(context.qd), _applied_change(context), clock.left

    def on_spins(values: Array) -> Array:
        return put(zero, spins.ravel(), values.ravel())

    gyroscopic = take(context.predicted - context.qd - velocity_change(model, context.mass_factor, applied), spins)
    lag = _lag(context, applied, solved.change)
    slope = lag + on_spins(gyroscopic)

    def first_arrival(waits: Array, gap: Array, opening: Callable[[Array], Array], arc: Array | float = 0.0) -> Array:
        gap, (linear, quadratic) = positive(gap), (-context.dt * opening(x) for x in (solved.moving - slope, slope))
        quadratic -= arc
        lands = waits & (gap < clock.left * (linear + clock.left * quadratic))
        arrival = safe_divide(2 * gap, linear + safe_sqrt(linear * linear + 4 * quadratic * gap))
        return jnp.minimum(jnp.min(jnp.where(lands, arrival, jnp.inf)), fraction)

    if waiting.contacts is not None:
        contacts = present(context.contacts)
        opening = functools.partial(_normal_speed, context, contacts)
        fraction = first_arrival(waiting.contacts, contacts.points.gap, opening, _arc_gap(context, contacts))
    if waiting.limits is not None:
        gaps = jnp.where(waiting.limits, _limit_gaps(context), 0)
        fraction = first_arrival(waiting.limits, gaps, functools.partial(_limit_speeds, context))
    final = on_spins(_spin_correction(context, gyroscopic, fraction)) if len(spins) else zero
    return Cut(fraction, fraction, final - (1 - fraction) * slope, final, lag)
