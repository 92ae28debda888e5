"""MuJoCo's actuators: force = gain * input + bias, where both are affine in length and speed, or a muscle's."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.topology import Topology, Transmission
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import activation, muscles
from steel_jax.dynamics.effort import UNBOUNDED, BoundedForces, Effort, ends, upper_bound
from steel_jax.dynamics.lengths import Lengths
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.math.indexing import add_at, put, take
from steel_jax.math.vectors import clamp, matvec, matvec_transposed, norm, positive, safe_divide


class Actuation(NamedTuple):
    """The actuators' generalised forces, split by where they are solved."""

    effort: Effort
    """Those along single DOFs, which are implicit in the mass factor."""
    rows: BoundedForces | None
    """Those with other transmissions, which PGS solves."""
    total: Array
    """[dof]: both together, at unchanged speeds."""
    unlimited: Effort
    """The force that the limits cut from `effort`, and its resistance without limits."""
    known: Array | None = None
    """[row]: the explicit part of the forces of `Topology.actuator_rows`."""


def is_driven(model: Model) -> Array:
    """[dof]: whether it has a PD drive."""
    return model.topology.dof_is_scalar & ((model.joint_target_ke > 0) | (model.joint_target_kd > 0))


def effort_range(model: Model) -> tuple[Array, Array]:
    """[dof] in N or N m: the least and the most that motors may apply."""
    limit = upper_bound(model.joint_effort_limit)
    if model.joint_effort_range is None:
        return -limit, limit
    low, high = ends(model.joint_effort_range)
    return clamp(low, -limit, limit), clamp(high, -limit, limit)


def motor_range(model: Model) -> tuple[Array, Array]:
    """[dof]: what the actuators on each hinge or slide can apply together. Without any, there is no bound."""
    topology, zero = model.topology, jnp.zeros_like(model.joint_qd)
    own = np.flatnonzero(topology.actuator_dof >= 0)
    if not len(own):
        return zero - UNBOUNDED, zero + UNBOUNDED
    constant, *slopes = jnp.unstack(model.actuator_bias, axis=-1)
    slopes += [] if model.actuator_gain_slope is None else jnp.unstack(model.actuator_gain_slope, axis=-1)
    inputs = activation.input_range(model)
    unbounded = jnp.any(jnp.stack(slopes, 1) != 0, 1)[:, None] | (jnp.abs(inputs) >= UNBOUNDED)
    unbounded |= np.isin(np.arange(topology.actuator_count), topology.muscles)[:, None]
    by_input = model.actuator_gain[:, None] * inputs + constant[:, None]
    beyond = jnp.where(model.actuator_gain[:, None] < 0, -1, 1) * np.array([-UNBOUNDED, UNBOUNDED], zero.dtype)
    force = clamp(jnp.where(unbounded, beyond, by_input), *(x[:, None] for x in ends(model.actuator_forcerange)))
    gear = model.actuator_gear[:, None]
    reach = take(jnp.where(jnp.abs(force) < UNBOUNDED, gear, jnp.sign(gear)) * force, own)
    low, high = (zero.at[topology.actuator_dof[own]].add(x) for x in (reach.min(1), reach.max(1)))
    return jnp.where(low < high, low, -UNBOUNDED), jnp.where(low < high, high, UNBOUNDED)


