"""Adhesion actuators: a known pull along the normals of a body's contacts, which their rows then resist."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import Transmission
from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.math.indexing import Index, take
from steel_jax.rows.context import StepContext


def reach(model: Model) -> Array | float:
    """[m]: the widest gap across which a contact counts as made."""
    return 0.0 if model.shape_contact_gap is None else 2 * jnp.max(model.shape_contact_gap)


def is_made(model: Model, shapes: Index, gap: Array, skin: Array | float) -> Array:
    """[slot]: whether a contact is closed, or within its shapes' `Model.shape_contact_gap`, or within `skin` [m]."""
    zone = 0 if model.shape_contact_gap is None else take(model.shape_contact_gap, shapes).sum(1)
    return gap < jnp.maximum(zone, skin)


def pulled(context: StepContext, change: ScaledVelocity) -> ScaledVelocity:
    """`change` after each actuator's pull, which its contacts share equally."""
    actuator, kind, body, _ = context.model.topology.actuator_rows.T
    if context.contacts is None or not len(rows := np.flatnonzero(kind == Transmission.BODY)):
        return change
    contacts, force = context.contacts, present(context.loads.actuator_force)[actuator[rows]]
    points = contacts.points
    # A rigid contact rests at a gap of 0, give or take the solve's error.
    made = points.valid & is_made(context.model, points.shapes, points.gap, contacts.skin(context.options))
    own = made & jnp.any(points.bodies == body[rows, None, None], -1)
    share = force / jnp.maximum(jnp.sum(own, 1, dtype=force.dtype), 1)
    pull = context.force_dt * jnp.sum(jnp.where(own, share[:, None], 0), 0)
    return contacts.pushed(change, contacts.widened(-pull[:, None]))
