"""Ray casts, such as a height scan's."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from steel_jax.collision.convex import Convex
from steel_jax.collision.pieces import Pieces, as_convex, pieces_of, placed
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.busy import updated_if
from steel_jax.compiler.call import call_kernel, jit_current
from steel_jax.compiler.lowering import filled, trusted_kind
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.record import Record
from steel_jax.data.state import State
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.dynamics import kinematics
from steel_jax.math.indexing import choose, row
from steel_jax.math.vectors import dot, norm, unit
from steel_jax.sensing import intersections
from steel_jax.sensing.intersections import FORMULAS, SURFACES, Entry

LONGEST_BUNDLE, BUNDLES = 1024, 32
"""More rays than the first, such as a camera's, are split into bundles, which share vectors and cores as worlds do."""
BALL_PADDING = 1.01
"""A bounding ball is enlarged by this factor, so that rounding cannot make a ray skip a shape that it meets."""


class Hits(Record):
    """What `raycast` found. The leading axes are those of the rays.

    Attributes:
        distance: [...] in m. To the first surface, or `max_distance` for a miss.
        normal: [..., 3]. That surface's unit normal in world axes, or zero for a miss. It has no derivative.
        shape: [...]. The shape's index, or -1 for a miss.
    """

    distance: Array
    normal: Array
    shape: Array


def raycast(
    model: Model,
    state: State,
    origins: ArrayLike,
    directions: ArrayLike,
    max_distance: float | Array = jnp.inf,
    *,
    shapes: Sequence[int] | None = None,
    exits: bool = False,
) -> Hits:
    """Cast rays at one world's shapes.

    Args:
        model: The world's model.
        state: Its state.
        origins: [..., 3] in m, in the world.
        directions: [..., 3] in world axes, of any length. They broadcast against `origins`.
        max_distance: How far each ray reaches [m].
        shapes: The indices of the shapes to hit. By default those that collide and are fixed or kinematic.
        exits: Whether a ray that starts inside a shape hits it on the way out, as in MuJoCo.

    Returns:
        Each ray's first hit. Its distance is differentiable.
    """
    validate.check_state(model, state)
    origins, directions = jnp.asarray(origins), jnp.asarray(directions)
    if origins.shape[-1:] != (3,) or directions.shape[-1:] != (3,):
        raise ValueError(f"origins and directions need shapes [..., 3], not {origins.shape} and {directions.shape}")
    topology, known = model.topology, pieces_of(model.topology)
    if shapes is None:
        shapes = known.shape[~known.yields].tolist()
    if unknown := set(shapes) - set(solid_shapes(topology).tolist()):
        raise ValueError(
            f"shapes {sorted(unknown)} are sites, or meshes that collide with nothing; rays cannot hit them"
        )
    if len(idle := np.setdiff1d(list(shapes), known.shape)):
        # Only shapes that are part of a pair are placed.
        model = model.replace(topology=topology.replace(shape_pairs=np.r_[topology.shape_pairs, np.c_[idle, idle]]))
    return _cast(
        model.posed(state.mocap_q), state, origins, directions, max_distance, tuple(sorted(set(shapes))), exits
    )


def solid_shapes(topology: Topology) -> np.ndarray:
    """Those that a ray can hit: all but sites, and meshes whose geometry the model has left out."""
    has_form = ~np.isin(topology.shape_type, (Kind.NONE, Kind.MESH, Kind.CONVEX_MESH, Kind.HFIELD, Kind.GAUSSIAN))
    solid = np.union1d(np.flatnonzero(has_form | (topology.shape_terrain >= 0)), topology.hull_shape)
    return np.setdiff1d(solid, topology.site_shape)


@functools.partial(jit_current, static_argnums=[5, 6])
def _cast(
    model: Model, state: State, origins: Array, directions: Array, length: Array, shapes: tuple[int, ...], exits: bool
) -> Hits:
    arguments = model, state.joint_q, *jnp.broadcast_arrays(origins, directions), length
    model, q, origins, directions, length = validate.in_precision(model, state, arguments)
    count, backend = origins.size // 3, Backend()
    # A CPU's code takes one ray after another, so each does only its own work. XLA needs them side by side, and so
    # do a GPU's threads.
    in_turn = trusted_kind(backend, jax.default_backend()) == "cpu"

    def cast(origins: Array, directions: Array) -> Hits:
        return call_kernel(
            "rays",
            lambda x: _cast_all(*x, shapes=shapes, exits=exits, in_turn=in_turn),
            (model, q, origins, directions, length),
            backend,
        )

    rays = origins.reshape(count, 3), directions.reshape(count, 3)
    if count <= LONGEST_BUNDLE:
        hits = cast(*rays)
    else:
        bundles = (filled(x, count + -count % BUNDLES).reshape(BUNDLES, -1, 3) for x in rays)
        hits = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], jax.vmap(cast)(*bundles))
    hits = hits.replace(normal=lax.stop_gradient(hits.normal), shape=hits.shape.astype(jnp.int32))
    return jax.tree.map(lambda x: x.reshape(origins.shape[:-1] + x.shape[1:]), hits)


