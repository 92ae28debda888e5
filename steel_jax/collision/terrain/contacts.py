"""A convex piece on a terrain: GJK with each nearby triangle in turn, and manifold reduction as they add up.

A normal on an internal edge, between two triangles of one surface, is replaced by the face's.
"""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import convex_manifold, gjk
from steel_jax.collision.convex import Convex, FeatureIds
from steel_jax.collision.convex_manifold import FeatureManifold, SearchLimits
from steel_jax.collision.geom import Geom, Manifold
from steel_jax.collision.ordering import argsort, compacted
from steel_jax.collision.reduction import reduce_spatial
from steel_jax.collision.simplex import barycentric, has_area
from steel_jax.compiler.busy import updated_if, when_busy
from steel_jax.compiler.sharing import Fetch, Shared, share
from steel_jax.compiler.tile_min import tile_any
from steel_jax.data.model import Model
from steel_jax.math.indexing import argmin, choose, counter, first_true, pick, take
from steel_jax.math.vectors import clamp, cross, dot, matvec_transposed, norm, reject, safe_divide, sign, unit

FEW_POINTS, MANY_POINTS = 6, 12
"""The contacts that one piece may have with a terrain; see `convex_pairs.terrain_points`."""
MISSED_DEPTH = 3e-3
"""[m]: a contact this deep would have acted."""
LEVEL = 0.9998
"""The cosine above which a normal is as good as the face's, on the triangle's edges too."""
BACKWARDS = -0.1
"""The cosine with the face's normal below which a normal leaves a triangle by its back."""
LEAST_EDGE_COSINE = 0.2
"""The least cosine between a normal on an internal edge and the face's, for the face's to replace it."""
INTERNAL_EDGE_COSINE = 1e-4
"""An edge is internal if the normal leans over the neighbouring triangle by more than this cosine."""
TRAPPED_COSINE = 0.5
"""Above this one, the way out that GJK found leads into the neighbour."""
SORT_DIRECTION = (1, 0.37, 0.61)
"""Contacts are sorted along this direction of the shape's frame. It is oblique, so that corners do not tie."""
LEVER_WIDTHS = 8
"""A narrow shape's lever is at most this many times its middle half width."""
MAGNIFY = 1e3
"""It keeps a small triangle's normal above the length that `unit` takes for zero."""

# Fractions of the shape's size.
ON_EDGE = 1e-3
"""A point this near to a triangle's edge is on it. It serves for barycentric coordinates too."""
LEAST_SPACING, MOST_SPACING = 2e-3, 5e-2
"""Bounds on the distance below which two contacts count as one."""
INTERNAL_EDGE_BIAS = 1e-4
"""Added to the gap of a contact on an internal edge, so that it loses a tie."""


class TerrainManifold(NamedTuple):
    """The contacts that are kept of all the triangles so far."""

    contacts: FeatureManifold
    crowded: Array
    """Whether a contact that would have acted found no room."""


def on_terrain(
    surface: ModuleType, model: Model, number: Array, terrain: Geom, shape: Convex, limits: SearchLimits, count: int
) -> TerrainManifold:
    """Up to `count` contacts of `shape` with a terrain, in the frame in which both are given.

    `surface` is the module `hfield` or `mesh`, and `number` the terrain's shape index. The terrain's feature ids are
    its own vertex numbers.
    """
    size, within, _ = limits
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

    def visit(walk: tuple[Array, TerrainManifold]) -> tuple[Array, TerrainManifold]:
        cursor, chunk = listing.advance(walk[0])
        local, corners = placed(chunk.vertices[:, :3])
        meets = (local.max(1) >= low) & ((local.min(1) <= high) | (surface.SOLID_BELOW & (np.arange(3) == 2)))
        meets = (walk[0] >= 0) & chunk.usable & jnp.all(meets, 1)
        directions, near = when_busy(jnp.any(meets), lambda: _may_touch(corners, handedness, up, shape, within))

        near &= meets

        def collided() -> TerrainManifold:
            places, filled, _ = compacted(near, len(near))
            triangles, alike = (chunk.vertices, placed(chunk.vertices)[1], directions), (terrain.axes[2], shape, limits)

            def one(fetch: Fetch, item: Array) -> FeatureManifold:
                own = fetch(jax.tree.map(lambda x: x[None], alike), jnp.int32(0))
                return _on_triangle(surface, *fetch(triangles, fetch(places, item)), *own)

            return _with_all(walk[1], share(one, filled), filled, shape, limits)

        return jnp.where(walk[0] >= 0, cursor, -1), lax.cond(tile_any(near), collided, lambda: walk[1])

    floats = jnp.zeros((count, 3), size.dtype)
    ids = jnp.zeros((count, 2, 3), jnp.int32)
    nothing = FeatureManifold(Manifold(floats, floats, floats[:, 0], jnp.zeros(count, bool)), ids, ids)
    start = jnp.where(jnp.all(low <= high) & (within > -jnp.inf), listing.start, -1)
    # A world with no triangle left adds nothing, so these loops need no mask.
    _, (kept, crowded) = lax.while_loop(
        lambda x: tile_any(x[0] >= 0), visit, (start, TerrainManifold(nothing, jnp.array(False)))
    )
    # An order by depth would shuffle at rest, and an unconverged sweep would feel that.
    along = dot(kept.manifold.center, matvec_transposed(shape.axes, jnp.array(SORT_DIRECTION, size.dtype)))
    valid = kept.manifold.valid
    kept = updated_if(jnp.any(valid), lambda: take(kept, argsort(jnp.where(valid, along, jnp.inf))), kept)
    return TerrainManifold(kept, crowded)


