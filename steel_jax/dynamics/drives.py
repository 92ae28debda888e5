"""PD drives on hinges and slides."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.dynamics.actuators import effort_range, motor_range
from steel_jax.dynamics.effort import BoundedForces, Effort
from steel_jax.dynamics.transmissions import dof_selector
from steel_jax.math.indexing import take
from steel_jax.math.vectors import positive
from steel_jax.model import Model
from steel_jax.state import Control

NO_EFFORT_LIMIT = 1e6
"""The effort limit that Newton gives a joint which has none."""


def is_driven(model: Model) -> Array:
    return model.topology.dof_is_scalar & ((model.joint_target_ke > 0) | (model.joint_target_kd > 0))


def drive(model: Model, q: Array, qd: Array, control: Control, dt: Array) -> Effort:
    """The PD drives at the end of the step, before their effort limits."""
    topology = model.topology
    ke, kd = (jnp.where(topology.dof_is_scalar, x, 0) for x in (model.joint_target_ke, model.joint_target_kd))
    error = take(control.joint_target_q - q, topology.dof_coord)
    return Effort(ke * (error - dt * qd) + kd * (control.joint_target_qd - qd), positive(dt * ke + kd))


def split_bounded(model: Model, drives: Effort, actuated: Array) -> tuple[Effort, BoundedForces]:
    """The drives with no limit, and those that may use what the force `actuated` [dof] leaves of one."""
    (least, most), (weakest, strongest) = effort_range(model), motor_range(model)
    low, high = jnp.maximum(least, weakest), jnp.minimum(most, strongest)
    bounded = is_driven(model) & ((low > -NO_EFFORT_LIMIT) | (high < NO_EFFORT_LIMIT))
    dofs = np.flatnonzero(model.topology.dof_is_scalar)
    parts = *drives, jnp.minimum(low - actuated, 0), jnp.maximum(high - actuated, 0)
    selector = jnp.asarray(dof_selector(model.topology, dofs), actuated.dtype)
    rows = BoundedForces(selector, *(take(jnp.where(bounded, x, 0), dofs) for x in parts))
    return Effort(*(jnp.where(bounded, 0, x) for x in drives)), rows
