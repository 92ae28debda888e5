"""Users' own force laws, rows and pairs of shapes, against closed forms and against the features that they imitate."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import extensions as ex
from steel_jax.adapters import model_from_mujoco
from tests.running import approx, run
from tests.scenes import DT

MODEL = model_from_mujoco(
    mujoco.MjSpec.from_string("""
<mujoco><worldbody>
  <geom type="plane" size="0 0 1"/>
  <body pos="1 0 1"><joint name="lift" type="slide"/><geom size=".1" mass="3" contype="0" conaffinity="0"/></body>
  <body name="ball" pos="0 0 1"><freejoint/><geom size=".1" mass="1"/></body>
</worldbody></mujoco>""")
)
G, LIFT, BALL = 9.81, 0, 3
"""The DOFs of the two heights."""


def spring_and_lift(now, parameters):
    stiffness, thrust = parameters
    only_lift = jnp.eye(7)[LIFT]
    return ex.Forces(
        joint_f=-stiffness * jnp.tanh(now.joint_q[LIFT] + now.dt * now.joint_qd[LIFT]) * only_lift,
        damping=now.dt * stiffness * only_lift,
        body_f=jnp.zeros((2, 6)).at[1, 2].set(thrust * now.body_q[1, 2]),
    )


def test_force_law_acts_is_stable_when_stiff_and_has_a_gradient_for_its_parameters():
    def after(parameters):
        options = sj.Options(extensions=[ex.ForceLaw(spring_and_lift, parameters)])
        return sj.rollout(MODEL, MODEL.state(), MODEL.control(), DT, options, steps=100)[0].joint_q

    # Explicitly, a spring of more than 7e5 N/m would blow up.
    stiffness = jnp.array([1e6, 1e8])
    sag, slope = jax.vmap(jax.value_and_grad(lambda k: after((k, G))[LIFT]))(stiffness)
    assert sag == approx(-3 * G / stiffness, rel=1e-3)
    assert slope == approx(3 * G / stiffness**2, rel=1e-3)
    assert jax.vmap(lambda k: after((k, G))[BALL])(stiffness) == approx([1, 1], abs=1e-5)


def pulley(now, strength):
    return ex.SpeedRows(jnp.zeros((1, 7)).at[0, [LIFT, BALL]].set(1), 0, 0, strength)


@pytest.mark.parametrize(("strength", "tension"), [(np.inf, 1.5 * G), (12.0, 12.0)])
def test_row_family_joins_a_tree_to_a_free_body_as_atwoods_machine(strength, tension):
    last = run(MODEL, MODEL.state(), 48, options=sj.Options(extensions=[ex.RowFamily(pulley, strength)]))
    assert last.joint_qd[jnp.array([LIFT, BALL])] == approx(48 * DT * (tension / np.array([3, 1]) - G), rel=1e-4)


def padded_ball(ball, plane):
    height = plane.local(ball.position)[2:]
    return ex.Manifold((ball.position - height * plane.axes[2])[None], plane.axes[2:], height - 0.25, jnp.ones(1, bool))


def test_shape_pair_replaces_our_formula():
    pair = ex.ShapePair(lambda plane, ball: padded_ball(ball, plane), ex.ShapeType.PLANE, ex.ShapeType.SPHERE)
    last = run(MODEL, MODEL.state(), 200, options=sj.Options(extensions=[pair]))
    assert last.joint_q[BALL] == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pulley, "must be a list of ForceLaw"),
        (lambda: ex.ForceLaw(1.0, pulley), "takes a function first"),
        (lambda: ex.ForceLaw(pulley, 1.0), "ForceLaw pulley must return Forces, not SpeedRows"),
        (lambda: ex.ForceLaw(lambda now, _: ex.Forces(jnp.ones(1))), r"joint_f the shape \(7,\), not \(1,\)"),
        (lambda: ex.RowFamily(lambda now, _: ex.SpeedRows(jnp.ones(7))), r"jacobian \[row, 7\]"),
        (lambda: ex.ShapePair(padded_ball, ex.ShapeType.SPHERE, ex.ShapeType.PLANE), "one of ShapeType's SPHERE"),
        (lambda: ex.ShapePair(padded_ball, ex.ShapeType.PLANE, ex.ShapeType.SPHERE, 17), "1 to 16 points"),
    ],
)
def test_wrong_extension_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sj.step(MODEL, MODEL.state(), MODEL.control(), DT, sj.Options(extensions=[make()]))
