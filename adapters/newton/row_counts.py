"""How many rows SolverSteel would make for a step. Its buffers are sized by these, and ours have no need to be."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision import candidates, materials
from steel_jax.collision.points import on_tree
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts
from steel_jax.data.topology import JointType
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.drives import is_driven
from steel_jax.dynamics.effort import UNBOUNDED, upper_bound
from steel_jax.math import rotations
from steel_jax.rows import patches
from steel_jax.rows.closures import closure_table


class RowCounts(NamedTuple):
    """How many rows go in Steel's buffer for articulations, and in that for free bodies."""

    articulation: Array
    free_body: Array
    compliant: Array
    """The contacts with a stiffness that get rows."""


@jax.jit
def count_rows(batch: Model, q: Array, qd: Array, contacts: Contacts, options: Options) -> RowCounts:
    """The counts [world] for a step from the coordinates `q` and velocities `qd`."""

    def one_world(model: Model, q: Array, qd: Array, contacts: Contacts) -> RowCounts:
        of_contacts = _contact_rows(model, q, contacts, options)
        return of_contacts._replace(
            articulation=of_contacts.articulation + _joint_rows(model, q, qd, options),
            free_body=of_contacts.free_body + _speed_limit_rows(model, qd, options),
        )

    return jax.vmap(one_world)(batch, q, qd, contacts)


def watermarks(most: RowCounts, contacts: int) -> dict[str, int]:
    """The largest counts in the form of Steel's report. No row is dropped here, and none is a propagation row."""
    marks: dict[str, int] = {}
    for family in ("articulation", "free_body", "propagation"):
        rows = int(getattr(most, family, 0))
        marks |= {f"{family}_high_water": rows, f"{family}_raw_high_water": rows}
        losses = "dropped_contact_rows_high_water", "overflow_excess_high_water", "overflow_world_steps"
        marks |= {f"{family}_{loss}": 0 for loss in losses}
    return marks | {"contact_high_water": contacts}


def _contact_rows(model: Model, q: Array, contacts: Contacts, options: Options) -> RowCounts:
    if not model.topology.shape_count:
        return RowCounts(*jnp.zeros(3, int))
    found = candidates.given(model, kinematics.frames(model, q), contacts)
    points = (found if options.contact_gap_gate is None else found.within(options.contact_gap_gate)).points
    near = None if options.contact_friction_gap_max is None else points.gap <= options.contact_friction_gap_max
    has_friction = first = points.valid if near is None else points.valid & near
    if options.uses("friction_anchor_beta"):
        grouped = patches.build(model, points, found.sides.bodies, None if near is None else has_friction)
        has_friction, first = grouped.is_anchor, grouped.is_anchor & ~grouped.is_second
    coefficients, acts = materials.friction(model, points.shapes)
    _, spins, rolls = jnp.unstack(acts & (coefficients > 0), axis=1)
    linked, rows = on_tree(model.topology, points), points.valid + 2 * has_friction
    stiff = False if contacts.stiffness is None else contacts.stiffness > 0
    return RowCounts(
        jnp.sum(linked * rows), jnp.sum(~linked * (rows + first * (spins + 2 * rolls))), jnp.sum(points.valid & stiff)
    )


def _joint_rows(model: Model, q: Array, qd: Array, options: Options) -> Array:
    topology, tree = model.topology, tree_of(model.topology)
    scalar, driven = topology.dof_is_scalar, is_driven(model)
    closures, has = closure_table(topology)
    parts = [model.mimic_enabled > 0, (model.joint_enabled[closures] > 0) * has.sum(1)]
    if options.drive_mode == "rows":
        parts.append(driven)
    if options.enable_joint_limits:
        place, within = q[topology.dof_coord], options.joint_limit_activation_gap
        gaps = place - model.joint_limit_lower, model.joint_limit_upper - place
        parts += [scalar & jnp.isfinite(gap) & (gap <= within) for gap in gaps]
        parts.append(_tether_rows(model, q, within))
    if options.enable_joint_friction:
        parts.append(tree.dof_is_damped & ((model.joint_friction > 0) | (model.joint_friction_load_coefficient > 0)))
    if options.enable_joint_velocity_limits:
        close = _is_close(qd, model.joint_velocity_limit, options)
        parts.append(2 * (scalar & close & ~(driven & options.velocity_limits_fused)))
    return sum((jnp.sum(part) for part in parts), jnp.array(0))


def _tether_rows(model: Model, q: Array, within: float) -> Array:
    topology = model.topology
    joints = np.flatnonzero(topology.joint_type == JointType.DISTANCE)
    distance = jnp.linalg.norm(q[topology.joint_q_start[joints, None] + np.arange(3)], axis=1)
    low, high = (x[topology.joint_qd_start[joints]] for x in (model.joint_limit_lower, model.joint_limit_upper))
    ends = jnp.stack([(low > 0) & (distance - low <= within), (high > 0) & (high - distance <= within)])
    return jnp.where(high == 0, 6, ends.sum(0))


def _speed_limit_rows(model: Model, qd: Array, options: Options) -> Array:
    tree = tree_of(model.topology)
    speeds = rotations.rotate(
        model.joint_X_p[tree.free_body_joints, None, 3:], qd[tree.free_body_dofs].reshape(-1, 2, 3)
    )
    total = jnp.array(0)
    for part, limits in enumerate((model.body_max_linear_velocity, model.body_max_angular_velocity)):
        if limits is not None:
            total += 2 * jnp.sum(_is_close(speeds[:, part], limits[tree.free_bodies, None], options))
    return total


def _is_close(speed: Array, limit: Array, options: Options) -> Array:
    return (upper_bound(limit) < UNBOUNDED) & (jnp.abs(speed) >= options.velocity_limit_activation_fraction * limit)
