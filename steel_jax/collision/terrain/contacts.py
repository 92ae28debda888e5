"""A convex piece on a terrain: each nearby triangle in turn, keeping the few contacts that matter most."""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import convex_manifold, gjk
from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.convex_manifold import FeatureManifold, Scope
from steel_jax.collision.geom import Geom, Manifold
from steel_jax.collision.ordering import argsort
from steel_jax.collision.reduction import reduce_spatial
from steel_jax.collision.simplex import barycentric, has_area
from steel_jax.compiler.busy import updated_if, when_busy
from steel_jax.compiler.tile_min import tile_any
from steel_jax.data.model import Model
from steel_jax.math.indexing import argmin, choose, counter, first_true, pick, take
from steel_jax.math.vectors import clamp, cross, dot, matvec_transposed, norm, reject, safe_divide, sign, unit

FEW_POINTS, MANY_POINTS = 6, 12
MISSED_DEPTH = 3e-3
"""[m]: a contact this deep would have acted."""
LEVEL = 0.9998
"""The cosine above which a normal is as good as the face's, on the triangle's edges too."""
BACKWARDS = -0.1
"""The cosine with the face's normal below which a normal leaves a triangle by its back."""
STEEPEST_SEAM = 0.2
"""The least cosine between a false normal on a seam and the face's, for the face's to replace it."""


class Kept(NamedTuple):
    contacts: FeatureManifold
    crowded: Array
    """Whether a contact that would have acted found no room."""


def on_terrain(
    surface: ModuleType, model: Model, number: Array, terrain: Geom, shape: Convex, scope: Scope, count: int
) -> Kept:
    """`surface` is `hfield` or `mesh`, and `number` the terrain's shape. Its marks are its own vertex numbers."""
    size, within, _ = scope
    axes = jnp.concatenate([terrain.axes, -terrain.axes])
    extent = dot(shape.support(axes)[0] - terrain.position, axes) + shape.radius + within
    box = jnp.stack([-extent[3:], extent[:3]]) / terrain.scale
    low, high = box.min(0), box.max(0)
    listing = surface.in_box(model, number, low, high)
    handedness = sign(terrain.scale[0] * terrain.scale[1] * terrain.scale[2])

    up = terrain.axes[2] * surface.SOLID_BELOW

    def placed(vertices: Array) -> tuple[Array, Array]:
        local = surface.points(model, number, vertices)
        return local, terrain.position + terrain.direction(local * terrain.scale)

    def visit(walk: tuple[Array, Kept]) -> tuple[Array, Kept]:
        cursor, chunk = listing.advance(walk[0])
        local, corners = placed(chunk.vertices[:, :3])
        meets = (local.max(1) >= low) & ((local.min(1) <= high) | (surface.SOLID_BELOW & (np.arange(3) == 2)))
        meets = (walk[0] >= 0) & chunk.usable & jnp.all(meets, 1)
        directions, near = when_busy(jnp.any(meets), lambda: _may_touch(corners, handedness, up, shape, within))

        def collide(rest: tuple[Array, Kept]) -> tuple[Array, Kept]:
            near, kept = rest
            which = first_true(near)
            vertices, (face, way) = pick((chunk.vertices, directions), which)
            own = scope._replace(within=jnp.where(jnp.any(near), within, -jnp.inf))
            kept = _add_triangle(surface, vertices, placed(vertices)[1], face, way, terrain.axes[2], shape, own, kept)
            return near & (counter(len(near)) != which), kept

        kept = lax.while_loop(lambda rest: tile_any(rest[0]), collide, (near & meets, walk[1]))[1]
        return jnp.where(walk[0] >= 0, cursor, -1), kept

    floats = jnp.zeros((count, 3), size.dtype)
    ids = jnp.zeros((count, 2, 3), jnp.int32)
    nothing = FeatureManifold(Manifold(floats, floats, floats[:, 0], jnp.zeros(count, bool)), ids, ids)
    start = jnp.where(jnp.all(low <= high) & (within > -jnp.inf), listing.start, -1)
    # A world with no triangle left adds nothing, so these loops need no mask.
    _, (kept, crowded) = lax.while_loop(lambda x: tile_any(x[0] >= 0), visit, (start, Kept(nothing, jnp.array(False))))
    # An order by depth would shuffle at rest, and an unconverged sweep would feel that.
    along = dot(kept.manifold.center, matvec_transposed(shape.axes, jnp.array([1, 0.37, 0.61], size.dtype)))
    valid = kept.manifold.valid
    kept = updated_if(jnp.any(valid), lambda: take(kept, argsort(jnp.where(valid, along, jnp.inf))), kept)
    return Kept(kept, crowded)


