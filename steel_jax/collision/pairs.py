"""The narrow phase's dispatch table: which function serves which pair of shape kinds."""

import enum
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from steel_jax.collision import box, capsule, distance, plane
from steel_jax.collision.geom import Manifold
from steel_jax.collision.pieces import pieces_of
from steel_jax.collision.sphere import against_sphere
from steel_jax.data.extensions import ShapePair
from steel_jax.data.tables import derived
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology


class Formula(NamedTuple):
    """A closed formula for one pair of shape kinds."""

    function: Callable[..., Manifold]
    """Takes two `Geom`s, and gives a manifold of `points` contacts."""
    points: int
    sweeps: bool = False
    """Whether it also takes how far they may travel towards each other."""


FORMULAS = {
    (Kind.PLANE, Kind.SPHERE): Formula(plane.plane_sphere, 1),
    (Kind.PLANE, Kind.CAPSULE): Formula(plane.plane_capsule, 2),
    (Kind.PLANE, Kind.BOX): Formula(plane.plane_box, 8),
    (Kind.PLANE, Kind.CYLINDER): Formula(plane.plane_cylinder, 5),
    (Kind.SPHERE, Kind.SPHERE): Formula(partial(against_sphere, distance.from_sphere), 1),
    (Kind.CAPSULE, Kind.SPHERE): Formula(partial(against_sphere, distance.from_capsule), 1),
    (Kind.BOX, Kind.SPHERE): Formula(partial(against_sphere, distance.from_box), 1),
    (Kind.CYLINDER, Kind.SPHERE): Formula(partial(against_sphere, distance.from_cylinder), 1),
    (Kind.CAPSULE, Kind.CAPSULE): Formula(capsule.capsule_capsule, 2),
    (Kind.BOX, Kind.CAPSULE): Formula(capsule.box_capsule, 3, sweeps=True),
    (Kind.BOX, Kind.BOX): Formula(box.box_box, 4, sweeps=True),
}


class ConvexAgainst(enum.Enum):
    """The pairs of the convex narrow phase, by the kind of the first piece. The second is convex."""

    PLANE = Kind.PLANE
    HFIELD = Kind.HFIELD
    MESH = Kind.MESH
    CONVEX = Kind.NONE


CONVEX_KINDS = (Kind.SPHERE, Kind.CAPSULE, Kind.ELLIPSOID, Kind.CYLINDER, Kind.CONE, Kind.BOX, Kind.CONVEX_MESH)
"""From few vertices to many."""


class Group(NamedTuple):
    """The pairs that one method serves."""

    method: Formula | ConvexAgainst
    pairs: np.ndarray
    """[pair, 2]: pieces, in the order that the method takes."""
    ranks: np.ndarray
    """Each pair's place among all pairs."""
    on_plane: bool
    """Whether the first pieces are planes."""


Formulas = tuple[tuple[tuple[Kind, Kind], Formula], ...]


def formulas(custom: Sequence[ShapePair]) -> Formulas:
    """The users' formulas, by the kinds that they take."""
    return tuple(((Kind(x.first), Kind(x.second)), Formula(x.function, x.points)) for x in custom)


def _table(custom: Formulas) -> dict[tuple[Kind, Kind], Formula]:
    """`FORMULAS`, in which each of `custom` replaces the one for its kinds in either order."""
    table = dict(FORMULAS)
    for kinds, formula in custom:
        table.pop(kinds[::-1], None)
        table[kinds] = formula
    return table


def method_for(kinds: tuple[Kind, Kind], table: dict[tuple[Kind, Kind], Formula]) -> Formula | ConvexAgainst | None:
    """The method that takes pieces of these `kinds` in this order, or None."""
    if kinds in table:
        return table[kinds]
    if kinds[::-1] in table or kinds[1] not in CONVEX_KINDS:
        return None
    if kinds[0] in CONVEX_KINDS:
        return ConvexAgainst.CONVEX if CONVEX_KINDS.index(kinds[0]) <= CONVEX_KINDS.index(kinds[1]) else None
    return next((method for method in ConvexAgainst if method.value == kinds[0] != Kind.NONE), None)


@derived
def grouped(topology: Topology, custom: Formulas = ()) -> list[Group]:
    """The model's pairs by method. Those of the convex narrow phase come first."""
    pieces, table = pieces_of(topology), _table(custom)
    bare = np.isin(topology.shape_type, (Kind.MESH, Kind.CONVEX_MESH, Kind.HFIELD)) & (topology.shape_terrain < 0)
    bare[topology.hull_shape] = False
    groups: dict[Formula | ConvexAgainst, list[tuple[int, int, int]]] = {
        key: [] for key in (*ConvexAgainst, *table.values())
    }
    for rank, (a, b) in enumerate(pieces.pairs.tolist()):
        kinds = Kind(pieces.kind[a]), Kind(pieces.kind[b])
        if method_for(kinds, table) is None:
            a, b, kinds = b, a, kinds[::-1]
        if (method := method_for(kinds, table)) is None or bare[pieces.shape[[a, b]]].any():
            first, second = (topology.shape_label[shape] for shape in pieces.shape[[a, b]])
            raise NotImplementedError(
                f"cannot collide {kinds[0].name} {first!r} with {kinds[1].name} {second!r}: one of a pair must be "
                "convex, and a mesh needs a model converted with collision=True. Turn this pair's collision off, "
                "or give step its contacts."
            )
        groups[method].append((a, b, rank))
    tables = {method: np.array(rows, np.int32) for method, rows in groups.items() if rows}
    return [Group(method, x[:, :2], x[:, 2], pieces.kind[x[0, 0]] == Kind.PLANE) for method, x in tables.items()]
