"""A step's contacts, prepared for their rows: Jacobians, friction patches, restitution and warm starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision import materials
from steel_jax.collision.points import ContactPoints, Sides
from steel_jax.collision.selection import Selection
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.data.state import Memory
from steel_jax.data.tree import FEW_DOFS, tree_of
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.dynamics.mass_factor import ScaledVelocity, free_rows, link_responses, link_rows, tree_jacobian
from steel_jax.math.indexing import Index, choose, take, with_zero
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import clamp, matvec, norm, safe_divide, tangents
from steel_jax.rows import anchors, angular_friction, landing, patches, pyramids, scale, softness, warm_start
from steel_jax.rows.context import StepContext
from steel_jax.rows.impedance import Spring
from steel_jax.solve.records import Block, Support

END_GAP_SLOP = 1e-6
"""[m]: a contact that ends the step this close has landed."""
SKIN = 0.2
"""In `Options.contact_tolerance`: up to this gap, a contact that bore load closes as slowly as it would open."""


class ContactSet(NamedTuple):
    """One step's contacts, with all that does not depend on which sweeps solve them."""

    points: ContactPoints
    sides: Sides
    acts: Array
    """[slot]: those that may give an impulse."""
    directions: Array
    """[slot, 3, 3]: the contact frame: the normal and two tangents, in world axes."""
    jacobian: Block
    response: Block | None
    """See `Rows.response`."""
    support: Support
    speed: Array
    """[slot, row] in m/s or rad/s, at the predicted velocity. The normal's is positive when separating."""
    friction: Array
    """[slot]: the bound on a slot's friction per unit of its patch's normal impulse."""
    angular: angular_friction.Coefficients | None
    patches: patches.Patches | None
    anchor: Array | None
    """[slot, 3]: where friction acts. None if that is each side's own witness point."""
    slide: Array | None
    """`points.slide` as it was found, before a shared anchor took it out."""
    displacement: Array
    """[slot, 3] in m: each anchor's creep, in world axes."""
    approach: Array
    """[slot, row]: what friction cannot stop: the mean speed from before a landing, or what a soft row retains. The
    normal's is 0."""
    rebound: Array
    """[slot] in m/s: the separating speed that restitution asks for, or 0."""
    start: Array
    """[slot, row] in N s or N m s: warm-start impulses."""
    is_impulsive: Array
    """[slot]: whether it is an impact, which is rigid and corrects no position."""
    scale: Array
    """[slot]: see `rows.scale`."""
    inverse_mass: Array
    """[slot] in 1/kg: that of the lighter body."""
    spring: Spring | None
    """None if the model has no soft contacts of MuJoCo's kind."""
    arc_gap: Array | float = 0.0
    """[slot] in m: what the curve of a point's path adds to the gap within the step."""
    solved_motion: Motion | None = None
    """For velocity iterations: the motion that the position iterations found."""

    @property
    def is_soft(self) -> Array | np.ndarray:
        """[slot]: whether it follows its `spring`."""
        return np.zeros(len(self.acts), bool) if self.spring is None else self.spring.is_soft

    def skin(self, options: Options) -> Array:
        """[slot] in m: a rigid contact that bears load may have a gap of up to this."""
        tolerance = (options if options.converges else Options).contact_tolerance
        return choose(self.is_soft, 0.0, SKIN * tolerance * self.scale)

    def delassus(self) -> Array:
        """[slot, row, row]: each slot's diagonal block of the Delassus matrix."""
        return self.jacobian.product(self.response or self.jacobian)

    def widened(self, leading: Array) -> Array:
        """[slot, row], from the values of the leading rows."""
        return jnp.pad(leading, ((0, 0), (0, self.speed.shape[1] - leading.shape[1])))

    def pooled(self, load: Array) -> Array:
        """[slot]: the sum of the normal impulses `load` over each slot's patch."""
        return load if self.patches is None else patches.pooled(self.patches.patch, load)

    def without_friction(self) -> "ContactSet":
        """The same contacts, with every coefficient of friction at 0."""
        friction, angular = jax.tree.map(jnp.zeros_like, (self.friction, self.angular))
        return self._replace(friction=friction, angular=angular)

    def pushed(self, change: ScaledVelocity, impulse: Array) -> ScaledVelocity:
        """`change` after impulses [slot, row] on all slots."""
        return (self.response or self.jacobian).push(change, self.support, impulse)


def restitution(model: Model, points: ContactPoints) -> Array:
    """[point]: the coefficient of restitution, which is the mean of the two shapes'."""
    return jnp.mean(clamp(take(model.shape_material_restitution, points.shapes), 0, 1), 1)


def gap_bias(context: StepContext, gap: Array) -> Array:
    """[m/s]: the normal row's bias: speculative for an open `gap` [m], and Baumgarte's in penetration."""
    options = context.options
    return jnp.where(gap > 0, options.contact_speculative_scale, options.baumgarte) * gap / context.dt


def _jacobian(
    context: StepContext, points: ContactPoints, sides: Sides, directions: Array, anchor: Array | None, angular: bool
) -> tuple[Block, Support]:
    model, frames = context.model, context.frames

    def wrenches(side: int) -> tuple[Index, Array, Array, Array | float]:
        witness, along = points.witness(side), (2 * side - 1) * directions
        friction_point = witness if anchor is None else anchor
        if not angular:
            return points.bodies[:, side], jnp.stack([witness, friction_point, friction_point], 1), along, 0.0
        force, torque = (jnp.concatenate(parts, 1) for parts in ((along, 0 * along), (0 * along, along)))
        return points.bodies[:, side], jnp.stack([witness, *[friction_point] * 5], 1), force, torque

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