def _may_touch(corners: Array, handedness: Array, up: Array, shape: Convex, within: Array) -> tuple[Array, Array]:
    """Two quick directions [n, 2, 3] from each triangle, its normal first, and whether both leave it near.

    `up` is zero for a surface that is not solid below.
    """
    edges = jnp.roll(corners, -1, 1) - corners
    normals = handedness * unit(1e3 * cross(edges[:, 0], edges[:, 1]))
    lowest = shape.support(-normals)[0]
    offsets = lowest[:, None] - corners
    height = dot(offsets[:, 0], normals)
    # Where the lowest point is beside the triangle, the way to it from the nearest edge is a good second guess.
    from_edges = offsets - clamp(safe_divide(dot(offsets, edges), dot(edges, edges)), 0, 1)[..., None] * edges
    square = dot(from_edges, from_edges)
    way = jnp.sum(jnp.where((counter(3) == argmin(square)[:, None])[..., None], from_edges, 0), 1)
    # No direction that points down parts a shape from what is solid below.
    way = unit(way - jnp.minimum(dot(way, up), 0)[:, None] * up)
    gap = jnp.maximum(height, jnp.min(dot(shape.support(-way)[0][:, None] - corners, way[:, None]), 1))
    return jnp.stack([normals, choose(norm(way) > 0, way, normals)], 1), has_area(edges[:, 0], edges[:, 1]) & (
        gap - shape.radius < within
    )


def _blocked(vertices: Array, points: Array, found: gjk.Closest, size: Array) -> Array:
    """The cosine between the normal and the neighbour that it leans over, at the contact. It is 0 if there is none."""
    corners = points[:3]
    edges = unit(jnp.roll(corners, -1, 0) - corners)
    outward = -unit(reject(jnp.roll(corners, 1, 0) - corners, edges))
    wings = unit(reject(points[3:] - corners, edges))
    weights = barycentric(reject(found.points[1] - found.points[0], found.normal))
    at_edge = dot(matvec_transposed(found.points[0], weights) - corners, outward) > -1e-3 * size
    leans_over = at_edge & (vertices[3:] >= 0) & (dot(outward, found.normal) > 0)
    return jnp.max(jnp.where(leans_over, dot(wings, found.normal), 0))


def _least_spacing(shape: Convex, size: Array) -> Array:
    """Contacts that are nearer count as one. A thin shape still needs one on each side."""
    return clamp(shape.half_widths().min(), 2e-3 * size, 5e-2 * size)


def _lever(shape: Convex, size: Array) -> Array:
    """The distance that a blow's travel is divided by to give its turn. A narrow shape spins about its length."""
    half = shape.half_widths()
    return jnp.minimum(size, 8 * (half.sum() - half.min() - half.max()))


