"""Contact rows: per slot, a block of the normal row, two friction rows, and any for spin and rolling."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import materials
from steel_jax.collision.points import ContactPoints, Sides, on_tree
from steel_jax.compiler.padding import inert
from steel_jax.data.model import Model
from steel_jax.data.state import Memory
from steel_jax.data.tree import FEW_DOFS, tree_of
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.mass_factor import ScaledVelocity, free_rows, link_responses, link_rows, tree_jacobian
from steel_jax.math.indexing import Index, choose, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import clamp, dot, matvec, norm, positive, safe_divide, tangents, vector
from steel_jax.rows import anchors, angular_friction, landing, patches, softness, warm_start
from steel_jax.rows.context import StepContext
from steel_jax.solve.contact_laws import contact_law
from steel_jax.solve.records import Block, Rows, Support

END_GAP_SLOP = 1e-6
"""[m]: a contact that ends the step this close has landed."""
MOST_OVERSHOOT = 1.6
"""A visit to a contact changes its normal speed by at most this many times its error. Sweeps converge below 2."""


class ContactSet(NamedTuple):
    """One step's contacts, with all that does not depend on which pass solves them."""

    points: ContactPoints
    sides: Sides
    acts: Array
    """[slot]: those that may give an impulse."""
    directions: Array
    """[slot, 3, 3]: the normal and two tangents."""
    jacobian: Block
    response: Block | None
    support: Support
    speed: Array
    """[slot, row], at the predicted velocity."""
    friction: Array
    """[slot]: the bound on a slot's friction per unit of pooled load."""
    arms: Array | None
    """See `angular_friction`."""
    patches: patches.Patches | None
    anchor: Array | None
    """[slot, 3]: where friction acts, unless that is each side's own witness."""
    slide: Array | None
    """`points.slide` as it was found, before a shared anchor took it out."""
    displacement: Array
    approach: Array
    """[slot, row]: the mean speed that friction leaves, because it comes before the landing. The normal's is 0."""
    rebound: Array
    """[slot]: the speed at which an impact must leave, or 0."""
    start: Array
    """[slot, row]: warm-start impulses."""
    swing: Array | float = 0.0
    """[slot]: what turning adds to the gap within the step; see `impact`."""

    def widened(self, leading: Array) -> Array:
        """[slot, row], from the values of the leading rows."""
        return jnp.pad(leading, ((0, 0), (0, self.speed.shape[1] - leading.shape[1])))

    def pooled(self, load: Array) -> Array:
        return load if self.patches is None else patches.pooled(self.patches.patch, load)

    def without_friction(self) -> "ContactSet":
        return self._replace(friction=0 * self.friction, arms=None if self.arms is None else 0 * self.arms)

    def pushed(self, change: ScaledVelocity, impulse: Array) -> ScaledVelocity:
        """`change` after impulses [slot, row] on all slots."""
        return (self.jacobian if self.response is None else self.response).push(change, self.support, impulse)


def restitution(model: Model, points: ContactPoints) -> Array:
    return jnp.mean(clamp(take(model.shape_material_restitution, points.shapes), 0, 1), 1)


def gap_bias(context: StepContext, gap: Array) -> Array:
    """[m/s]: a contact's normal speed may not fall below minus this."""
    options = context.options
    return jnp.where(gap > 0, options.contact_speculative_scale, options.baumgarte) * gap / context.dt


