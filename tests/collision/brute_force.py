"""Depths and normals by a plain search over directions, in NumPy."""

import functools

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from steel_jax.data.topology import ShapeType as Kind
from tests.scenes import GEM

DIRECTIONS = Rotation.random(3000, rng=0).apply([0, 0, 1])


def reach(kind, solid, directions):
    """How far the shape extends from its centre along unit directions."""
    local, (radius, half, _) = directions @ solid.axes.T, solid.scale
    along, across = half * local[..., 2], radius * np.hypot(local[..., 0], local[..., 1])
    return {
        Kind.PLANE: lambda: 0 * along,
        Kind.SPHERE: lambda: radius + 0 * along,
        Kind.CAPSULE: lambda: radius + np.abs(along),
        Kind.CYLINDER: lambda: across + np.abs(along),
        Kind.CONE: lambda: np.maximum(across - along, along),
        Kind.ELLIPSOID: lambda: np.linalg.norm(local * solid.scale, axis=-1),
        Kind.BOX: lambda: np.abs(local) @ solid.scale,
        Kind.CONVEX_MESH: lambda: np.max(local * solid.scale @ GEM.T, -1),
    }[kind]()


def gap_along(kinds, first, second, directions):
    directions = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    apart = directions @ (second.position - first.position)
    return apart - reach(kinds[0], first, directions) - reach(kinds[1], second, -directions)


def widest(gap):
    """The largest value of `gap` over unit directions, and that direction."""
    best = DIRECTIONS[np.argmax(gap(DIRECTIONS))]
    for _ in range(2):
        best = minimize(lambda n: -gap(n), best, method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9}).x
    return gap(best), best / np.linalg.norm(best)


def separation(kinds, first, second):
    gap = functools.partial(gap_along, kinds, first, second)
    return (gap(first.axes[2]), first.axes[2]) if kinds[0] == Kind.PLANE else widest(gap)
