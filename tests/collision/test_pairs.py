"""Each pair function against a brute-force search over support functions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from steel_jax.collision.pairs import COLLIDERS
from steel_jax.collision.solid import Solid
from steel_jax.topology import ShapeType as Kind
from tests.running import all_finite, approx

PAIRS = pytest.mark.parametrize("kinds", COLLIDERS, ids=lambda kinds: "-".join(kind.name for kind in kinds))
DIRECTIONS = Rotation.random(3000, rng=0).apply([0, 0, 1])


def reach(kind, solid, directions):
    """How far the shape extends from its centre along unit directions."""
    local = directions @ solid.axes.T
    radius, along = solid.scale[0], solid.scale[1] * np.abs(local[..., 2])
    return {
        Kind.PLANE: 0 * along,
        Kind.SPHERE: radius + 0 * along,
        Kind.CAPSULE: radius + along,
        Kind.CYLINDER: radius * np.linalg.norm(local[..., :2], axis=-1) + along,
        Kind.BOX: np.abs(local) @ solid.scale,
    }[kind]


def gap_along(kinds, first, second, directions):
    directions = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return (
        directions @ (second.position - first.position)
        - reach(kinds[0], first, directions)
        - reach(kinds[1], second, directions)
    )


def brute_force(kinds, first, second):
    gap = functools.partial(gap_along, kinds, first, second)
    if kinds[0] == Kind.PLANE:
        return gap(first.axes[2]), first.axes[2]
    best = DIRECTIONS[np.argmax(gap(DIRECTIONS))]
    for _ in range(2):
        best = minimize(lambda n: -gap(n), best, method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-10}).x
    return gap(best), best / np.linalg.norm(best)


def touching(kinds, rng, depth):
    """Two shapes in random poses, moved until they overlap by about `depth`."""
    first, second = (
        Solid(
            np.zeros(3),
            Rotation.random(rng=rng).as_matrix(),
            rng.uniform(0.05, 0.15, 3) * (kind != Kind.PLANE),
        )
        for kind in kinds
    )
    second = second._replace(position=0.5 * Rotation.random(rng=rng).apply([0, 0, 1]))
    gap, normal = brute_force(kinds, first, second)
    return first, second._replace(position=second.position - (gap + depth) * normal)


@functools.cache
def with_jacobian(kinds):
    def flat(first, second):
        manifold = COLLIDERS[kinds].function(first, second)
        return manifold[:3], manifold

    return jax.jit(jax.jacrev(flat, (0, 1), has_aux=True))


@PAIRS
def test_depth_normal_and_derivative_at_random_touches(kinds, x64):
    rng = np.random.default_rng(1)
    for _ in range(25):
        first, second = touching(kinds, rng, 5e-4)
        gap, _ = brute_force(kinds, first, second)
        jacobian, found = with_jacobian(kinds)(first, second)
        assert found.gap.shape == (COLLIDERS[kinds].points,)
        deepest = np.argmin(np.where(found.valid, found.gap, np.inf))
        assert found.valid[deepest]
        assert found.gap[deepest] == approx(gap, abs=2.5e-4)
        assert gap_along(kinds, first, second, np.asarray(found.normal[deepest])) == approx(gap, abs=2.5e-4)

        move = [
            Solid(
                rng.normal(size=3),
                solid.axes @ np.cross(np.eye(3), rng.normal(size=3)),
                solid.scale * rng.normal(size=3),
            )
            for solid in (first, second)
        ]
        low, high = (
            with_jacobian(kinds)(*jax.tree.map(lambda x, d, h=h: x + h * d, [first, second], move))[1]
            for h in (-1e-6, 1e-6)
        )
        for field in range(3):
            slope = sum(
                np.tensordot(a, b, b.ndim) for a, b in zip(jax.tree.leaves(jacobian[field]), jax.tree.leaves(move))
            )
            np.testing.assert_allclose(slope[deepest], (high[field] - low[field])[deepest] / 2e-6, rtol=1e-3, atol=1e-3)


@PAIRS
def test_aligned_and_concentric_shapes_have_finite_derivatives(kinds, x64):
    sideways = np.eye(3)[[1, 2, 0]]
    for offset in ([0, 0, 0], [0, 0, 0.2], [0.2, 0, 0], [0.2, 0.2, 0], [0.2, 0.2, 0.2], [0.1, 0.1, 0.1]):
        for axes in (np.eye(3), sideways):
            jacobian, found = with_jacobian(kinds)(
                Solid(np.zeros(3), np.eye(3), np.full(3, 0.1)),
                Solid(np.array(offset, float), axes, np.full(3, 0.1)),
            )
            assert all_finite((jacobian, found))
            np.testing.assert_allclose(jnp.linalg.norm(found.normal, axis=1), 1, atol=1e-9)
