"""Solve the bilateral rows once, as a block, and keep the other rows from disturbing them."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.options import Options
from steel_jax.data.topology import FrictionMix, Topology
from steel_jax.data.tree import tree_of
from steel_jax.math.factor import solve_positive
from steel_jax.math.vectors import diagonal, dot, matvec, matvec_transposed
from steel_jax.rows.bilateral import Equalities, closure_rows
from steel_jax.rows.context import Elimination, StepContext

STEEL_ROW_CAP = 8
REGULARISATION = 1e-3
"""Relative to each row's own response. It keeps nearly dependent rows solvable."""


def is_active(topology: Topology, options: Options) -> bool:
    """Whether to pre-eliminate. With `steel_preelimination_limits`, warns where Steel would give up."""
    tree = tree_of(topology)
    joints, present = closure_rows(topology)
    owners = np.repeat(topology.joint_child[joints], present.sum(1))
    if options.bilateral_preelimination_include_mimics:
        owners = np.concatenate([owners, tree.dof_body[topology.mimic_dofs[:, 0]]])
    tendons = options.bilateral_preelimination_include_mimics and topology.tendon_equality_count
    wanted = options.enable_bilateral_preelimination
    if wanted is None:
        # Sweeps alone leave a gripper's linkage open by millimetres. Models that are not from files keep Steel's rules.
        wanted = bool(len(joints)) and topology.friction_mix != FrictionMix.STEEL
    if not wanted or not (len(owners) or tendons):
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


def joined(groups: list[Equalities]) -> Equalities:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *groups)


def eliminate(context: StepContext, block: Equalities) -> Elimination:
    rows = block.axes.scaled
    softness = REGULARISATION * dot(rows, rows) + jnp.maximum(context.options.cfm, 1e-7)
    return Elimination(rows, solve_positive(dot(rows[:, None], rows[None]) + diagonal(softness), rows))


def satisfy(context: StepContext, block: Equalities, change: Array) -> Array:
    """The trees' scaled velocity `change`, moved the least way that meets the block's rows."""
    assert context.elimination is not None
    residual = block.axes.speed - block.target(context) + matvec(block.axes.scaled, change)
    return change - matvec_transposed(context.elimination.solved, residual)
