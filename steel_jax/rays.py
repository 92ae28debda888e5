"""Ray casts, such as a height scan's."""

import functools
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from steel_jax import validate
from steel_jax.collision import search
from steel_jax.collision.convex import Convex
from steel_jax.collision.pieces import Pieces, as_convex, pieces_of, placed
from steel_jax.collision.simplex import has_area, nearest_weights
from steel_jax.collision.solid import Solid
from steel_jax.collision.terrain import hfield, mesh
from steel_jax.compiler.busy import while_busy
from steel_jax.dynamics import kinematics
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import apply, cross, dot, norm, ratio, reject, sign, unit
from steel_jax.model import Model
from steel_jax.record import Record
from steel_jax.state import State
from steel_jax.topology import ShapeType as Kind

Tangent = tuple[Array, Array, Array]
"""Whether a ray hits a piece, and a point and the normal of the surface there. The point has the derivative."""


class Hits(Record):
    distance: Array
    """[...] in m: to the first surface that faces the ray, or `max_distance`."""
    normal: Array
    """[..., 3], or zero for a miss. It has no derivative."""
    shape: Array
    """[...]: the shape's index, or -1."""


def raycast(
    model: Model,
    state: State,
    origins: ArrayLike,
    directions: ArrayLike,
    max_distance: float | Array = jnp.inf,
    *,
    shapes: Sequence[int] | None = None,
) -> Hits:
    """Cast rays [..., 3], in world axes, at one world's `shapes`: by default those that no impulse can move.

    Only shapes that collide with something can be hit. A ray that starts inside a shape does not see it.
    """
    validate.check_state(model, state)
    origins, directions = jnp.asarray(origins), jnp.asarray(directions)
    if origins.shape[-1:] != (3,) or directions.shape[-1:] != (3,):
        raise ValueError(f"origins and directions need shapes [..., 3], not {origins.shape} and {directions.shape}")
    known = pieces_of(model.topology)
    if shapes is None:
        shapes = known.shape[~known.yields].tolist()
    if unknown := set(shapes) - set(known.shape.tolist()):
        raise ValueError(f"shapes {sorted(unknown)} collide with nothing in this model, so rays cannot hit them")
    rays = validate.in_precision(model, state, (*jnp.broadcast_arrays(origins, directions), max_distance))
    return _cast(model.posed(state.mocap_q), state.joint_q, *rays, tuple(sorted(set(shapes))))


@functools.partial(jax.jit, static_argnums=5)
def _cast(model: Model, q: Array, origins: Array, directions: Array, length: Array, shapes: tuple[int, ...]) -> Hits:
    pieces, solids = pieces_of(model.topology), placed(model, kinematics.frames(model, q))
    convex = as_convex(model, solids)

    def one_ray(origin: Array, direction: Array) -> Hits:
        def nearer(best: Hits, piece: Array, kind: Kind) -> tuple[Hits, None]:
            number, solid, shape = take((jnp.asarray(pieces.shape), solids, convex), piece)
            if kind in (Kind.HFIELD, Kind.MESH):
                surface = hfield if kind == Kind.HFIELD else mesh
                hit, point, normal = _on_terrain(surface, model, number, solid, origin, direction, best.distance)
            elif kind == Kind.CONVEX_MESH:
                hit, point, normal = _on_convex(shape, origin, direction, best.distance)
            else:
                hit, point, normal = (_on_plane if kind == Kind.PLANE else _on_box)(solid, origin, direction)
            distance = ratio(dot(point - origin, normal), dot(direction, normal))
            hit &= (dot(direction, normal) < 0) & (distance >= 0) & (distance < best.distance)
            return choose(hit, Hits(distance, lax.stop_gradient(normal), number), best), None

        best = Hits(length, jnp.zeros_like(origin), jnp.int32(-1))
        for kind, chosen in _by_method(pieces, shapes).items():
            best = lax.scan(functools.partial(nearer, kind=kind), best, chosen)[0]
        return best

    hits = jax.vmap(one_ray)(origins.reshape(-1, 3), unit(directions.reshape(-1, 3)))
    return jax.tree.map(lambda x: x.reshape(origins.shape[:-1] + x.shape[1:]), hits)


def _by_method(pieces: Pieces, shapes: tuple[int, ...]) -> dict[Kind, np.ndarray]:
    kinds = np.where(pieces.are(Kind.PLANE, Kind.BOX, Kind.HFIELD, Kind.MESH), pieces.kind, Kind.CONVEX_MESH)
    wanted = np.isin(pieces.shape, shapes)
    return {Kind(kind): np.flatnonzero(wanted & (kinds == kind)).astype(np.int32) for kind in np.unique(kinds[wanted])}


