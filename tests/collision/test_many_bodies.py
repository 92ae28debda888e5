import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from examples.pile import pile
from steel_jax.adapters import model_from_newton
from steel_jax.collision import broad_phase, candidates, ordering, pairs
from tests import scenes
from tests.running import run, start


@pytest.mark.slow
def test_forty_objects_settle_in_a_bin():
    model = model_from_newton(pile().finalize())
    last = run(model, model.state(), 1600)
    sj.check(last)
    places, speeds = last.joint_q.reshape(-1, 7)[:, :3], np.linalg.norm(last.joint_qd.reshape(-1, 6)[:, :3], axis=1)
    assert np.abs(places[:, :2]).max() < 0.2 and places[:, 2].min() > 0.014 and 0.08 < places[:, 2].max() < 0.3
    assert np.median(speeds) < 2e-3 and speeds.max() < 0.05
    assert last.memory.gap.min() > -2e-3


def towers(count):
    scene, rng = scenes.builder(), np.random.default_rng(0)
    scene.add_ground_plane()
    for tower, level in np.ndindex(count, 4):
        pose = scenes.pose((tower + rng.normal(0, 0.005), 0, 0.05 + 0.1 * level), (0, 0, rng.normal(0, 0.1)))
        scenes.add_shape(scene, scene.add_body(xform=pose), "box", (0.06, 0.04, 0.05))
    return model_from_newton(scene.finalize())


@pytest.mark.slow
def test_tower_among_many_moves_as_it_does_alone_and_a_crowd_is_flagged():
    one, many, options = towers(1), towers(5), sj.Options(contact_warmstart=True, contact_warmstart_decay=0.9)
    assert candidates.pair_budget(many.topology, pairs.grouped(many.topology)[-1]) < 100
    alone, among = (run(model, model.state(), 3, options=options) for model in (one, many))
    np.testing.assert_allclose(among.joint_qd[:24], alone.joint_qd, atol=1e-6)
    sj.check(among := run(many, among, 240, options=options))
    np.testing.assert_allclose(among.joint_q, many.joint_q, atol=2e-3)
    assert run(many, start(many, {7 * i: (0, 0, 5) for i in range(20)}), 1, options=options).status.overflow


@pytest.mark.parametrize("budget", [10, 100])
def test_broad_phase_by_clusters_keeps_the_nearest_pairs(budget):
    rng, count = np.random.default_rng(0), 64
    center = rng.normal(0, 0.15, (count, 3)) + np.repeat(rng.normal(0, 0.5, (8, 3)), 8, 0)
    half, none, all_pairs = rng.uniform(0.02, 0.1, (count, 3)), np.zeros(count), np.argwhere(np.tri(count, k=-1).T)
    shift = rng.normal(0, 0.01, (count, 3))
    bounds = broad_phase.Bounds(
        *map(jnp.asarray, (center, np.tile(np.eye(3), (count, 1, 1)), half, none, shift, none, none))
    )
    found = jax.jit(
        lambda: broad_phase.nearby(
            bounds, all_pairs, np.arange(count) // 8, budget, 0.02, lambda _: 0.02, on_plane=False
        )
    )()
    a, b = all_pairs.T
    gaps = np.max(np.abs(center[a] - center[b]) - half[a] - half[b] - np.abs(shift[a] - shift[b]), 1)
    assert len(all_pairs) > broad_phase.CLUSTERED_PAIRS and 3 * 10 < np.sum(gaps < 0.02) < 100
    expected = np.argsort(gaps)[: min(budget, np.sum(gaps < 0.02))]
    np.testing.assert_array_equal(found.places[found.filled], np.sort(expected))
    assert (found.crowded > 0) == (budget == 10)


@pytest.mark.parametrize("size", [5, 300])
def test_ordering_agrees_with_numpy(size):
    rng = np.random.default_rng(0)
    for _ in range(5):
        x, usable = rng.integers(0, size // 2, size).astype("f"), rng.random(size) < rng.random()
        np.testing.assert_array_equal(ordering.argsort(jnp.asarray(x)), np.argsort(x, kind="stable"))
        keys = x.astype(np.int32) * 4099
        np.testing.assert_array_equal(ordering.radix_argsort(jnp.asarray(keys), 1 << 20), np.argsort(x, kind="stable"))
        places, filled, left = ordering.lowest(jnp.asarray(x), jnp.asarray(usable), size // 2)
        expected = np.argsort(np.where(usable, x, np.inf), kind="stable")[: min(size // 2, usable.sum())]
        np.testing.assert_array_equal(places[filled], np.sort(expected))
        np.testing.assert_array_equal(np.flatnonzero(left), np.setdiff1d(np.flatnonzero(usable), expected))
