"""States as NumPy arrays with the axes [frame, world]: where the bodies are, and which contacts push."""

from typing import Any

import jax
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.sensing.poses import forward_kinematics
from steel_jax.viewing.placing import IDENTITY


def coordinates(model: Model, states: State | Any, name: str) -> np.ndarray:
    """[world, step, coord], from states or from their `joint_q`."""
    joint_q, count = np.asarray(getattr(states, "joint_q", states)), model.topology.coord_count
    if joint_q.ndim > 3 or joint_q.shape[-1:] != (count,) or 0 in joint_q.shape[:-1]:
        raise ValueError(
            f"{name} has a joint_q of shape {joint_q.shape}, and needs [world, step, {count}] or fewer axes"
        )
    return np.array(joint_q, ndmin=3)


@jax.jit
def _body_q(model: Model, joint_q: Array, mocap_q: Array | None) -> Array:
    blank = model.state()

    def place(q: Array, mocap_q: Array | None) -> Array:
        state = blank.replace(joint_q=q, mocap_q=blank.mocap_q if mocap_q is None else mocap_q)
        return forward_kinematics(model, state).body_q

    return jax.vmap(jax.vmap(place))(joint_q, mocap_q)


def body_poses(model: Model, states: State | Any, steps: np.ndarray) -> np.ndarray:
    """[frame, world, body + 1, 7] at those `steps`, with the world's last. What is not finite stays where it was."""
    joint_q, start = coordinates(model, states, "states")[:, steps], np.asarray(model.joint_q)
    joint_q = np.concatenate([np.broadcast_to(start, joint_q[:, :1].shape), joint_q], 1, dtype=start.dtype)
    latest = np.maximum.accumulate(np.isfinite(joint_q).all(2) * np.arange(joint_q.shape[1]), 1)[:, 1:]
    mocap_q = None if (x := getattr(states, "mocap_q", None)) is None else np.array(x, ndmin=4)[:, steps]
    poses = np.asarray(_body_q(model.replace(extras=None), np.take_along_axis(joint_q, latest[..., None], 1), mocap_q))
    return np.concatenate([poses, np.broadcast_to(IDENTITY, (*poses.shape[:2], 1, 7))], 2).swapaxes(0, 1)


def contact_forces(model: Model, states: State | Any, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[frame, world, slot, 3] each: the points [m], and the forces [N] on the later of the two bodies, or zero."""
    if not isinstance(states, State):
        raise TypeError("contacts=True needs whole states, since joint_q holds no contacts; record the State")
    memory = states.memory
    point, impulse, shapes = (np.array(x, ndmin=4)[:, steps] for x in (memory.point, memory.impulse, memory.shapes))
    dt = np.array(memory.dt, ndmin=2)[:, steps, None]
    shapes = shapes.astype(int)
    first, second = np.moveaxis(np.append(model.topology.shape_body, -1)[shapes], -1, 0)
    acts = ((shapes[..., 0] >= 0) & (dt > 0) & np.isfinite(point + impulse).all(-1))[..., None]
    force = impulse * (np.where(second < first, -1, 1) / np.where(dt > 0, dt, 1))[..., None]
    return np.where(acts, point, 0).swapaxes(0, 1), np.where(acts, force, 0).swapaxes(0, 1)
