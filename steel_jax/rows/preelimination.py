"""Pre-elimination: solve the bilateral rows directly, and project them out of the others (a Schur complement)."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.options import Options
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.math.factor import solve_positive
from steel_jax.math.vectors import diagonal, dot, matvec, matvec_transposed
from steel_jax.rows import couplings, tendon_armature
from steel_jax.rows.closures import closure_table
from steel_jax.rows.context import StepContext
from steel_jax.rows.equalities import Equalities
from steel_jax.rows.impedance import Spring

STEEL_ROW_CAP = 8
"""The most bilateral rows that Steel pre-eliminates in one articulation."""
REGULARISATION = 1e-3
"""A fraction of each row's own Delassus term. It keeps nearly dependent rows solvable."""
LEAST_CFM = 1e-7
"""It keeps a released row, which is all zeros, solvable."""


class Elimination(NamedTuple):
    """Pre-eliminated bilateral rows, whose scaled Jacobian is `Z` [b, tree DOF]."""

    block: Equalities
    solved: Array
    """[b, tree DOF]: `inverse(Z @ Z.T + R) @ Z`, where `R` regularises."""
    compliance: Array
    """[b]: the diagonal of `R`. A soft row's is its own, so its elimination is exact."""

    def project(self, scaled: Array) -> Array:
        """Scaled rows [..., tree DOF] without the part that the bilateral rows would cancel."""
        return scaled - matvec_transposed(self.solved, matvec(self.block.jacobians.scaled, scaled))


def is_active(topology: Topology, options: Options, *, has_armature: bool = False) -> bool:
    """Whether to pre-eliminate. With `steel_preelimination_limits`, warns where Steel would give up."""
    tree = tree_of(topology)
    joints, exists = closure_table(topology)
    owners = np.repeat(topology.joint_child[joints], exists.sum(1))
    if options.bilateral_preelimination_include_mimics:
        owners = np.concatenate([owners, tree.dof_body[topology.mimic_dofs[:, 0]]])
    tendons = options.bilateral_preelimination_include_mimics and topology.tendon_equality_count
    wanted = options.enable_bilateral_preelimination
    if wanted is None:
        # The block spans all articulations. Among many, only a closure is worth the cost of that.
        wanted = bool(len(joints)) or not tree.is_windowed
    if not wanted or not (len(owners) or tendons or has_armature):
        return False
    most = np.bincount(tree.body_root[owners]).max(initial=0)
    obstacles = {
        f"an articulation has {most} bilateral rows, and Steel takes {STEEL_ROW_CAP}": most > STEEL_ROW_CAP,
        "a loop closes on the world": np.any(topology.joint_parent[joints] < 0),
        "velocity_iterations is positive": options.velocity_iterations > 0,
    }
    reasons = [reason for reason, holds in obstacles.items() if holds]
    if options.steel_preelimination_limits and reasons:
        warnings.warn(
            f"pre-elimination is disabled, as in Steel: {'; '.join(reasons)}. "
            "Set steel_preelimination_limits=False to use it anyway.",
            stacklevel=2,
        )
        return False
    return True


def _block(context: StepContext) -> Equalities:
    """All the rows that are pre-eliminated, with the tendons' inertias and then the closures last."""
    groups = [tendon_armature.inertias(context), context.closures]
    if context.options.bilateral_preelimination_include_mimics:
        groups = [couplings.mimics(context), couplings.tendon_equalities(context), *groups]
    parts = [x._replace(scale=None) for x in groups if x]
    if any(x.spring for x in parts):
        parts = [
            x._replace(spring=x.spring or Spring(jnp.zeros(len(x.error), bool), *[0 * x.error] * 3)) for x in parts
        ]
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def eliminate(context: StepContext) -> StepContext:
    """`context` with its `elimination`, if the model and the options call for one."""
    if not is_active(context.model.topology, context.options, has_armature=context.model.tendon_armature is not None):
        return context
    block = _block(context)
    rows = block.jacobians.scaled
    softness = REGULARISATION * dot(rows, rows) + jnp.maximum(context.options.cfm, LEAST_CFM)
    if block.spring is not None:
        softness = jnp.where(block.spring.is_soft, jnp.maximum(block.spring.compliance, 0.1 * softness), softness)
    solved = solve_positive(dot(rows[:, None], rows[None]) + diagonal(softness), rows)
    return context._replace(elimination=Elimination(block, solved, softness))


def satisfy(context: StepContext, change: ScaledVelocity, *, again: bool = False) -> ScaledVelocity:
    """`change` after the least impulse that satisfies any pre-eliminated rows.

    A soft row has already given way to all that is in `change`, and `again` to its own target too.
    """
    if context.elimination is None:
        return change
    block, solved, _ = context.elimination
    own = block.jacobians.speed - block.target(context)
    residual = own + matvec(block.jacobians.scaled, change.tree)
    if block.spring is not None:
        residual = jnp.where(block.spring.is_soft, 0 if again else own, residual)
    return change._replace(tree=change.tree - matvec_transposed(solved, residual))
