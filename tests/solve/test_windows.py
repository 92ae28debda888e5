"""A world of many articulations, whose rows hold a window of the DOFs each."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_mujoco, model_from_newton
from steel_jax.data.tree import tree_of
from tests import scenes
from tests.reference import assert_parity, one_step_errors
from tests.running import run

pytestmark = pytest.mark.slow


def snakes(lengths, *, crossed):
    """Chains of capsules. If `crossed`, each falls across the one before."""
    scene = scenes.builder()
    scene.rigid_gap = 0.005
    scene.add_ground_plane()
    for number, length in enumerate(lengths):
        turn = 0.5 * np.pi * number * crossed + 0.1
        at = (0, 0, 0.03 + 0.045 * number) if crossed else (0, number, 0.03)
        links = [scene.add_link(xform=scenes.pose(at, (0, 0, turn))) for _ in range(length)]
        for link in links:
            kind = "capsule" if length < 10 else "sphere"  # Steel has room for 256 rows
            scenes.add_shape(scene, link, kind, (0.02, 0.03), xform=scenes.pose(rpy=(0, np.pi / 2, 0)))
        joints = [scene.add_joint_free(links[0])]
        for i in range(1, length):
            ends = {"parent_xform": scenes.pose((0.05, 0, 0)), "child_xform": scenes.pose((-0.05, 0, 0))}
            axis, limits = (0.0, i % 2, 1 - i % 2), {"limit_lower": -0.2, "limit_upper": 0.2}
            joints.append(scene.add_joint_revolute(links[i - 1], links[i], axis=axis, armature=1e-3, **limits, **ends))
        scene.add_articulation(joints)
    return scene.finalize()


@pytest.mark.parametrize(
    ("lengths", "windowed", "measured"),
    [((3, 4, 2, 4, 3, 4, 2), True, (1.1e-6, 8.8e-6)), ((25, 20), False, (1.5e-5, 8e-5))],
)
def test_snakes_that_fall_on_each_other_step_as_steel_does(lengths, windowed, measured):
    source = snakes(lengths, crossed=True)
    assert tree_of(model_from_newton(source).topology).is_windowed == windowed
    assert_parity(one_step_errors(source, 60, 0.02, enable_joint_limits=True, friction_anchor_beta=0.0), measured)


def test_articulation_among_540_dofs_moves_as_it_does_alone():
    one, many = (model_from_newton(snakes([4] * count, crossed=False)) for count in (1, 60))
    torque = jnp.array([0, 0, 0, 0, 0, 0, 0.05, -0.05, 0.05])
    alone = run(one, one.state(), 20, one.control().replace(joint_f=torque))
    among = run(many, many.state(), 20, many.control().replace(joint_f=jnp.tile(torque, 60)))
    sj.check(among)
    np.testing.assert_allclose(among.joint_qd.reshape(60, 9), np.tile(alone.joint_qd, (60, 1)), atol=2e-3)


@pytest.mark.usefixtures("x64")
def test_gradient_through_windows_matches_differences():
    model = model_from_newton(snakes((3, 4, 2, 4, 3, 4, 2), crossed=True)).astype(jnp.float64)
    start, rng = run(model, model.state(), 30), np.random.default_rng(0)
    assert np.any(np.all(start.memory.shapes > 0, 1) & np.any(start.memory.impulse != 0, 1))

    def loss(values):
        state, changed = start.replace(joint_qd=values["qd"]), model.replace(body_mass=values["mass"])
        return jnp.sum(jnp.sin(sj.step(changed, state, model.control(), scenes.DT).joint_qd))

    values = {"qd": start.joint_qd + 0.01 * rng.normal(size=start.joint_qd.shape), "mass": model.body_mass}
    assert (report := sj.check_gradient(loss, jax.tree.map(jnp.asarray, values))).ok, report


def linkages(count):
    """Parallelograms that a `connect` closes, with a tendon's spring, whose tips fall on the floor."""
    link = '<joint name="{0}{1}" axis="0 1 0"/><geom type="capsule" size=".01" fromto="0 0 0 {2}"/>'
    bodies = "".join(
        f"""<body pos="0 {i} .05">{link.format("a", i, ".2 0 0")}<body pos=".2 0 0">{link.format("b", i, "0 0 .1")}
        <body name="c{i}" pos="0 0 .1">{link.format("c", i, "-.2 0 0")}</body></body></body>"""
        for i in range(count)
    )
    ties = "".join(f'<connect body1="c{i}" anchor="-.2 0 0"/>' for i in range(count))
    springs = "".join(f'<fixed stiffness=".05"><joint joint="a{i}" coef="1"/></fixed>' for i in range(count))
    text = f"""<mujoco><worldbody><geom type="plane" size="0 0 1"/>{bodies}</worldbody>
        <equality>{ties}</equality><tendon>{springs}</tendon></mujoco>"""
    return model_from_mujoco(mujoco.MjSpec.from_string(text), self_collisions=False)


@pytest.mark.parametrize("eliminated", [False, True])
def test_closures_and_tendons_among_many_articulations_act_as_they_do_alone(eliminated):
    one, many = linkages(1), linkages(17)
    assert tree_of(many.topology).is_windowed
    options = sj.Options(enable_bilateral_preelimination=eliminated)
    alone, among = (run(model, model.state(), 40, options=options) for model in (one, many))
    assert np.any(alone.memory.impulse != 0)
    np.testing.assert_allclose(among.joint_q[:51].reshape(17, 3), np.tile(alone.joint_q[:3], (17, 1)), atol=1e-4)
