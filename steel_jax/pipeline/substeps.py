"""Substeps for violent motion. A row holds a contact on a straight line, which fast or curved shapes leave."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.collision import extent
from steel_jax.collision.points import ContactPoints
from steel_jax.collision.selection import Selection
from steel_jax.compiler.busy import when_busy
from steel_jax.data.options import Options
from steel_jax.data.topology import ShapeType
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import integration, kinematics
from steel_jax.math import rotations
from steel_jax.math.indexing import take
from steel_jax.math.vectors import cross, dot, positive
from steel_jax.pipeline.schedule import Solved
from steel_jax.rows.contact_set import ContactSet
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS

MOST_SUBSTEPS = 8
FAST_TURN = 0.07
"""[rad]: a solve in which no link turns by more is not checked for overlap."""
MOST_ERROR = 1.25
"""In `Options.contact_tolerance`: a solve is cut if a gap ends this far from what its row says."""


def are_used(options: Options) -> bool:
    """Whether steps are cut."""
    return options.converges and options.swept_contacts and options.extra_iterations > 0


def needed(context: StepContext, found: Selection | None, solved: Solved) -> Array | int:
    """Into how many parts to cut the time of this solve: 1, 2 or 4. Its errors fall with the square of that."""
    topology, contacts = context.model.topology, context.contacts
    if contacts is None or found is None or not are_used(context.options):
        return 1
    points, errors, is_wide = lax.stop_gradient(contacts.points), [], jnp.array(False)
    if contacts.sides.tree:
        turn = context.dt * solved.motion.angular[tree_of(topology).bodies]
        is_fast = jnp.any(dot(turn, turn) > FAST_TURN**2) & jnp.any(points.valid)
        errors.append(when_busy(is_fast, lambda: _overlap(context, contacts, points, solved)))
    if not (topology.shape_type[topology.shape_pairs] == ShapeType.PLANE).any(1).all():
        errors.append(_fall(context, contacts, points, solved))
        is_wide = _swings_wide(context, found, solved)
    if not errors:
        return 1
    error = jnp.max(jnp.where(points.valid, sum(errors) / contacts.scale, 0))
    excess = lax.stop_gradient(error / (MOST_ERROR * context.options.contact_tolerance))
    return jnp.where((excess > 3) | is_wide, 4, jnp.where(excess > 1, 2, 1)).astype(excess.dtype)


def _overlap(context: StepContext, contacts: ContactSet, points: ContactPoints, solved: Solved) -> Array:
    """[slot] in m: how much deeper than its row says each contact ends, if its points move with their bodies."""
    model, q, dt, before = lax.stop_gradient((context.model, context.q, context.dt, context.frames.body))
    moving, motion = lax.stop_gradient((solved.moving, solved.motion))
    after = kinematics.frames(model, integration.advance(model, q, jnp.zeros_like(q), moving, dt)[0]).body
    first, second = (take(after.compose(before.inverse()), points.bodies[:, side]) for side in (0, 1))
    apart = second.point(points.witness(1)) - first.point(points.witness(0))
    expected = jnp.minimum(points.gap + dt * contacts.sides.normal_speed(motion, points), 0)
    return positive(expected - dot(rotations.rotate(first.rotation, points.normal), apart))


def _fall(context: StepContext, contacts: ContactSet, points: ContactPoints, solved: Solved) -> Array:
    """[slot] in m: how far the shapes of a contact that pushes curve away from its plane, as they slide past."""
    slide = context.dt * cross(contacts.sides.relative(solved.motion, points), points.normal)
    radius = jnp.sum(take(extent.outer_radius(context.model), points.shapes), 1)
    return jnp.where(solved.impulses[CONTACTS][:, 0] > 0, dot(slide, slide) / (2 * radius), 0)


def _swings_wide(context: StepContext, found: Selection, solved: Solved) -> Array:
    """Whether a shape swings by over a radian near another. `collision.turning` allows for little more."""
    turn = lax.stop_gradient(context.dt * solved.motion.angular)

    def is_near() -> Array:
        points = lax.stop_gradient(found.candidates.points)
        kinds = take(context.model.topology.shape_type, points.shapes)
        swing = cross(take(turn, points.bodies), points.normal[:, None])
        is_wide = jnp.any((dot(swing, swing) > 1) & (kinds != ShapeType.SPHERE), 1)
        return jnp.any(points.valid & is_wide & jnp.all(kinds != ShapeType.PLANE, 1))

    return when_busy(jnp.any(dot(turn, turn) > 1), is_near)
