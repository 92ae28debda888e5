"""Warm starting: contacts start from their impulses of the last step.

See Catto, "Iterative Dynamics with Temporal Coherence", 2005.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.neighbours import neighbours
from steel_jax.collision.points import ContactPoints, Sides
from steel_jax.data.options import Options
from steel_jax.data.state import Memory
from steel_jax.data.topology import Topology
from steel_jax.math.indexing import choose, counter, min_at, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import NEARLY_PARALLEL, dot, reject, safe_divide
from steel_jax.rows.anchors import AnchorMatch, remembered_shapes
from steel_jax.rows.context import StepContext
from steel_jax.rows.patches import SAME_DIRECTION

SAME_PLACE = 5e-4
"""[m]: how far a contact may move in a step and keep its identity, as in Newton's pipeline."""
MOST_CREEP = 0.01
"""[m], at a scale of 1: a contact that has crept farther starts anew."""


def match(
    memory: Memory, moved: Motion, points: ContactPoints, sides: Sides, options: Options, topology: Topology
) -> tuple[Array, Array]:
    """Contact matching: per slot, whether the contact existed in the last step, and its slot then."""
    memory, moved, center, normal = lax.stop_gradient((memory, moved, points.center, points.normal))
    shapes, used = remembered_shapes(memory, len(memory.held))
    key, old_key = (pair[:, 0] * topology.shape_count + pair[:, 1] for pair in (jnp.asarray(points.shapes), shapes))
    if points.match is not None:
        old = neighbours(jnp.where(points.valid, points.match, -1), jnp.where(used, memory.identity, -1))
        slot, found = old.first(lambda _, its: (key == its[0]) & (points.match == its[1]), (old_key, memory.identity))
        return found, slot
    places, reach, cosine = [center], SAME_PLACE**2, SAME_DIRECTION
    if options.contact_matching == "nearest":
        places, reach, cosine = [center - take(moved.linear, points.bodies[:, 1])], jnp.inf, NEARLY_PARALLEL
    if options.contact_matching == "sticky":
        # The contact may have been carried along by a body, or have rolled along under one.
        for side in sides.bodies:
            motion = take(moved, points.bodies[:, side])
            places += [center - motion.at(center), center - motion.linear]

    def apart(_: Array, old: tuple[Array, Array]) -> Array:
        offsets = [was - old[0] for was in places]
        distance = functools.reduce(jnp.minimum, [dot(offset, offset) for offset in offsets])
        same = (distance <= reach) & (dot(normal, old[1]) >= cosine)
        return jnp.where(same, distance, jnp.inf)

    old = neighbours(jnp.where(points.valid, key, -1), jnp.where(used, old_key, -1))
    slot, distance = old.nearest(apart, (memory.point, memory.normal))
    # Of several contacts that claim one, the nearest has it, and of those the first.
    found, own = distance < jnp.inf, counter(len(slot))
    for claim in (distance, own.astype(distance.dtype)):
        best = min_at(jnp.full(len(used), jnp.inf, claim.dtype), slot, jnp.where(found, claim, jnp.inf))
        found &= claim <= take(best, slot)
    return found, slot


def creep(
    memory: Memory, moved: Motion, points: ContactPoints, sides: Sides, found: Array, slot: Array, scale: Array
) -> Array:
    """[slot, 3] in m: how far each contact has slipped since its friction last let go."""
    held, before = take((memory.held, memory.displacement), slot)
    now = reject(before + sides.relative(moved, points, points.center), points.normal)
    return choose(found & (held > 0) & (dot(now, now) <= (MOST_CREEP * scale) ** 2), now, 0.0)


def sticky_points(
    memory: Memory, moved: Motion, points: ContactPoints, sides: Sides, found: Array, slot: Array
) -> ContactPoints:
    """Newton's "sticky" matching: a matched contact that touches keeps its witness points and its normal."""
    center, normal, gap, slide = take((memory.point, memory.normal, memory.gap, memory.slide), slot)
    old = points._replace(center=center, normal=normal, gap=gap, slide=slide)
    witnesses, keeps = [old.witness(0), old.witness(1)], found & (points.gap <= 0)
    for side in (0, 1):
        if side in sides.bodies:
            motion = take(moved, points.bodies[:, side])
            witnesses[side] += motion.at(witnesses[side] + 0.5 * motion.at(witnesses[side]))
        aged = witnesses[side] - points.witness(side)
        keeps &= dot(aged, aged) <= SAME_PLACE**2
    apart = witnesses[1] - witnesses[0]
    kept = 0.5 * (witnesses[0] + witnesses[1]), normal, dot(apart, normal), reject(apart, normal)
    center, normal, gap, slide = choose(keeps, kept, (points.center, points.normal, points.gap, 0.0))
    return points._replace(center=center, normal=normal, gap=gap, slide=slide)


def impulses(
    memory: Memory,
    points: ContactPoints,
    found: Array,
    slot: Array,
    matched: AnchorMatch | None,
    context: StepContext,
) -> tuple[Array, Array]:
    """The normal impulse [slot] and friction impulse [slot, 3] to start from, not yet projected on the cone."""
    options = context.options
    scale: Array | float = options.contact_warmstart * options.contact_warmstart_decay
    if options.converges:
        # An impulse that is kept sums up errors of position. Unless it fades as fast as those do, a stack rocks.
        # A soft contact sums up nothing, and its friction drifts by what each solve leaves undone.
        is_soft = context.model.topology.is_all_soft
        scale = jnp.minimum(scale / Options.contact_warmstart_decay, 1) if is_soft else scale * (1 - options.baumgarte)
        scale = jnp.where(context.resumes, 1, jnp.where(memory.settled > 0, scale, 0))
    scale *= safe_divide(context.dt, memory.dt)
    normal = dot(memory.impulse, memory.normal)
    friction = reject(memory.impulse, memory.normal)
    normal, own, direction = take((normal, friction, memory.normal), slot)
    normal = jnp.where(found & (normal > 0) & (dot(direction, points.normal) > 0), normal, 0)
    own = choose(found, own, 0.0)
    if matched is not None:
        own = choose(matched.found, take(friction, matched.slot), own)
    return scale * normal, scale * own