def _add_triangle(
    surface: ModuleType,
    vertices: Array,
    points: Array,
    face: Array,
    way: Array,
    up: Array,
    shape: Convex,
    scope: Scope,
    kept: Kept,
) -> Kept:
    triangle, (size, within, travel) = Convex.of_points(points[:3]), scope
    lowest, (vertex, rim) = shape.support(-face[None])
    ids = FeatureIds(jnp.stack([counter(3), jnp.repeat(vertex, 3)]), jnp.zeros((2, 3, 2), size.dtype))
    height = dot(lowest[0] - points[0], face) - shape.radius
    level = gjk.Closest(face, height, ids, jnp.stack([points[:3], jnp.repeat(lowest, 3, 0)]))
    guess = level._replace(ids=ids._replace(rim=jnp.stack([ids.rim[0], jnp.repeat(rim, 3, 0)])))
    found = gjk.closest(triangle, shape, size, within, (guess, way))
    lean, blocked = dot(found.normal, face), _blocked(vertices, points, found, size)
    seam = blocked > 1e-4
    spacing = _least_spacing(shape, size)

    def depth_of(places: Array) -> tuple[Array, Array]:
        """How far each of `places` [n, 3] is behind the triangle's plane, and whether it is in line with it."""
        across = reject(points[:3] - places[:, None], up if surface.SOLID_BELOW else face)
        return dot(points[0] - places, face), (jnp.min(barycentric(across), 1) >= -1e-3) & (within > -jnp.inf)

    from_above = (found.gap < within) & (lean > jnp.where(seam, STEEPEST_SEAM, BACKWARDS))
    (middle_depth, depth), (middle_in_line, in_line) = depth_of(jnp.stack([shape.middle(), lowest[0]]))
    buried = surface.SOLID_BELOW & middle_in_line & (middle_depth > 0)
    # For a thin part that touches or has gone through, the search may find a way out downwards or sideways.
    astray = (within > -jnp.inf) & ~from_above
    if not surface.SOLID_BELOW:
        # Behind a mesh may be open space, so only a shape that sticks in from the front is drawn back.
        # One that rests on the top of a step is not in its riser, and is told by having a way out.
        trapped = (found.gap < 0) & ((lean < BACKWARDS) | (blocked > 0.5))
        astray &= (middle_depth < 0) & ((depth < spacing) | trapped)
    through, sunk = astray & (depth > spacing), buried | (astray & in_line & (depth > -within))
    touching = sunk | from_above | through

    def add() -> Kept:
        # A seam between triangles is no edge of the terrain, so there the face's own normal holds.
        ridge = convex_manifold.ridge_of(triangle, shape, found)
        chosen, ridge = choose(seam | sunk | through, (level, ids.vertex), (found, ridge))
        shown = points[:3], FeatureIds(counter(3), jnp.zeros((3, 2), size.dtype))
        basis = convex_manifold.tangent_basis(shape, chosen.normal, jnp.zeros_like(face))
        new = convex_manifold.on_polygon(
            triangle,
            shown,
            shape,
            chosen,
            ridge,
            basis,
            size,
            travel,
            sunk | (from_above & ~seam),
            ~seam | (lean > LEVEL) | through,
        )

        def numbered(ids: Array) -> Array:
            return jnp.stack([pick(vertices[:3], ids[:, 0]), ids[:, 1]], 1)

        valid = touching & new.manifold.valid & (new.manifold.gap < within)
        behind, lined_up = depth_of(new.manifold.center)
        valid &= from_above | buried | (lined_up & ((behind > 0) | ~through))
        # Of two triangles that find one contact, that with the true normal wins.
        gap = new.manifold.gap + jnp.where(seam, 1e-4 * size, 0)
        new = FeatureManifold(new.manifold._replace(gap=gap, valid=valid), numbered(new.ridge), numbered(new.spot))
        return updated_if(jnp.any(valid), lambda: _merged(kept, new, shape, scope), kept)

    return lax.cond(tile_any(touching), add, lambda: kept)


def _merged(kept: Kept, new: FeatureManifold, shape: Convex, scope: Scope) -> Kept:
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), kept.contacts, new)
    lever, spacing = _lever(shape, scope.size), _least_spacing(shape, scope.size)
    places, valid, error = reduce_spatial(both.manifold, len(kept.contacts.manifold.gap), lever, scope.travel, spacing)
    crowded = kept.crowded | jnp.any(jnp.minimum(error, -both.manifold.gap) > MISSED_DEPTH)
    both = take(both, places)
    return Kept(both._replace(manifold=both.manifold._replace(valid=valid)), crowded)
