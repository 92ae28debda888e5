"""Tolerances follow the size of the bodies."""

import jax
import numpy as np
import pytest

import steel_jax as sj
from benchmarks.search import resized
from tests import scenes
from tests.running import approx, run
from tests.scenes import DT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    """A stack with a heavy top, a box that lands and slides, and an arm that falls on its limit and the floor."""
    cube = '<body pos="{} 0 {}"><freejoint/><geom type="box" size=".05 .05 .05" mass="{}"/></body>'
    link = '<joint axis="0 1 0" {}/><geom type="capsule" fromto="0 0 0 .2 0 0" size=".02"/>'
    bodies = "".join(cube.format(0.005 * i, 0.05 + 0.1 * i, mass) for i, mass in enumerate((1, 1, 10)))
    bodies += '<body pos=".5 0 .2" euler=".09 .17 0"><freejoint/><geom type="box" size=".08 .05 .03"/></body>'
    lower = link.format('range="-.5 .5"')
    model = scenes.mjcf(
        f'{bodies}<body pos="-1 0 .25">{link.format("")}<body pos=".2 0 0">{lower}</body></body>', mu=0.4
    )
    return model.replace(joint_qd=model.joint_qd.at[18].set(1))


@jax.jit
def path(model):
    return sj.rollout(model, model.state(), model.control(), DT, steps=360, record=lambda state: state.joint_q)


@pytest.mark.parametrize("size", [1e-3, 100.0])
def test_scene_moves_alike_at_any_size(model, size):
    other, units = resized(model, size)
    last, found = path(other)
    sj.check(last)
    assert np.abs(found / units - path(model)[1]).max() < 5e-3


def test_millimetre_cubes_stand_in_ordinary_gravity(model):
    small = resized(model, 0.01)[0].replace(gravity=model.gravity)
    assert run(small, small.state(), 720).joint_q[16] == approx(2.5e-3, rel=0.02)