def _jacobian(
    context: StepContext, points: ContactPoints, sides: Sides, directions: Array, anchor: Array | None, angular: bool
) -> tuple[Block, Support]:
    model, frames = context.model, context.frames

    def wrenches(side: int) -> tuple[Index, Array, Array, Array | float]:
        witness, along = points.witness(side), (2 * side - 1) * directions
        grip = witness if anchor is None else anchor
        if not angular:
            return points.bodies[:, side], jnp.stack([witness, grip, grip], 1), along, 0.0
        force, torque = (jnp.concatenate(parts, 1) for parts in ((along, 0 * along), (0 * along, along)))
        return points.bodies[:, side], jnp.stack([witness, *[grip] * 5], 1), force, torque

    links, tree, windows, free, bodies = tree_of(model.topology), None, None, None, None
    if sides.tree and len(links.dofs) > FEW_DOFS and context.is_windowed == links.is_windowed:
        responses = link_responses(links, frames, context.mass_factor)
        rows, starts = zip(*(link_rows(links, frames, responses, *wrenches(side)) for side in sides.tree))
        tree, windows = _windowed(rows, starts) if links.is_windowed else (sum(rows[1:], rows[0]), None)
    elif sides.tree:
        opposite = len(sides.tree) == 2 and anchor is not None and points.slide is None
        if opposite and len(np.unique(links.body_root[links.bodies])) == 1:
            parts = [tree_jacobian(model, frames, *wrenches(1), against=points.bodies[:, 0])]
        else:
            parts = [tree_jacobian(model, frames, *wrenches(side)) for side in sides.tree]
        tree = context.mass_factor.scale(links, sum(parts[1:], parts[0]))
    if sides.free:
        rows, indices = zip(*(free_rows(model, frames, context.mass_factor, *wrenches(side)) for side in sides.free))
        free, bodies = jnp.stack(rows, 2), jnp.stack(indices, 1)
    return Block(tree, free), Support(windows, bodies)


def _windowed(rows: tuple[Array, ...], starts: tuple[Array, ...]) -> tuple[Array, Array]:
    """The sides' rows stacked. Where both are in one window, the second takes both."""
    if len(rows) == 2:
        shared = choose(starts[0] == starts[1], rows[0], 0.0)
        rows = rows[0] - shared, rows[1] + shared
    return jnp.stack(rows, 2), jnp.stack(starts, 1)


def _friction(context: StepContext, points: ContactPoints, has_friction: Array) -> Array:
    options, (coefficients, acts) = context.options, materials.friction(context.model, points.shapes)
    mu, rough = options.contact_friction_scale * coefficients[:, 0], acts[:, 0]
    if options.contact_compliance and points.material is not None:
        stiffness, _, factor = jnp.unstack(points.material, axis=-1)
        mu *= jnp.where((stiffness > 0) & (factor > 0), factor, 1)
    return jnp.where(has_friction & rough, mu, 0)


