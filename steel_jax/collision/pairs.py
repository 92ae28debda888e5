"""Which function serves which pair of shape kinds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from steel_jax.collision import capsule, convex, distance, plane
from steel_jax.collision.solid import Manifold, Solid
from steel_jax.collision.sphere import against_sphere
from steel_jax.topology import ShapeType as Kind
from steel_jax.topology import Topology


class Collider(NamedTuple):
    function: Callable[[Solid, Solid], Manifold]
    points: int


COLLIDERS = {
    (Kind.PLANE, Kind.SPHERE): Collider(plane.plane_sphere, 1),
    (Kind.PLANE, Kind.CAPSULE): Collider(plane.plane_capsule, 2),
    (Kind.PLANE, Kind.BOX): Collider(plane.plane_box, 8),
    (Kind.PLANE, Kind.CYLINDER): Collider(plane.plane_cylinder, 5),
    (Kind.SPHERE, Kind.SPHERE): Collider(partial(against_sphere, distance.from_sphere), 1),
    (Kind.CAPSULE, Kind.SPHERE): Collider(partial(against_sphere, distance.from_capsule), 1),
    (Kind.BOX, Kind.SPHERE): Collider(partial(against_sphere, distance.from_box), 1),
    (Kind.CYLINDER, Kind.SPHERE): Collider(partial(against_sphere, distance.from_cylinder), 1),
    (Kind.CAPSULE, Kind.CAPSULE): Collider(capsule.capsule_capsule, 2),
    (Kind.BOX, Kind.CAPSULE): Collider(capsule.box_capsule, 3),
    (Kind.CYLINDER, Kind.CAPSULE): Collider(capsule.cylinder_capsule, 3),
    (Kind.BOX, Kind.BOX): Collider(convex.box_box, 4),
    (Kind.CYLINDER, Kind.BOX): Collider(convex.cylinder_box, 4),
    (Kind.CYLINDER, Kind.CYLINDER): Collider(convex.cylinder_cylinder, 4),
}


def grouped(topology: Topology) -> list[tuple[Collider, np.ndarray]]:
    """Each collider that the model needs, with its shape pairs [pair, 2] in the order that it takes."""
    groups: dict[tuple[Kind, Kind], list[tuple[int, int]]] = {}
    for a, b in topology.shape_pairs:
        kinds = Kind(topology.shape_type[a]), Kind(topology.shape_type[b])
        if kinds not in COLLIDERS:
            a, b, kinds = b, a, kinds[::-1]
        if kinds not in COLLIDERS:
            raise NotImplementedError(
                f"cannot collide {kinds[0].name} {topology.shape_label[a]!r} with {kinds[1].name} "
                f"{topology.shape_label[b]!r}. Use planes, spheres, capsules, cylinders and boxes, turn "
                "this pair's collision off, or give step its contacts."
            )
        groups.setdefault(kinds, []).append((a, b))
    return [(COLLIDERS[kinds], np.array(pairs, np.int32)) for kinds, pairs in sorted(groups.items())]
