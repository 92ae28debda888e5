"""The active set: the drives, limits and dry friction that a step takes into its mass factor.

Sweeps converge slowly on a chain of stiff joint rows. But each acts on one DOF, so while it stays within its bounds
it is a term of the mass matrix's diagonal. A drive is then exact. A limit or a brake gets a heavy rotor that turns at
the row's own target, and its row only takes up what that leaves (an augmented Lagrangian).

The set is a guess from the last solve. Rows join it only where the sweeps were slow, since each that leaves its bounds
costs another pass.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.data.state import State
from steel_jax.data.topology import Topology, Transmission
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.articulated import Locks
from steel_jax.dynamics.effort import UNBOUNDED, Effort, finite
from steel_jax.dynamics.loads import Loads
from steel_jax.dynamics.passive import rubbing_dofs
from steel_jax.math.indexing import add_at, put, take
from steel_jax.math.vectors import clamp, positive, safe_divide, vector
from steel_jax.rows import scale
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import ACTUATORS, DRIVES, FRICTION, LIMITS, Family
from steel_jax.rows.limits import approach, are_rigid
from steel_jax.rows.scalar import scalar_dofs
from steel_jax.solve.records import Rows

KINDS = DRIVES, ACTUATORS, LIMITS, FRICTION
"""The columns of `Memory.active`."""
STEADY_STEPS = 4, 4, 32, 32
"""For how long a row of each kind must stay within its bounds to join. A walker's limits and friction seldom do."""
LOCK_GAIN = 1000
"""A rotor's inertia over its joint's. A sweep leaves about the inverse of this of a locked chain's error."""


class Motors(NamedTuple):
    """Rows of a family that are bounded implicit forces, each on one DOF through a gear."""

    rows: np.ndarray
    dofs: np.ndarray
    gear: Array | float
    effort: Effort
    low: Array
    high: Array


def _servo_rows(topology: Topology) -> tuple[np.ndarray, np.ndarray]:
    """Of `Topology.actuator_rows`, the first on each hinge or slide, and its DOF."""
    rows = np.flatnonzero(topology.actuator_rows[:, 1] == Transmission.DOF)
    dofs, first = np.unique(topology.actuator_rows[rows, 2], return_index=True)
    return rows[first], dofs


def _motors(model: Model, loads: Loads) -> dict[Family, Motors]:
    topology, motors = model.topology, {}
    if loads.bounded_drives is not None:
        dofs = np.flatnonzero(topology.dof_is_scalar)
        motors[DRIVES] = Motors(np.arange(len(dofs)), dofs, 1.0, *loads.bounded_drives)
    rows, dofs = _servo_rows(topology)
    if len(rows) and loads.actuators is not None:
        _, force, resistance, low, high = take(loads.actuators, rows)
        gear = model.actuator_gear[topology.actuator_rows[rows, 0]]
        motors[ACTUATORS] = Motors(rows, dofs, gear, Effort(force, resistance), low, high)
    return motors


class ActiveSet(NamedTuple):
    """The rows that are in the mass factor. A joint has its limit or its friction there, and not both."""

    signs: dict[Family, Array]
    """[dof] for each of `KINDS`: 1 if it is, -1 for an upper limit, and otherwise 0."""
    target: Array
    """[dof]: the speed that the limit or the friction holds the joint at."""
    loads: Loads
    """The forces as they were before `absorbed`."""

    def locks(self, qd: Array, dt: Array) -> Locks:
        """The rotors, for a step from `qd`."""
        gain = LOCK_GAIN * (jnp.abs(self.signs[LIMITS]) + self.signs[FRICTION])
        return Locks(gain, (self.target - qd) / dt)

    def absorbed(self, model: Model) -> Loads:
        """The forces, with the active drives and servos moved from their rows into the mass factor."""
        loads, added = self.loads, jax.tree.map(jnp.zeros_like, self.loads.motors)
        for family, (rows, dofs, gear, (force, resistance), *bounds) in _motors(model, loads).items():
            is_active, field = self.signs[family][dofs] > 0, "bounded_drives" if family is DRIVES else "actuators"
            parts = gear * force, gear * gear * resistance
            added = Effort(*(add_at(x, dofs, jnp.where(is_active, part, 0)) for x, part in zip(added, parts)))
            old = getattr(loads, field)
            low, high = (put(x, rows, jnp.where(is_active, 0, own)) for x, own in zip((old.low, old.high), bounds))
            loads = loads._replace(**{field: old._replace(low=low, high=high)})
        effort, motors = (Effort(*map(jnp.add, x, added)) for x in (loads.effort, loads.motors))
        return loads._replace(effort=effort, motors=motors)


