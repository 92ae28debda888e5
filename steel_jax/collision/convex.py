"""Boxes and cylinders against each other: the axis of widest separation, then the faces' overlap.

A box is a sum of three segments, and a cylinder of a segment and a disc. Along a unit vector n the gap is

    n . offset - sum(half |n . line|) - sum(radius |n x axis|),

and every n gives a lower bound on the distance. The best is normal to a disc or to two lines, or it is a
smooth maximum, with n free or normal to one line, which Newton's method finds.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.faces import box_face, cylinder_face, overlap
from steel_jax.collision.solid import Manifold, Solid
from steel_jax.math.indexing import argmin, choose, pick
from steel_jax.math.vectors import cross, dot, norm, ratio, reject, sign, tangents, unit

SEEDS = 16
CLIMBS = 6


class Difference(NamedTuple):
    """The Minkowski difference of two shapes."""

    offset: Array
    lines: Array
    halves: Array
    disc_axes: Array
    radii: Array

    def gap(self, normal: Array) -> Array:
        each = normal[..., None, :]
        along = dot(each, self.lines)
        flat = dot(sign(along) * along, self.halves)
        return dot(normal, self.offset) - flat - dot(norm(cross(each, self.disc_axes)), self.radii)


def _climb(shapes: Difference, normal: Array, line: Array) -> Array:
    """A Newton step towards a wider gap that keeps `normal` perpendicular to `line`, unless that is zero."""
    normal = unit(reject(normal, line))
    bound = dot(line, line) > 0.5
    u = choose(bound, cross(line, normal), tangents(normal)[0])
    moves = jnp.stack([u, choose(bound, 0.0, cross(normal, u))])
    corner = shapes.offset - jnp.sum((sign(dot(shapes.lines, normal)) * shapes.halves)[:, None] * shapes.lines, 0)
    lean = normal - dot(shapes.disc_axes, normal)[:, None] * shapes.disc_axes
    between = corner - jnp.sum(shapes.radii[:, None] * unit(lean), 0)
    slope = dot(moves, between)
    along_rim = dot(moves[:, None], cross(shapes.disc_axes, unit(lean)))
    bend = dot(along_rim[:, None] * along_rim[None], ratio(shapes.radii, norm(lean), 1e-4))
    # The gap adds to the curvature. The floor keeps the step uphill where overlap would turn it round.
    floor = 1e-3 * jnp.sum(shapes.radii)
    gap = dot(normal, between)
    a, b, d = bend[0, 0], bend[0, 1], jnp.where(bound, bend[0, 0], bend[1, 1])
    least = 0.5 * (a + d - norm(jnp.stack([a - d, 2 * b])))
    gap = jnp.where(least + gap > floor, gap, floor - least)
    a, d = a + gap, d + gap
    step = jnp.stack([d * slope[0] - b * slope[1], a * slope[1] - b * slope[0]]) / (a * d - b * b)
    step = step / jnp.maximum(1, norm(step) / 0.3)
    return unit(normal + jnp.sum(step[:, None] * moves, 0))


def _smooth_axes(shapes: Difference, exact: Array) -> Array:
    """Candidate axes for contacts on a rim: one normal to each line, and one that is free."""
    fixed, exact = lax.stop_gradient((shapes, exact))
    angle = 2 * np.pi / SEEDS * np.arange(SEEDS)[:, None]
    cos, sin = np.cos(angle).astype(exact.dtype), np.sin(angle).astype(exact.dtype)

    def best(normals: Array) -> Array:
        return pick(normals, argmin(-jnp.where(dot(normals, normals) > 0.5, fixed.gap(normals), -jnp.inf)))

    def search(start: Array, line: Array) -> Array:
        def climb(_: Array, normal: Array) -> Array:
            full = _climb(fixed, normal, line)
            return best(jnp.stack([full, unit(full + 2 * normal), unit(full + 8 * normal)]))

        return lax.fori_loop(0, CLIMBS, climb, start)

    def seed(line: Array) -> Array:
        u, v = tangents(line)
        return best(cos * u + sin * v)

    found = jax.vmap(search)(jax.vmap(seed)(fixed.lines), fixed.lines)
    # The best axis so far sits on a crease, so the free search starts a little off it, towards the others.
    so_far = best(jnp.concatenate([exact, found]))
    start = best(unit(so_far + 0.2 * (cos * tangents(so_far)[0] + sin * tangents(so_far)[1])))
    found = jnp.concatenate([found, search(start, jnp.zeros_like(start))[None]])
    # The search has no derivative; one more step from its result has that of the maximum.
    lines = jnp.concatenate([shapes.lines, jnp.zeros_like(shapes.lines[:1])])
    return jax.vmap(_climb, (None, 0, 0))(shapes, found, lines)


def _collide(first: Solid, second: Solid, round_shapes: int) -> Manifold:
    """The first `round_shapes` of the two are cylinders, and the rest boxes."""
    origin = first.position
    solids = [solid._replace(position=solid.position - origin) for solid in (first, second)]
    is_round = [i < round_shapes for i in range(2)]
    lines = [solid.axes[2:] if round_ else solid.axes for solid, round_ in zip(solids, is_round)]
    halves = [solid.scale[1:2] if round_ else solid.scale for solid, round_ in zip(solids, is_round)]
    shapes = Difference(
        solids[1].position,
        jnp.concatenate(lines),
        jnp.concatenate(halves),
        jnp.stack([first.axes[2], second.axes[2]])[:round_shapes],
        jnp.stack([first.scale[0], second.scale[0]])[:round_shapes],
    )
    crossed = cross(lines[0][:, None], lines[1][None]).reshape(-1, 3)
    groups = [*lines, choose(dot(crossed, crossed) > 1e-6, unit(crossed), 0.0)]
    groups = [sign(dot(axes, shapes.offset))[:, None] * axes for axes in groups]
    if round_shapes:
        groups.append(_smooth_axes(shapes, jnp.concatenate(groups)))
    axes = jnp.concatenate(groups)

    # Near a tie the earlier kinds win: they give a face's own normal, which is steadier.
    size = lax.stop_gradient(jnp.minimum(*(jnp.max(s.scale[: 2 if r else 3]) for s, r in zip(solids, is_round))))
    handicap = np.fromiter(itertools.chain(*([h] * len(g) for h, g in zip((0, 1e-4, 5e-4, 6e-4), groups))), size.dtype)
    gaps = shapes.gap(axes)
    normal, gap = pick((axes, gaps), argmin(jnp.where(dot(axes, axes) > 0.5, handicap * size - gaps, jnp.inf)))
    faces = [
        cylinder_face(solids[i], side * normal, solids[1 - i].position)
        if is_round[i]
        else box_face(solids[i], side * normal)
        for i, side in enumerate((1, -1))
    ]
    manifold = overlap(faces[0], faces[1], normal, gap, size)
    return manifold._replace(center=manifold.center + origin)


def box_box(first: Solid, second: Solid) -> Manifold:
    return _collide(first, second, 0)


def cylinder_box(cylinder: Solid, box: Solid) -> Manifold:
    return _collide(cylinder, box, 1)


def cylinder_cylinder(first: Solid, second: Solid) -> Manifold:
    return _collide(first, second, 2)