def _cast_all(
    model: Model,
    q: Array,
    origins: Array,
    directions: Array,
    length: Array,
    *,
    shapes: tuple[int, ...],
    exits: bool,
    in_turn: bool,
) -> Hits:
    """Rays [ray, 3] in one world. The shape's index is a float, as a kernel's results are."""
    pieces, geoms = pieces_of(model.topology), placed(model, kinematics.frames(model, q))
    convex = as_convex(model, geoms)
    balls = _bounding_balls(lax.stop_gradient(convex))

    def one_ray(ray: tuple[Array, Array]) -> Hits:
        origin, direction = ray

        def nearer(best: Hits, piece: Array, kind: Kind) -> Hits:
            number, geom, shape = row((jnp.asarray(pieces.shape), geoms, convex), piece)

            def entry(way: int) -> Entry:
                """Where the ray enters, or for a `way` of -1 where the opposite one does."""
                offset: Array | float = 0.0
                if kind == Kind.HFIELD:
                    found = intersections.on_base(model, number, geom, origin, way * direction)
                elif kind in FORMULAS:
                    found = FORMULAS[kind](geom, origin, way * direction)
                else:
                    center, radius = row(balls, piece)
                    beyond = lax.stop_gradient(norm(center - origin) + radius)
                    offset, reach = (0.0, best.distance) if way > 0 else (beyond, beyond)
                    found = intersections.on_convex(shape, origin + offset * direction, way * direction, reach)
                return found[0] & (way * dot(direction, found[2]) < 0), offset + way * found[1], found[2]

            found: list[Entry] = []
            if kind in SURFACES:
                surface = SURFACES[kind], model, number, geom
                found.append(intersections.on_terrain(*surface, origin, direction, best.distance, backs=exits))
            if kind not in SURFACES or (kind == Kind.HFIELD and model.hfield_base is not None):
                found += map(entry, (1, -1) if exits and kind != Kind.PLANE else (1,))
            for hit, distance, normal in found:
                hit &= (distance >= 0) & (distance < best.distance)
                best = choose(hit, Hits(distance, lax.stop_gradient(normal), number.astype(length.dtype)), best)
            return best

        def visit(best: Hits, piece: Array, kind: Kind) -> tuple[Hits, None]:
            if kind == Kind.PLANE or kind in SURFACES:
                return nearer(best, piece, kind), None
            center, radius = row(balls, piece)
            miss = center - origin - jnp.clip(dot(center - origin, direction), 0, best.distance) * direction
            return updated_if(dot(miss, miss) <= radius**2, lambda: nearer(best, piece, kind), best), None

        best = Hits(length, jnp.zeros_like(origin), -jnp.ones_like(length))
        for kind, chosen in _by_method(pieces, shapes).items():
            if len(chosen) == 1:  # outside a loop, the piece's own numbers are read once for all rays
                best = visit(best, chosen[0], kind)[0]
            else:
                best = lax.scan(functools.partial(visit, kind=kind), best, chosen)[0]
        return best

    rays = origins, unit(directions)
    # Reverse mode would otherwise keep numbers for every ray and piece.
    return lax.map(jax.checkpoint(one_ray), rays) if in_turn else jax.vmap(one_ray)(rays)


def _by_method(pieces: Pieces, shapes: tuple[int, ...]) -> dict[Kind, np.ndarray]:
    kinds = np.where(pieces.are(*FORMULAS, *SURFACES), pieces.kind, Kind.CONVEX_MESH)
    wanted = np.isin(pieces.shape, shapes)
    return {Kind(kind): np.flatnonzero(wanted & (kinds == kind)).astype(np.int32) for kind in np.unique(kinds[wanted])}


def _bounding_balls(convex: Convex) -> tuple[Array, Array]:
    """[piece]: centres and radii."""
    spread = norm(convex.vertices - jnp.mean(convex.vertices, 1, keepdims=True))
    return convex.middle(), BALL_PADDING * (spread.max(1) + convex.semi_axes.max(1) + convex.radius)
