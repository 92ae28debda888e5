"""SolverSteel's friction anchors as our memory, so that one step can be compared from the same history."""

from typing import Any

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from steel_jax.adapters.layout import Layout, host
from steel_jax.rows.anchors import rigid_creep
from steel_jax.state import Memory
from steel_jax.topology import Topology

_fit = jax.jit(jax.vmap(rigid_creep))


def with_steel_anchors(memory: Memory, topology: Topology, layout: Layout, steel: Any) -> Memory:
    """A batched `memory` with the anchors that `steel` kept when it solved the same contacts.

    Steel has no public view of them, so this reads its private patch buffers.
    """
    patches = steel._friction_patches
    if not patches.view.enabled:
        return memory
    shapes, rows = np.asarray(memory.shapes).astype(int), np.maximum(np.asarray(memory.identity), 0).astype(int)
    valid, owner, body, creep = (host(patches.previous, name)[rows] for name in ("valid", "owner", "body_a", "displacement"))
    held = (valid != 0) & (shapes[..., 0] >= 0)
    # Steel keeps the creep of its body a, in that body's axes.
    creep = Rotation.from_quat(host(patches, "previous_q")[body.ravel(), 3:]).apply(creep.reshape(-1, 3)).reshape(creep.shape)
    creep *= np.where(topology.shape_body[shapes[..., 1]] == layout.local("body", body), 1, -1)[..., None]

    slot = np.arange(held.shape[1])
    together = held[:, None] & (owner[:, :, None] == owner[:, None]) & (slot[:, None] != slot)
    partner = np.where(together.any(-1), together.argmax(-1), slot)
    anchor = host(patches.view, "point_a")[rows]
    displacement, twist = _fit(memory.normal, anchor, creep.astype(np.float32), held, partner)
    return memory.replace(held=held.astype(np.float32), anchor=anchor, displacement=displacement, twist=twist)
