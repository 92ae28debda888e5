"""Persistent friction anchors, as in Steel: each remembers its creep since it stuck, which friction then undoes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision.neighbours import neighbours
from steel_jax.collision.points import ContactPoints, Sides
from steel_jax.compiler.padding import inert
from steel_jax.data.model import Model
from steel_jax.data.state import Memory
from steel_jax.dynamics.kinematics import Frames
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take, with_zero
from steel_jax.math.rotations import Pose
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import cross, dot, reject, safe_divide, sign, unit
from steel_jax.rows.patches import SAME_DIRECTION, TOUCHING, Patches, adjoin, pair_key, shape_bounds

# The tolerances are Steel's. Lengths are fractions of the smaller body's radius.
MOST_OPENING = 0.1
"""An anchor is dropped if its two bodies have moved this far along the normal, one against the other."""
MOST_OFF_PLANE = 0.05
"""It is dropped if the new anchor is this far from it along the normal."""
MOST_CREEP_SQUARED = 0.01
"""It is dropped if it has crept by a tenth of the radius."""
ROUNDING = 1e-5
"""A gap or a slip below this is rounding."""
SATURATED = 0.95
"""Friction above this fraction of its bound is at the bound."""


class AnchorMatch(NamedTuple):
    """Per contact slot: what an anchor takes over from the last step."""

    found: Array
    """[slot]: whether an anchor of the last step matches, and `slot` which."""
    slot: Array
    displacement: Array
    """[slot, 3] in m: the creep so far, in world axes."""


def body_displacement(frames: Frames, memory: Memory) -> Motion:
    """[body + 1]: the screw motion from each body's remembered pose to its present one.

    Unlike the chord of a material point, this does not take rolling for slip. The logarithm is a series:
    anchors let go long before its error shows.
    """
    then = Pose.unpack(memory.body_q)
    now = Pose(frames.body.position[:-1], frames.body.rotation[:-1])
    before = sign(dot(now.rotation, then.rotation))[:, None] * then.rotation
    # Subtracting first makes a body that has not moved give exactly zero.
    sine = rotations.multiply(now.rotation - before, rotations.conjugate(before))[:, :3]
    square, shift = dot(sine, sine)[:, None], now.position - then.position
    angular = 2 * sine * (1 + square * (1 / 6 + square * 3 / 40))
    return with_zero(Motion(then.position + 0.5 * shift, shift + cross(sine, cross(sine, shift)) / 3, angular))


def remembered_shapes(memory: Memory, count: int) -> tuple[Array, Array]:
    """The shapes of the first `count` slots, in range, and which of those slots were in use."""
    shapes = lax.stop_gradient(memory.shapes[:count])
    return jnp.maximum(shapes, 0).astype(jnp.int32), shapes[:, 0] >= 0


def match_anchors(
    model: Model, memory: Memory, moved: Motion, points: ContactPoints, sides: Sides, patches: Patches
) -> AnchorMatch:
    """Match each anchor with the nearest that the same two bodies had, and take over its creep.

    `moved` is the `body_displacement` since then.
    """
    normal, radius, anchor = points.normal, patches.radius, patches.anchor
    motions = [take(moved, points.bodies[:, side]) for side in sides.bodies]

    def travel(point: Array) -> tuple[Array, Array]:
        """The mean displacement of the two sides at `point`, and side 1's less side 0's."""
        each = [motion.at(point) for motion in motions]
        return (0.5 * each[0], each[0]) if len(each) == 1 else (0.5 * (each[0] + each[1]), each[1] - each[0])

    drift, slip = travel(anchor)
    shapes, _ = remembered_shapes(memory, len(memory.held))
    key, old_key = pair_key(model, points.shapes), jnp.where(memory.held > 0, pair_key(model, shapes), -1)
    old, was = neighbours(jnp.where(patches.is_anchor, key, -1), old_key), anchor - drift

    def nearest(taken: Array | int) -> tuple[Array, Array]:
        def apart(slot: Array, old_anchor: Array) -> Array:
            return jnp.where(slot == taken, jnp.inf, dot(was - old_anchor, was - old_anchor))

        return old.nearest(apart, memory.anchor)

    # A patch's first anchor has the first choice.
    slot, distance = nearest(jnp.where(patches.is_second, take(nearest(-1)[0], patches.partner), -1))

    old_anchor, old_normal, old_gap, creep, twist, old_shapes = take(
        (memory.anchor, memory.normal, memory.gap, memory.displacement, memory.twist, shapes), slot
    )
    # The creep turns with the earlier of the two bodies, or with the only one.
    turn = choose(points.bodies[:, 0] == model.topology.body_count, motions[-1].angular, motions[0].angular)
    old_drift, old_slip = travel(old_anchor)
    offset, opened = anchor - old_anchor - old_drift, dot(old_slip, normal)
    spin = dot(turn, normal)[:, None]
    creep = creep - dot(creep, normal)[:, None] * 0.5 * (normal + old_normal)
    creep = creep + (spin * cross(normal, creep) - 0.5 * spin * spin * creep) / (1 + 0.25 * spin * spin)
    own = reject(creep + slip, normal)
    reach = jnp.sum(take(model.shape_gap, points.shapes), 1)
    side = slice(sides.bodies[0], None)
    found = (
        patches.is_anchor
        & (distance <= 4 * radius * radius)
        & (dot(unit(old_normal + cross(turn, old_normal)), normal) >= SAME_DIRECTION)
        & (jnp.abs(opened) <= MOST_OPENING * radius)
        & (jnp.abs(dot(offset, normal)) <= MOST_OFF_PLANE * radius)
        & (old_gap + opened <= jnp.maximum(points.gap, reach) + ROUNDING * radius)
        & ((points.gap <= TOUCHING * radius) | (old_gap + opened >= points.gap - TOUCHING * radius))
        & (dot(own, own) <= MOST_CREEP_SQUARED * radius * radius)
        & adjoin(shape_bounds(model, old_shapes[:, side]), shape_bounds(model, points.shapes[:, side]))
    )
    return AnchorMatch(found, slot, choose(found, own + twist[:, None] * cross(normal, offset), 0.0))


def sticks(limit: Array, friction: Array, slip: Array, radius: Array, dt: Array) -> Array:
    """[slot]: whether an anchor holds. It lets go with no `limit` on its friction, or if it slides at that limit.

    `friction` [slot, 3] is the solved impulse, `slip` the velocity that was left, and `radius` the smaller body's.
    """
    saturated = dot(friction, friction) >= (SATURATED * limit) ** 2
    return (limit > 0) & ~(saturated & (dot(slip, friction) * dt < -ROUNDING * radius * limit))


def rigid_creep(normal: Array, anchor: Array, displacement: Array, held: Array, partner: Array) -> tuple[Array, Array]:
    """The least-squares rigid fit to the creep of a held anchor and its partner: a shift and a twist."""
    other_held, other_anchor, other = take(inert(held, (held, anchor, displacement)), partner)
    sideways = cross(normal, other_anchor - anchor)
    twist = safe_divide(dot(other - displacement, sideways), dot(sideways, sideways))
    rigid = 0.5 * (displacement + other - twist[:, None] * sideways)
    return choose(held, choose(other_held, rigid, displacement), 0.0), jnp.where(held & other_held, twist, 0)