def _may_touch(corners: Array, handedness: Array, up: Array, shape: Convex, within: Array) -> tuple[Array, Array]:
    """Two candidate separating axes [n, 2, 3] of each triangle, its normal first, and whether neither separates.

    `up` is zero for a surface that is not solid below.
    """
    edges = jnp.roll(corners, -1, 1) - corners
    normals = handedness * unit(MAGNIFY * cross(edges[:, 0], edges[:, 1]))
    lowest = shape.support(-normals)[0]
    offsets = lowest[:, None] - corners
    height = dot(offsets[:, 0], normals)
    # Where the lowest point is beside the triangle, the direction to it from the nearest edge is a good second guess.
    from_edges = offsets - clamp(safe_divide(dot(offsets, edges), dot(edges, edges)), 0, 1)[..., None] * edges
    square = dot(from_edges, from_edges)
    direction = jnp.sum(jnp.where((counter(3) == argmin(square)[:, None])[..., None], from_edges, 0), 1)
    # No downward direction separates a shape from what is solid below.
    direction = unit(direction - jnp.minimum(dot(direction, up), 0)[:, None] * up)
    gap = jnp.maximum(height, jnp.min(dot(shape.support(-direction)[0][:, None] - corners, direction[:, None]), 1))
    return jnp.stack([normals, choose(norm(direction) > 0, direction, normals)], 1), has_area(
        edges[:, 0], edges[:, 1]
    ) & (gap - shape.radius < within)


def _neighbour_cosine(vertices: Array, points: Array, found: gjk.Closest, size: Array) -> Array:
    """The cosine between the normal and the neighbour that it leans over, at the contact. It is 0 if there is none."""
    corners = points[:3]
    edges = unit(jnp.roll(corners, -1, 0) - corners)
    outward = -unit(reject(jnp.roll(corners, 1, 0) - corners, edges))
    into_neighbours = unit(reject(points[3:] - corners, edges))
    weights = barycentric(reject(found.points[1] - found.points[0], found.normal))
    at_edge = dot(matvec_transposed(found.points[0], weights) - corners, outward) > -ON_EDGE * size
    leans_over = at_edge & (vertices[3:] >= 0) & (dot(outward, found.normal) > 0)
    return jnp.max(jnp.where(leans_over, dot(into_neighbours, found.normal), 0))


def _least_spacing(shape: Convex, size: Array) -> Array:
    """Contacts that are nearer count as one. A thin shape still needs one on each side."""
    return clamp(shape.half_widths().min(), LEAST_SPACING * size, MOST_SPACING * size)


def _lever(shape: Convex, size: Array) -> Array:
    """[m]: an impact's travel over this is the turn that it gives. A narrow shape spins about its length."""
    half = shape.half_widths()
    return jnp.minimum(size, LEVER_WIDTHS * (half.sum() - half.min() - half.max()))


