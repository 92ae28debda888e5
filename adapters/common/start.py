"""Start poses: within the joints' limits, and clear of the floor."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.common.assembly import assembled
from steel_jax.collision.extent import outer_radius
from steel_jax.data.model import Model
from steel_jax.data.topology import JointType
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.tree import tree_of
from steel_jax.sensing.rays import raycast


def with_start(model: Model, named: Mapping[str, float | Sequence[float]]) -> Model:
    """`model` with the `named` joints as given, and the others within their limits, couplings and closures."""
    q, scalar = np.array(model.joint_q), model.topology.dof_is_scalar
    coords = model.topology.dof_coord[scalar]
    q[coords] = np.clip(
        q[coords], np.asarray(model.joint_limit_lower)[scalar], np.asarray(model.joint_limit_upper)[scalar]
    )
    for name, value in named.items():
        place = model.coords(name)
        if np.size(value) != len(q[place]):
            raise ValueError(f"joint {name!r} has {len(q[place])} coordinates, not {np.size(value)}")
        q[place] = value
    return assembled(model.replace(joint_q=jax.device_put(q)), named)


def _reach(model: Model, shapes: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """[shape]: how far each extends from its origin along the unit `direction` [shape, 3], in its own axes."""
    topology, scale = model.topology, np.asarray(model.shape_scale, float)[shapes]
    kind, (radius, half, _) = topology.shape_type[shapes], scale.T
    along, across = half * direction[:, 2], radius * np.linalg.norm(direction[:, :2], axis=1)
    by_kind = {
        Kind.SPHERE: radius,
        Kind.CAPSULE: np.abs(along) + radius,
        Kind.CYLINDER: np.abs(along) + across,
        Kind.CONE: np.maximum(along, across - along),
        Kind.ELLIPSOID: np.linalg.norm(scale * direction, axis=1),
        Kind.BOX: np.abs(scale * direction).sum(1),
    }
    reach = np.select([kind == one for one in by_kind], list(by_kind.values()), -np.inf)
    for shape, vertices in zip(topology.hull_shape, np.asarray(model.hull_vertices)):
        own = shapes == shape
        reach[own] = np.maximum(reach[own], np.max((scale * direction)[own] @ vertices.T, 1))
    return reach


def _ground_level(model: Model, floor: int, shapes: np.ndarray, centers: np.ndarray) -> float:
    """The highest point of a terrain under `shapes`."""
    if model.topology.shape_terrain[floor] < 0:
        return 0.0
    radii = np.asarray(outer_radius(model))[shapes]
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 7)] * 2), -1).reshape(-1, 2)
    places = (centers[:, None, :2] + radii[:, None, None] * grid).reshape(-1, 2)
    top = 1 + 2 * max(np.abs(model.hfield_heights).max(initial=0), np.abs(model.topology.mesh_vertices).max(initial=0))
    origins = np.c_[places, np.full(len(places), top)]
    hits = raycast(model, model.state(), origins, np.array([0, 0, -1.0]), shapes=[floor])
    return float(top - hits.distance.min()) if np.any(hits.shape >= 0) else 0.0


def shape_poses(model: Model, joint_q: np.ndarray) -> np.ndarray:
    """[shape, 7]: in the world."""
    bodies = poses.body_poses(model.topology, model.joint_X_p, model.joint_X_c, model.joint_axis, joint_q)
    return poses.compose(bodies[model.topology.shape_body], np.asarray(model.shape_transform, float))


def lowest_points(model: Model, shapes: np.ndarray, placed: np.ndarray) -> np.ndarray:
    """The height [m] of the lowest point of each of `shapes`, margin included. `placed` has all shapes' poses."""
    reach = _reach(model, shapes, -poses.axes(placed[shapes])[:, 2])
    return placed[shapes, 2] - reach - np.asarray(model.shape_margin)[shapes]


def _depths(model: Model, floor: int, shapes: np.ndarray, joint_q: np.ndarray) -> np.ndarray:
    """[body]: how far `shapes` reach below the floor, in the tree that is rooted at each body."""
    topology, placed = model.topology, shape_poses(model, joint_q)
    moves = np.flatnonzero(topology.shape_body >= 0)
    level = _ground_level(model, floor, moves, placed[moves]) + np.asarray(model.shape_margin)[floor]
    depths, roots = np.zeros(topology.body_count), tree_of(topology).body_root[topology.shape_body[shapes]]
    np.maximum.at(depths, roots, level - lowest_points(model, shapes, placed))
    return depths


def lift_clear(model: Model, floor: int | None) -> Model:
    """`model` with each tree that reaches below the floor raised to touch it, in every start state."""
    if floor is None:
        return model
    topology = model.topology
    shapes = np.setdiff1d(topology.shape_pairs[np.any(topology.shape_pairs == floor, 1)], floor)
    if not len(shapes):
        return model
    starts, frames = np.vstack([model.joint_q, model.key_q]), np.array(model.joint_X_p)
    depths = np.stack([_depths(model, floor, shapes, q) for q in starts])
    for joint in np.flatnonzero(topology.joint_parent < 0):
        depth = depths[:, tree_of(topology).body_root[topology.joint_child[joint]]]
        if topology.joint_type[joint] == JointType.FREE:
            start = topology.joint_q_start[joint]
            starts[:, start : start + 3] += depth[:, None] * poses.axes(frames[joint])[2]
        elif joint not in topology.mocap_joints:
            frames[joint, 2] += depth[0]
    return model.replace(**jax.device_put({"joint_q": starts[0], "key_q": starts[1:], "joint_X_p": frames}))
