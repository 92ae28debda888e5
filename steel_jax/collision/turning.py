"""A correction of speculative contacts for rotation, which can close a gap sooner than the contact's speed says."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.points import ContactPoints
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.dynamics.kinematics import Frames
from steel_jax.math.indexing import take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import clamp, cross, dot, positive

MARGIN = 1.25
"""A factor on the turn, which allows for the thickness of the shapes."""
WIDEST_TURN = 1.4
"""[rad] in a step. At a right angle, nothing would be left of a gap."""
SLOP = 5e-4
"""[m]: smaller corrections are left out, so that those of ordinary speeds are exactly 0."""


def with_arcs(topology: Topology, frames: Frames, motion: Motion, dt: Array, points: ContactPoints) -> ContactPoints:
    """`points` with their gaps shortened, so that no side overshoots what it swings towards.

    A rod that turns by `a` in a step reaches a sphere that is the angle `a` ahead. But the nearest point of the rod
    travels only `a / tan(a)` of that gap. Against a plane, a point on an arc always arrives later, and needs nothing.
    """
    flat = topology.shape_type == Kind.PLANE
    if np.all(flat[topology.shape_pairs].any(1)):
        return points
    gap, sooner = points.gap, jnp.zeros_like(points.gap)
    for side in (0, 1):
        spin, com = take((motion.angular, frames.com), points.bodies[:, side])
        swing = dt * cross(spin, points.normal)
        square = clamp(MARGIN**2 * dot(swing, swing), 0, WIDEST_TURN**2)
        # A Padé approximant of a / tan(a).
        part = (15 - 6 * square) / (15 - square)
        closing = (2 * side - 1) * dot(swing, points.witness(side) - com)
        sooner += (1 - part) * clamp(closing / part, 0, positive(gap))
    sooner = jnp.where(jnp.any(take(flat, points.shapes), 1), 0, clamp(sooner - SLOP, 0, positive(gap)))
    return points._replace(gap=gap - sooner)