def prepare(context: StepContext, chosen: Selection, memory: Memory) -> ContactSet:
    """The `ContactSet` of the `chosen` points, matched with the last step's in `memory`."""
    model, options, dt = context.model, context.options, context.dt
    points, sides = chosen.points, chosen.candidates.sides
    predicted, start = (body_motion(model, context.frames, qd) for qd in (context.predicted, context.qd))
    moved = anchors.body_displacement(context.frames, memory)
    size, anchored = scale.of_contacts(model, points.bodies), options.uses("friction_anchor_beta")
    is_warm = options.contact_warmstart or options.converges
    if is_warm or (anchored and options.steady_friction):
        found, slot = warm_start.match(memory, moved, points, sides, options, model.topology)
        if options.contact_matching == "sticky" and points.identity is None:
            points = warm_start.sticky_points(memory, moved, points, sides, found, slot)
    is_pyramidal = pyramids.are_used(model, options)
    across = pyramids.directions(model, context.frames, points) if is_pyramidal else tangents(points.normal)
    directions = jnp.stack([points.normal, *across], 1)
    has_friction, slide = points.valid, points.slide
    if options.contact_friction_gap_max is not None:
        has_friction &= points.gap <= options.contact_friction_gap_max
    friction = _friction(context, points, has_friction)
    grouped, matched, anchor, displacement = None, None, None, jnp.zeros_like(points.center)
    if anchored and options.steady_friction:
        anchor, displacement = points.center, warm_start.creep(memory, moved, points, sides, found, slot, size)
    elif anchored:
        within = None if options.contact_friction_gap_max is None else has_friction
        grouped = patches.build(model, points, sides.bodies, within)
        matched = anchors.match_anchors(model, memory, moved, points, sides, grouped)
        anchor, displacement, friction = grouped.anchor, matched.displacement, friction * grouped.share
    elif options.contact_shared_anchor or options.contact_friction_shared_anchor:
        anchor = points.center
    if options.contact_shared_anchor:
        # Along the normal, where a normal force acts makes no difference.
        points = points._replace(slide=None)

    angular = angular_friction.coefficients(context, points, has_friction)
    jacobian, support = _jacobian(context, points, sides, directions, anchor, angular is not None)
    response = None
    if context.elimination is not None and jacobian.tree is not None:
        response = jacobian.replace(tree=context.elimination.project(jacobian.tree))

    def friction_speeds(motion: Motion) -> Array:
        slip = matvec(directions[:, 1:], sides.slip(motion, points, anchor))
        spins = [] if angular is None else [matvec(directions, sides.relative_spin(motion, points))]
        return jnp.concatenate([slip, *spins], 1)

    normal_speed = sides.normal_speed(predicted, points)
    speed = jnp.concatenate([normal_speed[:, None], friction_speeds(predicted)], 1)

    approach, start_speed = jnp.zeros_like(speed), sides.normal_speed(start, points)
    spring, acts = softness.contact_spring(context, points, start_speed), points.valid
    if is_pyramidal:
        approach = jnp.pad(present(spring).retention[:, None] * friction_speeds(start), ((0, 0), (1, 0)))
    elif options.time_of_impact:
        gap_speed = gap_bias(context, points.gap) / size
        airborne = landing.airborne_part(gap_speed, -start_speed / size, -normal_speed / size, points.valid, grouped)
        airborne = airborne if spring is None else jnp.where(spring.is_soft, 0, airborne)
        approach = jnp.pad(airborne[:, None] * speed[:, 1:], ((0, 0), (1, 0)))

    rebound = jnp.zeros_like(normal_speed)
    if options.enable_restitution:
        # The speed at the step's start decides, so that this step's forces do not make a resting contact bounce.
        lands = jnp.minimum(points.gap, points.gap + dt * normal_speed) <= END_GAP_SLOP
        bounces = points.valid & lands & (start_speed < -options.restitution_velocity_threshold)
        rebound = jnp.where(bounces, -restitution(model, points) * start_speed, 0)
    if spring is not None:
        acts &= ~spring.is_soft | (points.gap < 0) | (rebound > 0)

    contacts = ContactSet(
        points,
        sides,
        acts,
        directions,
        jacobian,
        response,
        support,
        speed,
        friction,
        angular,
        grouped,
        anchor,
        slide,
        displacement,
        approach,
        rebound,
        jnp.zeros_like(speed),
        rebound > 0,
        size,
        jnp.max(take(with_zero(safe_divide(1.0, model.body_mass)), points.bodies), 1),
        spring,
    )
    if not is_warm:
        return contacts
    normal, tangential = warm_start.impulses(memory, points, found, slot, matched, context)
    normal = normal if spring is None else jnp.where(acts, normal, 0)
    tangential = matvec(directions[:, 1:], tangential)
    limit, grip = friction * contacts.pooled(normal), norm(tangential)
    tangential = tangential * jnp.where(grip > limit, safe_divide(limit, grip), limit > 0)[:, None]
    return contacts._replace(start=contacts.widened(jnp.concatenate([normal[:, None], tangential], 1)))
