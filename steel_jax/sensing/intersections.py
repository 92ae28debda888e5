"""Where one ray enters one shape. The ray is in world axes, and its direction has length 1."""

from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import gjk
from steel_jax.collision.convex import Convex
from steel_jax.collision.geom import Geom
from steel_jax.collision.simplex import barycentric, has_area
from steel_jax.collision.terrain import hfield, mesh
from steel_jax.compiler.busy import while_busy
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.math.indexing import argmin, choose, pick, take
from steel_jax.math.vectors import cross, dot, matvec, norm, safe_divide, safe_sqrt, sign, unit, vector

Entry = tuple[Array, Array, Array]
"""Whether the ray's line meets the shape, at what distance, and the surface's normal there."""
FAR = 1e12
"""In place of an infinite distance, whose product with zero would be NaN."""
PARALLEL = 1e-6
"""Smaller angles count as none, which keeps derivatives finite."""
ARRIVED = 1e-3
"""A ray this close to a convex shape, as a fraction of its size, has reached it. The tangent plane gives the rest."""
MOST_ADVANCES = 32
"""Steps towards a convex shape. A loop in a kernel must end for any input."""
EDGE_OVERLAP = 1e-4
"""In barycentric coordinates. Neighbouring triangles overlap by this, so that rounding leaves no crack between them."""
NORMAL_SCALE = 1e3
"""A small triangle's cross product is enlarged by this, or `unit` would take it for zero."""


def _to_plane(point: Array, normal: Array, origin: Array, direction: Array) -> Array:
    return safe_divide(dot(point - origin, normal), dot(direction, normal))


def _through_slabs(half: Array, start: Array, along: Array) -> tuple[Array, Array]:
    """Where a line enters and leaves the space within `half` of 0, for each coordinate."""
    ways, speed = jnp.stack([-half, half]) - sign(along) * start, jnp.abs(along)
    enter, leave = jnp.where(speed > PARALLEL, safe_divide(ways, speed, PARALLEL), sign(ways) * FAR)
    return enter, leave


def _through_ball(radius: Array | float, start: Array, along: Array) -> tuple[Array, Array, Array]:
    """Whether a line meets a ball or disc about 0, and where it enters and leaves.

    Going by the nearest point loses less to rounding than the quadratic formula does.
    """
    square = dot(along, along)
    middle = safe_divide(-dot(start, along), square, PARALLEL**2)
    nearest = start + middle * along
    depth = radius**2 - dot(nearest, nearest)
    half = jnp.where(square > PARALLEL**2, safe_sqrt(safe_divide(depth, square, PARALLEL**2)), FAR)
    return depth > 0, middle - half, middle + half


def _on_plane(plane: Geom, origin: Array, direction: Array) -> Entry:
    distance = _to_plane(plane.position, plane.axes[2], origin, direction)
    return plane.covers(plane.local(origin + distance * direction)[None], 0.0)[0], distance, plane.axes[2]


def _on_box(box: Geom, origin: Array, direction: Array) -> Entry:
    along = matvec(box.axes, direction)
    enter, leave = _through_slabs(box.scale, box.local(origin), along)
    distance, normal = pick((enter, -sign(along)[:, None] * box.axes), argmin(-enter))
    return distance <= leave.min(), distance, normal


def _on_ball(center: Array, radius: Array, origin: Array, direction: Array) -> Entry:
    meets, distance, _ = _through_ball(radius, origin - center, direction)
    return meets, distance, unit(origin - center + distance * direction)


def _on_sphere(sphere: Geom, origin: Array, direction: Array) -> Entry:
    return _on_ball(sphere.position, sphere.scale[0], origin, direction)


def _on_ellipsoid(shape: Geom, origin: Array, direction: Array) -> Entry:
    start, along = (
        safe_divide(shape.local(origin), shape.scale),
        safe_divide(matvec(shape.axes, direction), shape.scale),
    )
    meets, distance, _ = _through_ball(1.0, start, along)
    return meets, distance, shape.direction(unit(safe_divide(start + distance * along, shape.scale)))


def _on_capsule(capsule: Geom, origin: Array, direction: Array) -> Entry:
    """The ray enters the capsule's ball that is nearest to where it enters the endless cylinder."""
    start, along, (radius, half, _) = capsule.local(origin), matvec(capsule.axes, direction), capsule.scale
    height = jnp.clip(start[2] + _through_ball(radius, start[:2], along[:2])[1] * along[2], -half, half)
    return _on_ball(capsule.position + height * capsule.axes[2], radius, origin, direction)


def _on_cylinder(cylinder: Geom, origin: Array, direction: Array) -> Entry:
    start, along, (radius, half, _) = cylinder.local(origin), matvec(cylinder.axes, direction), cylinder.scale
    meets, side, past_side = _through_ball(radius, start[:2], along[:2])
    cap, past_cap = _through_slabs(half, start[2], along[2])
    outward = unit(start[:2] + side * along[:2])
    distance, normal = choose(side > cap, (side, vector(*outward, 0.0)), (cap, vector(0.0, 0.0, -sign(along[2]))))
    return meets & (distance <= jnp.minimum(past_side, past_cap)), distance, cylinder.direction(normal)


FORMULAS: dict[Kind, Callable[[Geom, Array, Array], Entry]] = {
    Kind.PLANE: _on_plane,
    Kind.BOX: _on_box,
    Kind.SPHERE: _on_sphere,
    Kind.ELLIPSOID: _on_ellipsoid,
    Kind.CAPSULE: _on_capsule,
    Kind.CYLINDER: _on_cylinder,
}
SURFACES = {Kind.HFIELD: hfield, Kind.MESH: mesh}


