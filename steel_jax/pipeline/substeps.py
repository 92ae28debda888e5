"""Substeps for violent motion. A row holds a contact along a straight line, but a link that turns fast leaves it."""

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.busy import when_busy
from steel_jax.data.options import Options
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import integration, kinematics
from steel_jax.math import rotations
from steel_jax.math.indexing import take
from steel_jax.math.vectors import dot, positive
from steel_jax.pipeline.schedule import Solved
from steel_jax.rows.context import StepContext

MOST_SUBSTEPS = 8
FAST_TURN = 0.07
"""[rad]: a solve in which no link turns by more is not checked."""
DEEPEST = 1.25
"""In `Options.contact_tolerance`: a solve is cut if a contact ends this much deeper than its row says."""


def are_used(options: Options) -> bool:
    """Whether steps are cut."""
    return options.converges and options.swept_contacts and options.extra_iterations > 0


def needed(context: StepContext, solved: Solved) -> Array | int:
    """Into how many parts to cut the time of this solve: 1, 2 or 4. The error falls with the square of that."""
    contacts, model, links = context.contacts, context.model, tree_of(context.model.topology).bodies
    if contacts is None or not contacts.sides.tree or not are_used(context.options):
        return 1
    dt, motion, points, before = lax.stop_gradient((context.dt, solved.motion, contacts.points, context.frames.body))

    def overlap() -> Array:
        fixed, q, moving = lax.stop_gradient((model, context.q, solved.moving))
        after = kinematics.frames(fixed, integration.advance(fixed, q, jnp.zeros_like(q), moving, dt)[0]).body
        moves = [take(after.compose(before.inverse()), points.bodies[:, side]) for side in (0, 1)]
        apart = moves[1].point(points.witness(1)) - moves[0].point(points.witness(0))
        expected = jnp.minimum(points.gap + dt * contacts.sides.normal_speed(motion, points), 0)
        depth = positive(expected - dot(rotations.rotate(moves[0].rotation, points.normal), apart))
        return jnp.max(jnp.where(points.valid, depth / contacts.scale, 0))

    turn = dt * motion.angular[links]
    is_fast = jnp.any(dot(turn, turn) > FAST_TURN**2) & jnp.any(points.valid)
    excess = when_busy(is_fast, overlap) / lax.stop_gradient(DEEPEST * context.options.contact_tolerance)
    return jnp.where(excess > 3, 4, jnp.where(excess > 1, 2, 1)).astype(dt.dtype)
