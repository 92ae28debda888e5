"""Every point at which shapes might touch in this step, found here or given."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import pairs
from steel_jax.collision.solid import Solid
from steel_jax.dynamics.kinematics import Frames, shape_poses
from steel_jax.dynamics.tree import tree_of
from steel_jax.math import rotations
from steel_jax.math.indexing import Index, choose, counter, take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import dot, reject, transpose
from steel_jax.model import Model
from steel_jax.state import Contacts
from steel_jax.topology import Topology


class Points(NamedTuple):
    """Contact points in world axes. Side 0 is the world or the earlier body, and the normal leaves it."""

    shapes: Index
    """[point, 2]"""
    bodies: Index
    """[point, 2], with the world as the last body."""
    center: Array
    normal: Array
    gap: Array
    valid: Array
    order: Index
    """[point]: the sweep takes lower numbers first."""
    slide: Array | None
    """[point, 3]: the sideways offset of side 1's witness from side 0's. Fresh contacts have none."""
    identity: Array | None = None
    """[point]: for given contacts, as in `Contacts`, and so is `match`."""
    match: Array | None = None

    def witness(self, side: int) -> Array:
        apart = self.gap[:, None] * self.normal + (0 if self.slide is None else self.slide)
        return self.center + (side - 0.5) * apart


class Sides(NamedTuple):
    """What each side of a contact can be. Work for the cases that cannot occur is left out."""

    tree: tuple[int, ...]
    """The sides that can be a tree's link."""
    free: tuple[int, ...]
    """The sides that can be a lone free body."""
    bodies: tuple[int, ...]
    """The sides that can be anything but the world."""

    def relative(self, motion: Motion, points: Points, at: Array | None = None) -> Array:
        """[point, 3]: side 1's motion less side 0's, at the witnesses or `at` given points."""
        parts = [
            (2 * side - 1) * take(motion, points.bodies[:, side]).at(points.witness(side) if at is None else at)
            for side in self.bodies
        ]
        return sum(parts[1:], parts[0])


def shape_bodies(topology: Topology) -> np.ndarray:
    return (topology.shape_body % (topology.body_count + 1)).astype(np.int32)


def sides_of(topology: Topology, points: Points) -> Sides:
    tree, everything = tree_of(topology), np.arange(topology.body_count)
    bodies = [points.bodies[:, side] if isinstance(points.bodies, np.ndarray) else everything for side in (0, 1)]
    groups = (tree.bodies, tree.lone_bodies, everything)
    return Sides(*(tuple(side for side in (0, 1) if np.isin(bodies[side], group).any()) for group in groups))


def _sweep_order(topology: Topology, bodies: Index, place: Index) -> Index:
    """Steel takes the contacts of trees before those among free bodies."""
    tree = tree_of(topology)
    on_tree = take(tree.body_place < len(tree.dofs), bodies)
    return place + len(place) * ~(on_tree[:, 0] | on_tree[:, 1])


def collide(model: Model, frames: Frames) -> Points | None:
    """The narrow phase on every pair that Newton's filters allow. None if there is no pair."""
    topology = model.topology
    poses = shape_poses(model, frames)
    solids = Solid(poses.position, transpose(rotations.to_matrix(poses.rotation)), model.shape_scale)
    manifolds, owners = [], []
    for collider, group in pairs.grouped(topology):
        found = jax.vmap(collider.function)(take(solids, group[:, 0]), take(solids, group[:, 1]))
        manifolds.append(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), found))
        owners.append(np.repeat(group, collider.points, 0))
    if not owners:
        return None
    center, normal, gap, valid = jax.tree.map(lambda *parts: jnp.concatenate(parts), *manifolds)
    shapes = np.concatenate(owners)

    margin, reach = take((model.shape_margin, model.shape_gap), shapes)
    gap = gap - margin.sum(1)
    center = center + 0.5 * (margin[:, :1] - margin[:, 1:]) * normal
    place = np.argsort(np.lexsort((shapes.max(1), shapes.min(1)))).astype(np.int32)
    flip = topology.shape_body[shapes[:, 0]] > topology.shape_body[shapes[:, 1]]
    shapes = np.where(flip[:, None], shapes[:, ::-1], shapes)
    bodies = shape_bodies(topology)[shapes]
    return Points(
        shapes=shapes,
        bodies=bodies,
        center=center,
        normal=choose(flip, -normal, normal),
        gap=gap,
        valid=valid & (gap <= reach.sum(1)),
        order=_sweep_order(topology, bodies, place).astype(np.int32),
        slide=None,
    )


def given(model: Model, frames: Frames, contacts: Contacts) -> Points:
    topology = model.topology
    named = lax.stop_gradient(jnp.stack([contacts.shape0, contacts.shape1], 1)).astype(jnp.int32)
    known = jnp.all((named >= 0) & (named < topology.shape_count), 1)
    shapes = choose(known, named, 0)
    bodies = take(shape_bodies(topology), shapes)
    # Padding may hold anything.
    normal = choose(known, contacts.normal, jnp.array([0, 0, 1], contacts.normal.dtype))
    local, margin = choose(
        known, ((contacts.point0, contacts.point1), (contacts.margin0, contacts.margin1)), ((0.0, 0.0),) * 2
    )
    first, second = (
        take(frames.body, bodies[:, side]).point(local[side]) + (1 - 2 * side) * margin[side][:, None] * normal
        for side in (0, 1)
    )
    rank = take(topology.shape_body, shapes)
    flip = rank[:, 0] > rank[:, 1]
    slide = reject(second - first, normal)
    movable = take(tree_of(topology).body_dof < topology.dof_count, bodies)
    return Points(
        shapes=choose(flip, shapes[:, ::-1], shapes),
        bodies=choose(flip, bodies[:, ::-1], bodies),
        center=0.5 * (first + second),
        normal=choose(flip, -normal, normal),
        gap=dot(normal, second - first),
        valid=known & jnp.any(movable, 1),
        identity=counter(len(known)) if contacts.identity is None else lax.stop_gradient(contacts.identity),
        match=lax.stop_gradient(contacts.match),
        order=_sweep_order(topology, bodies, counter(len(known))).astype(jnp.int32),
        slide=choose(flip, -slide, slide),
    )
