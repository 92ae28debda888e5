"""Actuators on a hinge, a slide, a tendon or a body."""

import jax.numpy as jnp

from steel_jax.data.record import present
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.lengths import Lengths, dof_selector
from steel_jax.dynamics.transmissions.targets import Targets
from steel_jax.math.indexing import take


def on_dof(of: Targets) -> Lengths:
    """The joint's coordinate."""
    topology = of.model.topology
    length = of.q[topology.dof_coord[of.target]] + of.model.actuator_ref[of.actuator]
    return Lengths(length, jnp.asarray(dof_selector(topology, of.target), of.q.dtype))


def on_tendon(of: Targets) -> Lengths:
    """The tendon's length."""
    return take(present(of.tendons), of.target)


def on_body(of: Targets) -> Lengths:
    """Adhesion has no length. Its Jacobian is that of contacts, which are found later; see `rows.adhesion`."""
    jacobian = jnp.zeros((len(of.target), len(tree_of(of.model.topology).dofs)), of.q.dtype)
    return Lengths(jnp.zeros(len(of.target), of.q.dtype), jacobian)
