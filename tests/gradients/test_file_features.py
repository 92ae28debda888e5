"""Gradients for the leaves that robot files add, against differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.data.model import OPTIONAL_LEAVES
from steel_jax.data.record import field_kinds
from tests.adapters.texts import converted, crate
from tests.gradients.test_exact import direction_like, measure
from tests.running import all_finite, approx
from tests.scenes import DT

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.slow]
WORLD = f"""<geom name="belt" type="plane" size="0 0 1" surfacevel=".3 0 0 0 0 .2"/>{crate(pos="3 0 .049")}
  <body mocap="true" pos="0 0 2"><site name="hook"/><site name="rim" pos=".4 0 -.5"/>
    <geom name="drum" type="cylinder" size=".1 .5" pos=".05 0 -.5" euler="80 0 0" contype="0" conaffinity="0"/>
    <geom name="ring" size=".05" pos=".5 0 -.5" contype="0" conaffinity="0"/><site name="in" pos=".5 0 -.5"/></body>
  <body pos="0 0 1" gravcomp=".5"><joint type="free" stiffness="30" damping="2" armature=".1" frictionloss=".05"/>
    <geom class="link" pos=".03 .02 0"/><site name="eye" pos="0 .05 .05"/>
    <body pos=".3 0 0" gravcomp=".7"><joint name="a" axis="0 1 0" actuatorfrcrange="-.2 .3" actuatorgravcomp="true"/>
      <joint name="b" type="slide" ref=".01"/><joint name="c" axis="1 0 0" pos="0 .1 0"/><joint name="d"/>
      <geom class="link" pos=".1 0 0"/>
      <body pos=".2 0 0"><joint name="ball" type="ball" range="0 2" stiffness=".3" frictionloss=".01"/>
        <geom class="link" pos=".1 0 0"/><site name="tip" pos=".2 0 0"/></body></body></body>"""
REST = """<option density="50" viscosity=".1" wind="1 0 0"/>
  <default><default class="link"><geom type="box" size=".08 .05 .03" contype="0" conaffinity="0"/></default></default>
  <contact><pair geom1="belt" geom2="crate" friction=".2 .2" margin=".001"/></contact>
  <tendon><fixed name="f" frictionloss=".02" range="-.005 .015">
      <joint joint="a" coef=".3"/><joint joint="b" coef="1"/></fixed>
    <fixed name="g"><joint joint="d" coef="1"/></fixed>
    <spatial name="s" stiffness="20" damping="1" springlength=".2 .6" actuatorfrcrange="-.1 .1"><site site="hook"/>
      <geom geom="drum" sidesite="rim"/><site site="eye"/><pulley divisor="2"/><site site="hook"/>
      <geom geom="ring" sidesite="in"/><site site="tip"/></spatial></tendon>
  <equality><joint joint1="c" joint2="a" polycoef="0 .5 2 1 1"/>
    <tendon tendon1="g" tendon2="f" polycoef="0 1 3 0 0"/></equality>
  <actuator><position joint="a" kp="3" kv=".1" timeconst=".05"/><motor tendon="s"/>
    <general site="tip" refsite="hook" gear="1 0 .5 0 .1 0" gaintype="affine" gainprm="1 .3 .1"/>
    <intvelocity joint="ball" gear="0 1 1" kp="1" actrange="-.01 .01"/></actuator>"""


def test_every_leaf_that_files_add_has_the_slope_that_differences_give():
    rng, model = np.random.default_rng(0), converted(WORLD, REST).astype(float)
    model = model.replace(
        joint_qd=jnp.asarray(rng.normal(0, 0.3, model.joint_qd.shape)).at[2:5].set(0),
        joint_target_ke=jnp.full_like(model.joint_qd, 0.5),
        tendon_damping=model.tendon_damping + 0.01,
    )
    control = model.control().replace(ctrl=jnp.array([0.3, 0.5, -0.4, 0.7]))

    @jax.jit
    @jax.value_and_grad
    def loss(args):
        model, control = args
        return measure(sj.rollout(model, model.state(), control, DT, steps=24)[0])

    args, moving = (model, control), set()
    gradients = loss(args)[1]
    assert all_finite(gradients)
    usual = ["joint_q", "joint_damping", "joint_stiffness", "joint_friction", "joint_armature", "joint_target_ke"]
    usual += [
        "body_mass",
        "body_com",
        "body_inertia",
        "actuator_gear",
        "actuator_bias",
        "shape_scale",
        "shape_transform",
    ]
    added = [name for name in field_kinds(model) if name in OPTIONAL_LEAVES] + ["fluid_density", "fluid_viscosity"]
    for which, name in [(0, name) for name in usual + added] + [(1, "ctrl"), (1, "mocap_q")]:
        leaf = getattr(args[which], name)
        direction = direction_like(rng, leaf) * (leaf != 0)

        def at(h, which=which, name=name, leaf=leaf, direction=direction):
            return loss(
                tuple(x.replace(**{name: leaf + h * direction}) if i == which else x for i, x in enumerate(args))
            )[0]

        slope = np.sum(getattr(gradients[which], name) * direction)
        assert slope in [approx((at(h) - at(-h)) / (2 * h), rel=1e-4, abs=1e-7) for h in (1e-7, 2e-6)], name
        moving |= {name} if slope else set()
    assert {*usual, *added, "ctrl", "mocap_q"} - moving == {"key_act", "key_mocap_q", "tendon_equality_enabled"}
