"""Where each world's bodies, joints and shapes are in a Newton model's flat arrays."""

from collections.abc import Sequence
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
    if not target.device.is_cpu:  # there, `data` is the array's own memory
        target.assign(data)


class MixedWorlds(NotImplementedError):
    """The worlds asked for do not share one structure. `kinds` numbers the sorts of them."""

    def __init__(self, name: str, kinds: np.ndarray) -> None:
        super().__init__(f"the worlds differ in {name}; groups_from_newton converts each kind of world apart")
        self.kinds = kinds


def same_in_all_worlds(name: str, values: np.ndarray) -> np.ndarray:
    """The first world's entry of `values` [world, ...]. Raises `MixedWorlds` if another world's differs."""
    if np.any(values != values[:1]):
        raise MixedWorlds(name, np.unique(values.reshape(len(values), -1), axis=0, return_inverse=True)[1].ravel())
    return values[0]


class Layout:
    """Each attribute is [world, item]: indices into Newton's arrays. Static shapes may be in every world."""

    def __init__(self, model: Any, worlds: Sequence[int] | np.ndarray | None = None) -> None:
        self._total = max(model.world_count, 1)
        self.worlds = np.arange(self._total) if worlds is None else np.asarray(worlds)
        self.world_count = len(self.worlds)
        self._place = np.full(self._total, -1)
        self._place[self.worlds] = np.arange(self.world_count)
        mujoco, none = getattr(model, "mujoco", None), np.zeros(0, int)
        joint_world = host(model, "joint_world", none)
        self.body = self._table("body", host(model, "body_world", none))
        self.joint = self._table("joint", joint_world)
        self.coord = self._table("coordinate", np.repeat(joint_world, np.diff(host(model, "joint_q_start"))))
        self.dof = self._table("DOF", np.repeat(joint_world, np.diff(host(model, "joint_qd_start"))))
        self.shape_world = host(model, "shape_world", none)
        self.shape = self._table("shape", self.shape_world, shared=True)
        self.actuator = self._table("actuator", host(mujoco, "actuator_world", none))
        self.equality = self._table("equality", host(mujoco, "equality_constraint_world", none))

    def _table(self, kind: str, world: np.ndarray, *, shared: bool = False) -> np.ndarray:
        if self._total == 1:
            return np.arange(len(world))[None]
        common, place = np.flatnonzero(world < 0), np.where(world < 0, -1, self._place[world])
        if len(common) and not shared:
            raise NotImplementedError(f"a {kind} is shared by all worlds; add it to each world instead")
        own = np.flatnonzero(place >= 0)
        same_in_all_worlds(f"their {kind} count", np.bincount(place[own], minlength=self.world_count))
        grouped = own[np.argsort(place[own], kind="stable")].reshape(self.world_count, -1)
        return np.concatenate([grouped, np.broadcast_to(common, (self.world_count, len(common)))], 1)

    def world_of(self, pairs: np.ndarray) -> np.ndarray:
        """The place among these worlds of each of Newton's shape `pairs` [pair, 2], or -1."""
        world = self.shape_world[pairs].max(1, initial=-1)
        return np.zeros_like(world) if self._total == 1 else np.where(world < 0, -1, self._place[world])

    def local(self, kind: str, indices: np.ndarray) -> np.ndarray:
        """Newton's indices as places within their world. Negative ones become -1."""
        table = getattr(self, kind)
        places = np.full(table.max(initial=-1) + 2, -1)
        places[table] = np.arange(table.shape[1])
        return places[np.maximum(indices, -1)]
