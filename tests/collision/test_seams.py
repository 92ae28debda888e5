"""Floors that are made of several shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from tests import scenes
from tests.running import approx

pytestmark = pytest.mark.slow
MU, SPEEDS = 0.03, np.linspace(0.5, 2.5, 24, dtype="f")


def crossing(rise):
    """A wheel and a block for 1 s on tiles of which all but the first are `rise` higher."""
    tiles = "".join(f'<geom type="box" size=".25 1 .05" pos="{0.5 * i} 0 -.05"/>' for i in range(7))
    wheel = '<geom type="cylinder" size=".1 .02" quat="1 1 0 0" friction="1"/>'
    block = '<geom type="box" size=".05 .04 .03"/>'
    bodies = f'<body pos=".1 .5 .1"><freejoint/>{wheel}</body><body pos=".1 -.5 .03"><freejoint/>{block}</body>'
    model = scenes.mjcf(tiles + bodies, floor=False, mu=MU)
    return paths(
        model.replace(
            shape_transform=model.shape_transform.at[np.flatnonzero(model.topology.shape_body < 0)[1:], 2].add(rise)
        )
    )


@jax.jit
def paths(model):
    def path(speed):
        start = model.state().replace(
            joint_qd=model.joint_qd.at[jnp.array([0, 4, 6])].set(speed * jnp.array([1, 10, 1]))
        )
        return sj.rollout(model, start, model.control(), 0.005, steps=200, record=lambda state: state.joint_q)

    return jax.vmap(path)(SPEEDS)


def test_flush_tiles_are_one_floor():
    last, q = crossing(0.0)
    sj.check(last)
    assert last.joint_qd[:, 0] == approx(SPEEDS, rel=2e-3)
    assert last.joint_qd[:, 6] == approx(SPEEDS - MU * 9.81, rel=2e-3)
    assert np.abs(q[..., [2, 9]] - np.array([0.1, 0.03])).max() < 2e-4


def test_step_of_a_millimetre_is_no_seam():
    last, _ = crossing(1e-3)
    assert last.joint_q[0, 7] == approx(0.2, abs=0.02), "the slowest block stops at it"
    assert last.joint_q[-1, 2] == approx(0.101, abs=2e-4), "the fastest wheel climbs it"
