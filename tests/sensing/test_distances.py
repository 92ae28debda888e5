import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.test_util import check_grads

import steel_jax as sj
from steel_jax.adapters import model_from_mujoco
from steel_jax.adapters.mjcf.coordinates import from_qpos
from tests import scenes
from tests.running import approx, run

KINDS = ("sphere", "capsule", "box", "box", "cylinder", "ellipsoid", "mesh")


def scattered(worlds):
    geoms = [f'type="{x}" ' + ('mesh="gem"' if x == "mesh" else 'size="0.1 0.15 0.2"') for x in KINDS]
    bodies = "".join(f'<body><freejoint/><geom name="g{i}" {x}/></body>' for i, x in enumerate(geoms))
    m = mujoco.MjModel.from_xml_string(f"""<mujoco><option ccd_tolerance="1e-10" ccd_iterations="500"/>
        <asset><mesh name="gem" vertex="{" ".join(map(str, 0.15 * scenes.GEM.ravel()))}"/></asset>
        <worldbody><geom name="g{len(KINDS)}" type="plane" size="0 0 1" pos="0 0 -0.5"/>
        {bodies}</worldbody></mujoco>""")
    qpos = np.random.default_rng(0).normal(size=(worlds, len(KINDS), 7)) * [0.3, 0.3, 0.2, 1, 1, 1, 1]
    qpos[..., 3:] /= np.linalg.norm(qpos[..., 3:], axis=-1, keepdims=True)
    return (
        m,
        model_from_mujoco(m),
        qpos.reshape(worlds, -1),
        list(itertools.combinations([f"g{i}" for i in range(m.ngeom)], 2)),
    )


@pytest.mark.slow
def test_distances_and_nearest_points_of_all_kinds_are_mujocos():
    m, model, qpos, pairs = scattered(32)
    q = jnp.asarray(from_qpos(m, model.topology, qpos), jnp.float32)
    ours = jax.device_get(jax.vmap(lambda q: sj.distances(model, model.state().replace(joint_q=q), pairs))(q))
    d, theirs = mujoco.MjData(m), np.zeros((len(q), len(pairs), 7))
    for d.qpos, world in zip(qpos, theirs):
        mujoco.mj_kinematics(m, d)
        for pair, row in zip(pairs, world):
            row[0] = mujoco.mj_geomDistance(m, d, *(m.geom(x).id for x in pair), 10, row[1:])
    apart, shallow = theirs[..., 0] > 0, theirs[..., 0] > -0.02
    assert 0.03 < np.mean(~apart) < 0.5
    np.testing.assert_allclose(ours.distance[shallow], theirs[shallow, 0], atol=1e-4)
    np.testing.assert_allclose(ours.points[apart].reshape(-1, 6), theirs[apart, 1:], atol=5e-3)
    assert np.all(ours.distance[~apart] < 0) and np.median(np.abs(ours.distance - theirs[..., 0])[~apart]) < 1e-5


@pytest.mark.slow
def test_gradients_match_differences(x64):
    m, model, qpos, pairs = scattered(1)
    model = model.astype(float)

    @jax.jit
    def nearest(q, scale):
        return sj.distances(
            model.replace(shape_scale=scale * model.shape_scale), model.state().replace(joint_q=q), pairs
        )

    check_grads(
        nearest,
        (from_qpos(m, model.topology, qpos[0]), np.ones(model.shape_scale.shape)),
        1,
        modes=["rev"],
        eps=1e-6,
        rtol=1e-3,
    )


ROBOT = """<body name="trunk" pos="0 0 1"><freejoint/><geom name="belly" size="0.3"/>
    <body name="left_foot" pos="0 0.5 0"><geom name="heel" size="0.1"/>
    <geom name="toe" size="0.1" pos="0.2 0 0"/></body></body>
    <body name="ball" pos="1 0.5 1"><freejoint/><geom name="round" size="0.2"/></body>"""


def test_a_side_is_a_shape_a_body_a_pattern_or_a_list():
    model = scenes.mjcf(ROBOT)
    found = sj.distances(
        model, model.state(), [("left_foot", "ball"), ("round", ["heel"]), ("ball", "*"), ("belly", "ball")], 0.61
    )
    assert found.distance == approx([0.5, 0.61, 0.5, 0.61])
    assert found.points[0].ravel() == approx([0.3, 0.5, 1, 0.8, 0.5, 1]) and found.normal[2] == approx([-1, 0, 0])
    with pytest.raises(ValueError, match="two different shapes"):
        sj.distances(model, model.state(), [("ball", "round")])
    with pytest.raises(KeyError, match="gives no shape"):
        model.shape_ids("*hand*")


def test_only_the_chosen_shapes_collide():
    model = scenes.mjcf(
        ROBOT,
        rest='<contact><pair geom1="belly" geom2="round"/><pair geom1="toe" geom2="round" friction="2 2"/></contact>',
    )

    def names(model):
        return {
            frozenset(model.topology.shape_label[x].rpartition("/")[2] for x in pair)
            for pair in model.topology.shape_pairs
        }

    feet = model.with_collisions("*foot*")
    assert names(feet) == {pair for pair in names(model) if pair & {"heel", "toe"}}
    assert feet.pair_friction[:, 0] == approx([2])
    assert names(model.with_collisions("*foot", against="ball", without="heel")) == {frozenset(("toe", "round"))}
    assert run(feet, feet.state(), 200).joint_q[9] < -1, "the ball falls through the floor"
