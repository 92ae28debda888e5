"""Files of the packages that people manipulate with, as their own environments run them."""

import jax
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from benchmarks.census import folder
from steel_jax import adapters
from steel_jax.adapters import census

pytestmark = pytest.mark.slow
FETCH = "gymnasium_robotics/envs/assets/fetch/pick_and_place.xml"
SAWYER = "metaworld/assets/sawyer_xyz/sawyer_pick_place_v3.xml"


def installed(name):
    package, _, inside = name.partition("/")
    return (folder(package) or pytest.skip(f"{package} is not installed")) / inside


@pytest.mark.parametrize(
    "name",
    [
        "mujoco_playground/_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml",
        "mujoco_playground/_src/manipulation/leap_hand/xmls/scene_mjx_cube.xml",
        "gymnasium_robotics/envs/assets/adroit_hand/adroit_pen.xml",
    ],
)
def test_scene_is_held_and_driven_without_a_flag(name):
    outcome, detail, figures = census.examine(installed(name), contacts=True)
    assert outcome == "runs" and np.isfinite(figures["drift"]), detail


def test_fetch_agrees_with_mujoco():
    entry = census.examine(installed(FETCH.replace("pick_and_place", "reach")))
    assert entry.outcome == "agrees", entry


def lifted(m, data, script, substeps, thing):
    """How far the body `thing` rises here and in MuJoCo [m], while the mocap body moves through the `script`.

    Each of its lines has a place, the controls and a number of actions. The environments' quaternion is not normalised.
    """
    model, starts = adapters.model_from_mujoco(m), [script[0][0], *(line[0] for line in script)]
    places = np.concatenate([np.linspace(start, end, count) for start, (end, _, count) in zip(starts, script)])
    ctrl = np.concatenate([np.tile(ctrl, (count, 1)) for _, ctrl, count in script])
    control = model.control().replace(
        ctrl=ctrl, mocap_q=np.c_[places, np.tile([0, 1, 0, 1], (len(places), 1))][:, None]
    )
    start, heights = adapters.state_from_mujoco(model, data), []
    last, ours = sj.rollout(
        model,
        start,
        control,
        m.opt.timestep,
        substeps=substeps,
        record=lambda x: sj.forward_kinematics(model, x).body_q[model.body_id(thing), 2],
    )
    sj.check(last)
    for data.mocap_pos, data.ctrl in zip(places, ctrl):
        data.mocap_quat = [1, 0, 1, 0]
        mujoco.mj_step(m, data, substeps)
        heights.append(data.body(thing).xpos[2])
    return [path[-1] - path[script[0][2] - 1] for path in (jax.device_get(ours), heights)]


def test_fetch_picks_up_its_cube():
    m = mujoco.MjModel.from_xml_path(str(installed(FETCH)))
    m.eq_data[0, :7], data = np.eye(7)[6], mujoco.MjData(m)
    data.qpos[:2], data.joint("object0:joint").qpos = (0.405, 0.48), (1.25, 0.53, 0.4, 1, 0, 0, 0)
    wide, shut, above, at = (0.05, 0.05), (0, 0), (1.25, 0.53, 0.6), (1.25, 0.53, 0.445)
    script = [
        ((1.34, 0.75, 0.55), shut, 15),
        (above, wide, 15),
        (at, wide, 10),
        (at, shut, 10),
        (above, shut, 10),
        (above, shut, 25),
    ]
    ours, theirs = lifted(m, data, script, 20, "object0")
    assert theirs > 0.14 and abs(ours - theirs) < 5e-3


def test_sawyer_picks_up_its_puck():
    m = mujoco.MjModel.from_xml_path(str(installed(SAWYER)))
    m.eq_data[0, :11] = 0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5
    wide, shut, above, at = (-1, 1), (1, -1), (0, 0.6, 0.2), (-0.005, 0.6, 0.05)
    script = [(above, wide, 50), (at, wide, 30), (at, wide, 10), (at, shut, 25), (above, shut, 25), (above, shut, 80)]
    ours, theirs = lifted(m, mujoco.MjData(m), script, 5, "obj")
    assert theirs > 0.12 and abs(ours - theirs) < 5e-3
