"""Time of impact: a step that contains a bounce is split into passes.

Steel bounces a contact at the start of the step in which it would land. Its results therefore jump with the starting
state, and their gradients are wrong. Here one pass moves up to the impact, the next solves the impact alone at the pose
and velocity of that moment, and a third moves on for the time that is left. Each moving pass solves a whole step and
takes a fraction of it, which keeps the result continuous.

A landing needs no passes if the contact then stays closed, as a foot's does; see `rows.landing`. A free body that
lands on a corner mostly leaves it again at once, so its landings are taken in passes too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.repeat import repeat
from steel_jax.compiler.tile_min import tile_any
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.data.topology import ShapeType, Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import body_motion, sum_over_subtree
from steel_jax.dynamics.mass_factor import ScaledVelocity, scaled_force, velocity_change
from steel_jax.dynamics.projection import SLOW
from steel_jax.math.factor import solve3
from steel_jax.math.indexing import add_at, choose, put, take
from steel_jax.math.spatial import spatial
from steel_jax.math.vectors import clamp, cross, dot, norm, positive, safe_divide, safe_sqrt, transpose
from steel_jax.pipeline.flags import raised_flags
from steel_jax.pipeline.memory import remember
from steel_jax.pipeline.schedule import Solved, solve
from steel_jax.pipeline.stages import Inputs, Progress, collide, integrate, next_state, predict, with_contacts
from steel_jax.rows.contact_set import END_GAP_SLOP, ContactSet, restitution
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS

MOST_PASSES = 9
"""Four impacts in a step. Any further ones are solved with the step, where a bounce follows Steel's rule."""
SIMULTANEOUS = 0.02
"""Contacts that land within this fraction of a step are one impact."""
MOST_LANDING_BODIES = 4
"""A larger pile of free bodies lands somewhere in every step, and would take every pass in each."""
LANDING_SPEED = 0.1
"""[m/s]: slower landings are solved with the step."""
ROUNDING = 1e-5
"""An impact that gains a smaller fraction of its energy is not scaled: that much is rounding."""
ARC_FADE = 4
"""Times the squared turn in a step, it fades `_arc_gap` out from half a radian, where its series stops holding."""
MOST_SMOOTH = 2
"""A change of velocity above this multiple of the applied forces' is taken for an impulse; see `_lag`."""


class Clock(NamedTuple):
    """Where a world is within its step. Floats, like all that a kernel carries."""

    left: Array
    """The fraction of the step still to go."""
    is_impact: Array
    """1 if the next pass is an impact."""
    passes: Array
    """How many passes are done."""
    lag: Array
    """[dof]: what was added to the velocity for the impact, and is taken off after it; see `_lag`."""

    @classmethod
    def start(cls, qd: Array) -> "Clock":
        """The clock at the start of a step, for velocities like `qd`."""
        zero = jnp.zeros((), qd.dtype)
        return cls(zero + 1, zero, zero, jnp.zeros_like(qd))

    def after(self, fraction: Array, lag: Array) -> "Clock":
        """The clock after a pass that took this `fraction` of the step. One that stops short meets an impact."""
        left = self.left - fraction
        impact_next = (self.is_impact == 0) & (left > 0)
        return Clock(left, impact_next.astype(left.dtype), self.passes + 1, jnp.where(impact_next, lag, 0))


class Passes(NamedTuple):
    """What one pass hands to the next."""

    progress: Progress
    clock: Clock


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
    return free & (len(np.unique(topology.shape_body[free])) <= MOST_LANDING_BODIES)


def needs_passes(topology: Topology, options: Options) -> bool:
    """Whether a step of this model can contain a bounce or a free body's landing."""
    return options.time_of_impact and (options.enable_restitution or bool(_landing_shapes(topology).any()))


def in_passes(inputs: Inputs, start: Progress, backend: Backend) -> Progress:
    """A step as one kernel that repeats `one_pass` until its time is used up."""
    loop = one_pass, _unfinished, MOST_PASSES
    return repeat("step", *loop, inputs, start, backend, enter=start_passes, leave=lambda x: x.progress)


def start_passes(progress: Progress) -> Passes:
    """The passes of a step add up their impulses, from zero."""
    state = progress.state
    state = state.replace(memory=state.memory.replace(body_impulse=jnp.zeros_like(state.memory.body_impulse)))
    return Passes(progress._replace(state=state), Clock.start(state.joint_qd))


def _unfinished(passes: Passes) -> Array:
    return passes.clock.left > 0