def prepare(context: StepContext, points: ContactPoints, sides: Sides, predicted: Motion, memory: Memory) -> ContactSet:
    model, options, dt = context.model, context.options, context.dt
    moved, start = anchors.body_displacement(context.frames, memory), body_motion(model, context.frames, context.qd)
    if options.contact_warmstart:
        found, slot = warm_start.match(memory, moved, points, sides, options, model.topology)
        if options.contact_matching == "sticky" and points.identity is None:
            points = warm_start.stuck(memory, moved, points, sides, found, slot)
    directions = jnp.stack([points.normal, *tangents(points.normal)], 1)
    has_friction, slide = points.valid, points.slide
    if options.contact_friction_gap_max is not None:
        has_friction &= points.gap <= options.contact_friction_gap_max
    friction = _friction(context, points, has_friction)
    grouped, matched, anchor, displacement = None, None, None, jnp.zeros_like(points.center)
    if options.uses("friction_anchor_beta"):
        within = None if options.contact_friction_gap_max is None else has_friction
        spin = sides.relative_spin(start, points)
        grouped = patches.build(model, points, sides.bodies, within, spin if options.steady_friction else None)
        matched = anchors.match_anchors(model, memory, moved, points, sides, grouped)
        anchor, displacement, friction = grouped.anchor, matched.displacement, friction * grouped.share
    elif options.contact_shared_anchor or options.contact_friction_shared_anchor:
        anchor = points.center
    if options.contact_shared_anchor:
        # Along the normal, where a normal force acts makes no difference.
        points = points._replace(slide=None)

    arms = angular_friction.arms(context, points, has_friction)
    jacobian, support = _jacobian(context, points, sides, directions, anchor, arms is not None)
    response = None
    if context.elimination is not None and jacobian.tree is not None:
        response = jacobian.replace(tree=context.elimination.project(jacobian.tree))
    closing = dot(points.normal, sides.relative(predicted, points))
    speeds = [closing[:, None], matvec(directions[:, 1:], sides.slip(predicted, points, anchor))]
    if arms is not None:
        speeds.append(matvec(directions, sides.relative_spin(predicted, points)))
    speed = jnp.concatenate(speeds, 1)

    approach, incoming = jnp.zeros_like(speed), dot(points.normal, sides.relative(start, points))
    if options.time_of_impact:
        airborne = landing.airborne_part(gap_bias(context, points.gap), -incoming, -closing, points.valid, grouped)
        approach = jnp.pad(airborne[:, None] * speed[:, 1:], ((0, 0), (1, 0)))

    rebound = jnp.zeros_like(closing)
    if options.enable_restitution:
        # The speed at the step's start decides, so that this step's forces make no impact of a rest.
        lands = jnp.minimum(points.gap, points.gap + dt * closing) <= END_GAP_SLOP
        fires = points.valid & lands & (incoming < -options.restitution_velocity_threshold)
        rebound = jnp.where(fires, -restitution(model, points) * incoming, 0)

    contacts = ContactSet(
        points,
        sides,
        points.valid,
        directions,
        jacobian,
        response,
        support,
        speed,
        friction,
        arms,
        grouped,
        anchor,
        slide,
        displacement,
        approach,
        rebound,
        jnp.zeros_like(speed),
    )
    if not options.contact_warmstart:
        return contacts
    normal, sideways = warm_start.carried(memory, points, found, slot, matched, dt, options)
    sideways = matvec(directions[:, 1:], sideways)
    limit, size = friction * contacts.pooled(normal), norm(sideways)
    sideways = sideways * jnp.where(size > limit, safe_divide(limit, size), limit > 0)[:, None]
    return contacts._replace(start=contacts.widened(jnp.concatenate([normal[:, None], sideways], 1)))


def position_bias(context: StepContext, contacts: ContactSet) -> Array:
    """[slot, row]: the speeds that close gaps, undo penetration and creep, and bounce."""
    mends = context.force_dt / context.dt
    closing = softness.bias(context, contacts.points, gap_bias(context, contacts.points.gap))
    closing += contacts.swing / context.dt
    normal = jnp.where(contacts.rebound > 0, -contacts.rebound, mends * closing)
    creep = matvec(contacts.directions[:, 1:], contacts.displacement)
    pull = mends * context.options.friction_anchor_beta * creep / context.dt
    return contacts.widened(jnp.concatenate([normal[:, None], pull], 1)) - mends * contacts.approach


def velocity_bias(context: StepContext, contacts: ContactSet, solved: Motion) -> Array:
    """The same for velocity iterations: only bounces, and gaps that the `solved` motion leaves open."""
    points = contacts.points
    end_gap = points.gap + context.dt * dot(points.normal, contacts.sides.relative(solved, points))
    still_open = (context.force_dt > 0) & (points.gap > 0) & (end_gap > END_GAP_SLOP)
    normal = jnp.where(contacts.rebound > 0, -contacts.rebound, jnp.where(still_open, points.gap / context.dt, 0))
    return contacts.widened(normal[:, None])


def _definite(block: Array, cfm: float) -> tuple[Array, Array, Array]:
    """xx, xy and yy of an inverse mass [slot, 2, 2]. Rounding would make a singular one indefinite."""
    xx, xy, yy = block[:, 0, 0] + cfm, block[:, 0, 1], block[:, 1, 1] + cfm
    lift = positive(1e-5 * (xx + yy) - safe_divide(xx * yy - xy * xy, xx + yy) + 1e-12)
    return xx + lift, xy, yy + lift


