"""Inverse kinematics by damped least squares, with limits, couplings and loop closures as constraints.

A row's damping is half the squared error of its kind, so steps are short far away, and Newton's nearby.
The targets' damping also grows whenever a step turns back, as it does when they are out of reach.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from steel_jax.compiler.tile_min import tile_any
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.state import State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import integration, kinematics
from steel_jax.dynamics.effort import ends, finite
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.lengths import Lengths, joint_jacobian, joint_rotation
from steel_jax.dynamics.mass_factor import on_tree_dofs
from steel_jax.dynamics.tendons import tendon_lengths
from steel_jax.math import rotations
from steel_jax.math.factor import solve_positive
from steel_jax.math.indexing import add_at, choose, take
from steel_jax.math.rotations import Pose
from steel_jax.math.vectors import clamp, diagonal, dot, matmul, matvec, matvec_transposed, norm, transpose, unit
from steel_jax.mechanics.jacobians import at_points
from steel_jax.rows import closures, couplings
from steel_jax.sensing.query import query

PARTS = {3: (0, 1, 2), 4: (3, 4, 5), 7: (0, 1, 2, 3, 4, 5)}
"""By a target's length: the rows of a frame's Jacobian that it sets."""
LEAST_DAMPING, LEAST_STEP = 1e-5, 1e-5
"""The first is a fraction of a row's squared length. The search ends with a step below the second, in m or rad."""
CLOSING_STEPS = 3
"""The last steps only mend the constraints, so that those hold even where the search has not ended."""


class Reach(NamedTuple):
    """The result of `inverse_kinematics`.

    Attributes:
        state: The given state with new joint positions.
        position_error: A scalar in m. The largest distance that is left to a target.
        rotation_error: A scalar in rad. The largest angle that is left.
        constraint_error: A scalar in m or rad. The largest error of a coupling, a loop closure or a limit.
    """

    state: State
    position_error: Array
    rotation_error: Array
    constraint_error: Array


class Plan(NamedTuple):
    """What is static about a problem."""

    bodies: tuple[int, ...]
    """[target]: what carries each frame."""
    rows: tuple[int, ...]
    """Those of the [target * 6] errors that count."""
    dofs: tuple[int, ...]
    iterations: int


class Constraints(NamedTuple):
    """m lengths that are to lie between bounds. An equality's are both 0."""

    length: Array
    jacobian: Array
    low: Array
    high: Array


def _constraints(model: Model, q: Array, frames: Frames) -> Constraints:
    """All but the limits of hinges and slides. The Jacobian is [m, dof]."""
    topology, tendons, none = model.topology, tendon_lengths(model, q, frames), jnp.zeros(0, q.dtype)
    equalities = [Lengths(none, jnp.zeros((0, len(tree_of(topology).dofs)), q.dtype))]
    if topology.joint_closes_loop.any():
        equalities.append(closures.closure_lengths(model, frames, closures.closure_wrenches(model, frames)))
    if topology.mimic_count:
        equalities.append(couplings.mimic_lengths(model, q))
    if topology.tendon_equality_count:
        equalities.append(couplings.tendon_equality_lengths(model, present(tendons))[0])
    found = [Constraints(*x, 0 * x.length, 0 * x.length) for x in equalities]
    if tendons is not None:
        found.append(Constraints(*tendons, *ends(present(model.tendon_range))))
    if len(joints := topology.limited_balls):
        turn, limit = (
            rotations.to_rotation_vector(joint_rotation(topology, q, joints)),
            finite(present(model.ball_limit)),
        )
        found.append(Constraints(norm(turn), joint_jacobian(model, q, joints, 0 * turn, unit(turn)), -limit, limit))
    joined = jax.tree.map(lambda *x: jnp.concatenate(x), *found)
    return joined._replace(jacobian=jax.vmap(lambda row: on_tree_dofs(model, row))(joined.jacobian))