def _on_triangle(
    surface: ModuleType, vertices: Array, points: Array, axes: Array, up: Array, shape: Convex, limits: SearchLimits
) -> FeatureManifold:
    """`vertices` and `points` are those of a `Chunk`, and `axes` those of `_may_touch`."""
    triangle, (face, direction), (size, within, travel) = Convex.of_points(points[:3]), axes, limits
    lowest, (vertex, rim) = shape.support(-face[None])
    ids = FeatureIds(jnp.stack([counter(3), jnp.repeat(vertex, 3)]), jnp.zeros((2, 3, 2), size.dtype))
    height = dot(lowest[0] - points[0], face) - shape.radius
    level = gjk.Closest(face, height, ids, jnp.stack([points[:3], jnp.repeat(lowest, 3, 0)]))
    guess = level._replace(ids=ids._replace(rim=jnp.stack([ids.rim[0], jnp.repeat(rim, 3, 0)])))
    found = gjk.closest(triangle, shape, size, within, (guess, direction))
    cosine, neighbour_cosine = dot(found.normal, face), _neighbour_cosine(vertices, points, found, size)
    internal_edge = neighbour_cosine > INTERNAL_EDGE_COSINE
    spacing = _least_spacing(shape, size)

    def depth_of(places: Array) -> tuple[Array, Array]:
        """How far each of `places` [n, 3] is behind the triangle's plane, and whether it is in line with it."""
        across = reject(points[:3] - places[:, None], up if surface.SOLID_BELOW else face)
        return dot(points[0] - places, face), jnp.min(barycentric(across), 1) >= -ON_EDGE

    from_above = (found.gap < within) & (cosine > jnp.where(internal_edge, LEAST_EDGE_COSINE, BACKWARDS))
    (middle_depth, depth), (middle_in_line, in_line) = depth_of(jnp.stack([shape.middle(), lowest[0]]))
    buried = surface.SOLID_BELOW & middle_in_line & (middle_depth > 0)
    # For a thin part that touches or has gone through, GJK may find a way out downwards or sideways.
    wrong_side = ~from_above
    if not surface.SOLID_BELOW:
        # Behind a mesh may be open space, so only a shape that sticks in from the front is drawn back.
        # One that rests on the top of a step is not in its riser: it has a way out.
        trapped = (found.gap < 0) & ((cosine < BACKWARDS) | (neighbour_cosine > TRAPPED_COSINE))
        wrong_side &= (middle_depth < 0) & ((depth < spacing) | trapped)
    through, sunk = wrong_side & (depth > spacing), buried | (wrong_side & in_line & (depth > -within))
    touching = sunk | from_above | through

    # An internal edge would give a ghost collision, so the face's own normal is used there.
    normal_ids = convex_manifold.closest_feature_ids(triangle, shape, found)
    chosen, normal_ids = choose(internal_edge | sunk | through, (level, ids.vertex), (found, normal_ids))
    with_closest = sunk | (from_above & ~internal_edge)

    def clipped() -> FeatureManifold:
        polygon = points[:3], FeatureIds(counter(3), jnp.zeros((3, 2), size.dtype))
        basis = convex_manifold.tangent_basis(shape, chosen.normal, jnp.zeros_like(face))
        with_outline = ~internal_edge | (cosine > LEVEL) | through
        return convex_manifold.on_polygon(
            triangle, polygon, shape, chosen, normal_ids, basis, size, travel, with_closest, with_outline
        )

    # A sphere has one contact, which needs no clipping.
    is_over = jnp.min(barycentric(reject(points[:3] - shape.position, face))) >= -ON_EDGE
    center = shape.position - (shape.radius + 0.5 * chosen.gap) * chosen.normal
    one = FeatureManifold(Manifold(center, chosen.normal, chosen.gap, with_closest | is_over), normal_ids, normal_ids)
    new = jax.tree.map(lambda x: jnp.stack([x, *[jnp.zeros_like(x)] * 3]), one)
    new = updated_if(touching & jnp.any(shape.half_widths() > shape.radius), clipped, new)

    def numbered(ids: Array) -> Array:
        return jnp.stack([pick(vertices[:3], ids[:, 0]), ids[:, 1]], 1)

    valid = touching & new.manifold.valid & (new.manifold.gap < within)
    behind, lined_up = depth_of(new.manifold.center)
    valid &= from_above | buried | (lined_up & ((behind > 0) | ~through))
    # Of two triangles that find one contact, that with the true normal wins.
    gap = new.manifold.gap + jnp.where(internal_edge, INTERNAL_EDGE_BIAS * size, 0)
    return FeatureManifold(
        new.manifold._replace(gap=gap, valid=valid), numbered(new.normal_ids), numbered(new.point_ids)
    )


def _with_all(
    kept: TerrainManifold, found: Shared, filled: Array, shape: Convex, limits: SearchLimits
) -> TerrainManifold:
    """`kept`, merged in turn with each triangle's contacts."""

    def add(rest: tuple[Array, TerrainManifold]) -> tuple[Array, TerrainManifold]:
        (waits, kept), item = rest, first_true(rest[0])
        merged = choose(jnp.any(waits), _merged(kept, found.at(item), shape, limits), kept)
        return waits & (counter(len(waits)) != item), merged

    has_any = filled & jnp.any(found.whole().manifold.valid, 1)
    return lax.while_loop(lambda rest: tile_any(rest[0]), add, (has_any, kept))[1]


def _merged(kept: TerrainManifold, new: FeatureManifold, shape: Convex, limits: SearchLimits) -> TerrainManifold:
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), kept.contacts, new)
    lever, spacing = _lever(shape, limits.size), _least_spacing(shape, limits.size)
    places, valid, error = reduce_spatial(both.manifold, len(kept.contacts.manifold.gap), lever, limits.travel, spacing)
    crowded = kept.crowded | jnp.any(jnp.minimum(error, -both.manifold.gap) > MISSED_DEPTH)
    both = take(both, places)
    return TerrainManifold(both._replace(manifold=both.manifold._replace(valid=valid)), crowded)
