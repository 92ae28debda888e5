"""Contact points as the rows take them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.geom import Manifold
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.math.indexing import Index, choose, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import dot


class ContactPoints(NamedTuple):
    """Contact points in world axes. Side 0 is the world or the earlier body, and the normal leaves it."""

    shapes: Index
    """[point, 2]"""
    bodies: Index
    """[point, 2], with the world as the last body."""
    center: Array
    """[point, 3]: half way between the surfaces. `normal`, `gap` and `valid` are as in `Manifold` too."""
    normal: Array
    gap: Array
    valid: Array
    order: Index
    """[point]: the sweep takes lower numbers first."""
    slide: Array | None
    """[point, 3]: the tangential offset of side 1's witness point from side 0's. New contacts have none."""
    drift: Array | None = None
    """[point, 3] in m/s: side 1's surface velocity relative to its body, less the same of side 0."""
    identity: Array | None = None
    """[point]: for given contacts, as in `Contacts`, and so is `match`."""
    match: Array | None = None
    material: Array | None = None
    """[point, 3]: a given contact's stiffness, damping and factor on friction."""

    def witness(self, side: int) -> Array:
        """[point, 3]: the witness points on the surface of `side`, which is 0 or 1."""
        apart = self.gap[:, None] * self.normal + (0 if self.slide is None else self.slide)
        return self.center + (side - 0.5) * apart


class Sides(NamedTuple):
    """What each side of a contact can be. Work for the cases that cannot occur is left out."""

    tree: tuple[int, ...]
    """The sides that can be a tree's link."""
    free: tuple[int, ...]
    """The sides that can be a free body."""
    bodies: tuple[int, ...]
    """The sides that can be anything but the world."""

    def relative(self, motion: Motion, points: ContactPoints, at: Array | None = None) -> Array:
        """[point, 3]: side 1's motion less side 0's, at the witness points or `at` given points."""
        parts = [
            (2 * side - 1) * take(motion, points.bodies[:, side]).at(points.witness(side) if at is None else at)
            for side in self.bodies
        ]
        return sum(parts[1:], parts[0])

    def normal_speed(self, motion: Motion, points: ContactPoints) -> Array:
        """[point]: how fast each gap opens."""
        return dot(points.normal, self.relative(motion, points))

    def slip(self, motion: Motion, points: ContactPoints, at: Array | None) -> Array:
        """`relative`, between surfaces that may move over their bodies."""
        return self.relative(motion, points, at) + (0 if points.drift is None else points.drift)

    def relative_spin(self, motion: Motion, points: ContactPoints) -> Array:
        """[point, 3]: side 1's angular motion less side 0's."""
        parts = [(2 * side - 1) * take(motion.angular, points.bodies[:, side]) for side in self.bodies]
        return sum(parts[1:], parts[0])


def shape_bodies(topology: Topology) -> np.ndarray:
    """[shape]: each one's body, with the world as the last body."""
    return (topology.shape_body % (topology.body_count + 1)).astype(np.int32)


def on_tree(topology: Topology, points: ContactPoints) -> Array:
    """[point]: whether an impulse there moves a link of a tree."""
    tree = tree_of(topology)
    return jnp.any(take((tree.body_place < len(tree.dofs)) & tree.body_yields, points.bodies), 1)


def sides_among(topology: Topology, first: np.ndarray, second: np.ndarray) -> Sides:
    """For contacts between any of the bodies `first` and any of `second`."""
    tree = tree_of(topology)
    groups = (tree.bodies, tree.free_bodies, np.arange(topology.body_count))
    return Sides(
        *(tuple(i for i, bodies in enumerate((first, second)) if np.isin(bodies, group).any()) for group in groups)
    )


def oriented(
    topology: Topology, shapes: Index, manifold: Manifold, place: Index, count: int, **vectors: Any
) -> ContactPoints:
    """Contacts of `shapes`, flipped so that the earlier body is side 0, as are `vectors` from side 0 to side 1.

    `place` is their order, below `count`. Steel takes the contacts of trees before those among free bodies.
    """
    rank, tree = take(topology.shape_body, shapes), tree_of(topology)
    flip = rank[:, 0] > rank[:, 1]
    shapes = (np if isinstance(shapes, np.ndarray) else jnp).where(flip[:, None], shapes[:, ::-1], shapes)
    bodies = take(shape_bodies(topology), shapes)
    linked = take(tree.body_place < len(tree.dofs), bodies)
    vectors = {"normal": manifold.normal, "slide": None} | vectors
    return ContactPoints(
        shapes=shapes,
        bodies=bodies,
        center=manifold.center,
        gap=manifold.gap,
        valid=manifold.valid,
        order=(place + count * ~(linked[:, 0] | linked[:, 1])).astype(np.int32),
        **choose(flip, jax.tree.map(jnp.negative, vectors), vectors),
    )