def on_convex(shape: Convex, origin: Array, direction: Array, length: Array) -> Entry:
    """Conservative advancement with GJK: step to the nearest point's tangent plane until the surface is reached."""
    fixed, start, along, length = lax.stop_gradient((shape, origin, direction, length))
    size = jnp.max(norm(fixed.vertices)) + jnp.max(fixed.semi_axes) + fixed.radius
    fixed = fixed._replace(position=jnp.zeros_like(start))
    start, close = start - lax.stop_gradient(shape.position), ARRIVED * size

    def advance(now: tuple[Array, gjk.Closest, Array]) -> tuple[Array, gjk.Closest, Array]:
        travelled, _, turns = now
        found = gjk.closest(fixed, Convex.of_points((start + travelled * along)[None]), size, length - travelled)
        closing = -dot(found.normal, along)
        # Stopping short keeps the point outside, where its nearest feature is the one that the ray meets.
        travelled += jnp.where(closing > PARALLEL, (found.gap - 0.5 * close) / closing, jnp.inf)
        return travelled, found, turns + 1

    def unfinished(now: tuple[Array, gjk.Closest, Array]) -> Array:
        return (now[0] < length) & (now[1].gap > close) & (now[2] < MOST_ADVANCES)

    zero = jnp.zeros_like(size)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(advance, (zero, None, zero))[1])
    found = while_busy(unfinished, advance, (zero, blank._replace(gap=zero + jnp.inf), zero))[1]
    # The hit is a fixed mixture of the shape's own points, so it moves with them.
    weights = barycentric(found.points[1] - found.points[0])
    vertex, rim = found.ids.vertex[0], found.ids.rim[0]
    outward = safe_divide(matvec(fixed.axes, found.points[0]) - take(fixed.vertices, vertex), fixed.semi_axes)
    points = shape.placed(take(shape.vertices, vertex), vertex, outward.at[:, :2].set(rim))
    point = jnp.sum(weights[:, None] * points, 0) + shape.radius * found.normal
    return jnp.abs(found.gap) <= close, _to_plane(point, found.normal, origin, direction), found.normal


def on_base(model: Model, number: Array, field: Geom, origin: Array, direction: Array) -> Entry:
    """The walls and the bottom of the height field of the shape `number`; see `Model.hfield_base`."""
    topology = model.topology
    base = take(present(model.hfield_base), take(np.maximum(topology.shape_terrain, 0) % topology.hfield_count, number))
    half, top = take(topology.shape_mesh_extent.astype(base.dtype), number), jnp.max(model.hfield_heights)
    size, middle = vector(half[0], half[1], 0.5 * (top + base)), vector(0.0, 0.0, 0.5 * (top - base))
    box = Geom(field.position + field.direction(field.scale * middle), field.axes, jnp.abs(field.scale) * size)
    meets, distance, normal = _on_box(box, origin, direction)
    place = field.local(origin + distance * direction) / field.scale
    is_lid = dot(normal, field.axes[2]) * field.scale[2] > 0.5 * jnp.abs(field.scale[2])
    return meets & ~is_lid & (place[2] <= hfield.height_at(model, number, place[:2])), distance, normal


def on_terrain(
    surface: ModuleType,
    model: Model,
    number: Array,
    terrain: Geom,
    origin: Array,
    direction: Array,
    length: Array,
    *,
    backs: bool,
) -> Entry:
    """The first triangle within `length` of the terrain `number` that faces the ray, or with `backs` any."""
    fixed, length = lax.stop_gradient((model, length))
    start, along = lax.stop_gradient(
        (terrain.local(origin) / terrain.scale, matvec(terrain.axes, direction) / terrain.scale)
    )
    listing, nearest_first = surface.on_ray(fixed, number, start, along, length)

    def visit(walk: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cursor, chunk = listing.advance(walk[0])
        base, second, third = jnp.unstack(surface.points(fixed, number, chunk.vertices[:, :3]), axis=1)
        # Möller and Trumbore's test. The barycentric coordinates u and v are not yet divided by `facing`.
        sides, moment = (second - base, third - base), cross(along, base - start)
        normals = cross(*sides)
        facing, u, v = -dot(along, normals), dot(sides[1], moment), -dot(sides[0], moment)
        distance = dot(start - base, normals) / facing
        facing, u, v = (sign(facing) * x if backs else x for x in (facing, u, v))
        inside = jnp.minimum(jnp.minimum(u, v), facing - u - v) >= -EDGE_OVERLAP * facing
        faces = chunk.usable & has_area(*sides) & inside & (facing > 0) & (distance >= 0)
        distance = jnp.where(faces, distance, jnp.inf)
        first = pick((distance, chunk.vertices[:, :3]), argmin(distance))
        best = choose(first[0] < walk[1], first, walk[1:])
        return jnp.where(nearest_first & (best[0] < length), -1, cursor), best[0], best[1]

    _, distance, vertices = while_busy(
        lambda walk: walk[0][0] >= 0, visit, (listing.start, length, jnp.zeros(3, jnp.int32))
    )
    corners = terrain.direction(surface.points(model, number, vertices) * terrain.scale)
    # A mirrored terrain's triangles wind the other way. Kernels have no product reduction.
    handedness = sign(terrain.scale[0] * terrain.scale[1] * terrain.scale[2])
    normal = handedness * unit(NORMAL_SCALE * cross(corners[1] - corners[0], corners[2] - corners[0]))
    return distance < length, _to_plane(terrain.position + corners[0], normal, origin, direction), normal