def _misses(model: Model, frames: Frames, plan: Plan, mounts: Array, targets: Array) -> tuple[Array, Array]:
    """[target, 6]: the shift and the turn that would take each frame to its target; and the frames' Jacobians."""
    bodies, goal = np.array(plan.bodies), Pose.unpack(targets)
    pose = take(frames.body, bodies).compose(Pose.unpack(mounts))
    turn = rotations.to_rotation_vector(rotations.multiply(unit(goal.rotation), rotations.conjugate(pose.rotation)))
    counts = np.isin(np.arange(6 * len(bodies)), plan.rows).reshape(-1, 6)
    error = jnp.where(counts, jnp.concatenate([goal.position - pose.position, turn], 1), 0)
    return error, at_points(model, frames, bodies, pose.position)


def _damped_step(jacobian: Array, error: Array, damping: Array) -> Array:
    """The x that minimises `|x|² + sum((jacobian @ x - error)² / damping)`, by the smaller of the two systems."""
    rows, columns = jacobian.shape
    if rows <= columns:
        system = matmul(jacobian, transpose(jacobian)) + diagonal(damping)
        return matvec_transposed(jacobian, solve_positive(system, error[:, None])[:, 0])
    weighted = transpose(jacobian) / damping
    system = matmul(weighted, jacobian) + jnp.eye(columns, dtype=error.dtype)
    return solve_positive(system, matvec(weighted, error)[:, None])[:, 0]


