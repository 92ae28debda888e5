"""Transmissions: the lengths that actuators act along. A new kind is a function, and a line in `TRANSMISSIONS`."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.topology import Transmission
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.lengths import Lengths
from steel_jax.dynamics.transmissions import joint, scalar, site
from steel_jax.dynamics.transmissions.targets import Targets
from steel_jax.math.indexing import take

TRANSMISSIONS: dict[Transmission, Callable[[Targets], Lengths]] = {
    Transmission.DOF: scalar.on_dof,
    Transmission.TENDON: scalar.on_tendon,
    Transmission.SITE: site.on_site,
    Transmission.JOINT: joint.on_joint,
    Transmission.JOINT_IN_PARENT: functools.partial(joint.on_joint, in_parent=True),
    Transmission.BODY: scalar.on_body,
}


def actuator_lengths(model: Model, q: Array, frames: Frames, tendons: Lengths | None) -> Lengths | None:
    """The lengths and Jacobian of `Topology.actuator_rows`, times their gears. None if there are none."""
    if not len(model.topology.actuator_rows):
        return None
    actuator, kinds, target, reference = model.topology.actuator_rows.T
    groups = {Transmission(kind): np.flatnonzero(kinds == kind) for kind in np.unique(kinds)}
    parts = [
        TRANSMISSIONS[kind](Targets(model, q, frames, tendons, actuator[rows], target[rows], reference[rows]))
        for kind, rows in groups.items()
    ]
    order = np.argsort(np.concatenate(list(groups.values())))
    lengths = take(jax.tree.map(lambda *x: jnp.concatenate(x), *parts), order)
    chex.assert_shape(lengths.jacobian, (len(actuator), len(tree_of(model.topology).dofs)))
    gear = model.actuator_gear[actuator]
    return Lengths(gear * lengths.length, gear[:, None] * lengths.jacobian)