def whole_turns(model: Model, lengths: Lengths | None, setpoint: Array) -> Array | None:
    """[actuator]: the whole turns to take off a `setpoint`, so that a rotary servo goes the short way.

    This applies to position servos on a ball joint or between two sites. It is None if the model has neither.
    """
    topology = model.topology
    actuator, kind, target, reference = topology.actuator_rows.T
    on_ball = np.isin(kind, (Transmission.JOINT, Transmission.JOINT_IN_PARENT))
    on_ball[on_ball] = ~topology.joint_is_free[target[on_ball]]
    if lengths is None or not np.any(turns := on_ball | (reference >= 0)):
        return None
    chosen = actuator[turns]
    wrench, gear, gain, bias = take(
        (present(model.actuator_wrench), model.actuator_gear, model.actuator_gain, model.actuator_bias), chosen
    )
    first, second = norm(wrench[:, :3]), norm(wrench[:, 3:])
    period = 2 * math.pi * gear * jnp.where(on_ball[turns], first, jnp.where(first > 0, 0, second))
    whole = period * jnp.round(safe_divide(setpoint[chosen] - lengths.length[np.flatnonzero(turns)], period))
    is_servo = gain == -bias[:, 1]
    if model.actuator_gain_slope is not None:
        is_servo &= jnp.all(model.actuator_gain_slope[chosen] == 0, 1)
    return put(jnp.zeros_like(setpoint), chosen, jnp.where(is_servo & (gain != 0), whole, 0))


def _within_tendon_ranges(model: Model, force: Array, resistance: Array) -> tuple[Array, Array]:
    """Scale a tendon's actuators by one factor, so that their sum is within its force range."""
    rows = model.topology.actuator_rows
    actuator, _, tendon, _ = rows[rows[:, 1] == Transmission.TENDON].T
    if model.tendon_effort_range is None or not len(actuator):
        return force, resistance
    total = add_at(jnp.zeros(model.topology.tendon_count, force.dtype), tendon, force[actuator])
    excess = safe_divide(total - clamp(total, *ends(model.tendon_effort_range)), total)[tendon]
    excess = put(jnp.zeros_like(force), actuator, excess)
    return force * (1 - excess), jnp.where(excess != 0, 0, resistance)


def _is_alone_on_joint(topology: Topology) -> np.ndarray:
    """[row]: whether it is on a hinge or slide that no other actuator can push."""
    actuator, kind, target, _ = topology.actuator_rows.T
    dof, tendons = topology.actuator_dof[actuator], target[kind == Transmission.TENDON]
    if Transmission.SITE in kind or np.isin(topology.tendon_segments[:, 0], tendons).any():
        return np.zeros(len(dof), bool)
    shared = [*topology.gravcomp_dofs, *topology.tendon_terms[np.isin(topology.tendon_terms[:, 0], tendons), 1]]
    return (dof >= 0) & (np.sum(dof[:, None] == topology.actuator_dof, 1) == 1) & ~np.isin(dof, shared)


def motion(model: Model, q: Array, qd: Array, lengths: Lengths | None) -> tuple[Array, Array]:
    """[actuator]: the lengths and speeds. `lengths` has those of `Topology.actuator_rows`."""
    topology, gear = model.topology, model.actuator_gear
    dof, swept = np.maximum(topology.actuator_dof, 0), topology.actuator_rows[:, 0]
    speed = gear * qd[dof]
    length = gear * (q[topology.dof_coord[dof]] + model.actuator_ref)
    if lengths is not None:
        speed = put(speed, swept, matvec(lengths.jacobian, qd[tree_of(topology).dofs]))
        length = put(length, swept, lengths.length)
    return length, speed


def forces(model: Model, q: Array, qd: Array, inputs: Array, lengths: Lengths | None) -> Array:
    """[actuator]: the forces at this instant, before the gears."""
    return clamp(_wanted(model, q, qd, inputs, lengths, 0.0)[0], *ends(model.actuator_forcerange))


def _wanted(
    model: Model, q: Array, qd: Array, inputs: Array, lengths: Lengths | None, dt: Array | float
) -> tuple[Array, Array]:
    """[actuator]: the force at the step's end if no speed changes, before its range, and its resistance."""
    length, speed = motion(model, q, qd, lengths)
    constant, per_length, per_speed = jnp.unstack(model.actuator_bias, axis=-1)
    if model.actuator_gain_slope is not None:
        per_length, per_speed = jnp.unstack(
            model.actuator_bias[:, 1:] + inputs[:, None] * model.actuator_gain_slope, axis=-1
        )
    wanted = model.actuator_gain * inputs + constant + per_length * (length + dt * speed) + per_speed * speed
    resistance = -(dt * per_length + per_speed)
    if len(own := model.topology.muscles):
        pull, damping = muscles.force(model, *take((length, speed, inputs), own))
        wanted, resistance = add_at(wanted, own, pull), add_at(resistance, own, damping)
    return _within_tendon_ranges(model, wanted, resistance)