def _step(model: Model, q: Array, plan: Plan, mounts: Array, targets: Array, caution: Array, aims: Array) -> Array:
    """The change of `Plan.dofs`. What a trial step takes beyond its bounds is held at them in the next trial."""
    frames, dofs, scalar = kinematics.frames(model, q), np.array(plan.dofs), model.topology.dof_is_scalar
    error, jacobian = _misses(model, frames, plan, mounts, targets)
    miss, jacobian = take((error.ravel(), jacobian.reshape(error.size, -1)), np.array(plan.rows))
    length, slopes, low, high = _constraints(model, q, frames)
    jacobian, now = jnp.concatenate([jacobian, slopes])[:, dofs], take(q, model.topology.dof_coord[dofs])
    least, most = (finite(x[dofs]) - now for x in (model.joint_limit_lower, model.joint_limit_upper))
    violation = clamp(length, low, high) - length
    damping = LEAST_DAMPING * (dot(jacobian, jacobian) + LEAST_DAMPING)
    damping += jnp.concatenate(
        [jnp.zeros_like(x) + k * dot(x, x) for x, k in ((miss, 0.5 * caution), (violation, 0.5))]
    )

    def within_limits(change: Array) -> Array:
        return jnp.where(scalar[dofs], clamp(change, least, most), change)

    def trial(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        change, locked, held, wanted = carry
        forced, acts = jnp.where(locked > 0, change, 0), jnp.concatenate([jnp.full(len(miss), aims), held > 0])
        rest = jnp.where(acts, jnp.concatenate([miss, wanted]) - matvec(jacobian, forced), 0)
        change = forced + _damped_step(jnp.where(acts[:, None] & (locked == 0), jacobian, 0), rest, damping)
        ahead = length + matvec(jacobian[len(miss) :], change)
        bounded, allowed = within_limits(change), clamp(ahead, low, high)
        wanted = jnp.where(held > 0, wanted, allowed - length)
        return bounded, jnp.where(bounded != change, 1, locked), jnp.where(allowed != ahead, 1, held), wanted

    start = jnp.zeros_like(now), jnp.zeros_like(now), (low == high).astype(q.dtype), violation
    return lax.fori_loop(0, 3, trial, start)[0]


@query
def _inverse_kinematics(model: Model, q: Array, qd: Array, mounts: Array, targets: Array, *, plan: Plan) -> Any:
    def advance(number: Array, q: Array, last: Array, caution: Array, _: Array) -> tuple[Array, ...]:
        change = _step(model, q, plan, mounts, targets, caution, number < plan.iterations)
        speed = add_at(jnp.zeros_like(qd), np.array(plan.dofs), change)
        caution = jnp.where(
            dot(change, last) < -0.5 * norm(change) * norm(last), 4 * caution, jnp.maximum(0.7 * caution, 1)
        )
        moved = integration.advance(model, q, jnp.zeros_like(q), speed, jnp.ones_like(caution))[0]
        return moved, change, caution, lax.stop_gradient(norm(change))

    @jax.checkpoint
    def unless_ended(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        goes_on = carry[-1] > LEAST_STEP
        return lax.cond(tile_any(goes_on), lambda: choose(goes_on, advance(number, *carry), carry), lambda: carry)

    one = jnp.ones((), q.dtype)
    q = lax.fori_loop(
        0, plan.iterations + CLOSING_STEPS, unless_ended, (q, jnp.zeros(len(plan.dofs), q.dtype), one, one)
    )[0]
    frames = kinematics.frames(model, q)
    (error, _), (length, _, low, high) = _misses(model, frames, plan, mounts, targets), _constraints(model, q, frames)
    worst = jnp.max(jnp.abs(clamp(length, low, high) - length), initial=0)
    return q, norm(error[:, :3]).max(), norm(error[:, 3:]).max(), worst


def inverse_kinematics(
    model: Model,
    state: State,
    *,
    sites: Mapping[str, ArrayLike] | None = None,
    bodies: Mapping[str, ArrayLike] | None = None,
    fixed: Collection[str] = (),
    floating: bool = False,
    iterations: int = 100,
) -> Reach:
    """Joint positions near those of `state` that put frames at their targets.

    Limits, couplings and loop closures come first, and the targets are met as well as those allow. Collisions do not
    count. The search is local, so look at the errors, and try other starts under `vmap` if they are large.

    Args:
        model: The world's model.
        state: Where the search starts.
        sites: Targets in the world, by a site's name: a position [3] in m, an xyzw quaternion [4], or a pose [7].
        bodies: The same for the frames of bodies.
        fixed: The names of joints that stay as they are.
        floating: Whether free joints move too, such as a legged robot's base.
        iterations: The most steps towards the targets.

    Returns:
        The new state and the errors that are left, which are differentiable. Conflicting errors weigh 1 m as 1 rad.
    """
    validate.check_state(model, state)
    topology, identity = model.topology, jnp.array([0, 0, 0, 0, 0, 0, 1], state.joint_q.dtype)
    if isinstance(fixed, str) or not (sites or bodies) or iterations < 1:
        raise ValueError(
            "inverse_kinematics needs sites= or bodies=, a list of names for fixed=, and iterations from 1"
        )
    shapes = [topology.site_shape[model.site_id(name)] for name in sites or {}]
    carriers = [*topology.shape_body[shapes], *map(model.body_id, bodies or {})]
    mounts = jnp.stack([*(model.shape_transform[x] for x in shapes), *[identity] * len(bodies or {})])
    targets, rows = [], []
    for index, (name, given) in enumerate([*(sites or {}).items(), *(bodies or {}).items()]):
        if (target := jnp.asarray(given)).ndim != 1 or len(target) not in PARTS:
            raise ValueError(f"the target of {name!r} needs 3, 4 or 7 numbers, not the shape {target.shape}")
        first = PARTS[len(target)][0]
        targets.append(identity.at[first : first + len(target)].set(target))
        rows += [6 * index + row for row in PARTS[len(target)]]
    moves = ~topology.dof_closes_loop & ~topology.dof_is_kinematic
    moves &= floating | ~tree_of(topology).dof_is_free
    for name in fixed:
        moves[model.dofs(name)] = False
    if not moves.any():
        raise ValueError("no joint is left to move; name fewer in fixed=, or use floating=True")
    carriers = [int(body) % (topology.body_count + 1) for body in carriers]
    plan = Plan(tuple(carriers), tuple(rows), tuple(np.flatnonzero(moves).tolist()), iterations)
    q, *errors = _inverse_kinematics(model, state, mounts, jnp.stack(targets), plan=plan)
    return Reach(state.replace(joint_q=q), *errors)