def guess(model: Model, options: Options, state: State, loads: Loads, dt: Array, force_dt: Array) -> ActiveSet | None:
    """The set that the last solve left. An impact has none."""
    motors = _motors(model, loads)
    # A soft row holds no speed exactly, so no rotor can stand for it.
    stops = options.enable_joint_limits and not (model.topology.is_all_soft and model.joint_limit_solref is not None)
    brakes = options.enable_joint_friction and model.joint_friction_solref is None
    has = np.array([DRIVES in motors, ACTUATORS in motors, stops, brakes])
    if not (options.converges and options.extra_iterations and model.topology.dof_is_scalar.any() and has.any()):
        return None
    active = lax.stop_gradient(state.memory.active)
    *others, side, friction = jnp.unstack(jnp.where(has & (force_dt > 0) & (jnp.abs(active) == 1), active, 0), axis=1)
    end = finite(jnp.where(side > 0, model.joint_limit_lower, model.joint_limit_upper))
    side = jnp.where((jnp.abs(end) < UNBOUNDED) & are_rigid(model), side, 0)
    gap = side * (take(state.joint_q, model.topology.dof_coord) - end)
    signs = dict(zip(KINDS, (*others, side, jnp.where(side == 0, friction, 0))))
    return ActiveSet(signs, -side * approach(options, gap, dt), loads)


class Review(NamedTuple):
    """What a solve shows of its active set."""

    inside: Array
    """[dof, kind]: the signs of the rows that acted and stayed within their bounds."""
    error: Array
    """The largest error of speed that a wrong guess made, at a scale of 1."""


def review(context: StepContext, rows: dict[Family, Rows], impulses: dict[Family, Array], qd: Array) -> Review:
    """Checks `context.active` against the solved velocity `qd`."""
    model, active, dt, none = context.model, present(context.active), context.force_dt, jnp.zeros_like(qd)
    pivot = put(none + 1, tree_of(model.topology).dofs, safe_divide(1.0, context.mass_factor.tree[:, 0] ** 2, 0.0))
    motors, insides, error = _motors(model, active.loads), dict.fromkeys(KINDS, none), jnp.zeros_like(dt)
    for family in (*motors, *(x for x in (LIMITS, FRICTION) if x in rows)):
        impulse = impulses[family][:, 0]
        if family in motors:
            own, dofs, gear, (force, resistance), low, high = motors[family]
            given, low, high = dt * (force - resistance * gear * (qd - context.qd)[dofs]), dt * low, dt * high
            impulse, side = impulse[own], jnp.ones_like(given)
            compliance = jnp.abs(safe_divide(gear, pivot[dofs] - dt * gear * gear * resistance, 0.0))
        else:
            dofs = rubbing_dofs(context.model.topology) if family is FRICTION else scalar_dofs(context)
            given = (LOCK_GAIN / (1 + LOCK_GAIN) * pivot * (active.target - qd))[dofs]
            compliance, sign = safe_divide(1.0 + LOCK_GAIN, pivot[dofs], 0.0), active.signs[family][dofs]
            side = jnp.where(sign != 0, sign, jnp.sign(impulse)) if family is LIMITS else jnp.ones_like(given)
            law = jax.vmap(rows[family].law.unpacked)(rows[family].coefficients)
            high = getattr(law, "inner", law).bound
            low, high = (-high, high) if family is FRICTION else (jnp.minimum(side, 0) * high, positive(side) * high)
        is_active = active.signs[family][dofs] != 0
        impulse += jnp.where(is_active, given, 0)
        excess = jnp.where(is_active, jnp.abs(impulse - clamp(impulse, low, high)), 0)
        error = jnp.maximum(error, jnp.max(excess * compliance / scale.of_dofs(model)[dofs]))
        insides[family] = put(none, dofs, jnp.where((impulse > low) & (impulse < high), side, 0))
    inside = jnp.where(model.topology.dof_is_scalar[:, None], vector(*insides.values()), 0)
    return lax.stop_gradient(Review(inside, error))


def updated(active: Array, inside: Array, lags: Array, is_stuck: Array) -> Array:
    """The next `Memory.active`. Steady rows join if the sweeps lag, and all that are `inside` if they are stuck."""
    rise = (1 / np.array(STEADY_STEPS)).astype(active.dtype)
    progress = positive(active * inside) + rise
    joins = (active * inside == 1) | (lags & (progress >= 1)) | is_stuck
    return inside * jnp.where(joins, 1, jnp.minimum(progress, 1 - rise))