def actuate(
    model: Model,
    q: Array,
    qd: Array,
    inputs: Array,
    lengths: Lengths | None,
    dt: Array,
    added: Array | None,
    *,
    explicit: bool = False,
) -> Actuation:
    """The forces of the actuators, for their `inputs` [actuator] from `activation.inputs`.

    A servo is implicit, like a drive, unless it saturates or all are `explicit`. The force `added` [dof] shares the
    joints' effort limits.
    """
    topology, gear, zero = model.topology, model.actuator_gear, jnp.zeros_like(qd)
    if not topology.actuator_count and added is None:
        return Actuation(Effort(zero, zero), None, zero, Effort(zero, zero))
    dof, swept = np.maximum(topology.actuator_dof, 0), topology.actuator_rows[:, 0]
    wanted, slope = _wanted(model, q, qd, inputs, lengths, dt)
    slope = jnp.zeros_like(slope) if explicit else slope
    (least, most), (low, high) = effort_range(model), ends(model.actuator_forcerange)

    direct = np.setdiff1d(np.arange(topology.actuator_count), swept)
    force = clamp(wanted, low, high)
    # The range of a joint's only motor is that joint's limit.
    is_sole = (np.sum(dof[:, None] == topology.actuator_dof, 1) == 1) & ~is_driven(model)[dof]
    resistance, fits = positive(gear * gear * slope), force == wanted
    parts = gear * force, fits * resistance, is_sole * gear * (wanted - force), (fits | is_sole) * resistance
    total, resistance, beyond, whole = (zero.at[dof[direct]].add(x[direct] if len(swept) else x) for x in parts)
    total = total if added is None else total + added
    if lengths is None:
        held = clamp(total, least, most)
        effort = Effort(held, jnp.where(held == total, resistance, 0))
        return Actuation(effort, None, held, Effort(beyond + (total - held), whole))

    wanted, slope, low, high, gear = take((wanted, slope, low, high, gear), swept)
    alone = _is_alone_on_joint(topology)
    by_joint = safe_divide(jnp.stack([least, most], 1)[dof[swept]], gear[:, None])
    low, high = (jnp.where(alone, clamp(x, by_joint.min(1), by_joint.max(1)), x) for x in (low, high))
    force = clamp(wanted, low, high)
    total += on_tree_dofs(model, matvec_transposed(lengths.jacobian, force))
    held = clamp(total, least, most)
    # Where a joint's limit holds several actuators, none of their forces depends on the speed.
    saturated = ~alone & jnp.any((lengths.jacobian != 0) & take(held != total, tree_of(topology).dofs), 1)
    known, rows = BoundedForces(lengths.jacobian, wanted, jnp.where(saturated, 0, positive(slope)), low, high).split()
    given = held - on_tree_dofs(model, matvec_transposed(lengths.jacobian, force - known))
    effort = Effort(given, jnp.where(held == total, resistance, 0))
    return Actuation(effort, None if explicit else rows, held, Effort(beyond + (total - held), whole), known)


def on_tendons(model: Model, forces: Array) -> Array:
    """[tendon]: what the `forces` [row] of `Topology.actuator_rows` give each, through their gears."""
    actuator, kind, target, _ = model.topology.actuator_rows.T
    rows, total = np.flatnonzero(kind == Transmission.TENDON), jnp.zeros(model.topology.tendon_count, forces.dtype)
    return add_at(total, target[rows], model.actuator_gear[actuator[rows]] * forces[rows]) if len(rows) else total
