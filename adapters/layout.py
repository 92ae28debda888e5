"""Where each world's bodies, joints and shapes are in a Newton model's flat arrays."""

from typing import Any

import numpy as np


def host(owner: Any, name: str, default: Any = None) -> np.ndarray:
    """A copy of a Warp array attribute, or `default` if it is absent. Warp may write the original later."""
    array = getattr(owner, name, None)
    return np.array(default if array is None else array.numpy())


def write(target: Any, index: np.ndarray, values: Any) -> None:
    """`target[index] = values` for a Warp array."""
    data = target.numpy()
    data[index] = np.asarray(values).reshape(index.shape + data.shape[1:])
    target.assign(data)


def _by_world(kind: str, world: np.ndarray, count: int, *, shared: bool = False) -> np.ndarray:
    if count == 1:
        return np.arange(len(world))[None]
    common = np.flatnonzero(world < 0)
    if len(common) and not shared:
        raise NotImplementedError(f"a {kind} is shared by all worlds; add it to each world instead")
    own = np.flatnonzero(world >= 0)
    if len(set(np.bincount(world[own], minlength=count))) > 1:
        raise NotImplementedError(f"the worlds differ in their {kind} count; convert each kind of world apart")
    grouped = own[np.argsort(world[own], kind="stable")].reshape(count, -1)
    return np.concatenate([grouped, np.broadcast_to(common, (count, len(common)))], 1)


class Layout:
    """Each attribute is [world, item]: indices into Newton's arrays. Static shapes may be in every world."""

    def __init__(self, model: Any) -> None:
        count = self.world_count = max(model.world_count, 1)
        mujoco, none = getattr(model, "mujoco", None), np.zeros(0, int)
        joint_world = host(model, "joint_world", none)
        self.body = _by_world("body", host(model, "body_world", none), count)
        self.joint = _by_world("joint", joint_world, count)
        self.coord = _by_world("coordinate", np.repeat(joint_world, np.diff(host(model, "joint_q_start"))), count)
        self.dof = _by_world("DOF", np.repeat(joint_world, np.diff(host(model, "joint_qd_start"))), count)
        self.shape_world = host(model, "shape_world", none)
        self.shape = _by_world("shape", self.shape_world, count, shared=True)
        self.actuator = _by_world("actuator", host(mujoco, "actuator_world", none), count)
        self.equality = _by_world("equality", host(mujoco, "equality_constraint_world", none), count)

    def local(self, kind: str, indices: np.ndarray) -> np.ndarray:
        """Newton's indices as places within their world. Negative ones become -1."""
        table = getattr(self, kind)
        places = np.full(table.max(initial=-1) + 2, -1)
        places[table] = np.arange(table.shape[1])
        return places[np.maximum(indices, -1)]


def same_in_all_worlds(name: str, values: np.ndarray) -> np.ndarray:
    if np.any(values != values[:1]):
        raise NotImplementedError(f"the worlds differ in {name}; convert each kind of world apart")
    return values[0]