def _on_plane(plane: Solid, origin: Array, direction: Array) -> Tangent:
    normal = plane.axes[2]
    point = origin + ratio(dot(plane.position - origin, normal), dot(direction, normal)) * direction
    return plane.covers(plane.local(point[None]), 0.0)[0], plane.position, normal


def _on_box(box: Solid, origin: Array, direction: Array) -> Tangent:
    start, along = box.local(origin), apply(box.axes, direction)
    enter, leave = ((side * box.scale - sign(along) * start) / jnp.maximum(jnp.abs(along), 1e-12) for side in (-1, 1))
    face = jnp.argmax(enter)
    normal = -sign(along[face]) * box.axes[face]
    return enter.max() <= leave.min(), box.position + box.scale[face] * normal, normal


def _on_convex(shape: Convex, origin: Array, direction: Array, length: Array) -> Tangent:
    """Advance to the tangent plane at the nearest point, which cannot pass the surface, until it is reached."""
    fixed, start, along, length = lax.stop_gradient((shape, origin, direction, length))
    size = jnp.max(norm(fixed.vertices)) + jnp.max(fixed.semi_axes) + fixed.radius
    fixed = fixed._replace(position=jnp.zeros_like(start))
    start, close = start - lax.stop_gradient(shape.position), 1e-3 * size

    def advance(now: tuple[Array, search.Closest, Array]) -> tuple[Array, search.Closest, Array]:
        travelled, _, turns = now
        found = search.closest(fixed, Convex.of_points((start + travelled * along)[None]), size, length - travelled)
        closing = -dot(found.normal, along)
        # Stopping short keeps the point outside, where its nearest feature is the one that the ray meets.
        travelled += jnp.where(closing > 1e-6, (found.gap - 0.5 * close) / closing, jnp.inf)
        return travelled, found, turns + 1

    def unfinished(now: tuple[Array, search.Closest, Array]) -> Array:
        return (now[0] < length) & (now[1].gap > close) & (now[2] < 32)

    zero = jnp.zeros_like(size)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(advance, (zero, None, zero))[1])
    found = while_busy(unfinished, advance, (zero, blank._replace(gap=zero + jnp.inf), zero))[1]
    # The hit is a fixed mixture of the shape's own points, so it moves with them.
    weights = nearest_weights(found.points[1] - found.points[0])
    vertex, rim = found.marks.vertex[0], found.marks.rim[0]
    outward = ratio(apply(fixed.axes, found.points[0]) - take(fixed.vertices, vertex), fixed.semi_axes)
    points = shape.placed(take(shape.vertices, vertex), vertex, outward.at[:, :2].set(rim))
    point = jnp.sum(weights[:, None] * points, 0) + shape.radius * found.normal
    return jnp.abs(found.gap) <= close, point, found.normal


def _on_terrain(
    surface: ModuleType, model: Model, number: Array, terrain: Solid, origin: Array, direction: Array, length: Array
) -> Tangent:
    fixed, length = lax.stop_gradient((model, length))
    start, along = lax.stop_gradient(
        (terrain.local(origin) / terrain.scale, apply(terrain.axes, direction) / terrain.scale)
    )
    listing, nearest_first = surface.on_ray(fixed, number, start, along, length)

    def visit(walk: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cursor, chunk = listing.advance(walk[0])
        corners = surface.points(fixed, number, chunk.vertices[:, :3]) - start
        sides = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
        normals = unit(1e3 * cross(*sides))
        distance = ratio(dot(corners[:, 0], normals), dot(along, normals))
        inside = (
            jnp.min(nearest_weights(reject(corners - distance[:, None, None] * along, normals[:, None])), 1) >= -1e-4
        )
        faces = chunk.usable & has_area(*sides) & inside & (dot(along, normals) < 0) & (distance >= 0)
        distance = jnp.where(faces, distance, jnp.inf)
        best = choose(distance.min() < walk[1], (distance.min(), chunk.vertices[distance.argmin(), :3]), walk[1:])
        return jnp.where(nearest_first & (best[0] < length), -1, cursor), best[0], best[1]

    _, distance, vertices = while_busy(
        lambda walk: walk[0][0] >= 0, visit, (listing.start, length, jnp.zeros(3, jnp.int32))
    )
    corners = terrain.direction(surface.points(model, number, vertices) * terrain.scale)
    normal = sign(jnp.prod(terrain.scale)) * unit(1e3 * cross(corners[1] - corners[0], corners[2] - corners[0]))
    return distance < length, terrain.position + corners[0], normal
