"""How many contact slots a model needs. Each costs time, and too few flags the world."""

from typing import Any

import newton
import numpy as np
from scipy.spatial.transform import Rotation

from steel_jax.adapters.layout import Layout, host
from steel_jax.dynamics.tree import tree_of
from steel_jax.topology import ShapeType, Topology

_RESTING_POINTS = {ShapeType.SPHERE: 1, ShapeType.CAPSULE: 2}
_LEVEL = 0.02
"""Shapes this close to a robot's outermost plane, as a part of its length, can all lie on the ground."""


def default_capacity(topology: Topology, model: Any, layout: Layout) -> int:
    """Room for each robot to lie on the ground, and for each free body to lie between two others.

    A fallen robot's links hold each other up, so about one point per link bears load, and a few more. A
    robot that is flat as built, such as a snake, rests on every point of that side.
    """
    tree, colliding = tree_of(topology), np.unique(topology.shape_pairs)
    if not len(colliding):
        return 1
    points = np.array([_RESTING_POINTS.get(kind, 4) for kind in topology.shape_type[colliding]])
    terrains = topology.shape_pairs[np.any(topology.shape_terrain[topology.shape_pairs] >= 0, 1)]
    grounded = np.isin(colliding, topology.shape_pairs[np.any(topology.shape_body[topology.shape_pairs] < 0, 1)])
    rough = np.isin(colliding, terrains)
    # Uneven ground can touch even a ball at several points.
    points += 2 * (rough & np.isin(topology.shape_body[colliding], tree.lone_bodies))
    parts = np.maximum(np.bincount(topology.hull_shape, minlength=topology.shape_count)[colliding], 1)
    points *= (parts + 1) // 2
    bodies, (low, high) = topology.shape_body[colliding], _bounds(topology, model, layout, colliding)
    roots, total = tree.body_root[topology.shape_body], 0.0
    for root in np.unique(roots[colliding][bodies >= 0]):
        own = (roots[colliding] == root) & tree.body_yields[bodies]
        involved = roots[topology.shape_pairs] == root
        if own.any() and root in tree.lone_bodies:
            partners = int(involved.sum())
            total += max(int(points[own].sum()) * min(partners // int(own.sum()), 2), min(partners, 4))
        elif own.any():
            sides = np.concatenate([low[own], -high[own]], 1)
            level = sides <= sides.min(0) + _LEVEL * np.max(high[own].max(0) - low[own].min(0))
            needed = max(len(np.unique(bodies[own])) + 4, np.max((points * grounded)[own] @ level))
            needed = min(needed, points[own].sum())
            obstacles = len(np.setdiff1d(topology.shape_pairs[involved.any(1)], colliding[own]))
            total += needed * (1.5 if involved.all(1).any() or obstacles > 1 or rough[own].any() else 1)
    return max(int(np.ceil(total)), 1)


def _bounds(topology: Topology, model: Any, layout: Layout, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each shape's bounding box, in the pose that the model was built in."""
    poses = np.vstack([host(model, "body_q")[layout.body[0]], [0, 0, 0, 0, 0, 0, 1]])[topology.shape_body[shapes]]
    local, scale = (host(model, name)[layout.shape[0, shapes]] for name in ("shape_transform", "shape_scale"))
    for place, source in enumerate(model.shape_source[shape] for shape in layout.shape[0, shapes]):
        if isinstance(source, newton.Mesh):
            middle = 0.5 * (source.vertices.min(0) + source.vertices.max(0)) * scale[place]
            local[place, :3] += Rotation.from_quat(local[place, 3:]).apply(middle)
            scale[place] = np.abs(scale[place]) * topology.shape_mesh_extent[shapes[place]]
    body = Rotation.from_quat(poses[:, 3:])
    center, axes = (
        poses[:, :3] + body.apply(local[:, :3]),
        np.abs((body * Rotation.from_quat(local[:, 3:])).as_matrix()),
    )
    kind, radius, along = topology.shape_type[shapes, None], scale[:, :1], axes[..., 2] * scale[:, 1:2]
    reach = np.select(
        [kind == ShapeType.SPHERE, kind == ShapeType.CAPSULE, np.isin(kind, (ShapeType.CYLINDER, ShapeType.CONE))],
        [radius, along + radius, along + radius * np.linalg.norm(axes[..., :2], axis=-1)],
        np.sum(axes * scale[:, None], -1),
    )
    return center - reach, center + reach
