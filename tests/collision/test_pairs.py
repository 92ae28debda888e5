"""Every pair of convex shapes against a brute-force search over support functions."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steel_jax.adapters import model_from_newton
from steel_jax.collision import convex_pairs, pairs
from steel_jax.collision.convex_manifold import SearchLimits
from steel_jax.collision.geom import Geom
from steel_jax.collision.pieces import as_convex, pieces_of
from steel_jax.data.topology import ShapeType as Kind
from tests import scenes
from tests.collision.brute_force import gap_along, separation
from tests.running import QUICKLY, all_finite, approx

NAMES = dict(zip(pairs.CONVEX_KINDS, ("sphere", "capsule", "ellipsoid", "cylinder", "cone", "box", "hull")))
KINDS = [*itertools.product([Kind.PLANE], NAMES), *itertools.combinations_with_replacement(NAMES, 2)]
KINDS = [kinds[::-1] if kinds[::-1] in pairs.FORMULAS else kinds for kinds in KINDS]
SEARCHED = Kind.ELLIPSOID, Kind.CONE, Kind.CONVEX_MESH
PAIRS = pytest.mark.parametrize("kinds", KINDS, ids=lambda kinds: "-".join(kind.name for kind in kinds))


@functools.cache
def two_of_each():
    scene = scenes.builder()
    scene.add_ground_plane()
    for name in 2 * [*NAMES.values()]:
        scenes.add_shape(scene, scene.add_body(), name, (1, 1, 1))
    return model_from_newton(scene.finalize())


@functools.cache
def meeting_only(kind):
    """Where all searches are with a plane, or all with a sphere, each has a shorter way."""
    scene = scenes.builder()
    scene.add_ground_plane() if kind == Kind.PLANE else scenes.add_shape(scene, -1, NAMES[kind], (1, 1, 1))
    body = scene.add_body()
    for other in SEARCHED:
        scenes.add_shape(scene, body, NAMES[other], (1, 1, 1))
    return model_from_newton(scene.finalize())


def model_with(only):
    return two_of_each() if only is None else meeting_only(only)


def search(method, only, pair, inputs):
    """The searched contacts of two pieces of a model, placed as the solids of `inputs`."""
    *placed, vertices = inputs
    model = model_with(only).astype(vertices.dtype)
    model = model.replace(hull_vertices=model.hull_vertices + vertices)
    is_first = np.arange(len(pieces_of(model.topology).kind)) == pair[0]
    solids = jax.tree.map(lambda a, b: jax.vmap(jnp.where, (0, None, None))(is_first, a, b), *placed)
    group = next(group for group in pairs.grouped(model.topology) if group.method is method)
    shapes, size = as_convex(model, solids), jnp.full(1, 0.1, vertices.dtype)
    fixed, scope = jax.lax.stop_gradient((model, solids, shapes)), SearchLimits(size, size, 0 * size)
    found = convex_pairs.find(*fixed, group, pair[None], jnp.ones(1, bool), scope)
    return convex_pairs.exact(
        model, solids, shapes, found.features(np.arange(found.manifold.gap.size, dtype=np.int32))
    )[0]


@functools.cache
def compiled(method, only):
    def with_slope(pair, inputs, change):
        function = (
            (lambda inputs: method.function(*inputs[:2]))
            if isinstance(method, pairs.Formula)
            else functools.partial(search, method, only, pair)
        )
        found, slope = jax.jvp(function, (inputs,), (change,))
        return found, slope[:3]

    return jax.jit(with_slope, compiler_options=QUICKLY)


def collide(kinds, first, second, change=None, h=0.0, only=None):
    """The manifold after moving `h` along `change`, and its slope."""
    kind = pieces_of(model_with(only).topology).kind
    pair = np.int32([np.flatnonzero(kind == kinds[0])[0], np.flatnonzero(kind == kinds[1])[-1]])
    inputs = first, second, np.zeros(scenes.GEM.shape, first.scale.dtype)
    change = jax.tree.map(np.ones_like, inputs) if change is None else change
    inputs = jax.tree.map(lambda x, d: x + h * d, inputs, change)
    return compiled(pairs.method_for(kinds, pairs.FORMULAS), only)(pair, inputs, change)


def touching(kinds, rng, depth):
    """Two shapes in random poses, some of them thin, moved until they overlap by about `depth`."""
    first, second = (
        Geom(np.zeros(3), Rotation.random(rng=rng).as_matrix(), 10 ** rng.uniform(-1.8, -0.7, 3) * (kind != Kind.PLANE))
        for kind in kinds
    )
    second = second._replace(position=0.6 * Rotation.random(rng=rng).apply([0, 0, 1]))
    gap, normal = separation(kinds, first, second)
    aside = np.cross(normal, rng.normal(0, 0.03, 3))
    second = second._replace(position=second.position - (gap - 0.01) * normal + aside)
    gap, normal = separation(kinds, first, second)
    return first, second._replace(position=second.position - (gap + depth) * normal)


def deepest_agrees(kinds, first, second, found, gap):
    deepest = np.argmin(np.where(found.valid, found.gap, np.inf))
    assert found.valid[deepest]
    along = gap_along(kinds, first, second, np.asarray(found.normal[deepest]))
    assert found.gap[deepest] == approx(along, abs=1e-6)
    assert along == approx(gap, abs=1e-6)
    return deepest


@PAIRS
def test_depth_normal_and_derivative_at_random_touches(kinds, x64):
    check_random_touches(kinds)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", list(itertools.product((Kind.PLANE, Kind.SPHERE), SEARCHED)), ids=str)
def test_the_same_in_a_model_that_searches_only_planes_or_only_spheres(kinds, x64):
    check_random_touches(kinds, only=kinds[0])


def check_random_touches(kinds, only=None):
    rng = np.random.default_rng(1)
    for depth in (5e-4, -5e-4, 0.0, 2e-3) * 2:
        first, second = touching(kinds, rng, depth)
        gap, _ = separation(kinds, first, second)
        change = (
            *(
                Geom(
                    rng.normal(size=3),
                    solid.axes @ np.cross(np.eye(3), rng.normal(size=3)),
                    solid.scale * rng.normal(size=3),
                )
                for solid in (first, second)
            ),
            np.asarray(two_of_each().hull_vertices[0], float) @ rng.normal(size=(3, 3)),  # keeps flat faces flat
        )
        (found, slopes), (low, _), (high, _) = (
            collide(kinds, first, second, change, h, only) for h in (0.0, -1e-7, 1e-7)
        )
        deepest = deepest_agrees(kinds, first, second, found, gap)
        for slope, below, above in zip(slopes, low, high) if depth else ():
            np.testing.assert_allclose(slope[deepest], (above - below)[deepest] / 2e-7, rtol=1e-3, atol=1e-3)
        if kinds not in pairs.FORMULAS:
            single = jax.tree.map(np.float32, (first, second))
            deepest_agrees(kinds, first, second, collide(kinds, *single, only=only)[0], gap)


@PAIRS
def test_aligned_and_concentric_shapes_have_the_right_depth_and_finite_derivatives(kinds, x64):
    sideways = np.eye(3)[[1, 2, 0]]
    for offset in (
        [0, 0, 0.2],
        [0.2, 0, 0],
        [0.05, 0, 0.199],
        [0.2, 0.2, 0],
        [0.2, 0.2, 0.2],
        [0.1, 0.1, 0.1],
        [0, 0, 0],
    ):
        for axes in (np.eye(3), sideways):
            first = Geom(np.zeros(3), np.eye(3), np.full(3, 0.1 * (kinds[0] != Kind.PLANE)))
            second = Geom(np.array(offset, float), axes, np.full(3, 0.1))
            found, slopes = collide(kinds, first, second)
            assert all_finite((found, slopes))
            np.testing.assert_allclose(jnp.linalg.norm(found.normal[found.valid], axis=1), 1, atol=1e-9)
            if abs(gap := separation(kinds, first, second)[0]) < 2e-3:
                deepest_agrees(kinds, first, second, found, gap)