def one_pass(inputs: Inputs, passes: Passes) -> Passes:
    """The stages of `step.whole_step`, for the part of a step up to an impact, or for the impact itself."""
    ((state, tally), clock), is_impact = passes, passes.clock.is_impact > 0
    context = predict(_frozen_if(is_impact, inputs), state, jnp.where(is_impact, 0, inputs.dt))
    found = present(collide(context, inputs.contacts))
    contacts, waiting = _defer_impacts(context, present(with_contacts(context, found).contacts), clock)
    context = context._replace(contacts=contacts)
    solved = solve(context)

    cut = _cut(context, contacts, waiting, solved, clock)
    weight = jnp.where(is_impact, _impulse_scale(contacts, solved), cut.fraction)
    kept = solved.damped + (1 - weight) * (context.qd - solved.damped) + cut.final
    moved = integrate(context, solved.moving + cut.moving, kept, cut.fraction * inputs.dt)
    later = clock.after(cut.fraction, cut.lag)
    moved = moved._replace(qd=moved.qd + (later.lag - clock.lag))

    # An impact leaves the contacts' memory as it was, and no constraint drifts in it.
    memory = remember(context, solved, moved.elapsed)
    body_impulse = state.memory.body_impulse + weight * memory.body_impulse
    memory = choose(is_impact, state.memory, memory).replace(body_impulse=body_impulse)
    flags = raised_flags(context, inputs.contacts, found, solved, moved, memory)
    overflow = jnp.where(is_impact, found.candidates.crowded, flags.overflow)
    flags = flags.replace(overflow=overflow, unheld=flags.unheld & ~is_impact)
    tally = tally and tally.plus(context, solved, moved, weight)
    return Passes(Progress(next_state(context, moved, memory, flags), tally), later)


def _frozen_if(is_impact: Array, inputs: Inputs) -> Inputs:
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


def _defer_impacts(context: StepContext, contacts: ContactSet, clock: Clock) -> tuple[ContactSet, Array]:
    """The contacts that act in this pass, and the mask of those that wait for their time."""
    points, is_impact, incoming = contacts.points, clock.is_impact > 0, -_normal_speed(context, contacts, context.qd)
    elasticity = restitution(context.model, points) * context.options.enable_restitution
    bounces = points.valid & (elasticity > 0) & (incoming > context.options.restitution_velocity_threshold)
    can_land = jnp.any(take(_landing_shapes(context.model.topology), points.shapes), 1)
    lands = points.valid & can_land & (incoming > LANDING_SPEED) & (not context.options.contact_compliance)
    waiting = (bounces | lands) & ~is_impact & (clock.passes < MOST_PASSES - 2)

    fastest = lax.stop_gradient(jnp.max(jnp.where(bounces | lands, incoming, 0)))
    touching = points.gap <= SIMULTANEOUS * context.dt * fastest + END_GAP_SLOP
    # A corner that rises faster than it falls is free in any case. The bound limits how deep a stopped one can go.
    most = context.dt**2 * norm(context.model.gravity)
    return contacts._replace(
        arc_gap=clamp(_arc_gap(context, contacts), -most, most),
        acts=contacts.acts & jnp.where(is_impact, touching, ~waiting),
        rebound=jnp.where(is_impact, jnp.where(bounces, elasticity * incoming, 0), contacts.rebound),
        is_impulsive=contacts.is_impulsive | is_impact,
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
    moving: Array
    """[dof]: to add to the velocity that moves the bodies."""
    final: Array
    """[dof]: to add to the one that they keep."""
    lag: Array
    """[dof]: see `_lag`."""


def _cut(context: StepContext, contacts: ContactSet, waiting: Array, solved: Solved, clock: Clock) -> Cut:
    """The pass up to the first time of impact.

    The mean velocity over a fraction of a step is linear in that fraction, so each gap is a parabola. A free body keeps
    its energy if it turns about the spin that it ends with, so the gyroscopic change of spin is interpolated too.
    """
    model, spins = context.model, tree_of(context.model.topology).free_body_dofs[:, 3:]
    zero = jnp.zeros_like(context.qd)

    def on_spins(values: Array) -> Array:
        return put(zero, spins.ravel(), values.ravel())

    def cut_short() -> Cut:
        applied, gap = _applied_change(context), positive(contacts.points.gap)
        gyroscopic = take(context.predicted - context.qd - velocity_change(model, context.mass_factor, applied), spins)
        lag = _lag(context, applied, solved.change)
        slope = lag + on_spins(gyroscopic)
        linear, quadratic = (-context.dt * _normal_speed(context, contacts, x) for x in (solved.moving - slope, slope))
        quadratic -= _arc_gap(context, contacts)
        lands = waiting & (gap < clock.left * (linear + clock.left * quadratic))
        arrival = safe_divide(2 * gap, linear + safe_sqrt(linear * linear + 4 * quadratic * gap))
        fraction = jnp.minimum(jnp.min(jnp.where(lands, arrival, jnp.inf)), clock.left)
        final = on_spins(_spin_correction(context, gyroscopic, fraction)) if len(spins) else zero
        return Cut(fraction, final - (1 - fraction) * slope, final, lag)

    whole = Cut(jnp.where(clock.is_impact > 0, 0, clock.left), zero, zero, zero)
    needed = jnp.any(waiting) | ((clock.left < 1) & (clock.is_impact == 0))
    return jax.checkpoint(
        lambda: lax.cond(tile_any(needed), lambda: choose(needed, cut_short(), whole), lambda: whole)
    )()
