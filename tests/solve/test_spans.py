"""Cutting sparse rows into dense runs changes no sweep and no gradient."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.rows.scalar import RowJacobians, speed_rows
from steel_jax.solve.spans import spans_of
from steel_jax.solve.sweep import sweep


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_limbs_swept_apart_equal_the_dense_sweep():
    rng = np.random.default_rng(0)
    pattern = np.c_[np.ones((18, 6)), np.kron(np.eye(3), np.tri(6))] > 0
    spans = spans_of(pattern)
    assert [(span.start, len(span.columns)) for span in spans] == [(0, 12), (6, 12), (12, 12)]

    def loss(scaled, speed, spans):
        axes = RowJacobians(scaled * pattern, speed, spans=spans)
        rows = speed_rows(axes, 1 / axes.delassus, -0.5, 0.5)
        change, (impulse,) = sweep([rows], ScaledVelocity(jnp.zeros(24), jnp.zeros((0, 6))), 4)
        return jnp.sum(jnp.sin(change.tree)) + jnp.sum(impulse**2)

    args = rng.normal(size=pattern.shape), rng.normal(size=18)
    cut, whole = (jax.value_and_grad(loss, (0, 1))(*args, x) for x in (spans, ()))
    assert whole[0] != 0
    chex.assert_trees_all_close(cut, whole, atol=1e-12)
