"""The users' own families of rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from steel_jax.data.extensions import RowFamily
from steel_jax.dynamics import force_laws
from steel_jax.dynamics.effort import UNBOUNDED, finite
from steel_jax.dynamics.mass_factor import scaled_force
from steel_jax.math.indexing import counter
from steel_jax.math.vectors import matvec, norm
from steel_jax.rows.context import StepContext
from steel_jax.rows.scalar import RowJacobians, effective_mass_of, speed_rows
from steel_jax.rows.scale import of_dofs
from steel_jax.solve.records import Block, Rows, Support


class SpeedRows(NamedTuple):
    """What a `RowFamily` gives: rows that keep `jacobian @ joint_qd` between `low` and `high` at the step's end.

    Equal ends make an equality. Each field but the first is a scalar or [row].

    Attributes:
        jacobian: [row, dof].
        low: The least speed. By default there is none.
        high: The greatest speed. By default there is none.
        max_force: The most that a row exerts, in N or N m. By default there is no limit.
    """

    jacobian: Any
    low: Any = -UNBOUNDED
    high: Any = UNBOUNDED
    max_force: Any = UNBOUNDED


def _evaluated(family: RowFamily, now: force_laws.Instant) -> SpeedRows:
    jacobian, *others = force_laws.call(family, now, SpeedRows)
    if jacobian.shape[1:] != now.joint_qd.shape or any(x.shape not in ((), jacobian.shape[:1]) for x in others):
        raise ValueError(
            f"{force_laws.name_of(family)} must give a jacobian [row, {len(now.joint_qd)}] and bounds that are scalars "
            f"or [row], not {[x.shape for x in (jacobian, *others)]}"
        )
    return SpeedRows(jacobian, *(jnp.broadcast_to(finite(x), len(jacobian)) for x in others))


def custom_rows(context: StepContext) -> Rows | None:
    """The rows of each `RowFamily` in the options. Each may act on all trees and free bodies."""
    model, options = context.model, context.options
    if not (families := options.extensions_of(RowFamily)):
        return None
    now = force_laws.instant(model, options, context.control, context.dt, context.q, context.qd, context.frames)
    jacobian, low, high, force = jax.tree.map(lambda *x: jnp.concatenate(x), *(_evaluated(x, now) for x in families))
    if not (count := len(jacobian)):
        return None
    tree, free = jax.vmap(lambda row: scaled_force(model, context.mass_factor, row))(jacobian)
    pushed = tree if context.elimination is None else context.elimination.project(tree)
    scaled, response = (jnp.concatenate([x, free.reshape(count, -1)], 1) for x in (tree, pushed))
    joined = RowJacobians(scaled, matvec(jacobian, context.predicted), response, scale=norm(jacobian * of_dofs(model)))
    bound = jnp.where(force < UNBOUNDED, force * context.force_dt, UNBOUNDED)

    def block(tree: jax.Array) -> Block:
        return Block(*(x[:, None] if x.size else None for x in (tree, free)))

    return speed_rows(joined, effective_mass_of(context, joined), low, high, bound).replace(
        jacobian=block(tree),
        response=None if context.elimination is None else block(pushed),
        support=Support(bodies=jnp.broadcast_to(counter(free.shape[1]), free.shape[:2]) if free.size else None),
    )
