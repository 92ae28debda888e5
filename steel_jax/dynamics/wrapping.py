"""Tendon wrapping: the path between two sites round a sphere or an infinite cylinder, by MuJoCo's rules.

All is in the obstacle's frame, for m paths at once. The path is found in a plane, where the obstacle is a circle.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.math.indexing import choose
from steel_jax.math.vectors import (
    clamp,
    cross,
    dot,
    left,
    matvec,
    matvec_transposed,
    norm,
    safe_divide,
    safe_sqrt,
    sign,
    tangents,
    unit,
    vector,
)

_BISECTIONS, _NEWTON_STEPS = 20, 2
"""For the point of a ring that a tendon touches. Bisection finds it, and Newton steps give its derivatives."""
_LEAST_CURVATURE = 1e-4
"""Where the length's second derivative is smaller, no Newton step is taken."""


class Wrap(NamedTuple):
    """The part of each path that lies on the obstacle."""

    touches: Array
    """[m]. Where it is False the tendon is straight, and the rest is finite and has no meaning."""
    first: Array
    """[m, 3]: where the tendon meets the obstacle, and `last` where it leaves."""
    last: Array
    arc: Array
    """[m]: the length between those."""


def _angle(a: Array, b: Array) -> Array:
    """Anticlockwise from `a` to `b`, within half a turn either way."""
    sine, cosine = dot(left(a), b), dot(a, b)
    return jnp.arctan2(sine, jnp.where((sine == 0) & (cosine == 0), 1, cosine))


def _nearest(start: Array, end: Array) -> Array:
    """The point of the straight path that is nearest to the centre."""
    along = end - start
    return start + clamp(safe_divide(-dot(start, along), dot(along, along)), 0, 1)[:, None] * along


def _outside(start: Array, end: Array, radius: Array, side: Array, has_side: np.ndarray) -> Wrap:
    """Along two tangents and the arc between: the short way, or winding as the path by way of `side` does."""
    winding = jnp.where(has_side, _angle(start, side) + _angle(side, end), _angle(start, end))
    sense, arc, points = sign(winding), jnp.abs(winding), []
    for point, way in ((start, sense), (end, -sense)):
        square = dot(point, point)
        free = safe_sqrt(square - radius * radius)
        points.append(
            safe_divide(radius, square)[:, None] * (radius[:, None] * point + (way * free)[:, None] * left(point))
        )
        arc -= jnp.arctan2(free, radius)
    return Wrap(arc > 0, points[0], points[1], radius * arc)


def _inside(start: Array, end: Array, radius: Array) -> Wrap:
    """Through the circle, as through a ring: by the point of its rim that makes the path shortest."""
    first_axis, opening = unit(start), _angle(start, end)

    def outward(angle: Array) -> Array:
        return jnp.cos(angle)[:, None] * first_axis + jnp.sin(angle)[:, None] * left(first_axis)

    def slopes(angle: Array) -> tuple[Array, Array]:
        """The first two derivatives of the length along the rim, over the radius."""
        normal = outward(angle)
        legs = jnp.stack([start, end]) - radius[:, None] * normal
        facing = dot(unit(legs), normal)
        return -jnp.sum(dot(unit(legs), left(normal)), 0), jnp.sum(
            facing + safe_divide(radius * facing**2, norm(legs)), 0
        )

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = 0.5 * (bracket[0] + bracket[1])
        rising = slopes(middle)[0] > 0
        return jnp.where(rising, bracket[0], middle), jnp.where(rising, middle, bracket[1])

    ends = lax.stop_gradient((jnp.minimum(opening, 0), jnp.maximum(opening, 0)))
    angle = lax.fori_loop(0, _BISECTIONS, halve, ends)[0]
    for _ in range(_NEWTON_STEPS):  # they give the derivatives too
        angle -= safe_divide(*slopes(angle), _LEAST_CURVATURE)
    point = radius[:, None] * outward(angle)
    return Wrap(norm(_nearest(start, end)) > radius, point, point, jnp.zeros_like(radius))


def wrap(start: Array, end: Array, radius: Array, is_sphere: np.ndarray, side: Array, has_side: np.ndarray) -> Wrap:
    """Points are [m, 3]. A `side` site inside the obstacle makes it a ring that the tendon must pass through."""
    along = unit(start, jnp.array([1, 0, 0], start.dtype))
    normal = unit(cross(along, end), tangents(along)[0])
    plane = choose(is_sphere, jnp.stack([along, cross(normal, along)], 1), jnp.eye(2, 3, dtype=start.dtype)[None])
    a, b = matvec(plane, start), matvec(plane, end)
    flat = _outside(a, b, radius, matvec(plane, side), has_side)
    if has_side.any():
        flat = choose(has_side & (norm(side) < radius), _inside(a, b, radius), flat)

    # On a cylinder the tendon climbs at one rate all the way.
    before = norm(flat.first - a)
    rate = jnp.where(is_sphere, 0, safe_divide(end[:, 2] - start[:, 2], before + flat.arc + norm(b - flat.last)))
    first, last = (
        matvec_transposed(plane, point) + vector(0.0, 0.0, jnp.where(is_sphere, 0, start[:, 2] + rate * travelled))
        for point, travelled in ((flat.first, before), (flat.last, before + flat.arc))
    )
    touches = flat.touches & (norm(a) > radius) & (norm(b) > radius)
    return Wrap(touches, first, last, flat.arc * jnp.sqrt(1 + rate * rate))
