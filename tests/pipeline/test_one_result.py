"""A result depends on the numbers alone: not on spare capacity, nor on whether the model is traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from examples.pile import pile
from steel_jax.adapters import load_model, model_from_newton
from steel_jax.collision import neighbours
from steel_jax.pipeline.pruning import pruned
from tests import scenes
from tests.running import data_file, run, start
from tests.scenes import DT, Shape

PLAIN = {"enable_restitution": False}


@pytest.mark.parametrize("size", [3, 200])
def test_search_among_neighbours_agrees_with_brute_force(size):
    @jax.jit
    def search(keys, among, mine, theirs):
        found = neighbours.neighbours(keys, among)
        above = found.first(lambda _, its: its > mine, theirs, -1)
        return above[0], *found.nearest(lambda _, its: jnp.abs(its - mine), theirs)

    rng = np.random.default_rng(0)
    for kinds in (2, 15, 400):
        # Multiples of the table's size share a bucket.
        pool = np.append(rng.integers(0, 6, kinds) * (4 * size + 1) + rng.integers(0, kinds, kinds), -1)
        keys, among = rng.choice(pool, 50), rng.choice(pool, size)
        mine, theirs = (rng.integers(0, 9, count).astype("f") for count in (50, size))
        same = (keys[:, None] == among) & (among >= 0)
        above, apart = same & (theirs > mine[:, None]), np.where(same, np.abs(theirs - mine[:, None]), np.inf)
        expected = np.where(above.any(1), above.argmax(1), -1), apart.argmin(1), apart.min(1)
        jax.tree.map(np.testing.assert_array_equal, search(keys, among, mine, theirs), expected)


def rafts(on_terrain):
    """Two bodies of three boxes in a row slide and spin. Boxes high above make candidates for many more slots."""
    scene, near = scenes.builder(), Shape(mu=0.4, gap=0.004)
    if on_terrain:
        scenes.add_terrain(scene, scenes.terrain("hfield", scenes.hills(2, 0.1, 0.002), 2), cfg=near)
    else:
        scene.add_ground_plane(cfg=near)
    for y in (-0.3, 0.3):
        body = scene.add_body(xform=scenes.pose((0, y, 0.022), (0, 0, y)))
        for x, width in ((-0.1, 0.04), (0, 0.06), (0.1, 0.03)):
            scenes.add_shape(scene, body, "box", (0.05, width, 0.02), xform=scenes.pose((x, 0, 0)), cfg=near)
    for z in range(5, 10):
        scenes.add_shape(scene, scene.add_body(xform=scenes.pose((0, 0, z))), "box", (0.05, 0.05, 0.05), cfg=near)
    return model_from_newton(scene.finalize()), {0: (0.6, 0.1, 0, 0, 0, 3), 6: (-0.2, 0.3, 0, 0, 0, -1)}


CROWDS = {
    "rafts": (lambda: rafts(False), 30, 300),
    "terrain": (lambda: rafts(True), 80, 200),
    "robot": (lambda: (load_model(data_file("go2/go2.xml"), ground=True), {0: (0.3, 0.1, 0, 0, 0, 0.5)}), 48, 120),
    "pile": (lambda: (model_from_newton(pile(20, 3, rolling=False).finalize()), {}), 200, 500),
}


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", CROWDS)
def test_spare_capacity_changes_no_result(name):
    make, *capacities = CROWDS[name]
    (model, speeds), options = make(), sj.Options(contact_warmstart=True, **PLAIN)
    sized = [jax.tree.map(lambda x: x.astype(float), model.with_contact_capacity(n)) for n in capacities]
    tight, spare = (run(each, start(each, qd=speeds), 200, options=options) for each in sized)
    assert not tight.status.overflow and np.count_nonzero(tight.memory.held) >= 2
    np.testing.assert_allclose(spare.joint_qd, tight.joint_qd, atol=1e-9)
    np.testing.assert_allclose(spare.joint_q, tight.joint_q, atol=1e-9)


@pytest.mark.slow
def test_ball_struck_into_a_third_meets_it_with_or_without_a_broad_phase():
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    for x, density in [(0, 1e5), (0.101, 100), (0.231, 1e3), *((5 + i, 1e3) for i in range(17))]:
        ball = scene.add_body(xform=scenes.pose((x, 0, 0)))
        scenes.add_shape(scene, ball, "sphere", (0.05,), cfg=Shape(density=density, restitution=1.0))
    model, options = model_from_newton(scene.finalize()), sj.Options(time_of_impact=False)
    sized = [model.with_contact_capacity(n) for n in (24, 100)]
    tight, spare = (run(each, start(each, qd={0: 5.0}), 2, options=options) for each in sized)
    np.testing.assert_allclose(tight.joint_qd, spare.joint_qd, atol=1e-5)


@pytest.mark.slow
def test_a_patch_of_many_contacts_stops_a_body_where_coulomb_does():
    scene, rough = scenes.builder(), Shape(mu=0.3)
    scene.add_ground_plane(cfg=rough)
    body = scene.add_body(xform=scenes.pose((0, 0, 0.02)))
    for angle in np.linspace(0, np.pi, 16, endpoint=False):
        scenes.add_shape(scene, body, "box", (0.2, 0.02, 0.02), xform=scenes.pose(rpy=(0, 0, angle)), cfg=rough)
    model = model_from_newton(scene.finalize(), contact_capacity=128)
    for steady, anchors in ((True, 64), (False, 2)):
        last = run(model, start(model, qd={0: 1.5}), 240, options=sj.Options(steady_friction=steady, **PLAIN))
        assert last.joint_q[0] == pytest.approx(1.5**2 / (2 * 0.3 * 9.81), rel=0.015)
        assert np.count_nonzero(last.memory.held) == anchors


@pytest.mark.slow
def test_stand_ins_for_no_limit_are_none_in_a_traced_model():
    scene = scenes.builder(gravity=(0.0, 0.0, 0.0))
    for x in range(3):
        rotor = scene.add_link()
        scene.add_shape_sphere(rotor, radius=0.1, cfg=Shape(has_shape_collision=False))
        scene.add_articulation([scene.add_joint_prismatic(-1, rotor, parent_xform=scenes.pose((0, x, 0)))])
    model, options = model_from_newton(scene.finalize()), sj.Options(**PLAIN)
    idle = pruned(model, options)
    assert not (idle.enable_joint_limits or idle.enable_joint_velocity_limits or idle.enable_joint_friction)
    state = start(model, qd={0: (3e6, -2e10, 1e13)})
    closed = jax.jit(lambda state: sj.step(model, state, model.control(), DT, options))(state)
    for last in (closed, run(model, state, 1, options=options)):
        np.testing.assert_array_equal(last.joint_qd, state.joint_qd)
    # A real limit on one joint keeps the rows, and makes none of the others' stand-ins.
    limited = model.replace(joint_velocity_limit=model.joint_velocity_limit.at[2].set(5.0))
    np.testing.assert_allclose(run(limited, state, 1, options=options).joint_qd, [3e6, -2e10, 5], rtol=1e-6)