def _delassus(contacts: ContactSet) -> Array:
    return contacts.jacobian.product(contacts.jacobian if contacts.response is None else contacts.response)


def normal_compliance(context: StepContext, contacts: ContactSet) -> Array | None:
    diagonal = _delassus(contacts)[:, 0, 0] + context.options.cfm
    return softness.compliance(context, contacts.points, diagonal, contacts.rebound > 0)


def contact_rows(
    context: StepContext, contacts: ContactSet, bias: Array, impulse: Array, *, rigid: bool = False
) -> Rows:
    options, jacobian, valid = context.options, contacts.jacobian, contacts.acts
    delassus = _delassus(contacts)
    coupled, diagonal = options.friction_mode != "fixed_normal", delassus[:, 0, 0] + options.cfm
    compliance = None if rigid else normal_compliance(context, contacts)
    relaxation = 1.0 if coupled else options.relaxation
    diagonal = diagonal if compliance is None else diagonal + compliance
    if options.steady_friction and not coupled:
        # Sliding friction follows the load, and can lift a foot by more than the load did. The sweeps would then cycle.
        by_friction = contacts.pooled(contacts.friction) * norm(delassus[:, 1:3, 0])
        diagonal = jnp.maximum(diagonal, (diagonal + by_friction) / MOST_OVERSHOOT)
    effective_mass = jnp.where(valid, relaxation * safe_divide(1.0, diagonal), 0)
    residual = contacts.speed + bias

    length = jnp.sqrt(lax.stop_gradient(jacobian.product(jacobian)[:, 0, 0]))
    idle_below = jnp.where(valid, lax.stop_gradient(residual[:, 0]) / (1.001 * length + 1e-12), jnp.inf)
    patch, lift = None, None
    closing, pooling = jnp.where(valid, -residual[:, 0], -jnp.inf), jnp.full_like(idle_below, jnp.inf)
    if options.friction_mode == "bisection_desaxce":
        lift = jnp.where(on_tree(context.model.topology, contacts.points), 0, contacts.friction)
        idle_below, closing = choose(valid & (lift > 0), (-1.0, jnp.inf), (idle_below, closing))
    if contacts.patches is not None:
        # An anchor has work as soon as any contact of its patch does.
        patch, pooling = contacts.patches.patch, jnp.where(contacts.patches.is_anchor, 0, pooling)
        idle_below = jnp.where(impulse[:, 0] > 0, -1, idle_below)
        idle_below = jnp.where(contacts.patches.is_anchor, patches.least(patch, idle_below), idle_below)
    lean, sliding = delassus[:, 1:3, 0], _definite(delassus[:, 1:3, 1:3], options.cfm)
    coefficients = [
        residual[:, :3],
        effective_mass[:, None],
        lean,
        vector(*sliding, contacts.friction, options.relaxation),
    ]
    if contacts.arms is not None:
        spin_mass = options.relaxation * safe_divide(1.0, delassus[:, 3, 3] + options.cfm)
        coupling, rolling = delassus[:, 3:, :3].reshape(-1, 9), _definite(delassus[:, 4:, 4:], options.cfm)
        coefficients += [residual[:, 3:], coupling, delassus[:, 4:, 3], vector(spin_mass, *rolling), contacts.arms]
    coefficients += [x[:, None] for x in (lift, compliance) if x is not None]
    rows = Rows(
        law=contact_law(coupled, contacts.arms is not None, lift is not None, compliance is not None),
        jacobian=jacobian,
        response=contacts.response,
        support=contacts.support,
        patch=patch,
        coefficients=jnp.concatenate(coefficients, 1),
        impulse=impulse,
        idle_below=idle_below,
        wakes=lax.stop_gradient(vector(closing, pooling)),
    )
    return inert(contacts.points.valid, rows)
