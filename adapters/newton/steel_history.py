"""SolverSteel's anchors and impulses as our memory, so that one step can be compared from the same history."""

from typing import Any

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from steel_jax.adapters.newton.layout import Layout, host
from steel_jax.data.state import Memory
from steel_jax.data.topology import Topology
from steel_jax.rows.anchors import rigid_creep

_fit = jax.jit(jax.vmap(rigid_creep))


def with_steel_history(
    memory: Memory, topology: Topology, layout: Layout, steel: Any, impulses: np.ndarray, shape0: np.ndarray
) -> Memory:
    """A batched `memory` with what `steel` kept when it solved the same contacts.

    `impulses` are Steel's, on each contact's `shape0`. It has no public view of its anchors, so this
    reads its private patch buffers.
    """
    shapes, rows = (
        np.asarray(memory.shapes).astype(int),
        np.maximum(np.asarray(memory.identity), 0).astype(int),
    )
    sides = np.where(layout.local("shape", shape0[rows]) == shapes[..., 1], 1, -1) * (shapes[..., 0] >= 0)
    memory, patches = (
        memory.replace(impulse=(sides[..., None] * impulses[rows]).astype(np.float32)),
        steel._friction_patches,
    )
    if not patches.view.enabled:
        return memory
    valid, owner, body, creep = (
        host(patches.previous, name)[rows] for name in ("valid", "owner", "body_a", "displacement")
    )
    held = (valid != 0) & (shapes[..., 0] >= 0)
    # Steel keeps the creep of its body a, in that body's axes.
    creep = (
        Rotation.from_quat(host(patches, "previous_q")[body.ravel(), 3:])
        .apply(creep.reshape(-1, 3))
        .reshape(creep.shape)
    )
    creep *= np.where(topology.shape_body[shapes[..., 1]] == layout.local("body", body), 1, -1)[..., None]

    slot = np.arange(held.shape[1])
    together = held[:, None] & (owner[:, :, None] == owner[:, None]) & (slot[:, None] != slot)
    partner = np.where(together.any(-1), together.argmax(-1), slot)
    anchor = host(patches.view, "point_a")[rows]
    displacement, twist = _fit(memory.normal, anchor, creep.astype(np.float32), held, partner)
    return memory.replace(held=held.astype(np.float32), anchor=anchor, displacement=displacement, twist=twist)
