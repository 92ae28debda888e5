"""How many contact slots a model needs. Each costs time, and too few flags the world."""

import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.collision.terrain.contacts import MANY_POINTS
from steel_jax.data.topology import ShapeType, Topology
from steel_jax.data.tree import tree_of

_RESTING_POINTS = {ShapeType.SPHERE: 1, ShapeType.CAPSULE: 2}
_LEVEL = 0.02
"""Shapes this close to a robot's outermost plane, as a part of its length, can all lie on the ground."""
_MOST_OWN_POINTS = 32
"""Of shapes that meet as a robot is built, such as a shut gripper's. More than these only repeat each other."""


def default_capacity(topology: Topology, placed: np.ndarray, scales: np.ndarray, middles: np.ndarray) -> int:
    """Room for each robot to lie on the ground, and for each free body to lie between two others.

    A fallen robot's links hold each other up, so about one point per link bears load, and a few more. A
    robot that is flat as built, such as a snake, rests on every point of that side. Per shape, `placed` is its pose as
    built, and `middles` the centre of a mesh's bounding box.
    """
    tree, colliding = tree_of(topology), np.unique(topology.shape_pairs)
    if not len(colliding):
        return 1
    points = np.array([_RESTING_POINTS.get(kind, 4) for kind in topology.shape_type[colliding]])
    terrains = topology.shape_pairs[np.any(topology.shape_terrain[topology.shape_pairs] >= 0, 1)]
    grounded = np.isin(colliding, topology.shape_pairs[np.any(topology.shape_body[topology.shape_pairs] < 0, 1)])
    rough = np.isin(colliding, terrains)
    # Uneven ground can touch even a ball at several points, and anything longer all along its length.
    lying = rough & np.isin(topology.shape_body[colliding], tree.free_bodies)
    points = np.where(lying, np.where(points > 1, MANY_POINTS // 2, 3), points)
    parts = np.maximum(np.bincount(topology.hull_shape, minlength=topology.shape_count)[colliding], 1)
    points *= (parts + 1) // 2
    bodies, (low, high) = topology.shape_body[colliding], _bounds(topology, colliding, placed, scales, middles)
    roots, total = tree.body_root[topology.shape_body], 0.0
    for root in np.unique(roots[colliding][bodies >= 0]):
        own = (roots[colliding] == root) & tree.body_yields[bodies]
        involved = roots[topology.shape_pairs] == root
        if own.any() and root in tree.free_bodies:
            partners = int(involved.sum())
            # Which end of a thin shape a blow brings down is not known in advance, so both need a slot.
            faces = 2 if np.any(topology.shape_type[colliding[own]] != ShapeType.SPHERE) else 1
            total += max(int(points[own].sum()) * min(max(partners // int(own.sum()), faces), 2), min(partners, 4))
        elif own.any():
            sides = np.concatenate([low[own], -high[own]], 1)
            level = sides <= sides.min(0) + _LEVEL * np.max(high[own].max(0) - low[own].min(0))
            needed = max(len(np.unique(bodies[own])) + 4, np.max((points * grounded)[own] @ level))
            needed = min(needed, np.maximum(points, 3 * rough)[own].sum())
            obstacles = len(np.setdiff1d(topology.shape_pairs[involved.any(1)], colliding[own]))
            first, second = np.searchsorted(colliding, topology.shape_pairs[involved.all(1)]).T
            meet = np.all((low[first] <= high[second]) & (low[second] <= high[first]), 1)
            needed *= 1.5 if len(first) or obstacles > 1 or rough[own].any() else 1
            total += max(needed, min(np.minimum(points[first], points[second])[meet].sum(), _MOST_OWN_POINTS))
    return max(int(np.ceil(total)), 1)


def _bounds(
    topology: Topology, shapes: np.ndarray, placed: np.ndarray, scales: np.ndarray, middles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each shape's bounding box."""
    placed, scale = placed[shapes], scales[shapes]
    center, axes = placed[:, :3] + poses.rotate(placed, middles[shapes] * scale), np.abs(poses.axes(placed))
    meshed = np.isin(topology.shape_type[shapes, None], (ShapeType.MESH, ShapeType.CONVEX_MESH))
    scale = np.where(meshed, np.abs(scale) * topology.shape_mesh_extent[shapes], scale)
    kind, radius, along = topology.shape_type[shapes, None], scale[:, :1], axes[..., 2] * scale[:, 1:2]
    reach = np.select(
        [kind == ShapeType.SPHERE, kind == ShapeType.CAPSULE, np.isin(kind, (ShapeType.CYLINDER, ShapeType.CONE))],
        [radius, along + radius, along + radius * np.linalg.norm(axes[..., :2], axis=-1)],
        np.sum(axes * scale[:, None], -1),
    )
    return center - reach, center + reach
