"""Implicit PD drives on hinges and slides: their force is the one at the end of the step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.state import Control
from steel_jax.dynamics.actuators import Actuation, effort_range, is_driven, motor_range
from steel_jax.dynamics.effort import Effort
from steel_jax.math.indexing import take
from steel_jax.math.vectors import positive

NO_EFFORT_LIMIT = 1e6
"""The effort limit that Newton gives a joint which has none."""


class BoundedDrives(NamedTuple):
    """For each hinge and slide, an implicit force that PGS holds within [low, high], in N or N m."""

    effort: Effort
    low: Array
    high: Array


def drive(model: Model, q: Array, qd: Array, control: Control, dt: Array) -> Effort:
    """[dof]: the PD drives' implicit force, before their effort limits."""
    topology = model.topology
    ke, kd = (jnp.where(topology.dof_is_scalar, x, 0) for x in (model.joint_target_ke, model.joint_target_kd))
    error = take(control.joint_target_q - q, topology.dof_coord)
    return Effort(ke * (error - dt * qd) + kd * (control.joint_target_qd - qd), positive(dt * ke + kd))


def motor_limits(model: Model, added: Array | None = None) -> tuple[Array, Array]:
    """[dof] in N or N m: the least and the most that a joint's limit allows, and its actuators with the force `added`.

    From `NO_EFFORT_LIMIT` on, there is no limit.
    """
    (least, most), (weakest, strongest) = effort_range(model), motor_range(model)
    added = jnp.zeros_like(least) if added is None else added
    return jnp.maximum(least, weakest + added), jnp.minimum(most, strongest + added)


def split_bounded(
    model: Model, drives: Effort, actuation: Actuation, added: Array | None
) -> tuple[Effort, Effort, BoundedDrives]:
    """Move the drives and servos of each joint that has an effort limit into a constraint row.

    Returns what stays in the mass factor of the drives and of the actuators, and the rows. A row has all the forces
    that depend on the joint's motion. Its bounds are what the actuators' known force and `added` [dof] leave.
    """
    low, high = motor_limits(model, added)
    is_feedback = is_driven(model) | (actuation.unlimited.resistance > 0)
    bounded = is_feedback & ((low > -NO_EFFORT_LIMIT) | (high < NO_EFFORT_LIMIT))
    dofs = np.flatnonzero(model.topology.dof_is_scalar)
    room = jnp.minimum(low - actuation.total, 0), jnp.maximum(high - actuation.total, 0)
    parts = Effort(*map(jnp.add, drives, actuation.unlimited)), *room
    rows = BoundedDrives(*take(jax.tree.map(lambda x: jnp.where(bounded, x, 0), parts), dofs))
    motors = actuation.effort._replace(resistance=jnp.where(bounded, 0, actuation.effort.resistance))
    return Effort(*(jnp.where(bounded, 0, x) for x in drives)), motors, rows
