"""Trees keep their energy and momentum, and slow motion survives far from the origin."""

import jax
import numpy as np
import pytest

import steel_jax as sj
from benchmarks.mechanics import mechanics
from tests.running import approx, run, slow_but, start
from tests.scenes import DT, mjcf

HINGE = '<joint axis="0 1 0"/>'


def chain(root, joint, links):
    link = f'{joint}<geom class="ghost" type="capsule" fromto="0 0 0 .25 0 0" size=".03"/>'
    bodies = "".join(f'<body pos=".25 0 0" euler="{0.9 * (i % 2)} 0 .2">{link}' for i in range(links))
    return f'<body>{root}<geom class="ghost" type="box" size=".1 .07 .03"/>{bodies}{"</body>" * (links + 1)}'


def carried(inertia, place="0 0 0"):
    return f'<body><freejoint/><body><inertial pos="{place}" mass=".2" diaginertia="{inertia}"/></body></body>'


FLYING = {
    "inertia on a child": carried("4e-4 3e-5 4.1e-4"),
    "slender rod": carried(".01 1e-5 .01", ".1 0 0"),
    "hinges": chain("<freejoint/>", HINGE, 3),
    "ball joints": chain("<freejoint/>", '<joint type="ball"/>', 2),
}


def along(model, speeds, steps):
    """[world, step + 1]"""

    def one(qd):
        first = model.state().replace(joint_qd=qd)
        last, states = sj.rollout(model, first, model.control(), DT, steps=steps, record=lambda x: mechanics(model, x))
        return last, jax.tree.map(lambda a, b: jax.numpy.concatenate([a[None], b]), mechanics(model, first), states)

    last, found = jax.jit(jax.vmap(one))(speeds.astype("f"))
    sj.check(last)
    return jax.tree.map(np.asarray, found)


@pytest.mark.parametrize("name", slow_but(FLYING, "inertia on a child"))
def test_tree_in_free_flight_keeps_its_energy_and_momentum_at_up_to_50_rad_per_second(name):
    model, rng = mjcf(FLYING[name], floor=False, gravity=0), np.random.default_rng(1)
    speeds, axes = np.zeros((16, model.topology.dof_count)), rng.normal(size=(16, 3))
    speeds[:, :3] = rng.normal(size=(16, 3))
    speeds[:, 3:6] = np.linspace(5, 50, 16)[:, None] * axes / np.linalg.norm(axes, axis=1, keepdims=True)
    found = along(model, speeds, 2400)
    energy = found.kinetic / found.kinetic[:, :1]
    assert energy.max() < 1.001 and energy.min() > 0.95
    assert np.abs(found.momentum - found.momentum[:, :1]).max() < 1e-3 * model.body_mass.sum()
    # Its direction wobbles by about a step's turn, as a lone body's does.
    angular = found.angular_momentum
    assert np.all(np.linalg.norm(angular - angular[:, :1], axis=2).max(1) < 0.2 * np.linalg.norm(angular[:, 0], axis=1))


@pytest.mark.slow
def test_chain_on_a_fixed_base_keeps_its_energy_under_gravity():
    model = mjcf(chain(HINGE, HINGE, 2), floor=False)
    found = along(model, np.linspace(0, 50, 16)[:, None] * [1, 0, 0], 2400)
    energy = found.kinetic + found.potential - found.potential.min()
    assert np.abs(energy / energy[:, :1] - 1).max() < 0.02


@pytest.mark.parametrize("rate", [240, 1000])
def test_slow_box_slides_as_far_a_kilometre_from_the_origin(rate):
    model = mjcf('<body pos="0 0 .05"><freejoint/><geom type="box" size=".05 .05 .05"/></body>', mu=0.001)
    for place in (0.0, 1000.0, -700.0):
        last = run(model, start(model, {0: (place, place)}, {0: 0.02}), rate, dt=1 / rate)
        assert last.joint_q[0] - place == approx(0.02 - 0.5 * 0.001 * 9.81, rel=0.01)
